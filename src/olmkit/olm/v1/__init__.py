"""What the commands need to know about OLM v1: its objects, its prerequisites, its extensions."""
