"""A command's search, made by the daemon's warm model if that gives the same answer."""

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
    # Paths and dates mean what they do here: the daemon has another working folder, and perhaps time zone.
    selection = lookup.parse_filters(collection, filters)
    settled = to_json({"paths": selection.paths, "since": selection.since, "until": selection.until})
    params = {"query": query, "limit": limit, "mode": mode, "collection": collection, **filters, **settled}
    request = {"version": perdure.__version__, "model": model, "method": "search", "params": params}
    try:
        connection, found = client.connect(folder, request, timeout=_SILENCE_SECONDS, patient=True)
    except client.Unreachable:
        return None
    connection.close()
    hits = Hits()
    hits += map(_hit, found["hits"])
    hits.pending, hits.notices = found["pending"], found["notices"]
    for notice in hits.notices:
        warnings.warn(notice, Notice, stacklevel=2)
    return hits


def _hit(shape: dict[str, Any]) -> Hit:
    shape["updated"] = datetime.fromisoformat(shape["updated"])
    shape["lines"] = shape["lines"] and tuple(shape["lines"])
    shape["memory"] = shape.get("memory") and MemoryTrust(**shape["memory"])
    return Hit(**shape)
