"""The interface that the server uses. The routes are imported only when a client first calls one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from perdure._ext.chroma_api import items
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from starlette.types import ASGIApp


class ChromaApi:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def build_app(self, allow_reset: bool, describe_error: Callable[[Exception, str], str]) -> "ASGIApp":
        """`describe_error` logs an unexpected error and returns a message for the client."""
        from perdure._ext.chroma_api.routes import build

        return build(self._storage, allow_reset, describe_error)

    def probe(self) -> int:
        return items.probe(self._storage)

    def make_warmer(self) -> items.Warmer:
        return items.Warmer(self._storage)
