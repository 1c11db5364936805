"""`perdure setup`: give the user's agents the MCP server and the hooks, or take them away again."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from perdure._agents import receipts
from perdure._agents.clients import Client, known_clients
from perdure._agents.entries import with_hooks, with_server
from perdure._agents.launcher import Launcher, launcher_for
from perdure._agents.settings_file import SettingsFile
from perdure._base.errors import InvalidInput, NotFound, Notice
from perdure._daemon import leftovers
from perdure._daemon.login import service_of

Part = Literal["server", "hooks"]
Action = Literal["added", "updated", "removed", "unchanged", "refused"]
_Edit = Callable[[str, Client, Launcher | None, list[str]], str]

_ALIASES = {"claude": "claude-code", "code": "vscode", "vs-code": "vscode", "gemini-cli": "gemini"}
_THE_FILE = "(file)"


class Change(NamedTuple):
    """What happened to one settings file, or in a dry run what would."""

    client: str
    part: Part
    path: str
    action: Action
    message: str = ""
    """Why it was refused, or on a client's last change what the user does next."""


def setup(clients: Sequence[str], *, store: str, dry_run: bool = False, remove: bool = False) -> list[Change]:
    """Set up the clients named, or else every one that is installed. A refused file stops no other."""
    chosen = _chosen(clients, remove)
    launcher = None if remove else launcher_for(store)
    if launcher:
        _warn_about(launcher)
    missing = receipts.missing_folders(file for client in chosen for file in _files(client).values())
    changes = [change for client in chosen for change in _set_up(client, launcher, dry_run)]
    if not dry_run:
        with suppress(OSError, ValueError):  # Without the note, only some empty folders stay behind.
            receipts.note_folders(missing)
        if remove:
            _finish_removal(store)
    return changes


def _files(client: Client) -> dict[Part, Path]:
    files: dict[Part, Path | None] = {"server": client.servers_file, "hooks": client.hooks_file}
    return {part: path for part, path in files.items() if path}


def _set_up(client: Client, launcher: Launcher | None, dry_run: bool) -> list[Change]:
    planned = [Change(client.name, part, str(path), "unchanged") for part, path in _files(client).items()]
    changes = [_attempt(change, client, launcher, dry_run) for change in planned]
    if made := [n for n, change in enumerate(changes) if change.action not in ("unchanged", "refused")]:
        next_step = client.next_step if launcher else "Restart it to finish."
        changes[made[-1]] = changes[made[-1]]._replace(message=next_step)
    return changes


def _finish_removal(store: str) -> None:
    """Once no client has perdure, clear away what setup made for itself and say what else there is."""
    still = [
        client.name
        for client in known_clients()
        if any(change.action == "removed" for change in _set_up(client, None, dry_run=True))
    ]
    if still:
        message = f"What is left: perdure's entries for {', '.join(still)}."
        warnings.warn(message, Notice, stacklevel=3)
        return
    with suppress(OSError, ValueError):
        receipts.remove_folders()
    services = [
        f"the service that starts at login. `perdure daemon uninstall{option}` removes it."
        for folder, option in leftovers.stores(store).items()
        if service_of(folder).is_installed
    ]
    leftovers.tell(store, *services)


def _chosen(names: Sequence[str], remove: bool) -> list[Client]:
    known = {client.name: client for client in known_clients()}
    choices = ", ".join(known)
    if not names:
        found = [client for client in known.values() if client.is_installed() or client.servers_file.exists()]
        if not found and not remove:
            raise NotFound(f"No agent was found on this machine. Install one, or name it: {choices}.")
        return found
    chosen = {}
    for name in names:
        spelt = "-".join(name.lower().replace("_", " ").split())
        if not (client := known.get(_ALIASES.get(spelt, spelt))):
            raise InvalidInput(f"There is no client named {name!r}. Choose from {choices}.")
        chosen[client.name] = client
    return list(chosen.values())


def _warn_about(launcher: Launcher) -> None:
    if launcher.is_throw_away():
        message = (
            f"{launcher.program[0]} is in a temporary folder or a cache, and agents will lose perdure when "
            "that is cleared. Install it with `uv tool install` or `pipx install`, and run setup again."
        )
        warnings.warn(message, Notice, stacklevel=3)


def _attempt(change: Change, client: Client, launcher: Launcher | None, dry_run: bool) -> Change:
    edit = with_server if change.part == "server" else with_hooks
    try:
        return change._replace(action=_apply(Path(change.path), edit, client, launcher, dry_run))
    except (ValueError, OSError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"{change.path} was left as it is: {reason}. Put that right and run setup again."
        return change._replace(action="refused", message=message)


def _apply(path: Path, edit: _Edit, client: Client, launcher: Launcher | None, dry_run: bool) -> Action:
    file, receipt = SettingsFile(path), receipts.of(path)
    keep = receipt.text.split()
    if (text := edit(file.text, client, launcher, keep)) == file.text:
        if not launcher and not dry_run:
            receipt.delete()
        return "unchanged"
    file.check_writable()
    if launcher and file.existed and _is_blank(file.text):
        keep.append(_THE_FILE)
    if not dry_run:
        if launcher and keep:
            receipt.replace("\n".join(sorted(set(keep))))
        if _is_blank(text) and _THE_FILE not in keep and not path.is_symlink():
            file.delete()
        else:
            file.replace(text)
        if not launcher:
            receipt.delete()
    if not launcher:
        return "removed"
    return "added" if edit(file.text, client, None, []) == file.text else "updated"


def _is_blank(text: str) -> bool:
    return "".join(text.split()) in ("", "{}")
