"""perdure: one local memory and search engine for AI agents and their people.

>>> with perdure.open("~/.perdure") as store:
...     store.remember("Deploys wait for the nightly backup.")
...     store.search("when do we deploy?")

The names here are the public interface. Everything in a package that starts with `_` is private.
"""

from perdure._base.errors import (
    Busy,
    Damaged,
    Error,
    InvalidInput,
    ModelUnavailable,
    NotFound,
    Notice,
    StorageFailed,
)
from perdure._base.records import Collection, Hit, Hits, Record, Relation
from perdure._store.store import Store, open

__version__ = "0.1.0"
__all__ = [
    "Busy",
    "Collection",
    "Damaged",
    "Error",
    "Hit",
    "Hits",
    "InvalidInput",
    "ModelUnavailable",
    "NotFound",
    "Notice",
    "Record",
    "Relation",
    "StorageFailed",
    "Store",
    "open",
]
