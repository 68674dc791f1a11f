"""One module for each command. Its `run(arguments)` does the work, and returns the exit code."""
