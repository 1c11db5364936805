"""A record of the damage found in a store. It is kept in run/, and `status` shows it until a repair."""

import os
from collections.abc import Sequence
from contextlib import suppress

from perdure._base.errors import Damaged
from perdure._base.platform import atomic_write


def damage_error(location: str, cause: str) -> Damaged:
    """The error for a damaged store. `cause_of` returns the cause alone, for `check`."""
    error = Damaged(f"The store in {location} is damaged: {cause}. Run `perdure repair`.")
    vars(error)["cause"] = cause
    return error


def cause_of(error: Damaged) -> str:
    return str(getattr(error, "cause", error))


def describe_error(error: Damaged) -> str:
    return f"The database is damaged: {cause_of(error)}."


def record(folder: str, problems: Sequence[str]) -> None:
    """Replace the note. With no problems, remove it."""
    with suppress(OSError):  # The store is read-only or its disk is full. The caller reports the damage.
        if not problems:
            os.unlink(_path(folder))
            return
        with suppress(FileExistsError):
            os.mkdir(os.path.join(folder, "run"), 0o700)
        with atomic_write(_path(folder)) as file:
            file.write(
                "".join(f"{' '.join(one.splitlines())}\n" for one in problems).encode(errors="replace")
            )


def add(folder: str, error: Damaged) -> None:
    """Record damage that a read or write found. An existing record stays, because a check says more."""
    if not is_known(folder):
        record(folder, [describe_error(error)])


def is_known(folder: str) -> bool:
    return os.path.exists(_path(folder))


def describe(folder: str) -> list[str]:
    """The lines for `status`."""
    try:
        with open(_path(folder), encoding="utf-8", errors="replace") as file:
            return [f"Damage was found. {line.strip()} Run `perdure repair`." for line in file]
    except FileNotFoundError:
        return []


def _path(folder: str) -> str:
    return os.path.join(folder, "run", "damage")
