"""The headings that tell the parts of an exchange apart, once a session is split. A request has none."""

STEPS_HEADING = "Steps"
"""Narration and tool calls."""
CONCLUSION_HEADING = "Re:"
"""The start of the request follows it."""
