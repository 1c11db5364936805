"""Splits records into passages: prose at its headings, and code at its definitions."""
