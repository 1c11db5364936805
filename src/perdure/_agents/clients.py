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
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perdure._base.platform import IS_MACOS


class Hook(NamedTuple):
    event: str
    matcher: str | None = None
    """The tools that it is for. The client starts no process for the others."""
    timeout: int = 10
    """In seconds, but for Gemini CLI in milliseconds."""


_COMMON_HOOKS = ("SessionStart", "UserPromptSubmit", "Stop", "PreCompact", "SubagentStart", "SubagentStop")
_CLAUDE_HOOKS = (
    *map(Hook, _COMMON_HOOKS),
    Hook("SessionEnd"),
    Hook("PostToolUse", "Edit|MultiEdit|Write|NotebookEdit"),
    Hook("PostToolUseFailure", "Bash"),
)
_CODEX_HOOKS = (
    *map(Hook, _COMMON_HOOKS),
    Hook("SessionEnd", timeout=3),  # Codex's maximum.
    Hook("PostToolUse", "Bash|apply_patch"),
)
# Cursor accepts no context with a prompt, nor for a subagent.
_CURSOR_HOOKS = (
    *map(Hook, ("sessionStart", "stop", "preCompact", "subagentStop", "sessionEnd")),
    Hook("postToolUse", "Write"),
    Hook("postToolUseFailure", "Shell"),
)
# PreCompress is left out: it fires before every request to the model, and the transcript loses nothing.
_GEMINI_HOOKS = (
    *(Hook(event, timeout=10_000) for event in ("SessionStart", "BeforeAgent", "AfterAgent", "SessionEnd")),
    Hook("AfterTool", "^(run_shell_command|write_file|replace)$", 10_000),
)


@dataclass(frozen=True, slots=True)
class Client:
    name: str
    folder: Path
    """Exists once the client has run."""
    program: str | None
    servers_file: Path
    next_step: str
    servers_key: str = "mcpServers"
    server_type: str | None = None
    """The transport, if a server's entry names it. A "local" server has its arguments in `command`."""
    comments: bool = False
    """Whether the client allows comments and trailing commas in its JSON."""
    hooks_file: Path | None = None
    """A settings file or, for opencode, a plugin."""
    hooks: tuple[Hook, ...] = ()
    flat_hooks: bool = False
    """Whether the file has a version and lists hooks directly under their event, without groups."""

    def is_installed(self) -> bool:
        return self.folder.is_dir() or bool(self.program and shutil.which(self.program))


def list_clients() -> list[Client]:
    home = Path.home()
    config = resolve_folder("XDG_CONFIG_HOME", home / ".config")
    applications = home / "Library/Application Support" if IS_MACOS else config
    claude = resolve_folder("CLAUDE_CONFIG_DIR", home / ".claude")
    codex = resolve_folder("CODEX_HOME", home / ".codex")
    gemini = resolve_folder("GEMINI_CLI_HOME", home) / ".gemini"
    return [
        Client(
            "claude-code",
            claude,
            "claude",
            resolve_folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",
            "Start a new Claude Code session.",
            server_type="stdio",
            hooks_file=claude / "settings.json",
            hooks=_CLAUDE_HOOKS,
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
            hooks=_CODEX_HOOKS,
        ),
        Client(
            "cursor",
            home / ".cursor",
            "cursor",
            home / ".cursor/mcp.json",
            "Restart Cursor.",
            comments=True,
            hooks_file=home / ".cursor/hooks.json",
            hooks=_CURSOR_HOOKS,
            flat_hooks=True,
        ),
        Client(
            "vscode",
            applications / "Code/User",
            "code",
            applications / "Code/User/mcp.json",
            "Reload VS Code's window, and trust the server when it asks.",
            servers_key="servers",
            server_type="stdio",
            comments=True,
        ),
        Client(
            "gemini",
            gemini,
            "gemini",
            gemini / "settings.json",
            "Restart Gemini CLI. It starts servers and hooks only in folders that you trust.",
            comments=True,
            hooks_file=gemini / "settings.json",
            hooks=_GEMINI_HOOKS,
        ),
        Client(
            "opencode",
            config / "opencode",
            "opencode",
            _choose_opencode_file(config / "opencode"),
            "Restart opencode.",
            servers_key="mcp",
            server_type="local",
            comments=True,
            hooks_file=config / "opencode/plugins/perdure.js",
        ),
    ]


def resolve_folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _choose_opencode_file(folder: Path) -> Path:
    """opencode merges these files. Prefer the one that has perdure already, then the one that wins."""
    files = [folder / name for name in ("opencode.jsonc", "opencode.json", "config.json")]
    for file in files:
        with suppress(OSError):
            if b'"perdure"' in file.read_bytes():
                return file
    return next(filter(os.path.exists, files), folder / "opencode.json")


_CACHES = {".cache", "Caches", "archive-v0"}  # Where `uvx` and `pipx run` keep their environments.
_WORD = r"""(?:[^\s'"\\;&|]|'[^']*+'|"[^"]*+"|\\.)++"""
_STORE = rf"(?: --store[ =]{_WORD})?"
_HOOK = re.compile(rf"({_WORD})( -m perdure)?{_STORE} hook{_STORE}(?: \|\| true)?")


class Launcher(NamedTuple):
    program: list[str]
    store: str

    @property
    def server(self) -> list[str]:
        return [*self.program, "--store", self.store, "mcp"]

    @property
    def hook_arguments(self) -> list[str]:
        return [*self.program, "hook", "--store", self.store]

    @property
    def hook(self) -> str:
        """A hook that exits with 2 erases the user's prompt, and Python exits with 2 on a missing script."""
        return f"{shlex.join(self.hook_arguments)} || true"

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
