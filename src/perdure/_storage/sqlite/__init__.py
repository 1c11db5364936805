"""The embedded back end: a folder with one SQLite database, shared by any number of processes."""
