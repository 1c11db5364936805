"""The work that a server does unasked: embedding, scanning, watching and housekeeping."""
