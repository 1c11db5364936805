"""Keeps superscripts and subscripts apart from their neighbours, so that 10⁶ becomes 10^6 and not 106.

A reader puts marks around such text, and calls `resolve` on the finished line.
"""

import re

# Unicode reserves these characters for a program's own use.
RAISED, LOWERED, END = "\ufdd0", "\ufdd1", "\ufdd2"

# Neighbouring runs of one kind are one run.
_RUN = re.compile(rf"([{RAISED}{LOWERED}])((?:[^{RAISED}-{END}]++|{END}\1)*+){END}?")
_ORDINAL = re.compile(r"st|nd|rd|th|er?|re|[eè]me|nde?|[oaº]s?", re.I)


def resolve(line: str) -> str:
    if RAISED in line or LOWERED in line:
        line = _RUN.sub(_format_run, line)
    return line.replace(END, "")


def _format_run(run: re.Match[str]) -> str:
    text, before = run[2].replace(END + run[1], ""), run.string[max(run.start() - 1, 0) : run.start()]
    if not any(map(str.isalnum, text)):
        return text
    if run[1] == LOWERED:  # H2O is searched for as it stands.
        return f"_{text}" if before.isdigit() and text[0].isdigit() else text
    if (before.isdigit() and _ORDINAL.fullmatch(text.strip())) or text[0] in " [(":
        return text
    return f"^{text} " if run.string[run.end() : run.end() + 1].isalnum() else f"^{text}"
