"""What a file may make of its records. Anybody may have written it, so its own claims count for little.

A scan: bringing the index into line with the files below some paths.

Keeping up with the roots unasked: what to watch, what a change below one calls for, and those scans.
"""

import dataclasses
import functools
import math
import os
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotAllowed, NotFound
from perdure._base.git import project_of
from perdure._base.paths import is_named_after, is_whole_file, is_within, qualify
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._core import agent_view, lookup, projects, roots, state, tombstones, writes
from perdure._core.admission import IS_COPY, WAS_FORGOTTEN, WAS_PURGED, Admission, AgentReach
from perdure._core.reports import IndexReport, Progress, SkippedFile
from perdure._core.roots import FileState, RootState
from perdure._ingest import discover, names, private
from perdure._ingest.discover import Found, is_left_out, likeliest_first, shortlist, stamp_of, walk
from perdure._ingest.readers import registry
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage, Writer


class Claims:
    """For one scan."""

    def __init__(self, machine: str | None) -> None:
        self._machine = machine
        self._project_of = functools.cache(project_of)

    def placed(self, record: Record, path: str, collection: str) -> Record:
        """Give a record its file, collection and project. A memory from a file is never global."""
        folder = os.path.dirname(path)
        here = self._project_of(folder)
        project = (record.project or here) if record.id == path else (here or record.project)
        return dataclasses.replace(
            record,
            id=qualify(self._machine, record.id) if is_named_after(record.id, path) else record.id,
            source=path,
            collection=record.collection if collection == DEFAULT_COLLECTION else collection,
            project=project or (folder if record.kind == "memory" else None),
        )

    def admitted(
        self, reader: Reader, entries: list[SplitRecord], path: str
    ) -> tuple[list[SplitRecord], bool]:
        """Leave out what is stored already. Also say if another file was in the way."""
        allowed, shadowed = [], False
        for record, passages in entries:
            rivals = _rivals(reader, record, path)
            if not rivals:
                allowed.append(SplitRecord(record, passages))
            elif record.metadata.get("client") == "thehook":  # A summary may stand beside its conversation.
                allowed.append(
                    SplitRecord(dataclasses.replace(record, id=qualify(self._machine, path)), passages)
                )
            else:
                shadowed |= any(rival.origin == "file" for rival in rivals)
        return allowed, shadowed


def _rivals(reader: Reader, record: Record, path: str) -> list[Record]:
    if is_whole_file(record) and record.kind != "memory":
        return []
    others = [lookup.load(reader, one) for one in reader.find(record.id, None, prefix=False, earlier=False)]
    if is_whole_file(record):  # Approval holds for the text that was approved.
        return [other for other in others if other.origin != "file" and other.text == record.text]
    return [one for one in others if one.origin != "file" or (one.source != path and not _has_moved(one))]


def _has_moved(record: Record) -> bool:
    """A record whose file is gone has probably moved. Of another machine's file there is no telling."""
    return not record.source or (os.path.isabs(record.source) and not os.path.exists(record.source))


# Some file systems keep times to two seconds. A file that new can change again under the same stamp.
_COARSE_CLOCK_SECONDS = 2.0
_UNSURE = "?"
_HIDDEN = "hidden, and outside the agent's project"
_COMMIT_EVERY_SECONDS = 1.0
_RECORDS_A_COMMIT = 500


class _Read(NamedTuple):
    path: str
    mark: FileState
    entries: list[SplitRecord]
    captured: bool = False
    """Whether it gave something new that is stored already, such as conversations."""
    saved: frozenset[RecordKey] = frozenset()
    """The records that were too many for one commit, and were stored ahead of the mark."""


class Scan:
    """One run. Each file's records and its mark are written together, so a run can stop anywhere."""

    def __init__(
        self,
        storage: Storage,
        collection: str | None = None,
        *,
        rebuild: bool = False,
        progress: Progress | None = None,
        restoring: bool = False,
        team: Storage | None = None,
    ) -> None:
        """`restoring` reads files that `undo` names. With `team`, the storage is that team's local cache."""
        self._reach = agent_view.reach_of(team or storage)
        self._storage = agent_view.unwrap(storage)
        self._team = team and agent_view.unwrap(team)
        self._restoring = restoring
        self._collection = collection
        self._rebuild = rebuild
        self._progress = progress
        self._roots: dict[str, RootState] = {}
        self._known: dict[str, FileState] = {}
        self._claims = Claims(storage.machine)
        self._registered: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._skipped: dict[str, str] = {}
        self._warnings: list[str] = []
        self._released = 0  # Records that files no longer hold.
        self._deadline = math.inf
        self._wait: float | None = None
        self._terms: Sequence[str] = ()
        self._choose = likeliest_first

    def for_search(self, terms: Sequence[str], seconds: float, *, ranked: bool) -> "Scan":
        """Stop after some seconds, and spend them on the files that hold the search's terms.

        A `ranked` search leaves the unlikely files of a large folder unread. A pattern may match anywhere.
        """
        self._choose = shortlist if ranked else likeliest_first
        self._terms, self._deadline, self._wait = terms, time.monotonic() + seconds, seconds
        return self

    def run(self, paths: Sequence[str], *, as_roots: bool = False) -> IndexReport:
        """Scan the paths, or every root. The report's `pending` counts files that there was no time for."""
        with self._storage.read() as reader:
            self._roots = roots.read_roots(reader)
            for path in paths or ["/"]:
                self._known |= roots.read_files(reader, path)
            if self._collection is not None:
                writes.require_unmarked(reader.collection(self._collection))
        with (self._team or self._storage).read() as reader:
            self._admission = Admission(self._team or self._storage, reader)
            for path in paths:
                require_reach(reader, self._reach, path)
                if (
                    as_roots
                    and self._reach
                    and reader.machine
                    and not self._reach.is_in_project(path)
                    and path not in self._roots
                ):
                    raise NotAllowed(
                        f"Indexing {path} would give it to the team, and it is outside your project. "
                        "Search it with that path instead, or ask the user to run `perdure index`."
                    )
        self._require_present(paths)
        if self._rebuild:
            with self._storage.write() as writer:
                writer.reset_derived()
        moved: dict[str, FileState] = {}
        if as_roots:
            self._add_roots(paths)
            moved = self._drop_moved_roots(paths)
        nested = [root for root in self._roots if not paths or roots.find_deepest(paths, root)]
        tops = sorted({*paths, *nested})
        found, unavailable = self._walk(tops)

        ignored: set[str] = set()
        if not paths:  # What a search read outside every root stays true to its file as well.
            strays = [
                path for path in self._known if path not in found and not roots.find_deepest(tops, path)
            ]
            ignored = {
                path for path in strays if self._known[path].stamp != roots.IMPORTED and is_left_out(path)
            }
            edited = [
                path
                for path in strays
                if path not in ignored and stamp_of(path) not in (None, self._known[path].stamp)
            ]
            found |= self._walk(edited)[0]

        changed = []
        for file in found.values():
            mark = self._known.get(file.path)
            if reason := self._check(file.path, mark):
                self._skipped[file.path] = reason
            elif self._rebuild or not mark or mark[:2] != (self._collection_of(file.path), file.stamp):
                changed.append(file)
            else:
                self._count(file.path, mark, "unchanged")
        self._follow_forgotten_files()
        unread = self._read_and_save(changed)

        # Removal comes last, so that a file which only moved keeps its vectors.
        gone: dict[str, FileState | None] = {
            path: mark
            for path, mark in self._known.items()
            if path in ignored
            or (
                path not in found
                and not roots.find_deepest(unavailable, path)
                and _was_missed(path, mark, tops)
            )
        }
        self._counts["removed"] += roots.drop_files(self._storage, gone | moved, self._wait)
        if self._released or self._counts["removed"]:
            self._read_shadowed()
        skipped = [SkippedFile(*item) for item in sorted(self._skipped.items())]
        counts = {name: self._counts[name] for name in ("added", "updated", "removed", "unchanged")}
        return IndexReport(**counts, skipped=skipped, warnings=self._warnings, pending=unread)

    def _follow_forgotten_files(self) -> None:
        """An editor replaces a file when it saves. Note the new file, so that it too is known after a rename."""
        refused = [path for path, reason in self._skipped.items() if reason in (WAS_FORGOTTEN, WAS_PURGED)]
        if found := self._admission.list_new_tombstones(refused):
            with (self._team or self._storage).write(self._wait) as writer:
                tombstones.write(writer, found)

    def _check(self, path: str, mark: FileState | None) -> str | None:
        """Why the file is not to be opened, if it is not."""
        root = roots.find_deepest(self._roots, path)
        if root and self._roots[root].skips_hidden and private.is_hidden(path, below=root):
            return _HIDDEN
        if not root and self._reach and self._reach.is_hidden(path):
            return _HIDDEN
        refusal = None if mark or self._restoring else self._admission.check_path(path)
        return refusal.reason if refusal else None

    def _read_shadowed(self) -> None:
        """A record that one file gave up may be in another as well, such as a meeting in two calendars."""
        with self._storage.read() as reader:
            self._known = {
                path: mark for path, mark in roots.read_files(reader, "/").items() if mark.shadowed
            }
        counts, self._collection = self._counts.copy(), None
        self._read_and_save([one for path in self._known for one in walk(path, ()) if isinstance(one, Found)])
        self._counts = counts

    def _require_present(self, paths: Sequence[str]) -> None:
        for path in paths:
            if is_within(path, self._storage.folder):
                raise InvalidInput(
                    f"{path} is part of the store itself. Keep the store in a folder of its own."
                )
            if not (
                os.path.lexists(path) or path in self._roots or path in self._known or self._has_files(path)
            ):
                raise NotFound(f"{path} does not exist. Check the path.")

    def _has_files(self, folder: str) -> bool:
        return any(is_within(path, folder) for path in self._known)

    def _add_roots(self, paths: Sequence[str]) -> None:
        wanted = {}
        for path in paths:
            old = self._roots.get(path)
            if old or os.path.lexists(path):
                collection = self._collection or self._collection_of(path)
                is_outside = self._reach is not None and not self._reach.is_in_project(path)
                skips_hidden = is_outside and (old is None or old.skips_hidden)
                wanted[path] = RootState(
                    collection, old.identity if old else roots.identity(path), skips_hidden
                )
        self._set_roots({path: mark for path, mark in wanted.items() if mark != self._roots.get(path)})

    def _drop_moved_roots(self, paths: Sequence[str]) -> dict[str, FileState]:
        """Drop each root that was renamed to one of these paths, and return the files under its old name."""
        identities = {roots.identity(path) for path in paths}
        moved = [
            root
            for root, mark in self._roots.items()
            if mark.identity in identities and not os.path.lexists(root)
            # Another disk may get the numbers of one that was unplugged.
            if roots.identity(os.path.dirname(root)).partition(":")[0] == mark.identity.partition(":")[0]
        ]
        self._set_roots(dict.fromkeys(moved))
        with self._storage.read() as reader:
            return {path: mark for root in moved for path, mark in roots.read_files(reader, root).items()}

    def _set_roots(self, changes: dict[str, RootState] | dict[str, None]) -> None:
        if changes:
            with self._storage.write(self._wait) as writer:
                writer.set_state(state.ROOTS, changes)
                self._roots = roots.read_roots(writer)

    def _collection_of(self, path: str) -> str:
        if root := roots.find_deepest(self._roots, path):
            return self._roots[root].collection
        return self._collection or (
            self._known[path].collection if path in self._known else DEFAULT_COLLECTION
        )

    def _walk(self, tops: list[str]) -> tuple[dict[str, Found], list[str]]:
        """The files to keep, and the paths that cannot be seen now, below which nothing is removed."""
        found: dict[str, Found] = {}
        unavailable = []
        for top in tops:
            if self._was_deleted(top):
                self._set_roots({top: None} if top in self._roots else {})
                continue
            files_seen = 0
            for item in walk(top, [self._storage.folder]):
                if isinstance(item, Found) and _is_raw_client_state(item.path):
                    self._skipped[item.path] = private.CLIENT_STATE
                elif isinstance(item, Found):
                    found[item.path] = item
                    files_seen += 1
                else:
                    self._skipped[item.path] = item.reason
                    unavailable += [item.path] if item.unavailable else []
            mark = self._roots.get(top)
            if (
                mark
                and top not in unavailable
                and os.path.isdir(top)
                and roots.identity(top) != mark.identity
            ):
                if files_seen or not self._has_files(top):
                    self._set_roots({top: mark._replace(identity=roots.identity(top))})
                else:
                    self._skipped[top] = "unavailable: it is empty, as if its disk were not mounted"
                    unavailable.append(top)
            if top in unavailable and self._has_files(top):
                self._warnings.append(
                    f"{top} is unavailable, so its files stay in the index. "
                    "If it is gone for good, run `perdure roots --remove` with its path."
                )
        return found, unavailable

    def _was_deleted(self, path: str) -> bool:
        """A missing path may be on an unplugged disk, unless it was on that of the root around it."""
        if os.path.lexists(path) or not (outer := roots.find_deepest(self._roots.keys() - {path}, path)):
            return False
        around, own = self._roots[outer].identity, self._roots.get(path, self._roots[outer]).identity
        return roots.identity(outer) == around and own.partition(":")[0] == around.partition(":")[0]

    def _read_and_save(self, changed: list[Found]) -> int:
        """Return how many files were left unread."""
        count = len(changed)
        if self._terms:
            changed = self._choose(changed, self._terms, (self._deadline - time.monotonic()) / 3)
        batch: list[_Read] = []
        characters, started = 0, time.monotonic()
        for done, file in enumerate(changed, 1):
            for read in self._read(file):
                batch.append(read)
                characters += sum(writes.weight(record) for record, _ in read.entries)
            now = time.monotonic()
            last = done == len(changed) or now > self._deadline
            if last or characters > limits.BATCH_CHARACTERS or now > started + _COMMIT_EVERY_SECONDS:
                self._save(batch)
                batch, characters, started = [], 0, time.monotonic()
                if self._progress:
                    self._progress("reading files", done, len(changed))
            if last:
                return count - done
        return count

    def _read(self, file: Found) -> Iterator[_Read]:
        collection = self._collection_of(file.path)
        is_new = abs(time.time() - file.modified) < _COARSE_CLOCK_SECONDS and file.modified % 1 == 0
        stamp = _UNSURE if is_new else file.stamp
        try:
            entries, captured, warnings = self._contents(file.path, collection)
        except (registry.Unreadable, InvalidInput, OSError) as problem:
            self._skipped[file.path] = str(problem)
            is_temporary = isinstance(problem, OSError) or getattr(problem, "temporary", False)
            if not is_temporary:  # Else what was read before is kept.
                yield _Read(file.path, FileState(collection, stamp, str(problem)), [])
        else:
            self._warnings += [f"{file.path}: {warning}" for warning in warnings]
            read = _Read(file.path, FileState(collection, stamp, None), entries, captured)
            yield self._saved_ahead(read) if len(entries) > _RECORDS_A_COMMIT else read

    def _saved_ahead(self, read: _Read) -> _Read:
        saved: set[RecordKey] = set()
        changed = False
        for start in range(0, len(read.entries), _RECORDS_A_COMMIT):
            with self._storage.write(self._wait) as writer:
                self._refresh(writer)
                entries = self._admit(writer, read.path, read.entries[start : start + _RECORDS_A_COMMIT])
                entries, _ = self._claims.admitted(writer, entries, read.path)
                saved.update(RecordKey(record.collection, record.id) for record, _ in entries)
                differing = [entry for entry in entries if not _is_stored(writer, entry.record)]
                self._store(writer, differing)
                changed |= bool(differing)
        return read._replace(entries=[], captured=changed, saved=frozenset(saved))

    def _contents(self, path: str, collection: str) -> tuple[list[SplitRecord], bool, list[str]]:
        if names.may_hold_conversations(os.path.basename(path)):
            from perdure._core import sessions

            if self._team and sessions.holds_conversations(path):
                raise registry.Unreadable("a conversation; `perdure index` reads it")
            if stored := sessions.read_file(self._storage, path, collection, self._pace):
                return [], *stored
        if private.is_raw_client_state(path):
            raise registry.Unreadable(private.CLIENT_STATE)
        records, warnings = registry.read(path)
        for record in records:
            if not self._team and (refusal := self._admission.check_sharing(record)):
                raise registry.Unreadable(refusal.reason, temporary=True)
            is_summary = (
                record.kind == "session" or "client" in record.metadata or private.is_client_memory(path)
            )
            if (
                is_summary
                and path not in self._known
                and not self._admission.capture.admits_summary(record, path)
            ):
                raise registry.Unreadable("capture is off for its project", temporary=True)
        placed = [self._claims.placed(one, path, collection) for one in records]
        return [writes.prepare(one) for one in placed], False, warnings

    def _refresh(self, writer: Writer) -> None:
        if not self._team:
            self._admission.refresh(writer)

    def _admit(self, writer: Writer, path: str, entries: list[SplitRecord]) -> list[SplitRecord]:
        """Leave out the records that were forgotten."""
        if self._restoring:
            tombstones.remove(writer, (key for record, _ in entries for key in tombstones.hash_text(record)))
        is_new = path not in self._known and not self._restoring
        return [
            entry
            for entry in entries
            if not self._admission.check_forgotten(
                entry.record, by_text=is_new or not is_whole_file(entry.record)
            )
            or writer.find(entry.record.id, None, prefix=False, earlier=False)
        ]

    def _pace(self) -> float | None:
        """Asked before each commit within one long file: how long to wait for the turn, if there is time."""
        if time.monotonic() > self._deadline:
            raise registry.Unreadable("not read to its end yet; `perdure index` finishes it", temporary=True)
        return self._wait

    def _save(self, batch: list[_Read]) -> None:
        if not batch:
            return
        with self._storage.write(self._wait) as writer:
            self._refresh(writer)
            entries: list[SplitRecord] = []
            for read in batch:
                old = roots.read_file(writer, read.path)
                if self._was_overtaken(read, old):
                    self._count(read.path, read.mark, "unchanged")
                elif not self._check(read.path, old):  # It may have been forgotten meanwhile.
                    entries += self._replace(writer, read, old)
                if entries and not is_whole_file(entries[-1].record):
                    self._store(writer, entries)  # The next file may claim the same id, and must see it.
                    entries = []
            self._store(writer, entries)

    def _was_overtaken(self, read: _Read, stored: FileState | None) -> bool:
        """Whether another scan has stored this file meanwhile, with a reading at least as new."""
        if stored is None or stored == self._known.get(read.path):
            return False
        return stored.stamp == read.mark.stamp or stamp_of(read.path) != read.mark.stamp

    def _store(self, writer: Writer, entries: list[SplitRecord]) -> None:
        def reject(position: int, error: InvalidInput) -> None:
            self._skipped[str(entries[position].record.source)] = str(error)

        writes.save(writer, entries, keep_version=False, reject=reject)

    def _replace(self, writer: Writer, read: _Read, old: FileState | None) -> list[SplitRecord]:
        """Mark the file as read, remove what it no longer holds, and return what has to be saved."""
        entries = self._admit(writer, read.path, read.entries)
        if old is None and not entries and read.entries and is_whole_file(read.entries[0].record):
            self._skipped[read.path] = IS_COPY
            return []
        if entries and entries[0].record.project not in self._registered and entries[0].record.project:
            self._registered.add(entries[0].record.project)
            projects.register(writer, os.path.dirname(read.path))
        entries, shadowed = self._claims.admitted(writer, entries, read.path)
        writer.set_state(state.FILES, {read.path: read.mark._replace(shadowed=shadowed)})
        if old is None or old.problem:
            self._count(read.path, read.mark, "added")
            return entries
        held = {RecordKey(record.collection, record.id) for record, _ in entries} | read.saved
        lost = [address for address in roots.records_of(writer, read.path) if address not in held]
        self._released += writer.remove(lost, keep_version=False)
        differing = [entry for entry in entries if not _is_stored(writer, entry.record)]
        self._counts["removed"] += bool(read.mark.problem)
        self._count(read.path, read.mark, "updated" if differing or lost or read.captured else "unchanged")
        return differing

    def _count(self, path: str, mark: FileState, outcome: str) -> None:
        if mark.problem:
            self._skipped[path] = mark.problem
        else:
            self._counts[outcome] += 1


def require_reach(reader: Reader, reach: AgentReach | None, path: str) -> None:
    """Refuse a path that an agent may not have read."""
    if reach:
        reach.require(path, roots.find_deepest(roots.read_roots(reader), path))


def _is_raw_client_state(path: str) -> bool:
    if not private.is_client_state(path):
        return False
    return not (private.is_client_memory(path) or names.may_hold_conversations(os.path.basename(path)))


def _was_missed(path: str, mark: FileState, tops: list[str]) -> bool:
    """Whether a known file that was not found is gone. One that a search read may lie outside the scan."""
    return bool(roots.find_deepest(tops, path)) or (
        mark.stamp != roots.IMPORTED and not os.path.lexists(path)
    )


def _is_stored(writer: Writer, record: Record) -> bool:
    """Whether only the file's times differ from the stored record: it was touched, not edited."""
    old = writer.get(record.collection, [record.id]).get(record.id)
    return old is not None and old == dataclasses.replace(
        writes.redact_for(writer.machine, record),
        created=old.created,
        updated=old.updated,
        written_by=old.written_by,
    )


# Past this many, one scan of the root costs less than reading them one by one.
_MANY_FILES = 200


class RootMonitor:
    """What a file watcher needs: which folders to watch, and what a change in one calls for."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def list_present_roots(self) -> list[str]:
        with self._storage.read() as reader:
            return [path for path in roots.read_roots(reader) if os.path.exists(path)]

    def list_folders(self, root: str) -> set[str]:
        """The folders that a scan of the root enters."""
        return set(discover.folders(root, [self._storage.folder]))

    def classify_changes(self, paths: set[str], watched: Collection[str]) -> tuple[set[str], set[str]]:
        """The known files that were edited, and the roots in which more has happened."""
        edited: set[str] = set()
        due: set[str] = set()
        with self._storage.read() as reader:
            for path in paths:
                root = roots.find_deepest(watched, path)
                if (
                    root is None
                    or root in due
                    or is_within(path, self._storage.folder)
                    or not _may_matter(path, root)
                ):
                    continue
                if os.path.isfile(path) and roots.read_file(reader, path) and len(edited) < _MANY_FILES:
                    edited.add(path)
                elif os.path.lexists(path) or _is_ignore_file(path) or roots.read_files(reader, path):
                    due.add(root)
        return edited, due

    def rescan(self, paths: Collection[str], progress: Progress | None = None) -> IndexReport:
        """Scan those of the paths that are still roots or known files. Any other was removed meanwhile."""
        with self._storage.read() as reader:
            current = roots.read_roots(reader)
            known = sorted(path for path in paths if path in current or roots.read_file(reader, path))
        return (
            Scan(self._storage, progress=progress).run(known) if known else IndexReport(0, 0, 0, 0, [], [], 0)
        )


def _may_matter(path: str, root: str) -> bool:
    if not names.CLUTTER_FOLDERS.isdisjoint(path.removeprefix(root).lower().split("/")):
        return False
    is_text = path.encode(errors="replace").decode() == path
    return is_text and (_is_ignore_file(path) or not names.is_clutter(os.path.basename(path) or "/"))


def _is_ignore_file(path: str) -> bool:
    return os.path.basename(path) in (".gitignore", ".perdureignore")
