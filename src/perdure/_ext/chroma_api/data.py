"""The routes for the records of a collection."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import orjson
from pydantic_core import to_json

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._ext.chroma_api import bodies, items
from perdure._ext.chroma_api.bodies import Call, Object, Part

_REPLY_BYTES = 512 * limits.MB
_BYTES_OF_A_NUMBER = 12
_PARTS: tuple[Part, ...] = ("embeddings", "documents", "uris", "metadatas")


def write(mode: items.Mode, call: Call) -> None:
    items.write(call.storage, call.id, bodies.Batch.model_validate_json(call.body).items(mode), mode)


def delete(call: Call) -> Object:
    body = bodies.Deletion.model_validate_json(call.body)
    selection = body.selection()
    if body.limit is not None and selection.where is None:
        raise InvalidInput("limit can only be specified when a where clause is provided")
    return {"deleted": items.delete(call.storage, call.id, selection, body.limit)}


def count(call: Call) -> int:
    return items.count(call.storage, call.id)


def get(call: Call) -> Object:
    body = bodies.Get.model_validate_json(call.body)
    selection, reply = body.selection(), _Reply([part for part in _PARTS if part in body.include])
    found = items.get(
        call.storage, call.id, selection, body.limit, body.offset or 0, with_vectors=reply.has_vectors
    )
    with closing(found):
        return dict.fromkeys(_PARTS) | reply.columns(found) | {"include": body.include}


def query(call: Call) -> Object:
    body = bodies.Query.model_validate_json(call.body)
    vectors, selection, reply = body.vectors(), body.selection(), _Reply(body.include)
    limit = 10 if body.n_results is None else body.n_results
    found = items.query(call.storage, call.id, vectors, selection, limit, with_vectors=reply.has_vectors)
    with closing(found):
        answers = list(map(reply.columns, found))
    columns = {part: [answer[part] for answer in answers] for part in ("ids", *body.include)}
    return dict.fromkeys((*_PARTS, "distances")) | columns | {"include": body.include}


class _Reply:
    """Turns items into Chroma's columns, and refuses once they have grown too large."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.has_vectors = "embeddings" in parts
        self._parts = parts
        self._room = _REPLY_BYTES

    def columns(self, found: Iterable[items.Item]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {part: [] for part in ("ids", *self._parts)}
        for item in found:
            for part, text in (("ids", item.id), ("documents", item.text), ("uris", item.uri)):
                if part in columns:
                    columns[part].append(text)
                    self._room -= len(text or "")
            if item.vector is not None:  # As 32-bit floats they are written as 0.1, not as 0.10000000149.
                columns["embeddings"].append(np.array(item.vector, np.float32))
                self._room -= _BYTES_OF_A_NUMBER * len(item.vector)
            if "metadatas" in columns:
                metadata = to_json(item.metadata)
                columns["metadatas"].append(orjson.Fragment(metadata))
                self._room -= len(metadata)
            if "distances" in columns:
                columns["distances"].append(item.distance)
            if self._room < 0:
                raise InvalidInput(
                    f"A reply may have {_REPLY_BYTES // limits.MB} MB. Ask for less at a time."
                )
        return columns
