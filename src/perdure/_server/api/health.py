"""`/health/full`. Every check does real work on the store, so every one can fail."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request

from perdure._base import failures
from perdure._base.errors import Error
from perdure._base.filters import Selection
from perdure._server.api.routing import TheService
from perdure._server.background.chores import explained
from perdure._server.web import pulse
from perdure._store.engine import Engine

router = APIRouter(tags=["health"])

_CHECK_SECONDS = 5
_MOST_FAILURES_WHILE_DEGRADED = 4
# These concern one event or one line of a client's, and say nothing of how the server is doing.
_ONLY_WARNINGS = ("hook", "capture", "transcript")


def _chroma(store: Engine) -> str:
    """Read a record of the newest collection that has vectors, and find it again by its vector."""
    served = [one for one in store.collections() if one.chroma]
    for collection in [one for one in served if one.dimension][-1:]:
        with store.storage.read() as reader:
            for record in reader.records(Selection(collection.name), limit=1):
                if record.vector and not reader.nearest(record.vector, Selection(collection.name), 1):
                    raise Error("A stored vector is not found. Run `perdure check`.")
    return f"{len(served)} collections"


def _warnings(folder: str) -> list[str]:
    return [one.describe() for one in failures.recent(folder) if one.what in _ONLY_WARNINGS]


def _status(store: Engine) -> str:
    earlier, status = _warnings(store.storage.folder), store.status()
    warnings = earlier + _warnings(store.storage.folder)  # A hook may have failed again meanwhile.
    if problems := [one for one in status.problems if one not in warnings]:
        raise Error(" ".join(problems))
    return f"{status.records} records, {status.pending} passages pending"


_CHECKS: dict[str, Callable[[Engine], str]] = {
    "chromadb_server": _chroma,
    "vault_search": lambda store: f"{len(store.search('health', 1, 'keyword'))} results",
    "memories_list": lambda store: f"{len(store.records(kind='memory', limit=1))} results",
    "conversations_list": lambda store: f"{store.count(kind='session')} conversations",
    "calendar_upcoming": lambda store: f"{len(store.agenda())} events",
    "people_search": lambda store: f"{len(store.people('a', 1))} results",
    "store": _status,
}


def _run(name: str, store: Engine) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        result = {"status": "ok", "detail": _CHECKS[name](store)}
    except Exception as error:  # noqa: BLE001
        result = {"status": "error", "error": explained(error, name)}
    return {**result, "latency_ms": round((time.perf_counter() - start) * 1000)}


@router.get("/health", responses={503: {"description": "The store cannot be read."}})
def health(service: TheService) -> Any:
    return pulse.health(service)


@router.get("/health/full")
async def full_health(request: Request, service: TheService) -> dict[str, Any]:
    """Always 200: `status` is healthy, degraded or unhealthy."""
    running: dict[str, asyncio.Task[dict[str, Any]]] = request.app.state.checks
    for name in _CHECKS:
        if name not in running or running[name].done():  # One that hangs takes no second thread.
            running[name] = asyncio.create_task(asyncio.to_thread(_run, name, service.store))
    tasks = dict(running)
    await asyncio.wait(tasks.values(), timeout=_CHECK_SECONDS)
    late = {
        "status": "error",
        "error": f"No answer in {_CHECK_SECONDS} s.",
        "latency_ms": _CHECK_SECONDS * 1000,
    }
    checks = {name: task.result() if task.done() else late for name, task in tasks.items()}
    errors = [f"{name}: {check['error']}" for name, check in checks.items() if "error" in check]
    ailing = "degraded" if len(errors) <= _MOST_FAILURES_WHILE_DEGRADED else "unhealthy"
    return {
        "status": ailing if errors else "healthy",
        "service": "perdure",
        "checks": checks,
        "errors": errors,
        "warnings": await asyncio.to_thread(_warnings, service.folder),
        "summary": f"{len(checks) - len(errors)} of {len(checks)} checks passed",
    }
