"""Running commands and Python functions in child processes."""
