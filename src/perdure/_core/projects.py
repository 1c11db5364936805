"""The names of one project: its name now, the names that it had before, and its short name.

A project's name comes from its remote or its path, and both can change. So the store remembers each checkout
by its identity on disk, with every name under which it has seen that checkout.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from perdure._base import git
from perdure._base.errors import Busy, Damaged, InvalidInput, NotFound, StorageFailed
from perdure._base.filters import Filter
from perdure._base.git import project_or_folder
from perdure._base.paths import is_within
from perdure._base.platform import file_identity
from perdure._base.validation import abbreviate, validate_name
from perdure._core import state
from perdure._core.state import Checkout
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage, Writer


class Project(NamedTuple):
    name: str
    aliases: list[str]
    """Records under these names count as the project's own."""


def resolve(storage: Storage, project: str) -> tuple[str, ...]:
    """All names of a project that is given by a name or by the absolute path of a folder, the current first.

    It records a new name if the write lock is free. It never waits, because searches and hooks call it.
    """
    validate_name(project, "The project")
    with storage.read() as reader:
        names = _list_names(reader, project)
        checkout = _find_changed_checkout(reader, project)
        if checkout and len(checkout[1].names) == 1 and not _has_records(reader, names):
            checkout = None  # Opening a folder must not leave its name in the store.
        short_names = _find_short_name(reader, names)
    if checkout or short_names:
        try:
            with halves.private(storage).write(wait=0) as writer:
                state.CHECKOUTS.set(writer, dict([checkout] if checkout else []))
                known = state.SHORT_NAMES.list(writer)
                state.SHORT_NAMES.set(
                    writer, {one: full for one, full in short_names.items() if one not in known}
                )
            with storage.read() as reader:
                return _list_names(reader, project)
        except Damaged:
            raise
        except (Busy, StorageFailed):  # The store is busy or read-only. A later call records the name.
            pass
    return tuple(dict.fromkeys([*names, *(short for short, full in short_names.items() if full in names)]))


def register(writer: Writer, project: str) -> str:
    """Remember the checkout at a folder, for which something is being stored. Return the project's name."""
    if checkout := _find_changed_checkout(writer, project):
        state.CHECKOUTS.set(writer, dict([checkout]))
    return current_name(project)


def copy_checkouts(source: Reader, target: Writer, names: set[str]) -> None:
    known = state.CHECKOUTS.list(target)
    wanted = {key: one for key, one in state.CHECKOUTS.list(source).items() if names.intersection(one.names)}
    state.CHECKOUTS.set(target, {key: one for key, one in wanted.items() if key not in known})


def current_name(project: str) -> str:
    return project_or_folder(project) if _is_folder(project) else project


def short_name(name: str) -> str:
    """Return the last part of the name. Other tools and many people use only that."""
    return name.rpartition("/")[2].lower()


def list_enclosing(reader: Reader, folder: str) -> set[str]:
    """Every name, past or present, of each project or plain folder that holds this folder."""
    checkouts, names = state.CHECKOUTS.list(reader), set[str]()
    ancestors = [os.path.realpath(folder)]
    while ancestors[-1] != "/":
        ancestors.append(os.path.dirname(ancestors[-1]))
    for path in ancestors:
        names.add(path)
        if os.path.lexists(os.path.join(path, ".git")):
            names.update(_list_names(reader, path))
        if known := checkouts.get(file_identity(path) or ""):
            names.update(known.names)
    for known in checkouts.values():
        if any(is_within(ancestors[0], one) for one in known.folders):
            names.update(known.names)
    return names


def is_project_known(reader: Reader, folder: str) -> bool:
    """Whether the project of a folder can still be determined."""
    if os.path.exists(folder) or git.find_repository(folder):
        return True
    return any(
        is_within(folder, one) for known in state.CHECKOUTS.list(reader).values() for one in known.folders
    )


def list_folders(reader: Reader, names: Iterable[str]) -> set[str]:
    """List the folders in which the projects with these names were seen."""
    wanted = set(names)
    seen = (one.folders for one in state.CHECKOUTS.list(reader).values() if wanted.intersection(one.names))
    return {name for name in wanted if os.path.isabs(name)}.union(*seen)


def list_projects(reader: Reader) -> list[Project]:
    current = {one.names[-1] for one in state.CHECKOUTS.list(reader).values()}
    found = [
        Project(name, list(_list_names(reader, name, is_name=True)[1:]))
        for name in sorted({*reader.projects(), *current, *state.SHORT_NAMES.list(reader).values()})
    ]
    aliases = {alias for project in found for alias in project.aliases}
    return [
        project
        for project in found
        if project.name in current or (project.name not in aliases and project.name.lower() not in aliases)
        if "/" in project.name or not state.SHORT_NAMES.get(reader, project.name.lower())
    ]


def describe_ambiguous(reader: Reader) -> list[str]:
    """Describe each short name that has records and could mean several projects."""
    problems = []
    for name in reader.projects():
        if "/" not in name and not state.SHORT_NAMES.get(reader, name.lower()):
            candidates = _list_candidates(reader, name.lower())
            if len(candidates) > 1:
                problems.append(
                    f"The project name {name} could mean {' or '.join(candidates)}, so no project gets "
                    f"its records. Choose one with `perdure projects --link {name} FOLDER`."
                )
    return problems


class Projects:
    """Lists projects, and links or unlinks their names."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def list(self) -> list[Project]:
        with self._storage.read() as reader:
            return list_projects(reader)

    def link(self, alias: str, project: str) -> None:
        """Make the records under the name `alias` belong to `project`."""
        validate_name(alias, "The name")
        with halves.private(self._storage).write() as writer:
            name = register(writer, validate_name(project, "The project"))
            if "/" not in name or name == alias:
                raise InvalidInput(
                    "Give the project's folder, or its full name as `perdure projects` lists it."
                )
            if "/" in alias:
                state.CHECKOUTS.set(writer, {f"link:{alias}": Checkout([alias, name], [])})
            else:
                state.SHORT_NAMES.set(writer, {alias.lower(): name})

    def unlink(self, alias: str) -> None:
        """Make a former name a project of its own again."""
        with halves.private(self._storage).write() as writer:
            changes = {
                key: one._replace(names=[name for name in one.names if name != alias])
                if one.folders
                else None
                for key, one in state.CHECKOUTS.list(writer).items()
                if alias in one.names[:-1]
            }
            if not changes:
                step = (
                    "Move a short name with --link" if "/" not in alias else "`perdure projects` lists them"
                )
                raise NotFound(f"{abbreviate(alias)} is not a former name of a project. {step}.")
            state.CHECKOUTS.set(writer, changes)


def _is_folder(project: str) -> bool:
    return os.path.isabs(project) and os.path.isdir(project)


def _identify(folder: str) -> str:
    """Identify a repository by its .git folder, which its worktrees share."""
    path = git.find_repository(folder) or os.path.realpath(folder)
    return file_identity(path) or path


def _list_names(reader: Reader, project: str, *, is_name: bool = False) -> tuple[str, ...]:
    checkouts, names = state.CHECKOUTS.list(reader), [project]
    if not is_name and _is_folder(project):
        names = [project_or_folder(project)]
        if repository := git.find_repository(project):  # Its name before it had a remote.
            names.append(git.main_worktree(repository))
        names += checkouts.get(_identify(project), Checkout([], [])).names
    elif "/" not in project and (full := state.SHORT_NAMES.get(reader, project.lower())):
        names.append(full)
    for name in names:  # The list grows while it is read.
        for one in checkouts.values():
            if one.names[-1] == name:
                names += [former for former in one.names if former not in names]
    names += [short for short, full in state.SHORT_NAMES.list(reader).items() if full in names]
    return tuple(dict.fromkeys(names))


def _find_changed_checkout(reader: Reader, project: str) -> tuple[str, Checkout] | None:
    """Return the key and value to store for the checkout at a folder, or None if they are stored already."""
    if not _is_folder(project):
        return None
    key, name = _identify(project), project_or_folder(project)
    top = git.find_worktree(project) or os.path.realpath(project)
    old = state.CHECKOUTS.get(reader, key) or Checkout([], [])
    new = Checkout([*(one for one in old.names if one != name), name], sorted({*old.folders, top}))
    return None if new == old else (key, new)


def _find_short_name(reader: Reader, names: tuple[str, ...]) -> dict[str, str]:
    """Return the full name for the short name, if that has records, is unassigned and is not ambiguous."""
    short = short_name(names[0])
    if "/" not in names[0] or not short or state.SHORT_NAMES.get(reader, short):
        return {}
    if not _has_records(reader, (short,)):
        return {}
    candidates = [one for one in _list_candidates(reader, short) if one not in names[1:]] or [names[0]]
    return {short: candidates[0]} if len(candidates) == 1 else {}


def _list_candidates(reader: Reader, short: str) -> list[str]:
    checkouts = state.CHECKOUTS.list(reader).values()
    former = {name for one in checkouts for name in one.names[:-1]}
    known = (set(reader.projects()) - former) | {one.names[-1] for one in checkouts}
    return sorted(name for name in known if "/" in name and short_name(name) == short)


def _has_records(reader: Reader, names: tuple[str, ...]) -> bool:
    return bool(reader.count(Filter(projects=names)))
