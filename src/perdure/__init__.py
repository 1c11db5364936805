"""perdure: one local memory and search engine for AI agents and their people."""

from perdure._base.errors import Error, Notice
from perdure._base.records import Hit, Record

__version__ = "0.1.0"
__all__ = ["Error", "Hit", "Notice", "Record"]
