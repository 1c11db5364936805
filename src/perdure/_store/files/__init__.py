"""Files that the store mirrors: its roots, their scans, and what a file may claim."""
