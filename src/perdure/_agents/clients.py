"""The agents that `perdure setup` knows, and where each keeps its settings on Linux and macOS."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path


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
    """Whether hooks stand directly under their event, in a file with a version, and not in groups."""

    def is_installed(self) -> bool:
        return self.folder.is_dir() or bool(self.program and shutil.which(self.program))


def known_clients() -> list[Client]:
    home = Path.home()
    applications = _folder("XDG_CONFIG_HOME", home / ".config")
    if sys.platform == "darwin":
        applications = home / "Library/Application Support"
    claude = _folder("CLAUDE_CONFIG_DIR", home / ".claude")
    codex = _folder("CODEX_HOME", home / ".codex")
    gemini = _folder("GEMINI_CLI_HOME", home) / ".gemini"
    events = _allow(10, "SessionStart", "UserPromptSubmit", "Stop", "PreCompact")
    return [
        Client(
            "claude-code",
            claude,
            "claude",
            _folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",
            "Start a new Claude Code session.",
            typed=True,
            hooks_file=claude / "settings.json",
            hook_seconds=events + _allow(10, "SessionEnd"),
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
            hook_seconds=events + _allow(3, "SessionEnd"),  # The most that Codex grants.
        ),
        Client(
            "cursor",
            home / ".cursor",
            "cursor",
            home / ".cursor/mcp.json",
            "Restart Cursor.",
            comments=True,
            hooks_file=home / ".cursor/hooks.json",
            hook_seconds=_allow(
                10, "sessionStart", "stop", "preCompact", "sessionEnd"
            ),  # A prompt takes no context.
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


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _allow(seconds: int, *events: str) -> tuple[tuple[str, int], ...]:
    return tuple((event, seconds) for event in events)
