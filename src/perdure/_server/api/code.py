"""Definitions and their uses, the map of a repository, and the commits behind a line."""

import os
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.errors import InvalidInput
from perdure._core.code.symbols import CodeMap, Symbol
from perdure._core.history.why import Why
from perdure._server.api.routing import Input, NotBlank, StoreDep

router = APIRouter(prefix="/api", tags=["Code"])


class SymbolInput(Input):
    name: NotBlank = Field(description="Such as `save`, or `Store.save`.")
    path: str | None = Field(None, description="An absolute path. The default is all indexed code.")


class MapInput(Input):
    path: NotBlank = Field(description="An absolute path.")
    tokens: int = Field(2000, description="The budget.")


@router.get("/symbol")
def symbol(query: Annotated[SymbolInput, Query()], store: StoreDep) -> Symbol:
    """Where a name is defined and who uses it."""
    return store.symbol(query.name, _require_absolute(query.path) if query.path else None)


@router.get("/map")
def code_map(query: Annotated[MapInput, Query()], store: StoreDep) -> CodeMap:
    """The most central files below a path, with their signatures."""
    return store.map(_require_absolute(query.path), tokens=query.tokens)


def _require_absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(path)):
        raise InvalidInput("The server has no working folder. Give an absolute path.")
    return path


class WhyInput(Input):
    target: NotBlank = Field(description="FILE, FILE:LINE, FILE:FIRST-LAST or a commit.")
    project: str | None = Field(None, description="A name, or a folder in which a relative target is.")


@router.get("/why")
def why(query: Annotated[WhyInput, Query()], store: StoreDep) -> Why:
    """The commits behind a file, a line or a commit, each with the sessions that made it."""
    is_relative = not (os.path.isabs(query.target) or os.path.isabs(query.project or ""))
    if is_relative and not query.target.isalnum():
        raise InvalidInput(
            "The server has no working folder. Give an absolute path, or a folder as the project."
        )
    return store.why(query.target, project=query.project)
