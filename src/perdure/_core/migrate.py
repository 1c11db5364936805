"""Copying a whole store into another: from a folder to a team's server, or back.

The source is only read. Each batch is compared with the destination, written and read back, so an interrupted
run is finished by running it again. Earlier versions are not copied, because what somebody forgot must not
appear in a team's store.
"""

import os
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from typing import Any

from perdure._base import session_parts
from perdure._base.errors import Damaged, InvalidInput
from perdure._base.filters import Filter
from perdure._base.location import DEFAULT_STORE, store_folder
from perdure._base.records import Record, Relation
from perdure._base.validation import abbreviate
from perdure._core import (
    jobs,
    placement,
    privacy,
    projects,
    provenance,
    roots,
    search_cache,
    sharing,
    state,
    team,
    tombstones,
    writes,
)
from perdure._core.admission import Admission
from perdure._core.history.commits import HISTORIES
from perdure._core.reports import Conflict, MigrationReport, Progress
from perdure._core.split.namespaces import JOINED, LEAVING, LINKS, SENDING
from perdure._ingest import exclusions
from perdure._storage import halves
from perdure._storage.backends import open_storage
from perdure._storage.protocol import Reader, SplitRecord, Storage, Writer

# These are keyed by a session's id, and go to the half that has the session.
_SESSION_STATE = (
    state.SESSIONS,
    jobs.DISTIL.jobs,
    jobs.LEARN.jobs,
    jobs.CONSOLIDATE.jobs,
    provenance.DERIVED,
)
_NEVER_COPIED: tuple[state.Namespace[Any], ...] = (
    state.KIND_VERSIONS,
    state.SHARED,
    state.UNSHARED,
    state.UPGRADES,
    JOINED,
    LEAVING,
    SENDING,
    LINKS,
)
# Of these, only this machine's keys are copied.
_MACHINE_STATE = (
    state.ROOTS,
    state.FILES,
    state.LIVE_SESSIONS,
    state.CAPTURE_OFF,
    state.CAPTURE_GAPS,
    state.CHECKOUTS,
)


def migrate(source: Storage, destination: Storage, progress: Progress | None) -> MigrationReport:
    with source.read() as reader:
        reader.change()
        halves.require_whole(reader)
        report, change = _Migration(reader, destination).run(progress), reader.change()
    with source.read() as reader:
        if reader.change() != change:
            report.warnings.append("The source was written to meanwhile. Run it again to bring that over.")
    return report


def inherit_privacy(storage: Storage) -> None:
    """Copy the tombstones and capture settings of this person's default store to their private half."""
    folder = store_folder(DEFAULT_STORE)
    if storage.machine is None or not os.path.isfile(os.path.join(folder, "perdure.db")):
        return
    with (
        closing(open_storage(folder)) as own,
        own.read() as reader,
        halves.private(storage).write() as writer,
    ):
        tombstones.merge(writer, tombstones.read_exportable(reader))
        privacy.adopt(writer, privacy.read_off(reader), privacy.read_gaps(reader))
        named = {*privacy.read_off(reader), *(gap.project for gap in privacy.read_gaps(reader))}
        projects.copy_checkouts(reader, writer, named)


class _Migration:
    def __init__(self, source: Reader, destination: Storage) -> None:
        self._source, self._destination = source, destination
        self._own, self._team = halves.private(destination), halves.team(destination)
        self._counts: Counter[str] = Counter()
        self._conflicts: list[Conflict] = []
        self._withheld: Counter[str] = Counter()
        self._skipped_files: set[str | None] = set()
        self._warnings: list[str] = []
        self._searched = search_cache.SearchedFiles(source)
        self._admissions: dict[Storage, Admission] = {}
        self._collections = {one.name: one for one in source.collections()}
        self._team_sessions: set[str] = set()
        self._team_files: set[str | None] = set()
        self._cached = 0

    def run(self, progress: Progress | None) -> MigrationReport:
        with self._team.read() as reader:
            self._role = team.role(reader)
        self._copy_state(state.PLACES.name)
        self._placement = placement.Placement(self._destination)
        done, total = 0, self._source.count(Filter())
        self._create_collections()
        for batch in writes.split_into_batches(self._source.records(Filter()), writes.estimate_size):
            places = list(map(self._choose_half, batch))
            for half in halves.list_all(self._destination):
                if part := [one for one, place in zip(batch, places, strict=True) if place is half]:
                    self._verify(
                        half, self._copy(half, [writes.prepare(self._convert(half, one)) for one in part])
                    )
            done += len(batch)
            if progress:
                progress("copying records", done, total)
        for namespace in self._source.namespaces():
            self._copy_state(namespace)
        self._warnings += [
            f"Your {what} ({count:,}) are private: they are in the store, and the team does not see them. "
            f"Run this again with `--share {what}` to share them."
            for what, count in self._withheld.items()
        ]
        if self._role == "reader":
            self._warnings.append("This login only reads the team's store, so all your records are private.")
        if masked := self._counts["masked"]:
            self._warnings.append(
                f"Secrets were masked in {masked:,} records. Only this store has them unmasked."
            )
        if rules := self._counts["rules"]:
            self._warnings.append(
                f"{rules:,} golden rules are plain memories in the team's store. An admin can make them "
                "golden there with `perdure approve ID --golden`."
            )
        if self._cached:
            self._warnings.append(
                f"{self._cached:,} files that were only searched, or are ignored, are private. "
                "`perdure index` on the team's store shares a folder."
            )
        with self._destination.read() as reader:
            return MigrationReport(
                destination=self._destination.location,
                records=self._counts["copied"] + self._counts["unchanged"],
                copied=self._counts["copied"],
                vectors=self._counts["vectors"],
                withheld=dict(self._withheld),
                conflicts=self._conflicts,
                warnings=self._warnings,
                pending=reader.pending(),
            )

    def _create_collections(self) -> None:
        """A team hears only of the empty ones now. The others may hold nothing but private records."""
        is_team = self._destination.machine is not None
        wanted = [
            one
            for one in self._collections.values()
            if not (is_team and self._source.count(Filter(one.name)))
        ]
        with (self._own if self._role == "reader" else self._team).write() as writer:
            for collection in wanted:
                writes.ensure_collection(writer, collection)

    def _choose_half(self, record: Record) -> Storage | None:
        record.private = False  # The source's own choices were copied, and the destination's rules apply.
        if not self._destination.machine:
            return self._own
        if record.kind == "commit":
            return None  # Those of local branches are private. The next scan reads the shared ones.
        path = (record.source or "") if record.origin == "file" else ""
        # Format 1 also stored raw tool output, which no scan reads any more.
        is_cached = self._searched.holds(path) or (
            os.path.isabs(path) and exclusions.is_raw_client_state(path)
        )
        if self._placement.is_private(record, was_only_searched=is_cached) or self._role == "reader":
            subject = privacy.find_subject(record)
            self._withheld.update([subject] if subject and subject in self._placement.withheld else [])
            self._cached += is_cached
            return self._own
        with self._own.read() as reader:
            earlier = reader.get(record.collection, [roots.qualify_file_id(None, record).id])
        for one in earlier.values():  # An earlier run kept it private.
            sharing.publish(self._destination, one)
        self._team_files.add(path)
        self._team_sessions.update([record.id] if record.kind == "session" else [])
        return self._team

    def _convert(self, half: Storage, record: Record) -> Record:
        """Mask secrets for a team, and add or remove the machine's name in file ids and their relations."""
        machine = half.machine
        if record.relations:
            targets = self._source.get(record.collection, [target for _, target in record.relations])
            ids = {id: roots.qualify_file_id(machine, one).id for id, one in targets.items()}
            record.relations = [Relation(type, ids.get(target, target)) for type, target in record.relations]
        if record.golden and machine and self._role != "admin":
            record.golden = False
            self._counts["rules"] += 1
        renamed = roots.qualify_file_id(machine, record)
        redacted = writes.redact_for(machine, renamed)
        self._counts["masked"] += redacted is not renamed
        return redacted

    def _copy(self, half: Storage, entries: list[SplitRecord]) -> list[Record]:
        """Return the records that were written, as they should now be stored."""

        def reject(position: int, error: InvalidInput) -> None:
            record = wanted[position].record
            self._conflicts.append(Conflict(record.collection, record.id, str(error)))

        with half.write() as writer:
            known = self._admissions.get(half)
            self._admission = self._admissions[half] = (
                known.refresh(writer) if known else Admission(half, writer)
            )
            for name in dict.fromkeys(record.collection for record, _ in entries):
                writes.ensure_collection(writer, self._collections[name])
            stored = _load_stored(writer, [record for record, _ in entries])
            wanted = [
                entry
                for entry, old in zip(entries, stored, strict=True)
                if (
                    self._should_replace(writer, old, entry.record) if old else self._should_add(entry.record)
                )
            ]
            saved = writes.save(writer, wanted, reject=reject)
            if not sharing.copy_model_vectors(self._source, writer, saved) and (model := writer.model()):
                warning = f"The destination's model is {model.name}, so run `perdure index` there."
                self._warnings += [] if warning in self._warnings else [warning]
            # A bookmark has to match its conversation at every moment, or a capture would repeat turns.
            sessions = {session_parts.strip_part(record.id) for record in saved if record.kind == "session"}
            state.SESSIONS.set(writer, {id: state.SESSIONS.get(self._source, id) for id in sessions})
        self._counts["copied"] += len(saved)
        self._counts["vectors"] += sum(record.vector is not None for record in saved)
        return saved

    def _should_add(self, record: Record) -> bool:
        if not self._admission.check_copy(record):
            return True
        self._conflicts.append(
            Conflict(record.collection, record.id, "It was forgotten in the destination, or kept out of it.")
        )
        self._skipped_files.add(record.source)
        return False

    def _should_replace(self, writer: Writer, old: Record, record: Record) -> bool:
        """Replace only what an earlier run copied, and only with a record that is at least as new."""
        assert old.updated and record.updated
        is_ours = old.written_by == record.written_by or team.is_written_here(writer, old)
        is_ours = is_ours and team.may_change(writer, old)
        if writes.is_same(record, old) or (not is_ours and _has_same_content(record, old)):
            self._counts["unchanged"] += 1
            return False
        if not is_ours:
            reason = f"{old.written_by or 'Somebody else'} has another record under this id."
        elif old.updated > record.updated:
            reason = "The destination's is newer."
        elif old.golden and not record.golden:
            reason = "It is a golden rule in the destination."
        else:
            return True
        self._conflicts.append(Conflict(record.collection, record.id, reason))
        return False

    def _verify(self, half: Storage, records: list[Record]) -> None:
        with half.read() as reader:
            for record, stored in zip(records, _load_stored(reader, records), strict=True):
                if stored is None or not writes.is_same(record, stored):
                    raise Damaged(
                        f"{abbreviate(record.id)} did not read back from the destination as it was written. "
                        "Unless somebody changed it just then, run `perdure check` there, then this again."
                    )

    def _copy_state(self, namespace: str) -> None:
        """Copy missing keys. This runs last, so that no file counts as read before its records are there."""
        if namespace in (
            one.name for one in (*_NEVER_COPIED, *([HISTORIES] if self._destination.machine else []))
        ):
            return
        if namespace in (state.TOMBSTONES.name, state.FORGOTTEN_IDS.name):
            self._own.transact(
                lambda writer: tombstones.merge(writer, tombstones.read_exportable(self._source))
            )
            if namespace == state.TOMBSTONES.name:
                return
        prefix = "/" if any(namespace == one.name for one in _MACHINE_STATE) else ""
        values = self._source.list_state(namespace, prefix)
        shared = set(filter(lambda name: self._is_for_team(namespace, name), values))
        for half, names in ((self._own, values.keys() - shared), (self._team, shared)):
            if not names:
                continue
            with half.read() as reader:
                names -= reader.list_state(namespace, prefix).keys()
                if namespace == state.FILES.name:
                    names -= self._skipped_files
                if namespace == state.FORGOTTEN_IDS.name:  # Another person may have stored the same id.
                    names = {one for one in names if not reader.find(one, None, prefix=False, earlier=False)}
            for batch in writes.split_into_batches(sorted(names), len):
                with half.write() as writer:
                    writer.set_state(namespace, {name: values[name] for name in batch})
        if shared:  # An earlier run may have kept them private.
            self._own.transact(lambda writer: writer.set_state(namespace, dict.fromkeys(shared)))

    def _is_for_team(self, namespace: str, name: str) -> bool:
        """A team gets only the state of records that it has."""
        if namespace == state.FILES.name:
            return name in self._team_files
        is_of_session = any(namespace == one.name for one in _SESSION_STATE)
        return is_of_session and name.partition(" ")[0] in self._team_sessions


def _load_stored(reader: Reader, records: list[Record]) -> list[Record | None]:
    ids = defaultdict(list)
    for record in records:
        ids[record.collection].append(record.id)
    stored = {collection: reader.get(collection, wanted) for collection, wanted in ids.items()}
    return [stored[record.collection].get(record.id) for record in records]


def _has_same_content(record: Record, other: Record) -> bool:
    """Whether text and vector are equal, as when two people remembered the same sentence."""
    return writes.is_same(replace(other, text=record.text, vector=record.vector), other)
