"""Indexing, status, checks, backups and `/health/full`."""

import asyncio
import os
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

import perdure
from perdure._base import failures
from perdure._base.errors import Error, InvalidInput
from perdure._base.paths import real_path
from perdure._base.serialization import to_json
from perdure._base.validation import abbreviate, validate_name
from perdure._core.reports import IndexReport
from perdure._server.api.routing import Input, ServiceDep, StoreDep
from perdure._server.background.workers import ScanRequest
from perdure._server.health import Check
from perdure._server.service import Service
from perdure._store import Store

router = APIRouter(prefix="/api", tags=["Maintenance"])


class IndexRequest(Input):
    paths: list[str] = Field(
        [], max_length=1000, description="Absolute paths. An empty list means every root."
    )
    collection: str | None = Field(None, description="The collection to store them in.")
    wait: bool = Field(True, description="If false, respond with 202 at once.")


async def run_scan(service: Service, request: ScanRequest) -> IndexReport:
    """Others may wait for the same scan, so a caller who leaves does not cancel it."""
    return await asyncio.shield(asyncio.wrap_future(service.scans.add(request)))


def _require_absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(validate_name(path, "A path"))):
        raise InvalidInput(f"{abbreviate(path)} is relative. Give the whole path on the server's machine.")
    return real_path(path)


@router.post("/index")
async def index(
    body: IndexRequest, service: ServiceDep, store: StoreDep, response: Response
) -> dict[str, Any]:
    """Read folders and files, which become roots, and report as `perdure index --json` does.

    They are embedded in the background.
    """
    paths = tuple(map(_require_absolute, body.paths))
    for path in paths:
        if not os.path.exists(path):
            raise InvalidInput(f"{abbreviate(path)} does not exist on the server's machine. Check the path.")
        store.require_access(path)
    request = ScanRequest(paths, body.collection, asked=True, caller=store if paths else None)
    if body.wait:
        return dict(to_json(await run_scan(service, request)))
    service.scans.add(request)
    response.status_code = 202
    return {"status": "started"}


@router.delete("/roots")
def remove_root(path: Annotated[str, Query(description="Absolute.")], store: StoreDep) -> dict[str, int]:
    """Stop indexing a root. `removed` counts the files that left the store; they stay on the disk."""
    return {"removed": store.remove_root(_require_absolute(path))}


@router.get("/status")
def status(service: ServiceDep) -> dict[str, Any]:
    """What `perdure status --json` gives, with the `roots` and any `indexing` in progress."""
    store = service.store
    return {
        **to_json(store.status()),
        "roots": to_json(store.roots()),
        "indexing": service.scans.describe_progress(),
    }


@router.post("/check")
def check(service: ServiceDep) -> dict[str, Any]:
    """Look for damage, and change nothing. It gives `ok`, `problems` and `warnings`."""
    return dict(to_json(perdure.check(service.folder)))


@router.post("/backup")
def backup(store: StoreDep) -> dict[str, Any]:
    """Take a verified snapshot into the store's backups. It gives its `path` and counts its `records`."""
    return dict(to_json(store.backup()))


health_router = APIRouter(tags=["Health"])

_MAX_FAILURES_WHILE_DEGRADED = 4
# These are about one client event or transcript line, and not about the server's health.
_ONLY_WARNINGS = ("hook", "capture", "transcript")


def _list_warnings(folder: str) -> list[str]:
    return [one.describe() for one in failures.list_recent(folder) if one.what in _ONLY_WARNINGS]


def _check_status(store: Store) -> str:
    earlier, status = _list_warnings(store.folder), store.status()
    warnings = earlier + _list_warnings(store.folder)  # A hook may have failed again meanwhile.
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
    "store": _check_status,
}

# `_server.health` serves this route, so that a monitor's polls do not load the API. This is its schema.
HEALTH_SCHEMA = {
    "tags": ["Health"],
    "summary": "Health",
    "operationId": "health",
    "description": "Whether the store can be read. It needs no token, and no other request delays it.",
    "security": [],
    "responses": {"200": {"description": "It can."}, "503": {"description": "It cannot."}},
}


@health_router.get("/health/full")
async def full_health(request: Request, service: ServiceDep) -> dict[str, Any]:
    """Try each part of the server on the store. The answer is always 200.

    `status` is `healthy`, `degraded` (one to four `checks` failed) or `unhealthy`. A check fails after 4 s,
    and the one named `store` fails with any problem that `perdure status` shows. A hook that timed out or
    a transcript that could not be read is only listed in `warnings`.
    """
    checks = await request.app.state.checks.results(service.store)
    errors = [f"{name}: {check['error']}" for name, check in checks.items() if "error" in check]
    bad_status = "degraded" if len(errors) <= _MAX_FAILURES_WHILE_DEGRADED else "unhealthy"
    return {
        "status": bad_status if errors else "healthy",
        "service": "perdure",
        "checks": checks,
        "errors": errors,
        "warnings": _list_warnings(service.folder),
        "summary": f"{len(checks) - len(errors)} of {len(checks)} checks passed",
    }
