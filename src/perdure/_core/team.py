"""Roles in a team's store. In a folder, a person may do everything.

The server enforces the roles. The checks here come first, so that a refusal can name the record, and so that
an import can leave out one record and go on.
"""

from typing import Literal, NamedTuple, Protocol, cast, get_args

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.records import Record
from perdure._base.validation import abbreviate, validate_name
from perdure._storage.protocol import Reader, Storage, Writer

Role = Literal["reader", "member", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)


class Member(NamedTuple):
    login: str
    role: Role


class Rights(Protocol):
    """What the server lets this login do, as of one transaction."""

    @property
    def role(self) -> Role: ...

    def is_own(self, author: str | None) -> bool: ...

    def require(self, role: Role, action: str) -> None:
        """Raise NotAllowed unless the login has at least this role."""


class _TeamReader(Protocol):
    rights: Rights


class _TeamWriter(Protocol):
    def rate(self, memory: Record) -> None: ...


class _TeamStorage(Protocol):
    def list_members(self) -> list[Member]: ...

    def set_role(self, login: str, role: Role | None, machine: str | None) -> None: ...


def _get_rights(reader: Reader) -> Rights:
    return cast(_TeamReader, reader).rights


def role(reader: Reader) -> Role:
    return _get_rights(reader).role if reader.machine else "admin"


def may_change(reader: Reader, record: Record) -> bool:
    """Whether a stored record is this login's own and is no golden rule, or the login is an admin."""
    if not reader.machine or (record.written_by == reader.author and not record.golden):
        return True
    return role(reader) == "admin" or (not record.golden and _get_rights(reader).is_own(record.written_by))


def is_written_here(reader: Reader, record: Record) -> bool:
    """Whether this login wrote it on this machine. Formats 1 and 2 named the user and not the login."""
    if reader.author in (None, record.written_by):
        return True
    is_same_machine = (record.written_by or "").endswith(f"@{reader.machine}")
    return is_same_machine and _get_rights(reader).is_own(record.written_by)


def require_admin(reader: Reader, action: str) -> None:
    if reader.machine:
        _get_rights(reader).require("admin", action)


def require_member(reader: Reader, action: str) -> None:
    if reader.machine:
        _get_rights(reader).require("member", action)


def require_own(reader: Reader, record: Record, action: str) -> None:
    if may_change(reader, record):
        return
    name = abbreviate(record.id)
    require_member(reader, f"{action} {name}")
    if record.golden:
        require_admin(reader, f"{action} the golden rule {name}")
    step = "Supersede it with a memory of your own, or ask" if record.kind == "memory" else "Ask"
    raise NotAllowed(
        f"{record.written_by or 'Somebody else'} wrote {name}, so a member may not {action} it. "
        f"{step} its author or an admin."
    )


def choose_author(writer: Writer, claimed: str | None) -> str | None:
    """In a team's store only an admin, who can also restore a backup, may keep another author."""
    return claimed if claimed == writer.author or (claimed and role(writer) == "admin") else writer.author


def rate(writer: Writer, memory: Record) -> None:
    """Store the confidence and the last use of a colleague's memory. The server refuses any other change."""
    cast(_TeamWriter, writer).rate(memory)


def list_members(storage: Storage) -> list[Member]:
    return _require_team(storage).list_members()


def grant(storage: Storage, login: str, role: Role, machine: str | None) -> list[Member]:
    if role not in ROLES:
        raise InvalidInput(f"There is no role {abbreviate(role)}. Use reader, member or admin.")
    if machine is not None:
        validate_name(machine, "The machine")
    _require_team(storage).set_role(validate_name(login, "The login"), role, machine)
    return list_members(storage)


def revoke(storage: Storage, login: str) -> list[Member]:
    """Return those who were members before, without the login, which may have been the caller's."""
    members = list_members(storage)
    _require_team(storage).set_role(validate_name(login, "The login"), None, None)
    return [one for one in members if one.login != login]


def _require_team(storage: Storage) -> _TeamStorage:
    if storage.machine is None:
        raise InvalidInput(
            f"The store in {storage.folder} is this machine's own, so it has no members. "
            "Name a team's store with --store postgresql://…"
        )
    return cast(_TeamStorage, storage)
