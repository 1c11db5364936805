"""The agents that `perdure setup` supports, their settings files, and the commands that they are given.

Clients clear the environment, so every path in a command is absolute.
"""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perdure._base.platform import IS_MACOS


@dataclass(frozen=True, slots=True)
class Client:
    name: str
    folder: Path
    """Exists once the client has run."""
    program: str | None
    servers_file: Path
    next_step: str
    servers_key: str = "mcpServers"
    typed: bool = False
    """Whether a server's entry names its transport."""
    comments: bool = False
    """Whether the client allows comments and trailing commas in its JSON."""
    hooks_file: Path | None = None
    hook_seconds: tuple[tuple[str, int], ...] = ()
    """The events that perdure listens to, each with the time that the client should allow."""
    flat_hooks: bool = False
    """Whether the file has a version and lists hooks directly under their event, without groups."""

    def is_installed(self) -> bool:
        return self.folder.is_dir() or bool(self.program and shutil.which(self.program))


def list_clients() -> list[Client]:
    home = Path.home()
    applications = _resolve_folder("XDG_CONFIG_HOME", home / ".config")
    if IS_MACOS:
        applications = home / "Library/Application Support"
    claude = _resolve_folder("CLAUDE_CONFIG_DIR", home / ".claude")
    codex = _resolve_folder("CODEX_HOME", home / ".codex")
    gemini = _resolve_folder("GEMINI_CLI_HOME", home) / ".gemini"
    events = _build_timeouts(10, "SessionStart", "UserPromptSubmit", "Stop", "PreCompact")
    return [
        Client(
            "claude-code",
            claude,
            "claude",
            _resolve_folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",
            "Start a new Claude Code session.",
            typed=True,
            hooks_file=claude / "settings.json",
            hook_seconds=events + _build_timeouts(10, "SessionEnd"),
        ),
        Client(
            "claude-desktop",
            applications / "Claude",
            None,
            applications / "Claude/claude_desktop_config.json",
            "Quit Claude Desktop and open it again.",
        ),
        Client(
            "codex",
            codex,
            "codex",
            codex / "config.toml",
            "Start Codex and trust perdure's hooks under /hooks. It skips them until you do.",
            servers_key="mcp_servers",
            hooks_file=codex / "hooks.json",
            hook_seconds=events + _build_timeouts(3, "SessionEnd"),  # Codex's maximum.
        ),
        Client(
            "cursor",
            home / ".cursor",
            "cursor",
            home / ".cursor/mcp.json",
            "Restart Cursor.",
            comments=True,
            hooks_file=home / ".cursor/hooks.json",
            hook_seconds=_build_timeouts(
                10, "sessionStart", "stop", "preCompact", "sessionEnd"
            ),  # Cursor accepts no context with a prompt.
            flat_hooks=True,
        ),
        Client(
            "vscode",
            applications / "Code/User",
            "code",
            applications / "Code/User/mcp.json",
            "Reload VS Code's window, and trust the server when it asks.",
            servers_key="servers",
            typed=True,
            comments=True,
        ),
        Client(
            "gemini",
            gemini,
            "gemini",
            gemini / "settings.json",
            "Restart Gemini CLI. It starts servers only in folders that you trust.",
            comments=True,
        ),
    ]


def _resolve_folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _build_timeouts(seconds: int, *events: str) -> tuple[tuple[str, int], ...]:
    return tuple((event, seconds) for event in events)


_CACHES = {".cache", "Caches", "archive-v0"}  # Where `uvx` and `pipx run` keep their environments.
_WORD = r"""(?:[^\s'"\\;&|]|'[^']*+'|"[^"]*+"|\\.)++"""
_STORE = rf"(?: --store[ =]{_WORD})?"
_HOOK = re.compile(rf"({_WORD})( -m perdure)?{_STORE} hook{_STORE}(?: \|\| true)?")


class Launcher(NamedTuple):
    program: list[str]
    store: str

    @property
    def server(self) -> dict[str, object]:
        return {"command": self.program[0], "args": [*self.program[1:], "--store", self.store, "mcp"]}

    @property
    def hook(self) -> str:
        """A hook that exits with 2 erases the user's prompt, and Python exits with 2 on a missing script."""
        return f"{shlex.join([*self.program, 'hook', '--store', self.store])} || true"

    def is_temporary(self) -> bool:
        path = Path(self.program[0]).parent.resolve()
        return path.is_relative_to(Path(tempfile.gettempdir()).resolve()) or bool(_CACHES & set(path.parts))


def make_launcher(store: str) -> Launcher:
    return Launcher(_find_program(), os.path.abspath(os.path.expanduser(store)))


def is_own_hook(command: object) -> bool:
    """Whether a command runs some installation's `perdure hook` and nothing else."""
    match = _HOOK.fullmatch(command.strip()) if isinstance(command, str) else None
    return bool(match and (match[2] or os.path.basename(match[1].strip("'\"")) == "perdure"))


def _find_program() -> list[str]:
    """Do not resolve symlinks: `~/.local/bin/perdure` stays valid after a reinstall."""
    for script in (sys.argv[0], os.path.join(sysconfig.get_path("scripts"), "perdure")):
        if os.path.basename(script) == "perdure" and (found := shutil.which(script)):
            return [os.path.abspath(found)]
    return [sys.executable, "-m", "perdure"]
