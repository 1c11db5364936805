"""Checks that only a person, and in a team only an admin, creates, changes or mutes a golden rule.

Every write path calls them.
"""

from collections.abc import Iterable

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.records import Origin, Record, Relation
from perdure._core import team
from perdure._storage.protocol import Reader, RecordKey

_OPPOSING = {"supersedes": "supersede", "contradicts": "contradict"}


def require_person(origin: Origin | None, action: str) -> None:
    if origin != "person":
        raise NotAllowed(f"Only a person may {action}. Ask the user, who can do it with the perdure command.")


def protect(reader: Reader, record: Record, origin: Origin | None, action: str) -> None:
    """Refuse an agent's change to a rule, or to the memory that keeps a superseded rule hidden.

    Also refuse a member's change to a rule or to a colleague's record.
    """
    team.require_own(reader, record, action)
    if record.golden:
        require_person(origin, f"{action} the golden rule {record.id}")
    for rule in find_superseded(reader, record) if origin != "person" else ():
        require_person(origin, f"{action} {record.id}, which supersedes the golden rule {rule}")


def protect_targets(
    reader: Reader, collection: str, relations: Iterable[Relation], origin: Origin | None
) -> None:
    """Refuse an agent's relations that supersede or contradict a rule."""
    for type, verb in _OPPOSING.items() if origin != "person" else ():
        for rule in _find_rules(reader, collection, relations, type):
            require_person(origin, f"{verb} the golden rule {rule}")


def check_role(reader: Reader, record: Record, old: Record | None) -> None:
    """Refuse to store what a team's server would refuse from this login."""
    if not reader.machine:
        return
    if old:
        team.require_own(reader, old, "replace")
    if record.golden:
        team.require_admin(reader, "make a rule golden")
    for type, verb in _OPPOSING.items() if record.origin != "file" else ():
        for rule in _find_rules(reader, record.collection, record.relations, type):
            team.require_admin(reader, f"{verb} the golden rule {rule}")


def find_superseded(reader: Reader, memory: Record) -> list[str]:
    """The ids of the rules that a memory supersedes."""
    return _find_rules(reader, memory.collection, memory.relations, "supersedes")


def require_visible(reader: Reader, memory: Record) -> None:
    """Refuse to make a superseded memory golden, because no session would receive it."""
    for type, successor in reader.related_to(RecordKey(memory.collection, memory.id)):
        if type == "supersedes":
            raise InvalidInput(
                f"{memory.id} is superseded, so it would stay hidden. "
                f"First run `perdure relate {successor} supersedes {memory.id} --remove`."
            )


def check_imported(reader: Reader, record: Record) -> None:
    """Refuse a record that no person wrote, if it would rewrite or hide a stored rule."""
    if record.origin in ("person", "file") or not (record.golden or record.relations):
        return  # A memory from a file supersedes nothing, and is never offered as a rule.
    old = reader.get(record.collection, [record.id]).get(record.id)
    gained = [one for one in record.relations if not old or one not in old.relations]
    rules = _find_rules(reader, record.collection, gained, "supersedes")
    if old and old.golden and old.text != record.text:
        rules.append(old.id)
    if rules:
        raise InvalidInput(
            f"It would replace the golden rule {rules[0]}, and its origin is not person. "
            "To replace the rule, first run `perdure forget --force` on it."
        )


def _find_rules(reader: Reader, collection: str, relations: Iterable[Relation], type: str) -> list[str]:
    ids = [one.target for one in relations if one.type == type]
    return [id for id, target in reader.get(collection, ids).items() if target.golden] if ids else []
