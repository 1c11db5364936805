"""Readers of the formats in which one file is one text."""
