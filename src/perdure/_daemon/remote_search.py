"""Runs a command's search in the daemon, which has the model loaded, if the answer would be the same."""

import os
import warnings
from datetime import datetime
from typing import Any, Unpack

import perdure
from perdure._base.config import read_config
from perdure._base.errors import Notice
from perdure._base.records import Hit, Hits, MemoryTrust
from perdure._base.serialization import to_json
from perdure._core import lookup
from perdure._daemon import client, paths

# Less than loading the model takes, and three of the daemon's heartbeats.
_SILENCE_SECONDS = 3 * client.HEARTBEAT_SECONDS


def search_in_daemon(
    folder: str, query: str, limit: int, mode: str, collection: str | None, **filters: Unpack[lookup.Filters]
) -> Hits | None:
    """As `Store.search`, or None if no daemon with this version and this model answers."""
    if not os.path.exists(paths.lock(folder)):
        return None
    model = read_config(folder).model
    # Resolve paths and dates here: the daemon has another working folder, and perhaps another time zone.
    selection = lookup.parse_filters(collection, filters)
    settled = to_json({"paths": selection.paths, "since": selection.since, "until": selection.until})
    params = {"query": query, "limit": limit, "mode": mode, "collection": collection, **filters, **settled}
    request = {"version": perdure.__version__, "model": model, "method": "search", "params": params}
    try:
        connection, found = client.connect(folder, request, timeout=_SILENCE_SECONDS, allow_slow=True)
    except client.Unreachable:
        return None
    connection.close()
    hits = Hits()
    hits += map(_hit_from_json, found["hits"])
    hits.pending, hits.notices = found["pending"], found["notices"]
    for notice in hits.notices:
        warnings.warn(notice, Notice, stacklevel=2)
    return hits


def _hit_from_json(shape: dict[str, Any]) -> Hit:
    shape["updated"] = datetime.fromisoformat(shape["updated"])
    shape["lines"] = shape["lines"] and tuple(shape["lines"])
    shape["memory"] = shape.get("memory") and MemoryTrust(**shape["memory"])
    return Hit(**shape)
