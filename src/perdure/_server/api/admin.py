"""Indexing, status, checks and backups."""

import asyncio
import os
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from perdure._base.errors import InvalidInput
from perdure._base.paths import real_path
from perdure._base.serialization import to_json
from perdure._base.validation import abbreviate, validate_name
from perdure._core import recovery
from perdure._core.reports import IndexReport
from perdure._server.api.routing import Input, TheService, TheStore
from perdure._server.background.scans import Request
from perdure._server.service import Service

router = APIRouter(prefix="/api", tags=["Upkeep"])


class Indexing(Input):
    paths: list[str] = Field([], max_length=1000, description="Absolute. None of them means every root.")
    collection: str | None = Field(None, description="Where their records go.")
    wait: bool = Field(True, description="Otherwise the answer is 202 at once.")


async def scanned(service: Service, request: Request) -> IndexReport:
    """Others may wait for the same scan, so a caller who leaves does not cancel it."""
    return await asyncio.shield(asyncio.wrap_future(service.scans.add(request)))


def _absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(validate_name(path, "A path"))):
        raise InvalidInput(f"{abbreviate(path)} is relative. Give the whole path on the server's machine.")
    return real_path(path)


@router.post("/index")
async def index(body: Indexing, service: TheService, store: TheStore, response: Response) -> dict[str, Any]:
    """Read folders and files, which become roots, and report as `perdure index --json` does.

    They are embedded in the background.
    """
    paths = tuple(map(_absolute, body.paths))
    for path in paths:
        if not os.path.exists(path):
            raise InvalidInput(f"{abbreviate(path)} does not exist on the server's machine. Check the path.")
        store.require_reach(path)
    request = Request(paths, body.collection, asked=True, caller=store if paths else None)
    if body.wait:
        return dict(to_json(await scanned(service, request)))
    service.scans.add(request)
    response.status_code = 202
    return {"status": "started"}


@router.delete("/roots")
def remove_root(path: Annotated[str, Query(description="Absolute.")], store: TheStore) -> dict[str, int]:
    """Stop indexing a root. `removed` counts the files that left the store; they stay on the disk."""
    return {"removed": store.remove_root(_absolute(path))}


@router.get("/status")
def status(service: TheService) -> dict[str, Any]:
    """What `perdure status --json` gives, with the `roots` and the `indexing` under way."""
    store = service.store
    return {**to_json(store.status()), "roots": to_json(store.roots()), "indexing": service.scans.under_way()}


@router.post("/check")
def check(service: TheService) -> dict[str, Any]:
    """Look for damage, and change nothing. It gives `ok`, `problems` and `warnings`."""
    return dict(to_json(recovery.check(service.folder)))


@router.post("/backup")
def backup(store: TheStore) -> dict[str, Any]:
    """Take a verified snapshot into the store's backups. It gives its `path` and counts its `records`."""
    return dict(to_json(store.backup()))
