"""The light side of the daemon: finding it, starting it and talking to it. Hooks import this."""
