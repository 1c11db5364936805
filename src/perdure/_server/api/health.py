"""`/health/full`. Every check does real work on the store, so every one can fail."""

from typing import Any

from fastapi import APIRouter, Request

from perdure._base import failures
from perdure._base.errors import Error
from perdure._server.api.routing import TheService
from perdure._server.health import Check
from perdure._store import Store

router = APIRouter(tags=["Health"])

_MOST_FAILURES_WHILE_DEGRADED = 4
# These concern one event or one line of a client's, and say nothing of how the server is doing.
_ONLY_WARNINGS = ("hook", "capture", "transcript")


def _warnings(folder: str) -> list[str]:
    return [one.describe() for one in failures.recent(folder) if one.what in _ONLY_WARNINGS]


def _status(store: Store) -> str:
    earlier, status = _warnings(store.folder), store.status()
    warnings = earlier + _warnings(store.folder)  # A hook may have failed again meanwhile.
    if problems := [one for one in status.problems if one not in warnings]:
        raise Error(" ".join(problems))
    return f"{status.records} records, {status.pending} passages pending"


CHECKS: dict[str, Check] = {
    "chromadb_server": lambda store: f"{store.chroma_api.probe()} collections",
    "vault_search": lambda store: f"{len(store.search('health', 1, 'keyword'))} results",
    "memories_list": lambda store: f"{len(store.records(kind='memory', limit=1))} results",
    "conversations_list": lambda store: f"{store.count(kind='session')} conversations",
    "calendar_upcoming": lambda store: f"{len(store.agenda().events)} events",
    "people_search": lambda store: f"{len(store.people('a', 1))} results",
    "store": _status,
}

# `web.health` answers this one, so that a monitor's polls do not load the API. Here it is only described.
PULSE = {
    "tags": ["Health"],
    "summary": "Health",
    "operationId": "health",
    "description": "Whether the store can be read. It needs no token, and no other request delays it.",
    "security": [],
    "responses": {"200": {"description": "It can."}, "503": {"description": "It cannot."}},
}


@router.get("/health/full")
async def full_health(request: Request, service: TheService) -> dict[str, Any]:
    """Try each part of the server on the store. The answer is always 200.

    `status` is `healthy`, `degraded` (one to four `checks` failed) or `unhealthy`. A check fails after 4 s,
    and the one named `store` fails with any problem that `perdure status` shows. A hook that was cut off or
    a transcript that could not be read is only listed in `warnings`.
    """
    checks = await request.app.state.checks.results(service.store)
    errors = [f"{name}: {check['error']}" for name, check in checks.items() if "error" in check]
    ailing = "degraded" if len(errors) <= _MOST_FAILURES_WHILE_DEGRADED else "unhealthy"
    return {
        "status": ailing if errors else "healthy",
        "service": "perdure",
        "checks": checks,
        "errors": errors,
        "warnings": _warnings(service.folder),
        "summary": f"{len(checks) - len(errors)} of {len(checks)} checks passed",
    }
