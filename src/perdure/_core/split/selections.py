"""Rewrites a filter for the server, so that it names nothing that only this machine knows."""

import os
from collections.abc import Sequence

from perdure._base.filters import Condition, Field, Filter, Junction, Not
from perdure._base.paths import is_within
from perdure._base.records import Record
from perdure._core import placement, roots, search_cache, state
from perdure._core.split.server import Server
from perdure._storage import shared
from perdure._storage.protocol import Reader

# Calendars and people are joined by these keys, so the values may come from a private record.
_PERSONAL_KEYS = ("uid", "emails", "names")
_FEW_IDS = 50


def drop_private(own: Reader, selection: Filter) -> Filter | None:
    """Leave out the private ids and paths. None if nothing of the team's can pass."""
    if selection.ids is not None:
        known = {key.id for key in own.record_keys(Filter(ids=selection.ids))}
        selection = selection._replace(ids=tuple(id for id in selection.ids if id not in known))
        if not selection.ids:
            return None
    if selection.paths:
        paths = tuple(dict.fromkeys(one for path in selection.paths for one in _list_shared(own, path)))
        return selection._replace(paths=paths) if paths else None
    return selection


def is_known(own: Reader, path: str) -> bool:
    """Whether the private half has anything at or below a path, or knows it as a project."""
    return bool(
        own.count(Filter(paths=(path,)))
        or roots.read_files(own, path)
        or any(is_within(one, path) for one in state.FORGOTTEN_IDS.list(own, path))
        or state.CAPTURE_OFF.get(own, path)
        or any(path in one.folders for one in state.CHECKOUTS.list(own).values())
    )


def list_forgotten(own: Reader, ids: Sequence[str]) -> set[str]:
    """Those of the ids that the private half had, and that were not shared."""
    if len(ids) > _FEW_IDS:
        ids = list(({key.id for key in own.removed()} | state.FORGOTTEN_IDS.list(own).keys()) & set(ids))
    known = [id for id in ids if placement.is_private_id(own, id, None, earlier=True)]
    return {id for id in known if not own.find(id, None, prefix=False, earlier=False)}


def is_private_guess(own: Reader, id: str) -> bool:
    """Whether the id is only a guess at what a name means, made from a folder or a name that is private."""
    if not os.path.isabs(id) or roots.find_deepest(roots.read_roots(own), id):
        return False
    if os.path.lexists(id):
        return os.path.isdir(id) and is_known(own, id)
    folder, name = os.path.split(id)
    return os.path.isdir(folder) and (
        placement.is_private_id(own, name, None, earlier=True) or (folder != "/" and is_known(own, folder))
    )


def _list_shared(own: Reader, path: str) -> list[str]:
    """The path itself if the team may hear of it, or else the roots below it."""
    if not is_known(own, path):
        return [path]
    is_folder = os.path.isdir(path) or (state.ROOTS.get(own, path) and not roots.read_file(own, path))
    if is_folder and search_cache.is_shared(own, path) and not placement.has_private_name(path):
        return [path]
    return [root for root in roots.read_roots(own) if root != path and is_within(root, path)]


def narrow_to_team(server: Server, own: Reader, team: Reader, selection: Filter) -> Filter | None:
    """Leave out the names that the team does not have. None if nothing of the team's can pass."""
    name = selection.collection
    if name and own.collection(name) and all(one.name != name for one in team.collections()):
        return None
    if named := {project.lower() for project in selection.projects if project}:
        change, known = server.known_projects
        if not named <= known and change != team.change():
            known = frozenset(map(str.lower, team.projects()))
            server.known_projects = (team.change(), known)
        projects = tuple(one for one in selection.projects if one is None or one.lower() in known)
        if not projects:
            return None
        selection = selection._replace(projects=projects)
    conditions = list(shared.flatten_and([selection.where] if selection.where else []))
    personal = [one for one in conditions if _is_private(own, one)]
    if not personal:
        return selection
    others = tuple(one for one in conditions if one not in personal)
    selection = selection._replace(where=Junction("and", others) if others else None)
    candidates = team.records(selection._replace(kinds=selection.kinds or ("event", "person")))
    ids = tuple(record.id for record in candidates if all(_passes(record, one) for one in personal))
    return selection._replace(ids=ids) if ids else None


def _is_private(own: Reader, condition: Condition) -> bool:
    if isinstance(condition, Not):
        return _is_private(own, condition.part)
    return _is_personal(condition) and own.count(Filter(where=condition)) > 0


def _is_personal(condition: Condition) -> bool:
    if isinstance(condition, Junction):
        return all(map(_is_personal, condition.parts))
    is_match = isinstance(condition, Field) and condition.operator in ("in", "contains")
    return is_match and isinstance(condition, Field) and condition.key in _PERSONAL_KEYS


def _passes(record: Record, condition: Condition) -> bool:
    if isinstance(condition, Junction):
        return (all if condition.operator == "and" else any)(_passes(record, one) for one in condition.parts)
    if isinstance(condition, Not):
        return not _passes(record, condition.part)
    assert isinstance(condition, Field)
    value = record.metadata.get(condition.key)
    if condition.operator == "in":
        return value in condition.values
    return isinstance(value, list) and any(one in condition.values for one in value)
