"""Moving records between the halves of a team's store, and choosing which subjects go to the team.

A move copies, then removes. Meanwhile the private record hides the team's, so it never shows twice. A note in
the private half lets the next opening finish a move that was cut off.
"""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotAllowed, Notice
from perdure._base.filters import Field, Filter
from perdure._base.paths import is_whole_file, qualify, unqualify
from perdure._base.records import Record
from perdure._base.session_parts import find_main_session
from perdure._base.validation import abbreviate
from perdure._core import (
    jobs,
    lookup,
    placement,
    privacy,
    provenance,
    roots,
    search_cache,
    state,
    team,
    writes,
)
from perdure._core.split.namespaces import LEAVING, LINKS, SENDING, Link
from perdure._core.split.subjects import save_shared_subjects
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage, Writer

_SESSION_STATE = (state.SESSIONS, jobs.LEARN.jobs, jobs.DISTIL.jobs, jobs.CONSOLIDATE.jobs)


def share_subjects(storage: Storage, subjects: Iterable[str], on: bool) -> list[str]:
    """Start or stop sharing, and return what is shared. No record moves until its file is read again."""
    given = privacy.validate_subjects(subjects)
    _require_team(storage)
    if given and on:
        with halves.team(storage).read() as reader:
            if team.role(reader) == "reader":
                raise NotAllowed(
                    "A reader cannot add to the team's store. Ask an admin to make you a member."
                )
    if given:
        with halves.private(storage).write() as writer:
            new = [one for one in given if on and not state.SHARED.get(writer, one)]
            if "conversations" in new and (since := state.UNSHARED.get(writer, "conversations")):
                _keep_turns_private(writer, since)
            privacy.set_shared(writer, given, on)
            if new:
                files = roots.read_files(writer, "/")
                roots.mark_unread(writer, filter(search_cache.SearchedFiles(writer).reach.covers, files))
        save_shared_subjects(storage)
    with storage.read() as reader:
        return [one for one in privacy.SUBJECTS.values() if one not in privacy.list_withheld(reader)]


def _keep_turns_private(writer: Writer, since: float) -> None:
    """What was said while sharing was stopped never goes to the team."""
    sessions = writer.records(Filter(kinds=("session",)))
    ids = {find_main_session(one.id) for one in sessions if one.updated and one.updated.timestamp() >= since}
    places = state.PLACES.list(writer)
    wanted = [id for id in ids if places.get(id) != placement.PRIVATE]
    state.PLACES.set(writer, dict.fromkeys(wanted, placement.PRIVATE_SO_FAR))


def _require_team(storage: Storage) -> None:
    if storage.machine is None:
        raise InvalidInput(
            f"The store in {storage.folder} is this machine's own, so there is no team to share with. "
            "`perdure migrate postgresql://…` moves it to one."
        )


def share_records(
    storage: Storage, ids: Sequence[str], collection: str | None, *, stop: bool
) -> list[Record]:
    """Share records, or take them back. Return them as they are now stored."""
    _require_team(storage)
    finish_moves(storage)
    with storage.read() as reader:
        found = [lookup.require(reader, id, collection) for id in ids]
    for record in found:
        if stop and not record.private:
            _take_back(storage, record)
        elif record.private and not stop:
            publish(storage, record, is_chosen=True)
        elif stop:
            _keep_private(storage, record)
    save_shared_subjects(storage)
    with storage.read() as reader:
        return [lookup.require(reader, unqualify(storage.machine, one.id), one.collection) for one in found]


def _keep_private(storage: Storage, record: Record) -> None:
    """The team may have an earlier state of it, from when its subject was shared."""
    halves.private(storage).transact(lambda writer: state.PLACES.set(writer, {record.id: placement.PRIVATE}))
    with halves.team(storage).read() as reader:
        twins = [lookup.load(reader, key) for key in find_twins(reader, [record])]
        twins = [one for one in twins if _is_own(reader, one)]
        group = [one for twin in twins for one in _list_group(reader, twin, with_learnt=False)]
    if group:
        _remove_from_team(storage, group)


def find_twins(team_half: Reader, records: Sequence[Record]) -> list[RecordKey]:
    """Find the team's records with the ids of these private ones, without naming an id to the server."""
    wanted = {(one.collection, one.id) for one in records}
    keys = team_half.record_keys(Filter(kinds=tuple({one.kind for one in records}))) if records else []
    return [key for key in keys if (key.collection, unqualify(team_half.machine, key.id)) in wanted]


def _list_group(reader: Reader, record: Record, *, with_learnt: bool) -> list[Record]:
    """A session moves with its further parts and its subagents."""
    if record.kind != "session" or find_main_session(record.id) != record.id:
        return [record]
    keys = [
        one
        for one in reader.record_keys(Filter(kinds=("session",)))
        if find_main_session(one.id) == record.id
    ]
    if with_learnt:
        ids = tuple(key.id for key in keys)
        keys += provenance.list_stored(reader, ids)
        keys += reader.record_keys(Filter(kinds=("note",), where=Field("distilled_from", "in", ids)))
    return [lookup.load(reader, key) for key in keys]


# To the team


def publish(storage: Storage, record: Record, *, is_chosen: bool = False) -> None:
    """Move a private record to the team: because a person chose it, or because its subject is now shared."""
    own, choices = halves.private(storage), placement.Placement(storage)
    follows = "conversations" not in choices.withheld
    while True:
        with own.read() as reader:
            group = _list_group(reader, record, with_learnt=not is_chosen)
            group = [one for one in group if is_chosen or not choices.find_choice(one)]
            group = [now for one in group for now in reader.get(one.collection, [one.id]).values()]
        own.transact(lambda writer: SENDING.set(writer, {one.id: one.collection for one in group}))  # noqa: B023
        try:
            _copy_to_team(storage, group, with_bookmarks=follows)
        except (InvalidInput, NotAllowed):
            own.transact(lambda writer: SENDING.set(writer, {one.id: None for one in group}))  # noqa: B023
            raise
        with own.write() as writer:
            if all(writer.get(one.collection, [one.id]).get(one.id, one) == one for one in group):
                _remove_sent(writer, group, keep_bookmarks=not follows, is_chosen=is_chosen)
                return


def publish_session(storage: Storage, id: str) -> None:
    """The bookmark moves too, even if none of the session's turns are private."""
    own = halves.private(storage)
    publish(storage, Record(id, kind="session"))
    with own.read() as reader:
        bookmark = state.SESSIONS.get(reader, id)
    if bookmark:
        halves.team(storage).transact(lambda writer: state.SESSIONS.set(writer, {id: bookmark}))
        own.transact(lambda writer: state.SESSIONS.set(writer, {id: None}))


def _copy_to_team(storage: Storage, group: list[Record], *, with_bookmarks: bool) -> None:
    renamed = [roots.qualify_file_id(storage.machine, replace(one, private=False)) for one in group]
    masked = [writes.redact_for(storage.machine, replace(one, written_by=None)) for one in renamed]
    entries = list(map(writes.prepare, masked))

    def copy(writer: Writer) -> None:
        wanted = [entry for entry in entries if _may_send(writer, entry.record)]
        with halves.private(storage).read() as own:
            _save_with_state(own, writer, wanted, with_bookmarks=with_bookmarks)

    halves.team(storage).transact(copy)
    if any(one.text != other.text for one, other in zip(group, masked, strict=True)):
        warnings.warn(writes.MASKED_FOR_TEAM, Notice, stacklevel=4)


def _may_send(writer: Writer, record: Record) -> bool:
    """False if a colleague has stored the same text under its id."""
    if record.golden:
        team.require_admin(writer, f"share the golden rule {record.id}")
    old = writer.get(record.collection, [record.id]).get(record.id)
    if old is None or (_is_own(writer, old) and team.may_change(writer, old)):
        return True
    if old.text != record.text:
        raise InvalidInput(
            f"{old.written_by or 'Somebody else'} has another record under the id {abbreviate(record.id)}. "
            "Save yours under a new id, and share that."
        )
    return False


def _remove_sent(writer: Writer, group: list[Record], *, keep_bookmarks: bool, is_chosen: bool) -> None:
    """The private version of a chosen record stays for a while, because the team's has its secrets masked."""
    for record in group:
        _link_across(writer, writer, record)
        if is_whole_file(record) and (path := record.source):
            state.FILES.set(writer, {path: None})
            if is_chosen and not search_cache.is_shared(writer, path):  # So the team's copy follows it.
                root = state.RootState(record.collection, roots.read_device_and_inode(path))
                state.ROOTS.set(writer, {path: root})
        if bookmark := state.SESSIONS.get(writer, record.id):  # Private turns go on in a further part.
            rest = bookmark._replace(part=bookmark.part + bool(bookmark.characters), characters=0)
            state.SESSIONS.set(writer, {record.id: rest if keep_bookmarks else None})
    writer.remove([RecordKey(one.collection, one.id) for one in group], keep_version=is_chosen)
    state.PLACES.set(writer, {one.id: placement.TEAM for one in group if is_chosen})
    SENDING.set(writer, {one.id: None for one in group})


# From the team


def take_back_chats(storage: Storage) -> None:
    with halves.team(storage).read() as reader:
        chats = reader.records(Filter(kinds=("session",), where=Field("client", "in", ("perdure",))))
        own = [one for one in chats if team.is_written_here(reader, one)]
    for chat in own:
        _take_back(storage, chat)


def _take_back(storage: Storage, record: Record) -> None:
    name = abbreviate(record.id)
    if record.kind == "commit":
        raise InvalidInput(f"{name} is a commit of an indexed folder. Remove that root to take it back.")
    while True:
        with halves.team(storage).read() as reader:
            record = lookup.require(reader, record.id, record.collection)
            team.require_own(reader, record, "withdraw")
            if not _is_own(reader, record):
                raise NotAllowed(f"{record.written_by} wrote {name}. Only its author can take it back.")
            group = [one for one in _list_group(reader, record, with_learnt=True) if _is_own(reader, one)]
            group = [one for one in group if one.id == record.id or not one.golden]
            entries = [
                writes.prepare(roots.qualify_file_id(None, replace(one, written_by=None))) for one in group
            ]
            with halves.private(storage).write() as writer:
                _save_with_state(reader, writer, entries, with_bookmarks=True)
                for one in group:
                    _link_across(reader, writer, one)
                state.PLACES.set(writer, {one.id: placement.PRIVATE for one, _ in entries})
                LEAVING.set(writer, {one.id: one.collection for one in group})
        if _remove_from_team(storage, group):
            return


def _remove_from_team(storage: Storage, group: list[Record]) -> bool:
    """Remove the records with their earlier versions. Return False if one has changed since it was read."""

    def remove(writer: Writer) -> bool:
        stored = (writer.get(one.collection, [one.id]).get(one.id, one) for one in group)
        if any(
            (now.text, now.updated) != (one.text, one.updated) for now, one in zip(stored, group, strict=True)
        ):
            return False
        keys = [RecordKey(one.collection, one.id) for one in group]
        for key in keys:
            for undone in (False, True):
                while writer.last_version(key, undone=undone):
                    writer.drop_last_version(key)
        for record in group:
            for namespace, values in _read_state(writer, record, with_bookmarks=True).items():
                writer.set_state(namespace, dict.fromkeys(values))
        writer.remove(keys, keep_version=False)
        return True

    if not halves.team(storage).transact(remove):
        return False
    halves.private(storage).transact(lambda writer: LEAVING.set(writer, {one.id: None for one in group}))
    return True


def _is_own(reader: Reader, record: Record) -> bool:
    if record.origin == "file" and record.source and ":/" in record.id:
        return os.path.isabs(record.source)
    logins = [(author or "").rpartition("@")[0] for author in (record.written_by, reader.author)]
    return logins[0] == logins[1] or team.is_written_here(reader, record)


# Both ways


def _save_with_state(
    source: Reader, writer: Writer, entries: list[SplitRecord], *, with_bookmarks: bool
) -> None:
    saved = writes.save(writer, entries, keep_version=False)
    for record, _ in entries:
        for namespace, values in _read_state(source, record, with_bookmarks=with_bookmarks).items():
            writer.set_state(namespace, values)
    copy_model_vectors(source, writer, saved)


def copy_model_vectors(source: Reader, writer: Writer, records: list[Record]) -> bool:
    """Save embedding them again. Return False if the two have different models."""
    if not (records and (model := source.model())):
        return True
    target = writer.model() or model
    if target.fingerprint != model.fingerprint:
        return False
    backlog = writer.backlog(Filter(ids=tuple(one.id for one in records)), limits.TEXT_CHARACTERS)
    if vectors := source.embeddings(list({passage.digest for passage in backlog})):
        writer.save_embeddings(target, vectors)
    return True


def _read_state(reader: Reader, record: Record, *, with_bookmarks: bool) -> dict[str, dict[str, object]]:
    """The state that belongs with a record."""
    names = [(one.name, record.id) for one in _SESSION_STATE if record.kind == "session" and with_bookmarks]
    if is_whole_file(record) and record.source:
        names.append((state.FILES.name, record.source))
    found = {namespace: {name: reader.get_state(namespace, name)} for namespace, name in names}
    return {namespace: values for namespace, values in found.items() if None not in values.values()}


def _link_across(source: Reader, own: Writer, record: Record) -> None:
    """Keep the relations that point at a memory which leaves their half."""
    if record.kind == "memory":
        incoming = source.related_to(RecordKey(record.collection, record.id))
        links = [Link(record.collection, holder, type, record.id) for type, holder in incoming]
        LINKS.set(own, {link.key: link for link in links})


def finish_moves(storage: Storage) -> None:
    """Finish the moves that were cut off. A record that never reached the server stays private."""
    own = halves.private(storage)
    with own.read() as reader:
        leaving = LEAVING.list(reader)
        sending = [
            one for id, name in SENDING.list(reader).items() for one in reader.get(name, [id]).values()
        ]
    if leaving:
        with halves.team(storage).read() as reader:
            group = [one for id, name in leaving.items() for one in reader.get(name, [id]).values()]
        if _remove_from_team(storage, group):
            own.transact(lambda writer: LEAVING.set(writer, dict.fromkeys(leaving)))
    if sending:
        with halves.team(storage).read() as reader:
            ids = {one.id: (one.id, qualify(reader.machine, one.id)) for one in sending}
            sent = [
                one
                for one in sending
                if any(
                    other.updated == one.updated for other in reader.get(one.collection, ids[one.id]).values()
                )
            ]
        keep_bookmarks = "conversations" in placement.Placement(storage).withheld
        with own.write() as writer:
            _remove_sent(writer, sent, keep_bookmarks=keep_bookmarks, is_chosen=True)
            SENDING.set(writer, {one.id: None for one in sending})
