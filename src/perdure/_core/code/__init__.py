"""Definitions, their uses, and the map of a repository."""
