"""Memories: their rules, what is recalled unasked, and how they are shown."""
