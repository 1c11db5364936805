"""perdure's entries in a client's settings. Each edit raises ValueError for text that it cannot read."""

from collections.abc import Iterator
from typing import Any

from perdure._agents import toml_text
from perdure._agents.clients import Client
from perdure._agents.json_text import JsonText, Place
from perdure._agents.launcher import Launcher, is_own_hook

_NAME = "perdure"


def with_server(text: str, client: Client, launcher: Launcher | None, keep: list[str]) -> str:
    """Register the MCP server, or with no launcher take it out.

    Removal drops what it leaves empty, unless `keep` names it. Adding notes there what it found empty.
    """
    key = client.servers_key
    if client.servers_file.suffix == ".toml":
        old = toml_text.servers_in(text, key).get(_NAME)
        return toml_text.with_server(text, key, _NAME, _server(old, client, launcher))
    settings = JsonText(text, comments=client.comments)
    old = _expect(settings, [key], dict).get(_NAME)
    if (new := _server(old, client, launcher)) == old:
        return text
    if new is None:
        _delete(settings, [key, _NAME], keep)
    elif isinstance(old, dict):
        for field, value in new.items():
            settings.set([key, _NAME, field], value)
    else:
        _add(settings, [key, _NAME], new, keep)
    return settings.text


def _server(old: Any, client: Client, launcher: Launcher | None) -> Any:
    """What the user added to the entry, such as `env`, outlives a change of its command."""
    if old and not (isinstance(old, dict) and "command" in old):
        if launcher:
            raise ValueError(f"it has a server named {_NAME} that setup did not write")
        return old
    if not launcher:
        return None
    return ({"type": "stdio"} if client.typed else {}) | (old or {}) | launcher.server


def with_hooks(text: str, client: Client, launcher: Launcher | None, keep: list[str]) -> str:
    """As `with_server`. A stale hook is mended where it stands, since Codex ties trust to position too."""
    settings = JsonText(text, comments=client.comments)
    unedited = settings.text
    wanted = dict(client.hook_seconds) if launcher else {}
    if launcher and settings.get([]) == {"version": 1}:
        keep.append("version")
    for event in [*_expect(settings, ["hooks"], dict) | wanted]:
        own = list(_own_hooks(settings, event))
        for place in reversed(own[1:] if event in wanted else own):
            _delete(settings, place, keep)
        if not launcher or event not in wanted:
            continue
        if own:
            settings.set([*own[0], "command"], launcher.hook)
            continue
        hook: dict[str, Any] = {"command": launcher.hook, "timeout": wanted[event]}
        if not client.flat_hooks:
            hook = {"hooks": [{"type": "command"} | hook]}
        elif settings.get(["version"]) is None:
            _add(settings, ["version"], 1, keep)
        _add(settings, ["hooks", event, len(_expect(settings, ["hooks", event], list))], hook, keep)
    if settings.text == unedited:
        return text
    if client.flat_hooks and settings.get([]) == {"version": 1} and "version" not in keep:
        settings.delete(["version"])
    return settings.text


def _own_hooks(settings: JsonText, event: str) -> Iterator[Place]:
    """The places of perdure's hooks under an event."""
    entries = settings.get(["hooks", event])
    for position, entry in enumerate(entries if isinstance(entries, list) else []):
        match entry:
            case {"command": command} if is_own_hook(command):
                yield ["hooks", event, position]
            case {"hooks": list(group)}:
                for inner, hook in enumerate(group):
                    if isinstance(hook, dict) and is_own_hook(hook.get("command")):
                        yield ["hooks", event, position, "hooks", inner]


def _expect(settings: JsonText, place: list[str], shape: type) -> Any:
    if not isinstance(settings.get([]), dict):
        raise ValueError("it is not a JSON object")
    value = settings.get(place)
    if not isinstance(value, shape) and value is not None:
        raise ValueError(f"`{_spelt(place)}` is not {'a list' if shape is list else 'an object'}")
    return value or shape()


def _add(settings: JsonText, place: Place, value: object, keep: list[str]) -> None:
    above = (place[:depth] for depth in range(1, len(place)))
    keep.extend(_spelt(container) for container in above if settings.get(container) in ({}, []))
    settings.set(place, value)


def _delete(settings: JsonText, place: Place, keep: list[str]) -> None:
    """Delete a value with whatever is there only to hold it."""
    while len(place) > 1 and _spelt(place[:-1]) not in keep:
        is_group = len(place) == 4  # Its matcher means nothing without its hooks.
        if len(settings.get(place[:-1])) > 1 and not is_group:
            break
        place = place[:-1]
    settings.delete(place)


def _spelt(place: Place) -> str:
    return ".".join(map(str, place))
