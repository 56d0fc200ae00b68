"""The rules that always run, a file to a topic. Search for a finding's id to reach its rule."""
