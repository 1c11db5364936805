"""Helpers for tests of stored sessions."""

import re


def strip_times(text: str) -> str:
    """Remove the time and the branch from each request's heading."""
    return re.sub(r"(?m)^(## (?:User|Task)) \(.*\)$", r"\1", text)
