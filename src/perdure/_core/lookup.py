"""Finding a record by its id, and turning a caller's filter arguments into a `Filter`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.filters import Filter, parse_where
from perdure._base.paths import qualify, real_path
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._base.times import When, parse_time
from perdure._base.validation import KINDS, abbreviate, validate_name, validate_tags
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage

Path = str | os.PathLike[str]


class Filters(TypedDict, total=False):
    """The filters that `search`, `nearest`, `records` and `count` accept, besides the collection."""

    kind: str | Iterable[str] | None
    """One kind, or any of several."""
    tags: Iterable[str] | None
    """All of these, in any letter case."""
    since: When | None
    """Inclusive. A date without an offset is local time."""
    until: When | None
    """Exclusive."""
    paths: Path | Iterable[Path] | None
    """The record's source is, or lies below, one of these."""
    where: Mapping[str, Any] | None
    """A test of the metadata, in Chroma's filter language."""
    project: str | None
    """This project's records and the global ones, with the project's preferred.

    It is a name, as `project_of` gives it, or the absolute path of a folder.
    """


def build_filter(storage: Storage, collection: str | None, filters: Filters) -> Filter:
    parsed = parse_filters(collection, filters)
    if (project := filters.get("project")) is None:
        return parsed
    from perdure._core import projects

    return parsed._replace(projects=(*projects.resolve(storage, project), None))


def parse_filters(collection: str | None, filters: Filters) -> Filter:
    """Parse every filter except the project, because only the store knows a project's names."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise InvalidInput(f"There is no filter {min(unknown)!r}. Use {', '.join(Filters.__annotations__)}.")
    kinds = to_list(filters.get("kind"))
    for kind in kinds:
        if kind not in KINDS:
            raise InvalidInput(f"There is no kind {abbreviate(kind)}. Use one of {', '.join(KINDS)}.")
    tags = validate_tags(filters.get("tags") or (), limits.FILTER_TAGS)
    since, until, where = filters.get("since"), filters.get("until"), filters.get("where")
    return Filter(
        collection=None if collection is None else validate_name(collection, "The collection"),
        kinds=tuple(dict.fromkeys(kinds)),
        tags=tuple(tags),
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
        paths=tuple(map(real_path, to_list(filters.get("paths")))),
        where=None if where is None else parse_where(where),
    )


def to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def load(reader: Reader, key: RecordKey) -> Record:
    return reader.get(key.collection, [key.id])[key.id]


def find_exact(reader: Reader, id: str, collection: str | None, *, earlier: bool = False) -> RecordKey | None:
    """Find the record with exactly this id. With `earlier`, search the earlier versions instead.

    In a team's store, a path means this machine's file.
    """
    if collection is not None:
        validate_name(collection, "The collection")
    found = reader.find(validate_name(id, "The id"), collection, prefix=False, earlier=earlier)
    if not found and (as_file := qualify(reader.machine, id)) != id:
        found = reader.find(as_file, collection, prefix=False, earlier=earlier)
    if not found:
        halves.require_whole(reader)
    if len(found) > 1:
        names = ", ".join(abbreviate(key.collection) for key in found)
        raise InvalidInput(
            f"The id {abbreviate(id)} is in several collections ({names}). Name the collection."
        )
    return found[0] if found else None


def expand_id(reader: Reader, name: str, collection: str | None, *, forgotten: bool = False) -> str | None:
    """Find the id for a name: an exact id, else a file's path, else the prefix of exactly one id.

    With `forgotten`, records that have only earlier versions count too.
    """
    validate_name(name, "The id")
    tables = (False, True) if forgotten else (False,)
    for id in (name, real_path(name)):
        if any(
            reader.find(one, collection, prefix=False, earlier=earlier)
            for earlier in tables
            for one in {id, qualify(reader.machine, id)}
        ):
            return id
    found = sorted(
        {key.id for earlier in tables for key in reader.find(name, collection, prefix=True, earlier=earlier)}
    )
    if len(found) > 1:
        ids = ", ".join(map(abbreviate, found[:5])) + (", …" if len(found) > 5 else "")
        raise InvalidInput(f"The id {abbreviate(name)} is ambiguous: it could be {ids}. Give more of it.")
    return found[0] if found else None


def require(reader: Reader, id: str, collection: str | None) -> Record:
    if key := find_exact(reader, id, collection):
        return load(reader, key)
    raise make_not_found_error(id, collection)


def make_not_found_error(name: str, collection: str | None) -> NotFound:
    if collection is None and os.path.isfile(real_path(name)):
        return NotFound(f"The file {abbreviate(name)} is not in the store. `perdure index` adds it.")
    within = "" if collection is None else f" in the collection {abbreviate(collection)}"
    return NotFound(f"No record{within} has the id {abbreviate(name)}. `perdure list` shows the ids.")


def describe_unknown_collection(reader: Reader, name: str | None) -> list[str]:
    """A notice for an empty result that is probably a misspelt collection."""
    if name is None or name == DEFAULT_COLLECTION or reader.collection(name):
        return []
    return [f"There is no collection {abbreviate(name)}. `perdure collections` lists them."]
