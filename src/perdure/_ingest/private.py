"""Recognises the paths where programs keep credentials, history and raw tool output."""

import os
import re

_CLIENT_HOMES = (".claude", ".codex", ".copilot", ".cursor", ".gemini")
_CLIENT_HOME_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")
# Files that people write or check out themselves inside a client's home folder.
_USER_FILES = re.compile(r"(?:agents|commands|prompts|rules|skills|worktrees)/.*|[^/]*\.md", re.IGNORECASE)
# These patterns also match in a copy of such a folder. The group captures the project's slug.
_PROJECT_STATE = re.compile(r"/(?:\.claude/projects/|\.cursor/projects/|projects/(?=-))([^/]+)/")
_OTHER_STATE = re.compile(
    r"/(?:\.codex/(?:archived_)?sessions|\.gemini/tmp|\.copilot/session-state|GitHub\.copilot-chat|chatSessions"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/tool-results)/"
)

CLIENT_STATE = "an agent's working file, which may hold raw tool output"


def home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def is_hidden(path: str, below: str = "/") -> bool:
    """Whether a part of the path under `below` is hidden. macOS hides ~/Library although it has no dot."""
    library = f"{home()}/Library/"
    is_in_library = f"{path}/".startswith(library) and not f"{below}/".startswith(library)
    return is_in_library or "/." in path.removeprefix(below.rstrip("/"))


def is_client_state(path: str) -> bool:
    """Whether this is a coding agent's internal file. Of those, only transcripts and memories are read."""
    if _PROJECT_STATE.search(path) or _OTHER_STATE.search(path):
        return True
    folders = [f"{home()}/{name}" for name in _CLIENT_HOMES]
    folders += [os.path.realpath(os.environ[name]) for name in _CLIENT_HOME_VARIABLES if os.environ.get(name)]
    return any(
        path.startswith(f"{folder}/") and not _USER_FILES.fullmatch(path[len(folder) + 1 :])
        for folder in folders
    )


def is_client_memory(path: str) -> bool:
    found = _PROJECT_STATE.search(path)
    return bool(found and re.fullmatch(r"memory/.*\.md", path[found.end() :], re.IGNORECASE))


def is_raw_client_state(path: str) -> bool:
    """Whether this is a coding agent's internal file, and not one of its memory files."""
    return is_client_state(path) and not is_client_memory(path)


def find_project_slug(path: str) -> str | None:
    """Return the slug, such as -home-ana-app, of the client's project folder that contains the path."""
    found = _PROJECT_STATE.search(path)
    return found[1] if found else None
