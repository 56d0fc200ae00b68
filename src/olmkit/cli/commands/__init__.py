"""One module for each group of commands. `main` lists them."""
