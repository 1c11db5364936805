"""The command line: parse the arguments, call the store, render the result."""
