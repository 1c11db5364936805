"""One request, as the function that answers it sees it."""

from collections.abc import Mapping
from typing import NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.validation import abridged
from perdure._store.chroma.homes import Home
from perdure._store.engine import Engine


class Call(NamedTuple):
    store: Engine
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
            raise InvalidInput(f"{name} must be a whole number, not {abridged(value)}.")
        return int(value) if value else None
