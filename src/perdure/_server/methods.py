"""What commands and hooks may ask of the daemon. Each takes the service and returns plain JSON values."""

from collections.abc import Callable
from typing import Any

from perdure._agents.context import for_event
from perdure._base.shapes import to_json
from perdure._daemon.client import Unreachable
from perdure._server.service import Service


def search(service: Service, **arguments: Any) -> dict[str, Any]:
    if arguments.get("mode", "hybrid") in ("hybrid", "semantic") and not service.meaning.is_ready():
        raise Unreachable("The daemon has no model yet.")  # A command waits for the download by itself.
    hits = service.store.search(**arguments)
    return {"hits": to_json(hits), "pending": hits.pending, "notices": hits.notices}


def context(service: Service, **event: Any) -> str:
    return for_event(service.store, **event)


def drain(service: Service) -> None:
    service.spooled.set()


METHODS: dict[str, Callable[..., Any]] = {"search": search, "context": context, "drain": drain}
