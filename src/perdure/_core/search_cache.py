"""The search cache: files that the store holds only because a search named their path.

They never reach a team. With a team's store they go into a separate local store, in the team's folder.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from perdure._base import git
from perdure._base.filters import Filter
from perdure._base.paths import is_within
from perdure._base.records import DEFAULT_COLLECTION, Hit, Record
from perdure._core import agent_view, roots, state
from perdure._core.worktrees import find_root
from perdure._storage.backends import open_storage
from perdure._storage.protocol import Reader, RecordKey, Storage

_FOLDER = "searched"


@contextmanager
def open_local(storage: Storage) -> Iterator[Storage]:
    with closing(open_storage(os.path.join(storage.folder, _FOLDER))) as local:
        yield local


def find_local(storage: Storage, path: str) -> list[Record]:
    """Return the records below a path that searches on a team's store have cached locally."""
    if storage.machine is None or not os.path.isdir(os.path.join(storage.folder, _FOLDER)):
        return []
    with open_local(storage) as local, local.read() as reader:
        return list(reader.records(Filter(paths=(path,))))


def find_copies(storage: Storage, ids: Iterable[str]) -> list[Record]:
    """Return the locally cached records with these ids. A search may have read a record's export."""
    if storage.machine is None or not os.path.isdir(os.path.join(storage.folder, _FOLDER)):
        return []
    with open_local(storage) as local, local.read() as reader:
        return list(reader.get(DEFAULT_COLLECTION, list(ids)).values())


def get_local(storage: Storage, id: str) -> Record | None:
    if not os.path.isdir(os.path.join(storage.folder, _FOLDER)):
        return None
    with open_local(storage) as local, agent_view.wrap_like(storage, local).read() as reader:
        return reader.get(DEFAULT_COLLECTION, [id]).get(id)


def erase_local(storage: Storage, records: Sequence[Record]) -> None:
    if records:
        with open_local(storage) as local:
            files = dict.fromkeys(record.source or "" for record in records)
            local.purge([RecordKey(one.collection, one.id) for one in records], {state.FILES.name: files})


def is_shared(reader: Reader, path: str) -> bool:
    """Whether a scan of this machine's roots reads the path."""
    from perdure._ingest import discover

    root = find_root(roots.read_roots(reader), path)
    return root is not None and not discover.is_excluded(path, below=root)


def is_scanned(path: str, top: str) -> bool:
    """Whether a scan of the checkout would reach the file. A scan of the file itself is less strict."""
    from perdure._ingest import discover, exclusions

    folders = [folder for folder in map(str, Path(path).parents) if folder.startswith(f"{top}/")]
    is_skipped = any(map(exclusions.is_clutter_folder, folders)) or exclusions.is_clutter(Path(path).name)
    return not (is_skipped or discover.is_ignored(path, below=top))


def find_reason_not_to_read(storage: Storage, top: str) -> str | None:
    """Say why a checkout must not be read unless somebody names it."""
    from perdure._ingest import discover

    if is_within(top, storage.folder):
        return "they are part of the store"
    if discover.is_ignored(top):
        return "an ignore file lists the folder"
    rules = os.path.join(git.main_worktree(git.find_repository(top) or top), ".perdureignore")
    if os.path.isfile(rules) and git.is_linked_worktree(top) and not os.path.isfile(f"{top}/.perdureignore"):
        return f"this worktree lacks the rules of {rules}. Commit that file, or copy it here"
    return None


def list_cached(reader: Reader) -> list[str]:
    from perdure._ingest import discover

    root_paths, rules = roots.read_roots(reader), discover.ScanRules()
    paths = (path for path, file in roots.read_files(reader, "/").items() if file.stamp != roots.IMPORTED)
    return [path for path in paths if not (root := find_root(root_paths, path)) or rules.excludes(root, path)]


def is_cached(reader: Reader, path: str, root_paths: Iterable[str]) -> bool:
    """Whether the store holds this file only because a search read it."""
    if find_root(root_paths, path):
        return False
    file = roots.read_file(reader, path)
    return file is not None and file.stamp != roots.IMPORTED


def find_outdated(reader: Reader, hits: Iterable[Hit], paths: Sequence[str] = ()) -> set[str]:
    """The files behind these hits that have changed, are gone, or are now ignored.

    Only cached files and those below `paths` are checked. Scans keep the others up to date.
    """
    sources = {
        hit.source
        for hit in hits
        if hit.source and hit.source[0] == "/" and hit.kind not in ("session", "commit")
    }
    if not sources:
        return set()
    from perdure._ingest import discover

    root_paths, outdated = roots.read_roots(reader), set()
    for source in sources:
        is_named = roots.find_deepest(paths, source) is not None
        if not (is_named or is_cached(reader, source, root_paths)):
            continue
        file, stamp = roots.read_file(reader, source), discover.read_stamp(source)
        has_changed = file and stamp is not None and stamp != file.stamp
        if has_changed or not (is_named or (stamp and not discover.is_excluded(source))):
            outdated.add(source)
    return outdated
