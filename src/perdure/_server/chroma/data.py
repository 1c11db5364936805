"""The routes for the records of a collection."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from pydantic_core import to_json

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.filters import Selection
from perdure._base.records import Collection, Hit, Record
from perdure._server.chroma import bodies
from perdure._server.chroma.bodies import Object, Part
from perdure._server.chroma.call import Call
from perdure._store.chroma import catalogue, items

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
    with call.storage.read() as reader:
        return reader.count(Selection(catalogue.by_id(reader, call.id).name))


def get(call: Call) -> Object:
    body = bodies.Get.model_validate_json(call.body)
    selection = body.selection()
    with call.storage.read() as reader:
        collection = catalogue.by_id(reader, call.id)
        reply = _Reply(collection, body.include)
        found = items.get(reader, collection, selection, body.limit, body.offset or 0, reply.most)
        return dict.fromkeys(_PARTS) | reply.columns(found, {}) | {"include": body.include}


def query(call: Call) -> Object:
    body = bodies.Query.model_validate_json(call.body)
    vectors, selection = body.vectors(), body.selection()
    limit = 10 if body.n_results is None else body.n_results
    answers = []
    with call.storage.read() as reader:
        collection = catalogue.by_id(reader, call.id)
        reply = _Reply(collection, body.include)
        for hits in items.query(reader, collection, vectors, selection, limit, reply.most):
            whole = reader.get(collection.name, [hit.id for hit in hits]) if reply.has_vectors else {}
            answers.append(reply.columns(hits, whole) | {"distances": [hit.distance for hit in hits]})
    columns = {part: [answer[part] for answer in answers] for part in ("ids", *body.include)}
    return dict.fromkeys((*_PARTS, "distances")) | columns | {"include": body.include}


class _Reply:
    """Turns records into Chroma's columns, and refuses once they have grown too large."""

    def __init__(self, collection: Collection, include: Sequence[Part]) -> None:
        self._parts = [part for part in _PARTS if part in include]
        self.has_vectors = "embeddings" in include
        self._vector_bytes = _BYTES_OF_A_NUMBER * (collection.dimension or 0) * self.has_vectors
        self.most = min(items.RESULT_ITEMS, _REPLY_BYTES // (self._vector_bytes or 1))
        self._room = _REPLY_BYTES

    def columns(self, found: Iterable[Record | Hit], whole: Mapping[str, Record]) -> dict[str, list[Any]]:
        """A hit's vector is that of its record in `whole`."""
        columns: dict[str, list[Any]] = {part: [] for part in ("ids", *self._parts)}
        for one in found:
            columns["ids"].append(one.id)
            self._room -= len(one.id) + self._vector_bytes
            if self.has_vectors:  # As 32-bit floats they are written as 0.1, not as 0.10000000149.
                vector = (one if isinstance(one, Record) else whole[one.id]).vector
                columns["embeddings"].append(None if vector is None else np.array(vector, np.float32))
            for part, text in (("documents", one.text), ("uris", one.source)):
                if part in columns:
                    columns[part].append(text)
                    self._room -= len(text or "")
            if "metadatas" in columns:
                # Chroma keeps a URI in the metadata, which is then empty rather than absent.
                metadata = to_json(one.metadata if one.metadata or one.source is not None else None)
                columns["metadatas"].append(orjson.Fragment(metadata))
                self._room -= len(metadata)
            if self._room < 0:
                raise InvalidInput(
                    f"A reply may have {_REPLY_BYTES // limits.MB} MB. Ask for less at a time."
                )
        return columns
