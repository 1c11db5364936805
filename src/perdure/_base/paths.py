"""Paths as a store knows them.

Paths in a store that several machines share, where one path can be a different file on each.

There a path is kept as `machine:path`. A file's id always has that form. In a record's source and in a
mark's name, the back end adds and removes this machine's own prefix, so that its paths read as they do in a
folder and everybody else's never look like paths here.
"""

import os
from typing import TYPE_CHECKING

from perdure._base.errors import InvalidInput
from perdure._base.validation import abbreviate, validate_name

if TYPE_CHECKING:
    from perdure._base.records import Hit, Record


def real_path(path: str | os.PathLike[str]) -> str:
    """The one name that a file goes by in a store: absolute, with ~ and symbolic links resolved."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"Expected a path, not {abbreviate(path)}.")
    try:
        return os.path.realpath(os.path.expanduser(validate_name(os.fspath(path), "A path")))
    except FileNotFoundError:
        raise InvalidInput("The working folder no longer exists. Change to another one.") from None


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


# The topics of the marks that say what each machine lets the team have.
SHARED, CAPTURE_OFF = "shared", "capture off"
CAPTURE_GAPS, CHECKOUTS, FORGOTTEN, TOMBSTONES = "capture gap", "checkout", "forgotten", "tombstone"
# A restore keeps these as they are now, because it must not undo a choice to keep something out.
PRIVACY_TOPICS = (SHARED, CAPTURE_OFF, CAPTURE_GAPS, CHECKOUTS, FORGOTTEN, TOMBSTONES)


def qualify(machine: str | None, name: str) -> str:
    return f"{machine}:{name}" if machine and name.startswith("/") else name


def unqualify(machine: str | None, name: str) -> str:
    return name[len(machine) + 1 :] if machine and name.startswith(f"{machine}:/") else name


def stored_source(machine: str | None, record: "Record") -> str | None:
    """A source that a program gave, such as a Chroma client's URI, is data and reads the same everywhere."""
    is_read_from_a_file = record.origin == "file" or record.kind in ("session", "memory")
    return qualify(machine, record.source) if record.source and is_read_from_a_file else record.source


def is_named_after(id: str, path: str) -> bool:
    """Whether it is the id of a file, or of an event or a card in it."""
    return id == path or id.startswith(f"{path}#")


def is_whole_file(one: "Record | Hit") -> bool:
    """Whether it is a file's own record, as against an event or a conversation that came in one."""
    return bool(one.source) and one.source in (one.id, one.id.partition(":")[2])
