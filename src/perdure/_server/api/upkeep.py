"""Indexing and status, in perdure's shapes and in those of LifeOS's `/api/admin`."""

import asyncio
import os
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from perdure._base.errors import Error, InvalidInput
from perdure._base.paths import real_path
from perdure._base.shapes import to_json
from perdure._base.validation import brief, checked_name
from perdure._server.api.routing import Input, TheService
from perdure._server.background.scans import Request
from perdure._server.service import Service
from perdure._store.reports import IndexReport

router = APIRouter(prefix="/api", tags=["upkeep"])


class Indexing(Input):
    paths: list[str] = Field([], max_length=1000, description="Absolute. None of them means every root.")
    collection: str | None = None
    wait: bool = Field(True, description="Otherwise the answer is 202 at once.")


async def _scanned(service: Service, request: Request) -> IndexReport:
    """Others may wait for the same scan, so a caller who leaves does not cancel it."""
    return await asyncio.shield(asyncio.wrap_future(service.scans.add(request)))


@router.post("/index")
async def index(body: Indexing, service: TheService, response: Response) -> dict[str, Any]:
    """Read folders and files, which become roots. They are embedded in the background."""
    for path in body.paths:
        if not os.path.isabs(os.path.expanduser(checked_name(path, "A path"))):
            raise InvalidInput(f"{brief(path)} is relative. Give the whole path on the server's machine.")
        if not os.path.exists(real_path(path)):
            raise InvalidInput(f"{brief(path)} does not exist on the server's machine. Check the path.")
    request = Request(tuple(map(real_path, body.paths)), body.collection, asked=True)
    if body.wait:
        return dict(to_json(await _scanned(service, request)))
    service.scans.add(request)
    response.status_code = 202
    return {"status": "started"}


@router.get("/status")
def status(service: TheService) -> dict[str, Any]:
    """What the store holds and what ails it, its roots, and the indexing under way."""
    store = service.store
    return {**to_json(store.status()), "roots": to_json(store.roots()), "indexing": service.scans.under_way()}


@router.get("/admin/status")
def admin_status(service: TheService) -> dict[str, Any]:
    roots, indexing = service.store.roots(), service.scans.under_way()
    return {
        "status": "reindexing" if indexing else "ready",
        "document_count": sum(root.files for root in roots),
        "vault_path": roots[0].path if roots else "",
        "message": indexing,
    }


@router.post("/admin/reindex")
def reindex(service: TheService) -> dict[str, Any]:
    """Scan every root in the background."""
    indexing = service.scans.under_way()
    service.scans.add(Request())  # A scan that is under way may have passed a change already.
    return {
        "status": "already_running" if indexing else "started",
        "message": indexing or "Indexing every root.",
    }


@router.post("/admin/reindex/sync")
async def reindex_and_wait(service: TheService) -> dict[str, Any]:
    try:
        report = await _scanned(service, Request(asked=True))
    except Error as error:
        return {"status": "error", "message": str(error)}
    files = report.added + report.updated + report.unchanged
    return {"status": "success", "message": f"The index holds {files:,} files.", "files_indexed": files}
