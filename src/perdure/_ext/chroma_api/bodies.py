"""What Chroma's clients send. A body of the wrong form is a 422, and one with a wrong value a 400.

One request, as the function that answers it sees it.
"""

import base64
import ipaddress
import re
from array import array
from collections.abc import Mapping
from contextlib import suppress
from itertools import repeat
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter, parse_where
from perdure._base.validation import abbreviate, validate_vector
from perdure._ext.chroma_api.catalogue import Home
from perdure._ext.chroma_api.items import BATCH_ITEMS, Item, Mode
from perdure._storage.protocol import Storage

Count = Annotated[int, Field(ge=0, lt=2**63)]
Part = Literal["documents", "embeddings", "metadatas", "uris", "distances"]
Object = dict[str, Any]
Numbers = Annotated[list[float], Field(fail_fast=True)]
Ids = Annotated[list[str], Field(fail_fast=True)]
Texts = Annotated[list[str | None], Field(fail_fast=True)]

_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]")
_SCALARS = {str, int, float, bool}


class BatchTooLarge(InvalidInput):
    pass


class Body(BaseModel):
    model_config = ConfigDict(strict=True)


class Named(Body):
    name: str

    def checked(self) -> str:
        if len(self.name) < 3 or "/" in self.name:
            raise InvalidInput(
                f"Expected a name of 3 or more characters and no slash. Got: {abbreviate(self.name)}"
            )
        return self.name


class Alias(Body):
    resource_name: str


class NewCollection(Body):
    name: str
    metadata: Object | None = None
    configuration: Object | None = None
    layout: Object | None = Field(None, alias="schema")
    get_or_create: bool = False


class Modification(Body):
    new_name: str | None = None
    new_metadata: Object | None = None
    new_configuration: Object | None = None


class Batch(Body):
    ids: Ids
    embeddings: list[str | Numbers | None] | None = Field(None, fail_fast=True)
    documents: Texts | None = None
    metadatas: list[Object | None] | None = Field(None, fail_fast=True)
    uris: Texts | None = None

    def items(self, mode: Mode) -> list[Item]:
        _require_batch(len(self.ids))
        columns = (self.embeddings, self.documents, self.metadatas, self.uris)
        if any(column is not None and len(column) != len(self.ids) for column in columns):
            raise InvalidInput("ids, embeddings, documents, metadatas and uris must have the same length.")
        if mode != "update" and (self.embeddings is None or None in self.embeddings):
            raise InvalidInput(f"{mode} needs an embedding for each ID. Chroma's clients make them.")
        rows = zip(self.ids, *(column or repeat(None) for column in columns), strict=False)
        return [
            Item(id, _vector(embedding), text, metadata and checked_metadata(metadata), uri)
            for id, embedding, text, metadata, uri in rows
        ]


class FilterBody(Body):
    ids: Ids | None = None
    where: Object | None = None
    where_document: Object | None = None

    def selection(self) -> Filter:
        if self.ids and len(self.ids) > limits.FILTER_VALUES:
            raise InvalidInput(f"A request may name {limits.FILTER_VALUES:,} ids. Split it into several.")
        tests: list[object] = [] if self.where is None else [self.where]
        tests += [] if self.where_document is None else [_about_text(self.where_document)]
        where = parse_where({"$and": tests} if len(tests) > 1 else tests[0]) if tests else None
        return Filter(ids=None if self.ids is None else tuple(self.ids), where=where)


class Deletion(FilterBody):
    limit: Count | None = None


class Get(FilterBody):
    limit: Count | None = None
    offset: Count | None = None
    include: list[Part] = Field(["documents", "metadatas"], max_length=10)


class Query(FilterBody):
    query_embeddings: list[Numbers] = Field(fail_fast=True)
    n_results: Count | None = None
    include: list[Part] = Field(["documents", "metadatas", "distances"], max_length=10)

    def vectors(self) -> "list[array[float]]":
        _require_batch(len(self.query_embeddings))
        return [validate_vector(vector) for vector in self.query_embeddings]


def _require_batch(size: int) -> None:
    if size > BATCH_ITEMS:
        raise BatchTooLarge(f"Batch size of {size} is greater than max batch size of {BATCH_ITEMS}.")


def _vector(embedding: str | list[float] | None) -> "array[float] | None":
    if not isinstance(embedding, str):
        return None if embedding is None else validate_vector(embedding)
    try:
        return array("f", base64.b64decode(embedding, validate=True))
    except ValueError:
        raise InvalidInput("An embedding is a list of numbers, or base64 of 32-bit floats.") from None


def _about_text(test: object) -> object:
    """A `where_document` as a `where`."""
    if isinstance(test, dict) and len(test) == 1:
        [(operator, parts)] = test.items()
        if operator in ("$and", "$or") and isinstance(parts, list):
            return {operator: [_about_text(part) for part in parts]}
    return {"#document": test}


def checked_name(name: str) -> str:
    is_address = False
    with suppress(ValueError):
        is_address = bool(ipaddress.ip_address(name))
    if not _NAME.fullmatch(name) or ".." in name or is_address:
        raise InvalidInput(
            "Validation error: name: Expected a name containing 3-512 characters from [a-zA-Z0-9._-], "
            "starting and ending with a character in [a-zA-Z0-9], without two consecutive periods, "
            f"that is not an IP address. Got: {abbreviate(name)}"
        )
    return name


def checked_metadata(metadata: Object) -> Object:
    for key, value in metadata.items():
        if not key or key[0] in "#$":
            raise InvalidInput(f"A metadata key cannot be empty or start with # or $. Got: {abbreviate(key)}")
        if type(value) not in _SCALARS and value is not None and not _is_compound(value):
            raise InvalidInput(
                f"The metadata value of {abbreviate(key)} must be a string, a number, a boolean, or a list of "
                "one of those that is not empty."
            )
    return metadata


def _is_compound(value: object) -> bool:
    if isinstance(value, list):
        types = set(map(type, value))
        return types == {int, float} or (len(types) == 1 and types <= _SCALARS)
    return isinstance(value, dict) and value.get("#type") == "sparse_vector"


class Call(NamedTuple):
    storage: Storage
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: bytes

    @property
    def tenant(self) -> str:
        return self.path["tenant"]

    @property
    def home(self) -> Home:
        return Home(self.tenant, self.path["database"])

    @property
    def id(self) -> str:
        return self.path["id"]

    @property
    def page(self) -> slice:
        offset, limit = self._count("offset") or 0, self._count("limit")
        return slice(offset, None if limit is None else offset + limit)

    def _count(self, name: str) -> int | None:
        value = self.query.get(name)
        if value and not (value.isdecimal() and len(value) < 19):
            raise InvalidInput(f"{name} must be a whole number, not {abbreviate(value)}.")
        return int(value) if value else None
