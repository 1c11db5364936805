"""The server's background work: embedding, scanning, watching and maintenance."""
