"""perdure's table in a TOML file. Each edit is parsed again, and must have changed nothing else."""

import re
import tomllib
from contextlib import suppress
from typing import Any

import tomlkit


def servers_in(text: str, key: str) -> dict[str, Any]:
    servers = tomllib.loads(text).get(key, {})
    if not isinstance(servers, dict):
        raise ValueError(f"`{key}` is not a table")
    return servers


def with_server(text: str, key: str, name: str, entry: dict[str, Any] | None) -> str:
    """Make `entry` the table `[key.name]`, or with None take that table out."""
    others = dict(servers_in(text, key))
    if (old := others.pop(name, None)) == entry:
        return text
    wanted = _meaning(text, key) | {key: others | ({name: entry} if entry else {})}
    # Plain edits of lines undo each other exactly. tomlkit serves every other way to spell a table.
    for edit in (_edit_document,) if old and entry else (_edit_lines, _edit_document):
        with suppress(ValueError):
            if _meaning(edited := edit(text, key, name, entry), key) == wanted:
                return edited
    raise ValueError(f"`{key}` is laid out in a way that cannot be edited safely")


def _meaning(text: str, key: str) -> dict[str, Any]:
    return {key: {}} | tomllib.loads(text)


def _edit_lines(text: str, key: str, name: str, entry: dict[str, Any] | None) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if entry is None:
        table = rf"\[{key}\.{name}(?:\.[\w.-]+)?\][^\r\n]*+(?:\r?\n[^\[#\r\n][^\r\n]*+)*+"
        return re.sub(rf"(?:\A|(?<=\n)\r?\n){table}(?:\r?\n)?|\r?\n{table}", "", text)
    table = f"[{key}.{name}]\n{tomlkit.dumps(entry)}".replace("\n", newline)
    if not text:
        return table
    return text + newline + (table if text.endswith("\n") else table.rstrip())


def _edit_document(text: str, key: str, name: str, entry: dict[str, Any] | None) -> str:
    document: Any = tomlkit.parse(text)
    servers = document[key]
    if entry is None:
        del servers[name]
    elif name not in servers:
        servers[name] = entry
    else:
        servers[name].update({field: new for field, new in entry.items() if servers[name].get(field) != new})
    return tomlkit.dumps(document)
