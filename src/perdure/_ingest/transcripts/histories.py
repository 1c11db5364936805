"""Reads histories that their client changes in place: opencode's and VS Code's.

They have no offset to resume from, so a cursor holds the time and the id of the last finished message.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure._ingest.transcripts.transcript import Admit, Batch, BatchBuilder, Progress
from perdure._ingest.transcripts.turns import Conversation, SessionInfo, Skip


def is_history(path: str) -> bool:
    """Judged by the path alone."""
    return _is_vscode(path) or _is_opencode(path)


def _is_vscode(path: str) -> bool:
    file = Path(path)
    return file.parent.name in ("chatSessions", "emptyWindowChatSessions") and file.suffix in (
        ".json",
        ".jsonl",
    )


def _is_opencode(path: str) -> bool:
    file = Path(path)
    return (
        file.match("opencode*.db")
        or file.match("storage/session/*/ses_*.json")
        or (file.name == "storage" and (file / "session").is_dir())
    )


def list_conversations(path: str) -> Iterator[Conversation]:
    """Each one can be read until the next is taken."""
    from perdure._ingest.transcripts import opencode, vscode

    path = os.path.abspath(path)
    return vscode.list_conversations(path) if _is_vscode(path) else opencode.list_conversations(path)


def read(
    conversation: Conversation, cursor: dict[str, Any] | None, *, cwd: str, admit: Admit
) -> Iterator[Batch]:
    """Like `transcript.read`."""
    progress = Progress.load(cursor["progress"]) if cursor else Progress()
    facts = (
        SessionInfo(**cursor["facts"])
        if cursor
        else replace(conversation.facts, given_title="", made_title="")
    )
    # A hook of VS Code may have captured the session from another file, which has offsets.
    start = position = max(progress.position, (progress.latest + 1, "") if progress.offset else (0, ""))
    builder = BatchBuilder(Path(conversation.path), conversation.client, facts, progress, cwd, admit)
    for message in conversation.read_messages(start):
        if message.position <= position:
            continue
        progress.position = position = message.position
        try:
            if message.turn is None:
                raise Skip("unknown type")
            builder.add(message.turn)
        except Skip as reason:
            builder.skipped[str(reason)] += 1
        progress.floor = progress.latest + 1
        if builder.is_full:
            yield builder.build()
    if position > start:
        # The client's title is about the whole conversation, so it could reveal a turn that was kept out.
        if not progress.has_gap:
            facts.given_title, facts.made_title = (
                conversation.facts.given_title,
                conversation.facts.made_title,
            )
        yield builder.build()
