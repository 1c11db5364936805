"""Indexing files: a scan makes the index match the files below some paths."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotAllowed, NotFound
from perdure._base.paths import is_whole_file, is_within
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._core import (
    agent_view,
    file_records,
    placement,
    privacy,
    projects,
    roots,
    state,
    team,
    tombstones,
    vector_reuse,
    writes,
)
from perdure._core.admission import IS_COPY, WAS_FORGOTTEN, WAS_PURGED, Admission
from perdure._core.agent_view import AgentAccess
from perdure._core.placement import Placement
from perdure._core.reports import IndexReport, Progress, SkippedFile
from perdure._core.roots import find_root
from perdure._core.search_cache import Reach
from perdure._core.state import FileState, RootState
from perdure._ingest import discover, exclusions, mailboxes
from perdure._ingest.discover import FoundFile, is_excluded, read_stamp, shortlist, sort_by_relevance, walk
from perdure._ingest.readers import registry
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage, Unreachable, Writer

# Some file systems round times to two seconds, so a newer file can change without a change of its stamp.
_COARSE_CLOCK_SECONDS = 2.0
_UNCERTAIN_STAMP = f"?:{discover.READER_VERSION}"
_UNFINISHED_STAMP = f"unfinished:{discover.READER_VERSION}"
_MAILBOX_WARNINGS = 100
_HIDDEN = "hidden, and outside the agent's project"
_COMMIT_EVERY_SECONDS = 1.0
_RECORDS_PER_COMMIT = 500


class _FileResult(NamedTuple):
    path: str
    state: FileState
    entries: list[SplitRecord]
    captured: bool = False
    """Whether new data from it was already stored while it was read, such as conversations."""
    saved: frozenset[RecordKey] = frozenset()
    """The records that were too many for one commit, and were stored before the file's state."""
    is_private: bool = True


class ReadOnlyLogin(NotAllowed):
    """The files below a root are for the team, and this login cannot write to its store."""


class _Half:
    """What a scan keeps for one half of a team's store. A folder store is all private."""

    def __init__(self, storage: Storage, reader: Reader) -> None:
        self.storage = storage
        self.admission = Admission(storage, reader)
        self.rules = file_records.FileRecordRules(storage.machine)
        self.known: dict[str, FileState] = {}


class Scan:
    """One run. Each file's records and its state are written together, so a run can stop at any point."""

    def __init__(
        self,
        storage: Storage,
        collection: str | None = None,
        *,
        rebuild: bool = False,
        progress: Progress | None = None,
        restoring: bool = False,
    ) -> None:
        """`restoring` reads files that `undo` names."""
        self._reach = agent_view.get_access(storage)
        self._storage = agent_view.unwrap(storage)
        self._refusal: Exception | None = None
        """Why the team's files cannot be stored. The private ones are stored all the same."""
        self._is_team_refused = False
        self._is_all_private = False
        self._restoring = restoring
        self._collection = collection
        self._rebuild = rebuild
        self._progress = progress
        self._roots: dict[str, RootState] = {}
        self._named_paths: Sequence[str] = ()
        self._known: dict[str, FileState] = {}
        self._registered: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._skipped: dict[str, str] = {}
        self._warnings: list[str] = []
        self._removed_records = 0  # Records that were removed from files that still exist.
        self._deadline = math.inf
        self._wait: float | None = None
        self._terms: Sequence[str] = ()
        self._choose = sort_by_relevance

    def for_search(self, terms: Sequence[str], seconds: float, *, ranked: bool) -> "Scan":
        """Stop after some seconds, and spend them on the files that hold the search's terms.

        A `ranked` search leaves the unlikely files of a large folder unread. A pattern may match anywhere.
        """
        self._choose = shortlist if ranked else sort_by_relevance
        self._terms, self._deadline, self._wait = terms, time.monotonic() + seconds, seconds
        return self

    def run(self, paths: Sequence[str], *, as_roots: bool = False) -> IndexReport:
        """Scan the paths, or every root. The report's `pending` counts files that there was no time for."""
        self._placement = Placement(self._storage)
        with halves.private(self._storage).read() as reader:
            self._roots = roots.read_roots(reader)
            self._own = self._team = _Half(halves.private(self._storage), reader)
            for path in paths or ["/"]:
                self._own.known |= roots.read_files(reader, path)
        with self._storage.read() as reader:
            if self._storage.machine:
                self._load_team(reader, paths, as_roots)
            self._known = self._team.known | self._own.known
            if self._collection is not None:
                writes.require_not_chroma(reader.collection(self._collection))
            for path in paths:
                require_access(reader, self._reach, path)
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
        self._named_paths = paths
        if self._rebuild:
            for storage in reversed(halves.list_all(self._storage)):
                with storage.write() as writer:
                    team.require_admin(writer, "rebuild the indexes")
                    writer.reset_derived()
        moved: dict[str, FileState] = {}
        if as_roots:
            self._add_roots(paths)
            moved = self._drop_moved_roots(paths)
        self._covered = Reach(self._roots)
        nested = [root for root in self._roots if not paths or roots.find_deepest(paths, root)]
        start_paths = sorted({*paths, *nested})
        found, unavailable = self._walk(start_paths)

        ignored: set[str] = set()
        if not paths:  # Also update the files outside every root that searches have read.
            outside_roots = [
                path for path in self._known if path not in found and not find_root(start_paths, path)
            ]
            ignored = {
                path for path in outside_roots if not self._known[path].is_imported and is_excluded(path)
            }
            edited = [
                path
                for path in outside_roots
                if path not in ignored and read_stamp(path) not in (None, self._known[path].stamp)
            ]
            found |= self._walk(edited)[0]

        changed = []
        for file in found.values():
            known = self._known.get(file.path)
            if reason := self._check(self._team, file.path, known):
                self._skipped[file.path] = reason
            elif self._refusal and self._wait is not None and not self._may_be_private(file.path):
                self._is_team_refused |= not known or known.stamp != file.stamp
            elif (
                self._rebuild
                or not known
                or (known.collection, known.stamp) != (self._choose_collection(file.path), file.stamp)
            ):
                changed.append(file)
            else:
                self._count(file.path, known, "unchanged")
        self._update_tombstones()
        unread = self._read_and_save(changed)

        # Removal comes last, so that a file which only moved keeps its vectors.
        gone: dict[str, FileState | None] = {
            path: known
            for path, known in self._known.items()
            if path in ignored
            or (
                path not in found
                and not roots.find_deepest(unavailable, path)
                and _is_gone(path, known, start_paths)
            )
        }
        for half in {self._own: None, self._team: None}:
            lost = {path: half.known[path] for path in gone | moved if path in half.known}
            if lost and self._may_write(half):
                self._counts["removed"] += roots.drop_files(half.storage, dict(lost), self._wait)
        if self._removed_records or self._counts["removed"]:
            self._read_shadowed()
        if self._refusal and self._is_team_refused:
            raise self._refusal
        skipped = [SkippedFile(*item) for item in sorted(self._skipped.items())]
        counts = {name: self._counts[name] for name in ("added", "updated", "removed", "unchanged")}
        return IndexReport(**counts, skipped=skipped, warnings=self._warnings, pending=unread)

    def _load_team(self, reader: Reader, paths: Sequence[str], as_roots: bool) -> None:
        """The server is asked about no path that may be private."""
        self._team = _Half(halves.team(self._storage), reader)
        try:
            halves.require_whole(reader)
            with self._team.storage.read() as team_half:
                for start in self._list_team_starts(paths, as_roots):
                    files = roots.read_files(team_half, start).items()
                    self._team.known |= {
                        path: one for path, one in files if not paths or roots.find_deepest(paths, path)
                    }
                self._is_all_private = team.role(team_half) == "reader"
            if self._is_all_private and self._team.known:  # They are from its time as a member.
                self._is_all_private = False
                raise ReadOnlyLogin(
                    "This login only reads the team's store, so only private files were read. "
                    "Search a folder with its path instead, or ask an admin to make you a member."
                )
            if self._is_all_private and paths and as_roots:
                self._warnings.append("While this login only reads the team's store, your files are private.")
        except (NotAllowed, Unreachable) as error:
            self._refusal = error

    def _list_team_starts(self, paths: Sequence[str], as_roots: bool) -> list[str]:
        is_search = self._wait is not None
        if (
            not paths
            or as_roots
            or self._restoring
            or not (is_search or self._roots.keys().isdisjoint(paths))
        ):
            return ["/"]
        reach = Reach(self._roots)
        starts = [path for path in paths if reach.covers(path) and path not in self._own.known]
        starts += [root for root in self._roots if root not in paths and roots.find_deepest(paths, root)]
        return ["/"] if any(map(placement.has_private_name, starts)) else starts

    def _may_be_private(self, path: str) -> bool:
        return path in self._own.known or placement.has_private_name(path) or not self._covered.covers(path)

    def _may_write(self, half: _Half) -> bool:
        is_refused = half is not self._own and self._refusal is not None
        self._is_team_refused |= is_refused
        return not is_refused

    def _was_only_searched(self, path: str) -> bool:
        """It matters only in a team's store."""
        return self._team is not self._own and not self._covered.covers(path)

    def _choose_half(self, path: str, records: list[Record]) -> _Half:
        """A file's records and its state go to one half."""
        if self._team is self._own or self._is_all_private or self._was_only_searched(path):
            return self._own
        if not records:
            return self._team if path in self._team.known and path not in self._own.known else self._own
        rules = self._placement
        places = (rules.is_private(one) if is_whole_file(one) else rules.is_withheld(one) for one in records)
        return self._own if any(places) else self._team

    def _update_tombstones(self) -> None:
        """An editor replaces a file when it saves. Add the new file's identity, to know it after a rename."""
        refused = [path for path, reason in self._skipped.items() if reason in (WAS_FORGOTTEN, WAS_PURGED)]
        if found := self._team.admission.list_new_tombstones(refused):
            with self._own.storage.write(self._wait) as writer:
                tombstones.write(writer, found)

    def _check(self, half: _Half, path: str, known: FileState | None) -> str | None:
        """Return the reason not to open the file, if there is one."""
        root = roots.find_deepest(self._roots, path)
        if root and self._roots[root].skips_hidden and exclusions.is_hidden(path, below=root):
            return _HIDDEN
        if not root and self._reach and self._reach.is_hidden(path):
            return _HIDDEN
        refusal = None if known or self._restoring else half.admission.check_path(path)
        return refusal.reason if refusal else None

    def _read_shadowed(self) -> None:
        """Read again the files that lost an id conflict: a removed meeting may be in a second calendar."""
        with self._storage.read() as reader:
            self._known = {
                path: known for path, known in roots.read_files(reader, "/").items() if known.shadowed
            }
        counts, self._collection = self._counts.copy(), None
        self._read_and_save(
            [one for path in self._known for one in walk(path, ()) if isinstance(one, FoundFile)]
        )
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
                collection = self._collection or self._choose_collection(path)
                is_outside = self._reach is not None and not self._reach.is_in_project(path)
                skips_hidden = is_outside and (old is None or old.skips_hidden)
                wanted[path] = RootState(
                    collection, old.identity if old else roots.read_device_and_inode(path), skips_hidden
                )
        self._set_roots({path: known for path, known in wanted.items() if known != self._roots.get(path)})

    def _drop_moved_roots(self, paths: Sequence[str]) -> dict[str, FileState]:
        """Drop each root that was renamed to one of these paths, and return the files under its old name."""
        identities = {roots.read_device_and_inode(path) for path in paths}
        moved = [
            root
            for root, known in self._roots.items()
            if known.identity in identities and not os.path.lexists(root)
            # Another disk may get the device and inode numbers of one that was unplugged.
            if roots.read_device_and_inode(os.path.dirname(root)).partition(":")[0]
            == known.identity.partition(":")[0]
        ]
        self._set_roots(dict.fromkeys(moved))
        found: dict[str, FileState] = {}
        for half in {self._own: None, self._team: None} if moved else ():
            with half.storage.read() as reader:
                files = roots.read_files(reader, "/").items()
            below = {path: known for path, known in files if roots.find_deepest(moved, path)}
            half.known |= below
            found |= below
        return found

    def _set_roots(self, changes: dict[str, RootState] | dict[str, None]) -> None:
        if changes:
            with self._own.storage.write(self._wait) as writer:
                if self._storage.machine:  # What was only searched there is the team's from now on.
                    new = [path for path, one in changes.items() if one and path not in self._roots]
                    roots.mark_unread(writer, [one for path in new for one in roots.read_files(writer, path)])
                    self._own.known |= {
                        one: file for path in new for one, file in roots.read_files(writer, path).items()
                    }
                    self._known |= self._own.known
                state.ROOTS.set(writer, changes)
                self._roots = roots.read_roots(writer)

    def _choose_collection(self, path: str) -> str:
        if root := roots.find_deepest(self._roots, path):
            return self._roots[root].collection
        return self._collection or (
            self._known[path].collection if path in self._known else DEFAULT_COLLECTION
        )

    def _walk(self, start_paths: list[str]) -> tuple[dict[str, FoundFile], list[str]]:
        """Return the files found, and the unavailable paths, below which nothing is removed."""
        found: dict[str, FoundFile] = {}
        unavailable = []
        for start in start_paths:
            if self._was_deleted(start):
                self._set_roots({start: None} if start in self._roots else {})
                continue
            files_seen = 0
            for item in walk(start, [self._storage.folder]):
                if isinstance(item, FoundFile) and _is_raw_client_state(item.path):
                    self._skipped[item.path] = exclusions.CLIENT_STATE_REASON
                elif isinstance(item, FoundFile):
                    found[item.path] = item
                    files_seen += 1
                elif item.reason != discover.NESTED_WORKTREE or item.path not in start_paths:
                    self._skipped[item.path] = item.reason
                    unavailable += [item.path] if item.unavailable else []
            known = self._roots.get(start)
            if (
                known
                and start not in unavailable
                and os.path.isdir(start)
                and roots.read_device_and_inode(start) != known.identity
            ):
                if files_seen or not self._has_files(start):
                    self._set_roots({start: known._replace(identity=roots.read_device_and_inode(start))})
                else:
                    self._skipped[start] = "unavailable: it is empty, as if its disk were not mounted"
                    unavailable.append(start)
            if start in unavailable and self._has_files(start):
                self._warnings.append(
                    f"{start} is unavailable, so its files stay in the index. "
                    "If it is gone for good, run `perdure roots --remove` with its path."
                )
        return found, unavailable

    def _was_deleted(self, path: str) -> bool:
        """A missing path may be on an unplugged disk, unless it was on the same disk as its outer root."""
        if os.path.lexists(path) or not (outer := roots.find_deepest(self._roots.keys() - {path}, path)):
            return False
        around, own = self._roots[outer].identity, self._roots.get(path, self._roots[outer]).identity
        return (
            roots.read_device_and_inode(outer) == around and own.partition(":")[0] == around.partition(":")[0]
        )

    def _read_and_save(self, changed: list[FoundFile]) -> int:
        """Return how many files were left unread."""
        count = len(changed)
        if self._terms:
            changed = self._choose(changed, self._terms, (self._deadline - time.monotonic()) / 3)
        batch: list[_FileResult] = []
        characters, started = 0, time.monotonic()
        for done, file in enumerate(changed, 1):
            for read in self._read(file):
                batch.append(read)
                characters += sum(writes.estimate_size(record) for record, _ in read.entries)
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

    def _read(self, file: FoundFile) -> Iterator[_FileResult]:
        collection = self._choose_collection(file.path)
        is_new = abs(time.time() - file.modified) < _COARSE_CLOCK_SECONDS and file.modified % 1 == 0
        stamp = _UNCERTAIN_STAMP if is_new else file.stamp
        try:
            if mailboxes.is_mbox(file.path):
                yield from self._read_mailbox(file.path, FileState(collection, stamp, None))
                return
            half, entries, captured, warnings = self._read_contents(file.path, collection)
        except (registry.Unreadable, InvalidInput, OSError) as problem:
            self._skipped[file.path] = str(problem)
            is_temporary = isinstance(problem, OSError) or getattr(problem, "temporary", False)
            if not is_temporary:  # After a temporary problem, the earlier records are kept.
                is_private = self._choose_half(file.path, []) is self._own
                failed = FileState(collection, stamp, str(problem))
                yield _FileResult(file.path, failed, [], is_private=is_private)
        else:
            self._warnings += [f"{file.path}: {warning}" for warning in warnings]
            read = _FileResult(
                file.path, FileState(collection, stamp, None), entries, captured, is_private=half is self._own
            )
            if self._may_write(half):
                yield self._save_in_batches(half, read) if len(entries) > _RECORDS_PER_COMMIT else read

    def _read_mailbox(self, path: str, final: FileState) -> Iterator[_FileResult]:
        """Store the messages in batches. While it only adds, each batch also saves how far it has got."""
        from perdure._core import mail

        half = self._choose_half(path, [Record(kind="mail")])
        if not self._may_write(half):
            return
        known = half.known.get(path)
        can_continue = known and known.collection == final.collection and not self._rebuild
        cursor = known.cursor if known and can_continue and _is_current(known) else ""
        saved: set[RecordKey] = set()
        warnings: list[str] = []
        changed = only_adds = False
        for number, batch in enumerate(mail.read_batches(path, cursor)):
            wait = self._pace() if number else self._wait
            only_adds = batch.is_continuation or not known or bool(known.problem)
            cursor, warnings = (
                batch.cursor,
                warnings + batch.warnings[: _MAILBOX_WARNINGS + 1 - len(warnings)],
            )
            entries = [
                writes.prepare(half.rules.locate(one, path, final.collection)) for one in batch.records
            ]
            with half.storage.write(wait) as writer:
                half.admission.refresh(writer)
                if "mail" in privacy.list_withheld(writer):
                    raise registry.Unreadable("sharing of mail was stopped meanwhile", temporary=True)
                stored = roots.read_file(writer, path)
                if ((number or known) and not stored and only_adds) or self._check(half, path, stored):
                    return  # It was forgotten or dropped meanwhile.
                entries = self._admit(half, writer, path, entries)
                differing = [entry for entry in entries if not file_records.is_stored(writer, entry.record)]
                self._store(writer, differing)
                changed |= bool(differing)
                if only_adds:
                    state.FILES.set(writer, {path: final._replace(stamp=_UNFINISHED_STAMP, cursor=cursor)})
                else:
                    saved.update(RecordKey(record.collection, record.id) for record, _ in entries)
            if self._progress and number:
                self._progress("reading mail, in MB", batch.end // limits.MB, batch.size // limits.MB)
        warnings[_MAILBOX_WARNINGS:] = ["and more warnings"] if len(warnings) > _MAILBOX_WARNINGS else []
        self._warnings += [f"{path}: {warning}" for warning in warnings]
        final = final._replace(cursor=cursor)
        if not only_adds:  # Saving it removes the messages that are gone.
            yield _FileResult(path, final, [], changed, frozenset(saved), half is self._own)
            return
        with half.storage.write(self._wait) as writer:
            if (stored := roots.read_file(writer, path)) and stored.cursor == cursor:
                state.FILES.set(writer, {path: final})
        self._drop_private_copies([path] if half is not self._own else [])
        self._count(path, final, "added" if not known else "updated" if changed else "unchanged")

    def _save_in_batches(self, half: _Half, read: _FileResult) -> _FileResult:
        saved: set[RecordKey] = set()
        changed = False
        for start in range(0, len(read.entries), _RECORDS_PER_COMMIT):
            with half.storage.write(self._wait) as writer:
                half.admission.refresh(writer)
                entries = self._admit(
                    half, writer, read.path, read.entries[start : start + _RECORDS_PER_COMMIT]
                )
                entries, _ = half.rules.drop_conflicts(writer, entries, read.path)
                saved.update(RecordKey(record.collection, record.id) for record, _ in entries)
                differing = [entry for entry in entries if not file_records.is_stored(writer, entry.record)]
                self._store(writer, differing)
                changed |= bool(differing)
        return read._replace(entries=[], captured=changed, saved=frozenset(saved))

    def _read_contents(self, path: str, collection: str) -> tuple[_Half, list[SplitRecord], bool, list[str]]:
        if exclusions.is_conversation_file_name(os.path.basename(path)):
            from perdure._core import sessions

            is_shared = "conversations" not in self._placement.withheld
            if is_shared and self._was_only_searched(path) and sessions.has_conversations(path):
                raise registry.Unreadable("a conversation; `perdure index` reads it")
            if stored := sessions.read_file(self._storage, path, collection, self._pace):
                return self._own, [], *stored
        if exclusions.is_raw_client_state(path):
            raise registry.Unreadable(exclusions.CLIENT_STATE_REASON)
        records, warnings = registry.read(path)
        for record in records:
            is_summary = (
                record.kind == "session" or "client" in record.metadata or exclusions.is_client_memory(path)
            )
            if (
                is_summary
                and path not in self._known
                and not self._own.admission.capture.admits_summary(record, path)
            ):
                raise registry.Unreadable("capture is off for its project", temporary=True)
        root = roots.find_deepest(self._roots, path) or roots.find_deepest(self._named_paths, path)
        records = [self._own.rules.add_folders(one, path, root) for one in records]
        located = [self._own.rules.locate(one, path, collection) for one in records]
        if (half := self._choose_half(path, located)) is not self._own:
            located = [half.rules.locate(one, path, collection) for one in records]
        elif self._was_only_searched(path):
            located = [file_records.file_below(one, path) for one in located]
        return half, [writes.prepare(one) for one in located], False, warnings

    def _admit(self, half: _Half, writer: Writer, path: str, entries: list[SplitRecord]) -> list[SplitRecord]:
        """Leave out the records that were forgotten, and those that a person moved to the other half."""
        if self._team is not self._own:
            moved = half is not self._own
            choose = self._placement.find_choice
            entries = [one for one in entries if is_whole_file(one.record) or choose(one.record) != moved]
        if self._restoring:
            tombstones.remove(writer, (key for record, _ in entries for key in tombstones.hash_text(record)))
        is_new = path not in self._known and not self._restoring
        return [
            entry
            for entry in entries
            if not half.admission.check_forgotten(
                entry.record, by_text=is_new or not is_whole_file(entry.record)
            )
            or writer.find(entry.record.id, None, prefix=False, earlier=False)
        ]

    def _pace(self) -> float | None:
        """Called before each commit in a long file. Return the wait for the write lock, or stop if late."""
        if time.monotonic() > self._deadline:
            raise registry.Unreadable("not read to its end yet; `perdure index` finishes it", temporary=True)
        return self._wait

    def _save(self, batch: list[_FileResult]) -> None:
        self._save_in(self._own, own := [one for one in batch if one.is_private])
        if self._team is not self._own and not isinstance(self._refusal, Unreachable):
            entries = [entry for one in own for entry in one.entries if is_whole_file(entry.record)]
            vector_reuse.copy_from_main_checkout(self._storage, self._covered, entries)
        if (shared := [one for one in batch if not one.is_private]) and self._may_write(self._team):
            self._save_in(self._team, shared)
            self._drop_private_copies([one.path for one in shared])

    def _drop_private_copies(self, paths: list[str]) -> None:
        """The team has these files now. A record of them that a person took back stays."""
        if paths := [path for path in paths if path in self._own.known]:
            with self._own.storage.write(self._wait) as writer:
                keys = [key for path in paths for key in roots.list_file_records(writer, path)]
                chosen = {key for key in keys if state.PLACES.get(writer, key.id) == placement.PRIVATE}
                writer.remove([key for key in keys if key not in chosen], keep_version=False)
                state.FILES.set(writer, dict.fromkeys(paths))

    def _save_in(self, half: _Half, batch: list[_FileResult]) -> None:
        if not batch:
            return
        counts, removed, registered = self._counts, self._removed_records, self._registered

        def save(writer: Writer) -> None:
            # An attempt that was rolled back counts for nothing.
            self._counts, self._removed_records, self._registered = counts.copy(), removed, set(registered)
            half.admission.refresh(writer)
            entries: list[SplitRecord] = []
            for read in batch:
                old = roots.read_file(writer, read.path)
                if old != half.known.get(read.path) and self._was_saved_meanwhile(read, old):
                    self._count(read.path, read.state, "unchanged")
                elif not self._check(half, read.path, old):  # It may have been forgotten meanwhile.
                    entries += self._replace(half, writer, read, old)
                if entries and not is_whole_file(entries[-1].record):
                    self._store(writer, entries)  # The next file may claim the same id, and must see it.
                    entries = []
            self._store(writer, entries)

        half.storage.transact(save, self._wait)

    def _was_saved_meanwhile(self, read: _FileResult, stored: FileState | None) -> bool:
        """Whether another scan has meanwhile stored the same or a newer version of this file."""
        if stored is None or stored == self._known.get(read.path):
            return False
        return stored.stamp == read.state.stamp or read_stamp(read.path) != read.state.stamp

    def _store(self, writer: Writer, entries: list[SplitRecord]) -> None:
        def reject(position: int, error: InvalidInput) -> None:
            self._skipped[str(entries[position].record.source)] = str(error)

        writes.save(writer, entries, keep_version=False, reject=reject)

    def _replace(
        self, half: _Half, writer: Writer, read: _FileResult, old: FileState | None
    ) -> list[SplitRecord]:
        """Save the file's state, remove the records that it no longer has, and return those to save."""
        entries = self._admit(half, writer, read.path, read.entries)
        if old is None and not entries and read.entries and is_whole_file(read.entries[0].record):
            self._skipped[read.path] = IS_COPY
            return []
        if entries and entries[0].record.project not in self._registered and entries[0].record.project:
            self._registered.add(entries[0].record.project)
            projects.register(writer, os.path.dirname(read.path))
        entries, shadowed = half.rules.drop_conflicts(writer, entries, read.path)
        state.FILES.set(writer, {read.path: read.state._replace(shadowed=shadowed)})
        if old is None or old.problem:
            self._count(read.path, read.state, "added")
            return entries
        kept = {RecordKey(record.collection, record.id) for record, _ in entries} | read.saved
        lost = [key for key in roots.list_file_records(writer, read.path) if key not in kept]
        self._removed_records += writer.remove(lost, keep_version=False)
        differing = [entry for entry in entries if not file_records.is_stored(writer, entry.record)]
        if not (differing or _is_current(old)):
            file_records.refresh_dates(writer, entries)
        self._counts["removed"] += bool(read.state.problem)
        self._count(read.path, read.state, "updated" if differing or lost or read.captured else "unchanged")
        return differing

    def _count(self, path: str, known: FileState, outcome: str) -> None:
        if known.problem:
            self._skipped[path] = known.problem
        else:
            self._counts[outcome] += 1


def require_access(reader: Reader, reach: AgentAccess | None, path: str) -> None:
    """Refuse a path that perdure must not read for this agent."""
    if reach:
        reach.require(path, roots.find_deepest(roots.read_roots(reader), path))


def _is_raw_client_state(path: str) -> bool:
    if not exclusions.is_client_state(path):
        return False
    return not (
        exclusions.is_client_memory(path) or exclusions.is_conversation_file_name(os.path.basename(path))
    )


def _is_gone(path: str, known: FileState, start_paths: list[str]) -> bool:
    """Whether a known file that the scan did not find is gone. A searched file may be outside the scan."""
    return bool(find_root(start_paths, path)) or (not known.is_imported and not os.path.lexists(path))


def _is_current(known: FileState) -> bool:
    """Whether this version's readers read the file."""
    return known.stamp.endswith(discover.READER_VERSION)
