"""Finds the working folder behind a name like `-home-me-my-app`, as clients name their project folders."""

import os
import re
from collections.abc import Iterator


def folder_named(name: str) -> str:
    """The one existing folder that flattens to this name, or "". The name alone cannot be reversed."""
    found = {os.path.realpath(folder) for folder in _matches("/", _flat(name))} if _flat(name) else set()
    return found.pop() if len(found) == 1 else ""


def _flat(name: str) -> str:
    return "".join(f"{word}-" for word in re.findall(r"[A-Za-z0-9]+", name))


def _matches(folder: str, rest: str) -> Iterator[str]:
    if not rest:
        yield folder
    else:
        try:
            names = os.listdir(folder)
        except PermissionError:  # macOS keeps Documents and Desktop from background processes.
            return
        for name in names:
            if (flat := _flat(name)) and rest.startswith(flat) and os.path.isdir(f"{folder}/{name}"):
                yield from _matches(os.path.join(folder, name), rest.removeprefix(flat))
