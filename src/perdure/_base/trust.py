"""Trust in a memory: its confidence rises or falls with feedback, and decays while it is not used."""

from perdure._base.records import Record
from perdure._base.times import now

TYPES = ("fact", "preference", "decision", "pattern", "gotcha")
RELATIONS = ("relates_to", "supersedes", "caused_by", "contradicts")

INITIAL_CONFIDENCE = 0.3
DEFAULT_IMPORTANCE = 0.5
# A wrong memory does more harm than a right one does good, so a failure weighs more.
_SUCCESS, _FAILURE = 0.1, -0.15
# At this confidence a memory stops decaying, and a rule becomes a candidate for golden status.
PROVEN_CONFIDENCE = 0.9
DECAY, DECAY_DAYS, DECAY_FLOOR = 0.05, 30, 0.15
_RULE_TYPES = ("preference", "decision", "pattern")


def confidence(memory: Record) -> float:
    """The stored confidence, minus the decay since the memory was last used or changed.

    `rows.weight_sql` has the same formula in SQL.
    """
    stored = INITIAL_CONFIDENCE if memory.confidence is None else memory.confidence
    if memory.golden or stored >= PROVEN_CONFIDENCE or stored <= DECAY_FLOOR:
        return stored
    return round(max(DECAY_FLOOR, stored - DECAY * (idle_days(memory) // DECAY_DAYS)), 6)


def idle_days(memory: Record) -> int:
    at = now()
    return max(0, (at - max(filter(None, (memory.used, memory.updated)), default=at)).days)


def importance(memory: Record) -> float:
    return DEFAULT_IMPORTANCE if memory.importance is None else memory.importance


def apply_feedback(memory: Record, success: bool) -> float:
    return round(min(1.0, max(0.0, confidence(memory) + (_SUCCESS if success else _FAILURE))), 6)


def is_golden_candidate(memory: Record) -> bool:
    """Whether feedback has made it a candidate for a golden rule. Only a person can make it one."""
    return not memory.golden and memory.type in _RULE_TYPES and confidence(memory) >= PROVEN_CONFIDENCE
