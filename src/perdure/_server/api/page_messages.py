"""Rewords the store's messages for the page, which shows memories by their text and acts with buttons."""

import re

from perdure._store import Store

_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z`])")
_COMMAND = re.compile(r"`perdure (?:get|list|relate|forget|undo|approve|remember|collections|search)\b")
# A quoted name, or a word that is not plain letters.
_NAME = re.compile(r"'([^']{1,200})'|\b(\w[\w:-]{0,200}\w)\b")
_GENERATED_ID = re.compile("[0-9a-f]{16}")
_QUOTED_CHARACTERS = 60


def reword(store: Store, message: str) -> str:
    """Quote each memory in place of its id, and drop the advice that is for the command line."""

    def quote(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if match[2] and name.isalpha() and not _GENERATED_ID.fullmatch(name):
            return match[0]
        if (memory := store.browser.find_memory(name)) is None:
            return "a forgotten memory" if match[2] and _GENERATED_ID.fullmatch(name) else match[0]
        text = " ".join((memory.text or "").replace("`", "'").split())
        return f"“{text if len(text) <= _QUOTED_CHARACTERS else text[: _QUOTED_CHARACTERS - 1] + '…'}”"

    first, *rest = _SENTENCE_END.split(message)
    return _NAME.sub(quote, " ".join([first, *(one for one in rest if not _COMMAND.search(one))]))
