"""What the readers of all formats have in common."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from perdure._base.errors import Error


class Unreadable(Error):
    """A file gives no record, and the message says why. If `temporary`, the same file may read later."""

    def __init__(self, reason: str, temporary: bool = False) -> None:
        super().__init__(reason)
        self.temporary = temporary


@dataclass
class Document:
    """What a reader found in a file."""

    text: str
    title: str | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    created: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    front_matter: dict[str, Any] = field(default_factory=dict)
    """As it was written, and `body` is the text after it."""
    body: str = ""
