"""The names of a session's parts: its records' ids, and the headings of its passages.

A long session goes on in `ID#2`, `ID#3` and so on. A subagent's session is `ID/agent-NAME`.
"""

import re

SUBAGENT_SEPARATOR = "/agent-"

STEPS_HEADING = "Steps"
"""Narration and tool calls. A request has no heading."""
CONCLUSION_HEADING = "Re:"
"""The start of the request follows it."""


def is_subagent(id: str) -> bool:
    return SUBAGENT_SEPARATOR in id


def strip_part(id: str) -> str:
    return re.sub(r"#\d+$", "", id)


def find_main_session(id: str) -> str:
    """The id of the session that a further part or a subagent belongs to."""
    return strip_part(id).partition(SUBAGENT_SEPARATOR)[0]
