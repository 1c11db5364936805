"""The routes for code in the page's reader. They are not a public API."""

import functools
import os
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query

from perdure._base.serialization import to_json
from perdure._core.code.symbols import Definition, Reference
from perdure._server.api.routing import StoreDep

router = APIRouter(prefix="/page")

_COLOURED_CHARACTERS = 200_000
_LINE_CHARACTERS = 200


@router.post("/colours")
def colours(
    text: Annotated[str, Body(max_length=_COLOURED_CHARACTERS)], name: Annotated[str, Body(max_length=5000)]
) -> dict[str, Any]:
    from perdure._server.page.colours import find_colours

    return find_colours(text, name)._asdict()


@router.get("/symbol")
def symbol(
    store: StoreDep, name: str, source: str, line: int = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 30
) -> dict[str, Any]:
    """A name's definitions and uses, the nearest to `source` first.

    If it is clear which definition the name on `line` means, the others and their uses are left out.
    """
    found = store.symbol(name)
    definitions, uses = found.definitions, found.references
    used = (None if one.guess else one.definition for one in uses if (one.source, one.line) == (source, line))
    around = (
        n
        for n, one in enumerate(definitions)
        if one.source == source and one.lines[0] <= line <= one.lines[1]
    )
    if (meant := next(used, next(around, None))) is not None:
        definitions = [definitions[meant]]
        uses = [one for one in uses if one.definition == meant or one.guess]

    def rank(one: Definition | Reference) -> tuple[bool, int]:
        shared = os.path.commonprefix([one.source.split("/"), source.split("/")])  # noqa: RUF071
        return isinstance(one, Reference) and one.guess, -len(shared)

    @functools.cache
    def read_lines(path: str) -> list[str]:
        record = store.get(path)
        return ((record and record.text) or "").split("\n")

    def quote(use: Reference) -> str:
        return "".join(read_lines(use.source)[use.line - 1 : use.line]).strip()[:_LINE_CHARACTERS]

    return {
        "definitions": to_json(sorted(definitions, key=rank)[:limit]),
        "uses": [to_json(one) | {"text": quote(one)} for one in sorted(uses, key=rank)[:limit]],
        "total": len(definitions) + len(uses),
        "others": len(found.definitions) - len(definitions),
        "notices": found.notices,
    }
