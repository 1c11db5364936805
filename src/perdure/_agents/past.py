"""Finds the conversations that agents had before perdure was set up, for `perdure index` to read."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from perdure._agents.clients import list_clients, resolve_folder


class History(NamedTuple):
    client: str
    path: str
    """The folder or database to index."""
    files: int
    size: int


def find_histories(clients: Collection[str] = ()) -> list[History]:
    """The histories of the named clients, or of all. Only the names and sizes of files are read."""
    found = []
    for client, path, patterns in _list_places():
        if clients and client not in clients:
            continue
        files = [file for pattern in patterns for file in path.glob(pattern)] if patterns else [path]
        if sizes := [size for size in map(_measure, files) if size]:
            found.append(History(client, str(path), len(sizes), sum(sizes)))
    return found


def drop_indexed(histories: list[History], roots: Collection[str]) -> list[History]:
    """Only the same root counts: a root further up, such as the home folder, skips hidden folders."""
    return [history for history in histories if os.path.realpath(history.path) not in roots]


def _list_places() -> Iterator[tuple[str, Path, list[str]]]:
    """Yield each client's place to index, with the patterns of the transcripts in it."""
    home = Path.home()
    folders = {client.name: client.folder for client in list_clients()}
    yield "claude-code", folders["claude-code"] / "projects", ["*/*.jsonl"]
    for name in ("sessions", "archived_sessions"):
        yield "codex", folders["codex"] / name, ["**/rollout-*.jsonl*"]
    yield "cursor", folders["cursor"] / "projects", ["*/agent-transcripts/**/*.jsonl"]
    # VS Code keeps its extensions' data beside the chats, so each folder of chats is a place of its own.
    for pattern in ("workspaceStorage/*/chatSessions", "globalStorage/emptyWindowChatSessions"):
        for folder in sorted(folders["vscode"].glob(pattern)):
            yield "vscode", folder, ["*.json", "*.jsonl"]
    yield "gemini", folders["gemini"] / "tmp", ["*/chats/session-*.json*"]
    opencode = resolve_folder("XDG_DATA_HOME", home / ".local/share") / "opencode"
    if (opencode / "opencode.db").exists():
        yield "opencode", opencode / "opencode.db", []
    else:
        yield "opencode", opencode / "storage", ["session/*/*.json"]
    copilot = resolve_folder("COPILOT_HOME", home / ".copilot")
    yield "copilot", copilot / "session-state", ["*.jsonl", "*/events.jsonl"]


def _measure(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # A broken link, or a file that its client has just deleted.
        return 0
