"""Splits a session into passages."""

from perdure._base.records import Passage, Record


def split_session(record: Record) -> list[Passage] | None:
    """None for a text that is not made of exchanges, which is then split as Markdown."""
    return None
