"""Paths as a store keeps them.

In a team's store, one path can be a different file on each machine, so it is kept as `machine:path`. A file's
id always has that form. In a record's source and in a state key, the back end adds and removes this machine's
prefix. So local paths look as they do in a local store, and other machines' paths never look local.
"""

import os
from typing import TYPE_CHECKING

from perdure._base.errors import InvalidInput
from perdure._base.validation import abbreviate, validate_name

if TYPE_CHECKING:
    from perdure._base.records import Hit, Record


def real_path(path: str | os.PathLike[str]) -> str:
    """Return the canonical path: absolute, with ~ and symbolic links resolved."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"Expected a path, not {abbreviate(path)}.")
    try:
        return os.path.realpath(os.path.expanduser(validate_name(os.fspath(path), "A path")))
    except FileNotFoundError:
        raise InvalidInput("The working folder no longer exists. Change to another one.") from None


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


# The state namespaces that hold privacy choices.
SHARED, CAPTURE_OFF = "shared", "capture off"
CAPTURE_GAPS, CHECKOUTS, FORGOTTEN, TOMBSTONES = "capture gap", "checkout", "forgotten", "tombstone"
# A restore keeps these as they are now, because it must not undo a choice to keep something out.
PRIVACY_NAMESPACES = (SHARED, CAPTURE_OFF, CAPTURE_GAPS, CHECKOUTS, FORGOTTEN, TOMBSTONES)


def qualify(machine: str | None, name: str) -> str:
    return f"{machine}:{name}" if machine and name.startswith("/") else name


def unqualify(machine: str | None, name: str) -> str:
    return name[len(machine) + 1 :] if machine and name.startswith(f"{machine}:/") else name


def stored_source(machine: str | None, record: "Record") -> str | None:
    """Add the machine to a file's path. Any other source, such as a Chroma client's URI, stays as it is."""
    is_read_from_a_file = record.origin == "file" or record.kind in ("session", "memory")
    return qualify(machine, record.source) if record.source and is_read_from_a_file else record.source


def is_id_in_file(id: str, path: str) -> bool:
    """Whether it is the id of a file, or of an event or a card in it."""
    return id == path or id.startswith(f"{path}#")


def is_whole_file(one: "Record | Hit") -> bool:
    """Whether it is a file's own record, and not an event or a conversation inside the file."""
    return bool(one.source) and one.source in (one.id, one.id.partition(":")[2])
