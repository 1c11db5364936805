"""Finds, starts and calls the daemon. Hooks import this package, so it must load quickly."""
