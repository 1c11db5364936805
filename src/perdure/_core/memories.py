"""Memories: saving, revising, feedback, relations and approval."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from perdure._base import trust
from perdure._base.errors import Busy, Conflict, InvalidInput, NotAllowed, StorageFailed
from perdure._base.paths import is_whole_file
from perdure._base.records import Origin, Record, Relation, version_of
from perdure._base.times import now
from perdure._base.validation import abbreviate, content_id, validate_name
from perdure._core import contradictions, lookup, roots, team, writes
from perdure._core import golden as rules
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage, Writer

# Recording each use would make every recall a write. Confidence decays by the month, so this is enough.
_RECORD_USE_AFTER_DAYS = 7


def remember(
    storage: Storage,
    memory: Record,
    *,
    any_collection: bool,
    supersedes: Sequence[str],
    version: str | None = None,
    clear_tags: bool = False,
    on_contradiction: Callable[[list[Record]], None] | None = None,
) -> tuple[Record, list[str]]:
    """Save the memory, and return it with notices.

    With `any_collection`, its id may name a memory in another collection.
    """
    if not isinstance(memory.text, str) or not memory.text.strip():
        raise InvalidInput("There is nothing to remember. Give some text.")
    if memory.golden:
        rules.require_person(memory.origin, "make a rule golden")
    record, passages = writes.prepare(memory)
    if storage.machine or record.project:
        from perdure._core import projects

        named = dataclasses.replace(memory, project=record.project and projects.current_name(record.project))
        record, passages = writes.prepare(writes.redact_for(storage.machine, named))
    record.type = record.type and record.type.strip().casefold()
    given_tags = record.tags
    with storage.read() as reader:
        known = (_find_by_id(reader, record, any_collection) if memory.id else None) or record
        placed = dataclasses.replace(
            record, collection=known.collection, project=record.project or known.project
        )
        suspects = contradictions.find_suspects(reader, placed)

    def save(writer: Writer, record: Record = record) -> Record:
        if memory.project:
            projects.register(writer, memory.project)
        old = _find_by_id(writer, record, any_collection) if memory.id else None
        _require_version(old, version)
        if not memory.id:
            record, old = _deduplicate(writer, record, supersedes)
            if old and not team.may_change(writer, old):
                team.require_member(writer, "save a memory")
                return old
        record = _revise(writer, old, record) if old else add_defaults(record)
        if clear_tags and memory.id:
            record = dataclasses.replace(record, tags=given_tags)
        if old and version_of(record) != version_of(old) and not is_whole_file(old):
            record = dataclasses.replace(record, source=None)  # It is no longer a copy of a shared file.
        if old and supersedes:
            rules.protect(writer, old, memory.origin, "change")
        for name in supersedes:
            record = _link(writer, record, "supersedes", name, memory.origin)
        if record is not old:
            record = contradictions.link(writer, record, old, memory.origin, suspects)
        writes.save(writer, [SplitRecord(record, passages)])
        if record.golden and not (old and old.golden):  # A relation may be older than its target.
            rules.require_visible(writer, record)
        return writer.get(record.collection, [record.id])[record.id]

    saved, notices = storage.transact(lambda writer: (one := save(writer), _describe_superseded(writer, one)))
    if suspects and on_contradiction:
        with storage.read() as reader:
            opposed = contradictions.confirm(reader, saved, suspects)
        if opposed:
            on_contradiction(opposed)
    return saved, notices


def _require_version(memory: Record | None, version: str | None) -> None:
    """Refuse a change that was made on an outdated view. The caller may have read it with secrets masked."""
    if version is None or (memory and version == version_of(memory)):
        return
    from perdure._base.redaction import redact

    if memory is None:
        raise Conflict("The memory was forgotten since you read it, so nothing was saved.")
    if version != version_of(redact(memory)):
        raise Conflict("The memory has changed since you read it, so nothing was saved. Read it again.")


def add_defaults(record: Record) -> Record:
    return dataclasses.replace(
        record,
        type=record.type or "fact",
        importance=trust.importance(record),
        confidence=trust.confidence(record),
    )


def _find_by_id(reader: Reader, record: Record, any_collection: bool) -> Record | None:
    old = reader.get(record.collection, [record.id]).get(record.id)
    if old or not any_collection:
        return old
    keys = reader.find(record.id, None, prefix=False, earlier=False)
    others = [one for key in keys for one in reader.get(key.collection, [key.id]).values()]
    memories = [other for other in others if other.kind == "memory"]
    if len(memories) > 1:
        raise InvalidInput(f"The id {abbreviate(record.id)} is in several collections. Name the collection.")
    return memories[0] if memories else None


def _describe_superseded(reader: Reader, memory: Record) -> list[str]:
    """Return a notice for each memory that supersedes this one."""
    return [
        f"{memory.id} stays hidden, because {successor} supersedes it. To go back to it, forget {successor} "
        f"or run `perdure relate {successor} supersedes {memory.id} --remove`."
        for type, successor in reader.related_to(RecordKey(memory.collection, memory.id))
        if type == "supersedes"
    ]


def _deduplicate(reader: Reader, record: Record, supersedes: Sequence[str]) -> tuple[Record, Record | None]:
    """The same text is the same memory.

    The text gets a new id if that memory was revised since, or is a colleague's and would have to change.
    """
    while old := reader.get(record.collection, [record.id]).get(record.id):
        if old.text == record.text and (
            team.may_change(reader, old) or not (supersedes or _adds_to(old, record))
        ):
            type = None if record.type == "fact" else record.type  # The default must not replace a choice.
            return dataclasses.replace(
                record, type=type, tags=list(dict.fromkeys(old.tags + record.tags))
            ), old
        record = dataclasses.replace(record, id=content_id(record.id))
    return record, None


def _adds_to(old: Record, new: Record) -> bool:
    return (
        any(
            getattr(new, name) not in (None, getattr(old, name))
            for name in ("title", "project", "importance")
        )
        or new.type not in (None, "fact", old.type)
        or not set(new.tags).issubset(old.tags)
        or old.metadata | new.metadata != old.metadata
        or new.golden > old.golden
        or new.origin == "person" != old.origin
    )


def _revise(reader: Reader, old: Record, new: Record) -> Record:
    """Return the old record with the new text, and with each other field that the caller gave."""
    if roots.is_indexed_file(reader, old) or old.kind == "session":
        what = "a conversation" if old.kind == "session" else "an indexed file, so edit the file"
        raise InvalidInput(
            f"{abbreviate(old.id)} cannot be revised: it is {what}. Use another id for a memory."
        )
    if new.text != old.text and "[masked]" in (new.text or "") and "[masked]" not in (old.text or ""):
        from perdure._base.redaction import redact

        if new.text == redact(old.text):
            new = dataclasses.replace(new, text=old.text)
        elif reader.machine is None and old.text != redact(old.text):
            raise InvalidInput(
                f"{old.id} holds a secret that was masked for you, and this text would replace it with the "
                "mask. Save the change as a new memory, or ask the user to revise it."
            )
    is_same_text = new.text == old.text
    is_agent_edit = not is_same_text and new.origin != "person"  # So it does not inherit the confidence.
    if new.origin != "person" and is_same_text and (old.golden or rules.find_superseded(reader, old)):
        return old
    rules.protect(reader, old, new.origin, "revise")
    return dataclasses.replace(
        old,
        text=new.text,
        title=new.title or old.title,
        tags=new.tags or old.tags,
        metadata=old.metadata | new.metadata,
        project=new.project or old.project,
        type=new.type or old.type,
        importance=old.importance if new.importance is None else new.importance,
        confidence=min(trust.confidence(old), trust.INITIAL_CONFIDENCE) if is_agent_edit else old.confidence,
        golden=new.golden or old.golden,
        vector=old.vector if is_same_text else None,
        origin=old.origin if is_same_text and new.origin != "person" else new.origin,
        updated=None,
    )


def feedback(storage: Storage, name: str, collection: str | None, success: bool, origin: Origin) -> Record:
    if not isinstance(success, bool):
        raise InvalidInput(f"success must be true or false, not {abbreviate(success)}.")

    def apply(writer: Writer) -> Record:
        memory = _require_memory(writer, name, collection)
        if memory.golden and (origin != "person" or team.role(writer) != "admin"):
            team.require_member(writer, "give feedback")
            if not success:
                action = f"lower the confidence of the golden rule {memory.id}"
                rules.require_person(origin, action)
                team.require_admin(writer, action)
            return memory
        return _rate(writer, memory, trust.apply_feedback(memory, success))

    return storage.transact(apply)


def relate(
    storage: Storage,
    name: str,
    type: str,
    target: str,
    collection: str | None,
    origin: Origin,
    remove: bool,
) -> Record:
    type = validate_name(type, "The relation").lower().replace("-", "_").replace(" ", "_")

    def apply(writer: Writer) -> Record:
        memory = _require_memory(writer, name, collection)
        rules.protect(writer, memory, origin, "change")
        if remove:
            return _amend(writer, _unlink(memory, type, target))
        memory = _link(writer, memory, type, target, origin)
        if memory.origin != "file" and rules.find_superseded(writer, memory):
            memory.origin = origin  # A person approves the memory with which they replace a rule.
        return _amend(writer, memory)

    return storage.transact(apply)


def _unlink(memory: Record, type: str, target: str) -> Record:
    """The target may have been forgotten, so only the memory's own relations are searched."""
    if (type, target) not in memory.relations:
        raise InvalidInput(
            f"{memory.id} has no relation {type} {abbreviate(target)}. `perdure get` shows them."
        )
    return dataclasses.replace(memory, relations=[one for one in memory.relations if one != (type, target)])


def _link(reader: Reader, memory: Record, type: str, name: str, origin: Origin | None) -> Record:
    if type not in trust.RELATIONS:
        raise InvalidInput(
            f"There is no relation {abbreviate(type)}. Use one of {', '.join(trust.RELATIONS)}."
        )
    target = _require_memory(reader, name, memory.collection)
    if target.id == memory.id:
        raise InvalidInput(f"{memory.id} cannot be related to itself. Name another memory.")
    rules.protect_targets(reader, memory.collection, [Relation(type, target.id)], origin)
    if type == "supersedes" and memory.id in _list_superseded(reader, target):
        raise InvalidInput(
            f"{target.id} supersedes {memory.id} already, and both would be hidden. "
            f"Forget {target.id} instead, or remove that relation."
        )
    settled = ("contradicts", target.id) if type == "supersedes" else None
    kept = [one for one in memory.relations if one != settled]
    return dataclasses.replace(memory, relations=list(dict.fromkeys([*kept, Relation(type, target.id)])))


def _list_superseded(reader: Reader, memory: Record) -> set[str]:
    """The ids that the memory supersedes, directly or through others."""
    seen: set[str] = set()
    pending = [memory]
    while pending:
        ids = {one.target for one in pending.pop().relations if one.type == "supersedes"} - seen
        seen |= ids
        pending += reader.get(memory.collection, list(ids)).values()
    return seen


def withdraw_approval(storage: Storage, name: str, collection: str | None) -> Record:
    """Put a memory up for review again. One in the user's own words is still offered, as it was before."""
    from perdure._core import provenance

    def apply(writer: Writer) -> Record:
        memory = _require_memory(writer, name, collection)
        team.require_own(writer, memory, "take back the approval of")
        if memory.golden:
            raise InvalidInput(f"{memory.id} is a golden rule. Make it an ordinary memory first.")
        is_quoted = provenance.list_sessions(memory) and "citations" not in memory.metadata
        return _amend(writer, memory, origin="agent" if is_quoted else "file")

    return storage.transact(apply)


def approve(
    storage: Storage, name: str, collection: str | None, golden: bool | None, version: str | None = None
) -> Record:
    """Approving a correction applies it, and returns the memory that it corrects."""
    from perdure._core import corrections

    def apply(writer: Writer) -> Record:
        memory = _require_memory(writer, name, collection)
        _require_version(memory, version)
        if target := corrections.find_target(writer, memory):
            corrections.apply(writer, memory, target)
            memory = _require_memory(writer, target.id, target.collection)
        team.require_own(writer, memory, "approve")
        if golden:
            rules.require_visible(writer, memory)
        return _amend(writer, memory, origin="person", golden=memory.golden if golden is None else golden)

    return storage.transact(apply)


def record_use(storage: Storage, keys: Iterable[RecordKey]) -> None:
    """Record that memories were used, so that they do not decay. It is skipped if the store is busy."""
    with storage.read() as reader:
        found = [reader.get(collection, [id]).get(id) for collection, id in keys]
        due = [
            one
            for one in found
            if one and one.kind == "memory" and trust.idle_days(one) >= _RECORD_USE_AFTER_DAYS
            if team.role(reader) == "admin" or (team.role(reader) == "member" and not one.golden)
        ]

    def apply(writer: Writer) -> None:
        for one in due:
            if memory := writer.get(one.collection, [one.id]).get(one.id):
                _rate(writer, memory, trust.confidence(memory))

    if due:
        with suppress(Busy, NotAllowed, StorageFailed):
            storage.transact(apply, wait=0)


def _rate(writer: Writer, memory: Record, confidence: float) -> Record:
    if not writer.machine:
        return _amend(writer, memory, confidence=confidence, used=now())
    rated = dataclasses.replace(memory, confidence=confidence, used=now())
    team.rate(writer, rated)
    return rated


def _require_memory(reader: Reader, name: str, collection: str | None) -> Record:
    record = lookup.require(reader, name, collection)
    if record.kind != "memory":
        raise InvalidInput(
            f"{abbreviate(record.id)} is a {record.kind}, and this is for memories. Name a memory."
        )
    return record


def _amend(writer: Writer, memory: Record, **changes: Any) -> Record:
    """Change a memory's attributes without keeping a version, so `undo` does not reverse this."""
    writes.save(writer, [writes.prepare(dataclasses.replace(memory, **changes))], keep_version=False)
    return lookup.load(writer, RecordKey(memory.collection, memory.id))
