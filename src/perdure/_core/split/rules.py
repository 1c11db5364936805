"""A copy of the team's golden rules, for when the server is away. It is a file, so it leaves no history."""

import json
import os
from contextlib import suppress

from perdure._base.filters import Filter
from perdure._base.platform import atomic_write
from perdure._base.records import Record
from perdure._base.serialization import record_from_json, to_json
from perdure._storage.protocol import RANKED_MEMORIES, Reader

FILE = "rules.json"


def refresh(folder: str, team: Reader) -> None:
    current = team.top_memories(Filter(kinds=("memory",), golden=True, trusted=True), RANKED_MEMORIES)
    if (fields := to_json(sorted(current, key=lambda one: (one.created, one.id)))) != _load(folder):
        # On a full disk the older copy stays.
        with suppress(OSError), atomic_write(os.path.join(folder, FILE)) as file:
            file.write(json.dumps(fields).encode())


def read(folder: str, selection: Filter) -> list[Record]:
    projects = {name and name.lower() for name in selection.projects}
    return [
        rule
        for rule in map(record_from_json, _load(folder))
        if selection.collection in (None, rule.collection)
        and (not projects or (rule.project and rule.project.lower()) in projects)
        and (selection.ids is None or rule.id in selection.ids)
    ]


def list_ids(folder: str) -> set[str]:
    return {str(one["id"]) for one in _load(folder)}


def _load(folder: str) -> list[dict[str, object]]:
    try:
        with open(os.path.join(folder, FILE), "rb") as file:
            return list(json.load(file))
    except (OSError, ValueError):  # The next refresh writes it again.
        return []
