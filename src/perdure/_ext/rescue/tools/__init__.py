"""One module for each tool whose store becomes memories, sessions, notes or people."""
