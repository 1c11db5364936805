"""`perdure setup`: add the MCP server and the hooks to the user's agents, or remove them.

Each edit raises ValueError for settings that it cannot parse.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NamedTuple

from perdure._agents.clients import Client, Hook, Launcher, is_own_hook, list_clients, make_launcher
from perdure._agents.settings import JsonPath, JsonText, SettingsFile, edit_toml_server, read_toml_servers
from perdure._base.errors import InvalidInput, NotFound, Notice
from perdure._base.location import is_team_folder

Part = Literal["server", "hooks"]
Action = Literal["added", "updated", "removed", "unchanged", "refused"]
_Edit = Callable[[str, Client, Launcher | None], str]

_ALIASES = {"claude": "claude-code", "code": "vscode", "vs-code": "vscode", "gemini-cli": "gemini"}


class Change(NamedTuple):
    """What happened to one settings file, or in a dry run what would."""

    client: str
    part: Part
    path: str
    action: Action
    message: str = ""
    """Why it was refused or, on a client's last change, the user's next step."""


def setup(clients: Sequence[str], *, store: str, dry_run: bool = False, remove: bool = False) -> list[Change]:
    """Set up the named clients, or all installed ones. If one file is refused, the others still change."""
    chosen = _select_clients(clients, remove)
    launcher = None if remove else make_launcher(store)
    if launcher:
        _warn_if_temporary(launcher)
        _warn_of_variables(store)
    return [change for client in chosen for change in _set_up(client, launcher, dry_run)]


def _list_files(client: Client) -> dict[Part, Path]:
    files: dict[Part, Path | None] = {"server": client.servers_file, "hooks": client.hooks_file}
    return {part: path for part, path in files.items() if path}


def _set_up(client: Client, launcher: Launcher | None, dry_run: bool) -> list[Change]:
    planned = [
        Change(client.name, part, str(path), "unchanged") for part, path in _list_files(client).items()
    ]
    changes = [_attempt(change, client, launcher, dry_run) for change in planned]
    if made := [n for n, change in enumerate(changes) if change.action not in ("unchanged", "refused")]:
        next_step = client.next_step if launcher else "Restart it to finish."
        changes[made[-1]] = changes[made[-1]]._replace(message=next_step)
    return changes


def _select_clients(names: Sequence[str], remove: bool) -> list[Client]:
    known = {client.name: client for client in list_clients()}
    choices = ", ".join(known)
    if not names:
        found = [client for client in known.values() if client.is_installed() or client.servers_file.exists()]
        if not found and not remove:
            raise NotFound(f"No agent was found on this machine. Install one, or name it: {choices}.")
        return found
    chosen = {}
    for name in names:
        spelled = "-".join(name.lower().replace("_", " ").split())
        if not (client := known.get(_ALIASES.get(spelled, spelled))):
            raise InvalidInput(f"There is no client named {name!r}. Choose from {choices}.")
        chosen[client.name] = client
    return list(chosen.values())


def _warn_if_temporary(launcher: Launcher) -> None:
    if launcher.is_temporary():
        message = (
            f"{launcher.program[0]} is in a temporary folder or a cache, and agents will lose perdure when "
            "that is cleared. Install it with `uv tool install` or `pipx install`, and run setup again."
        )
        warnings.warn(message, Notice, stacklevel=3)


def _warn_of_variables(store: str) -> None:
    steps = {
        "PERDURE_REPLICAS": f'Write `replicas = "..."` in {store}/config.toml instead.',
        "PERDURE_MACHINE": "They would then use another private half. Unset it, or set it in their settings.",
    }
    for name, step in steps.items():
        if os.environ.get(name) and is_team_folder(store):
            warnings.warn(f"Agents may start perdure without {name}. {step}", Notice, stacklevel=3)


def _attempt(change: Change, client: Client, launcher: Launcher | None, dry_run: bool) -> Change:
    edit = edit_server if change.part == "server" else edit_hooks if client.hooks else edit_plugin
    try:
        return change._replace(action=_apply(Path(change.path), edit, client, launcher, dry_run))
    except (ValueError, OSError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"{change.path} was left as it is: {reason}. Fix that and run setup again."
        return change._replace(action="refused", message=message)


def _apply(path: Path, edit: _Edit, client: Client, launcher: Launcher | None, dry_run: bool) -> Action:
    file = SettingsFile(path)
    if (text := edit(file.text, client, launcher)) == file.text:
        return "unchanged"
    file.check_writable()
    if not dry_run:
        if _is_blank(text) and not path.is_symlink():
            file.delete()
        else:
            file.replace(text)
    if not launcher:
        return "removed"
    return "added" if edit(file.text, client, None) == file.text else "updated"


def _is_blank(text: str) -> bool:
    return "".join(text.split()) in ("", "{}")


_NAME = "perdure"


def edit_server(text: str, client: Client, launcher: Launcher | None) -> str:
    """Register the MCP server. With no launcher, remove it and any container that this leaves empty."""
    key = client.servers_key
    if client.servers_file.suffix == ".toml":
        old = read_toml_servers(text, key).get(_NAME)
        return edit_toml_server(text, key, _NAME, _build_server_entry(old, client, launcher))
    settings = JsonText(text, comments=client.comments)
    old = _expect(settings, [key], dict).get(_NAME)
    if (new := _build_server_entry(old, client, launcher)) == old:
        return text
    if new is None:
        _delete(settings, [key, _NAME])
    elif isinstance(old, dict):
        for field, value in new.items():
            settings.set([key, _NAME, field], value)
    else:
        settings.set([key, _NAME], new)
    return settings.text


def _build_server_entry(old: Any, client: Client, launcher: Launcher | None) -> Any:
    """Keep the fields that the user added, such as `env`, when the command changes."""
    if old and not (isinstance(old, dict) and "command" in old):
        if launcher:
            raise ValueError(f"it has a server named {_NAME} that setup did not write")
        return old
    if not launcher:
        return None
    entry = ({"type": client.server_type} if client.server_type else {}) | (old or {})
    if client.server_type == "local":
        return entry | {"command": launcher.server}
    return entry | {"command": launcher.server[0], "args": launcher.server[1:]}


def edit_plugin(text: str, client: Client, launcher: Launcher | None) -> str:
    """Write opencode's plugin, or with no launcher empty it. A file that setup did not write stays."""
    plugin = resources.files("perdure._agents").joinpath("opencode.js").read_text("utf-8")
    if text and not text.startswith("// Written by `perdure setup`"):
        if launcher:
            raise ValueError("it is a plugin that setup did not write")
        return text
    if not launcher:
        return ""
    return plugin.replace("COMMAND = []", f"COMMAND = {json.dumps(launcher.hook_arguments)}", 1)


def edit_hooks(text: str, client: Client, launcher: Launcher | None) -> str:
    """Like `edit_server`. An outdated hook is updated in place, because Codex trusts hooks by position."""
    settings = JsonText(text, comments=client.comments)
    unedited = settings.text
    wanted = {hook.event: hook for hook in client.hooks} if launcher else {}
    for event in [*_expect(settings, ["hooks"], dict) | wanted]:
        own = list(_find_own_hooks(settings, event))
        for path in reversed(own[1:] if event in wanted else own):
            _delete(settings, path)
        if not launcher or event not in wanted:
            continue
        if own:
            _update_hook(settings, own[0], wanted[event], launcher)
        else:
            _add_hook(settings, client, wanted[event], launcher)
    if settings.text == unedited:
        return text
    if client.flat_hooks and settings.get([]) == {"version": 1}:
        settings.delete(["version"])
    return settings.text


def _add_hook(settings: JsonText, client: Client, hook: Hook, launcher: Launcher) -> None:
    entry: dict[str, Any] = {"command": launcher.hook, "timeout": hook.timeout}
    if not client.flat_hooks:
        entry = {"hooks": [{"type": "command"} | entry]}
    elif settings.get(["version"]) is None:
        settings.set(["version"], 1)
    entries = ["hooks", hook.event]
    matcher = {"matcher": hook.matcher} if hook.matcher else {}
    settings.set([*entries, len(_expect(settings, entries, list))], matcher | entry)


def _update_hook(settings: JsonText, path: JsonPath, hook: Hook, launcher: Launcher) -> None:
    """Keep the timeout, which the user may have raised, and a matcher that other hooks share."""
    settings.set([*path, "command"], launcher.hook)
    group = path[:3]
    if hook.matcher and len(settings.get([*group, "hooks"]) or []) <= 1:
        settings.set([*group, "matcher"], hook.matcher)


def _find_own_hooks(settings: JsonText, event: str) -> Iterator[JsonPath]:
    """Yield the JSON paths of perdure's hooks for an event."""
    entries = settings.get(["hooks", event])
    for position, entry in enumerate(entries if isinstance(entries, list) else []):
        match entry:
            case {"command": command} if is_own_hook(command):
                yield ["hooks", event, position]
            case {"hooks": list(group)}:
                for inner, hook in enumerate(group):
                    if isinstance(hook, dict) and is_own_hook(hook.get("command")):
                        yield ["hooks", event, position, "hooks", inner]


def _expect(settings: JsonText, path: list[str], shape: type) -> Any:
    if not isinstance(settings.get([]), dict):
        raise ValueError("it is not a JSON object")
    value = settings.get(path)
    if not isinstance(value, shape) and value is not None:
        raise ValueError(f"`{_format_path(path)}` is not {'a list' if shape is list else 'an object'}")
    return value or shape()


def _delete(settings: JsonText, path: JsonPath) -> None:
    """Delete a value, and the containers that held nothing else."""
    while len(path) > 1:
        is_group = len(path) == 4  # Its matcher means nothing without its hooks.
        if len(settings.get(path[:-1])) > 1 and not is_group:
            break
        path = path[:-1]
    settings.delete(path)


def _format_path(path: JsonPath) -> str:
    return ".".join(map(str, path))
