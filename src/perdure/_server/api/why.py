"""The commits and the conversations behind a line."""

import os
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.errors import InvalidInput
from perdure._core.history.why import Why
from perdure._server.api.routing import Input, NotBlank, StoreDep

router = APIRouter(prefix="/api", tags=["Code"])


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
