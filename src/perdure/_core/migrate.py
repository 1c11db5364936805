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

from perdure._base import limits, session_parts
from perdure._base.errors import Damaged, InvalidInput
from perdure._base.filters import Filter
from perdure._base.location import DEFAULT_STORE, store_folder
from perdure._base.records import Record, Relation
from perdure._base.validation import abbreviate
from perdure._core import jobs, privacy, projects, provenance, roots, search_cache, state, tombstones, writes
from perdure._core.admission import Admission
from perdure._core.history.commits import HISTORIES
from perdure._core.reports import Conflict, MigrationReport, Progress
from perdure._core.worktrees import WORKTREES, find_root
from perdure._ingest import discover, exclusions
from perdure._storage.backends import open_storage
from perdure._storage.protocol import Reader, SplitRecord, Storage, Writer

_CONVERSATION_STATE: tuple[state.Namespace[Any], ...] = (
    state.SESSIONS,
    state.LIVE_SESSIONS,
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
)
_NEVER_SHARED: tuple[state.Namespace[Any], ...] = (HISTORIES, WORKTREES)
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
        report, change = _Migration(reader, destination).run(progress), reader.change()
    with source.read() as reader:
        if reader.change() != change:
            report.warnings.append("The source was written to meanwhile. Run it again to bring that over.")
    return report


def inherit_privacy(team: Storage) -> None:
    """Copy the tombstones and capture settings of this person's default store to their team's store."""
    folder = store_folder(DEFAULT_STORE)
    if team.machine is None or not os.path.isfile(os.path.join(folder, "perdure.db")):
        return
    with closing(open_storage(folder)) as own, own.read() as reader, team.write() as writer:
        tombstones.merge(writer, tombstones.read_exportable(reader))
        if "conversations" not in privacy.list_withheld(writer):
            privacy.adopt(writer, privacy.read_off(reader), privacy.read_gaps(reader))
            named = {*privacy.read_off(reader), *(gap.project for gap in privacy.read_gaps(reader))}
            projects.copy_checkouts(reader, writer, named)


class _Migration:
    def __init__(self, source: Reader, destination: Storage) -> None:
        self._source, self._destination = source, destination
        self._counts: Counter[str] = Counter()
        self._conflicts: list[Conflict] = []
        self._withheld: Counter[str] = Counter()
        self._skipped_files: set[str | None] = set()
        self._warnings: list[str] = []
        self._withheld_subjects: list[str] = []
        self._roots = roots.read_roots(source)
        self._cached = 0

    def run(self, progress: Progress | None) -> MigrationReport:
        with self._destination.write() as writer:
            self._withheld_subjects = privacy.list_withheld(writer)
            self._admission = Admission(self._destination, writer)
            for collection in self._source.collections():
                writes.ensure_collection(writer, collection)
        done, total = 0, self._source.count(Filter())
        for batch in writes.split_into_batches(self._source.records(Filter()), writes.estimate_size):
            entries = [writes.prepare(self._convert(record)) for record in batch if self._is_shared(record)]
            self._verify(self._copy(entries))
            done += len(batch)
            if progress:
                progress("copying records", done, total)
        for namespace in self._source.namespaces():
            self._copy_state(namespace)
        self._warnings += [
            f"Your {what} ({count:,}) are not shared with the team, and stayed behind. "
            f"Run this again with `--share {what}` to bring them."
            for what, count in self._withheld.items()
        ]
        if masked := self._counts["masked"]:
            self._warnings.append(
                f"Secrets were masked in {masked:,} records. Only this store has them unmasked."
            )
        if self._cached:
            self._warnings.append(
                f"{self._cached:,} files that were only searched, or are private, stayed behind. "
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

    def _is_shared(self, record: Record) -> bool:
        source, is_for_team = record.source or "", self._destination.machine is not None
        if (refusal := self._admission.check_sharing(record)) and refusal.withheld:
            self._withheld[refusal.withheld] += 1
        elif is_for_team and record.kind == "commit":
            return False  # Those of local branches are private. The next scan reads the shared ones.
        elif is_for_team and record.origin == "file" and self._is_private_file(source):
            self._cached += 1
        else:
            return True
        self._skipped_files.add(record.source)
        return False

    def _is_private_file(self, path: str) -> bool:
        """Format 1 also stored files that no scan reads any more, such as credentials and tool output."""
        if not os.path.isabs(path):
            return False
        root = find_root(self._roots, path)
        if exclusions.is_raw_client_state(path):
            return True
        return (
            discover.is_excluded(path, below=root) if root else search_cache.is_cached(self._source, path, ())
        )

    def _convert(self, record: Record) -> Record:
        """Mask secrets for a team, and add or remove the machine's name in file ids and their relations."""
        machine = self._destination.machine
        if record.relations:
            targets = self._source.get(record.collection, [target for _, target in record.relations])
            ids = {id: roots.qualify_file_id(machine, one).id for id, one in targets.items()}
            record.relations = [Relation(type, ids.get(target, target)) for type, target in record.relations]
        renamed = roots.qualify_file_id(machine, record)
        redacted = writes.redact_for(machine, renamed)
        self._counts["masked"] += redacted is not renamed
        return redacted

    def _copy(self, entries: list[SplitRecord]) -> list[Record]:
        """Return the records that were written, as they should now be stored."""

        def reject(position: int, error: InvalidInput) -> None:
            record = wanted[position].record
            self._conflicts.append(Conflict(record.collection, record.id, str(error)))

        with self._destination.write() as writer:
            self._admission.refresh(writer)
            stored = _load_stored(writer, [record for record, _ in entries])
            wanted = [
                entry
                for entry, old in zip(entries, stored, strict=True)
                if (
                    self._should_replace(writer, old, entry.record) if old else self._should_add(entry.record)
                )
            ]
            saved = writes.save(writer, wanted, reject=reject)
            self._copy_model_vectors(writer, saved)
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
        is_ours = old.written_by in (record.written_by, writer.author)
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

    def _copy_model_vectors(self, writer: Writer, records: list[Record]) -> None:
        model = self._source.model()
        if not model or not records:
            return
        target_model = writer.model() or model
        if target_model.fingerprint != model.fingerprint:
            warning = f"The destination's model is {target_model.name}, so run `perdure index` there."
            self._warnings += [] if warning in self._warnings else [warning]
            return
        ids = tuple(record.id for record in records)
        backlog = writer.backlog(Filter(ids=ids), limits.TEXT_CHARACTERS)
        if vectors := self._source.embeddings(list({passage.digest for passage in backlog})):
            writer.save_embeddings(target_model, vectors)

    def _verify(self, records: list[Record]) -> None:
        with self._destination.read() as reader:
            for record, stored in zip(records, _load_stored(reader, records), strict=True):
                if stored is None or not writes.is_same(record, stored):
                    raise Damaged(
                        f"{abbreviate(record.id)} did not read back from the destination as it was written. "
                        "Unless somebody changed it just then, run `perdure check` there, then this again."
                    )

    def _copy_state(self, namespace: str) -> None:
        """Copy missing keys. This runs last, so that no file counts as read before its records are there."""
        skipped = (
            *_NEVER_COPIED,
            *(_NEVER_SHARED if self._destination.machine else ()),
            *(_CONVERSATION_STATE if "conversations" in self._withheld_subjects else ()),
        )
        if any(namespace == one.name for one in skipped):
            return
        if namespace == state.TOMBSTONES.name or (
            namespace == state.FORGOTTEN_IDS.name and self._destination.machine
        ):
            with self._destination.write() as writer:  # A team gets the hashes, and not the names.
                tombstones.merge(writer, tombstones.read_exportable(self._source))
            return
        prefix = "/" if any(namespace == one.name for one in _MACHINE_STATE) else ""
        values = self._source.list_state(namespace, prefix)
        with self._destination.read() as reader:
            names = values.keys() - reader.list_state(namespace, prefix).keys()
            if namespace == state.FILES.name:
                names -= self._skipped_files
                if self._destination.machine:  # The team is not told of files that it has no record of.
                    names = {name for name in names if reader.count(Filter(paths=(name,)))}
            if namespace == state.FORGOTTEN_IDS.name:  # Another person may have stored the same id.
                names = {name for name in names if not reader.find(name, None, prefix=False, earlier=False)}
        for batch in writes.split_into_batches(sorted(names), len):
            with self._destination.write() as writer:
                writer.set_state(namespace, {name: values[name] for name in batch})


def _load_stored(reader: Reader, records: list[Record]) -> list[Record | None]:
    ids = defaultdict(list)
    for record in records:
        ids[record.collection].append(record.id)
    stored = {collection: reader.get(collection, wanted) for collection, wanted in ids.items()}
    return [stored[record.collection].get(record.id) for record in records]


def _has_same_content(record: Record, other: Record) -> bool:
    """Whether text and vector are equal, as when two people remembered the same sentence."""
    return writes.is_same(replace(other, text=record.text, vector=record.vector), other)
