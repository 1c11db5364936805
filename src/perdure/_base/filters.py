"""Filters: which records an operation applies to.

Chroma's `where` language is parsed into a tree of conditions. Regular expressions use RE2, which matches in
linear time, so no pattern can hang a search.
"""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.validation import abbreviate, validate_text

_CLASS_OR_ESCAPE = r"(?s)\\Q.*?(?:\\E|$)|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\\."
_LETTERS = r"\pL\pM\pN_"


def _widen_word_class(match: re.Match[str]) -> str:
    r"""RE2's own \w is ASCII alone, and users expect it to match é as it does in Python and ripgrep."""
    if match[0].startswith("["):
        return re.sub(r"\\.", lambda escape: _LETTERS if escape[0] == r"\w" else escape[0], match[0])
    return {r"\w": f"[{_LETTERS}]", r"\W": f"[^{_LETTERS}]"}.get(match[0], match[0])


def compile_regex(pattern: str, *, by_line: bool = False) -> Any:
    """Compile a pattern. With `by_line`, ^ and $ match at each line, as in grep."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    widened = re.sub(_CLASS_OR_ESCAPE, _widen_word_class, pattern)
    try:
        return re2.compile(f"(?m){widened}" if by_line else widened, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise InvalidInput(
            f"The regular expression {abbreviate(pattern)} cannot be used: {cause}. Put a backslash before "
            "punctuation to match it as it is; look-around and back-references are not supported."
        ) from None


Scalar: TypeAlias = str | int | float | bool
Condition: TypeAlias = "Junction | Not | Field | Text"


class Junction(NamedTuple):
    operator: Literal["and", "or"]
    parts: tuple[Condition, ...]


class Not(NamedTuple):
    """Also true of a record that lacks the key, or has no text."""

    part: Condition


class Field(NamedTuple):
    """A test of one metadata key. `in` looks at a plain value and `contains` inside a list."""

    key: str
    operator: str  # in, contains, <, <=, > or >=
    values: tuple[Scalar, ...]


class Text(NamedTuple):
    """A case-sensitive substring of the record's text, or a regular expression that matches in it."""

    pattern: str
    regex: bool


class Filter(NamedTuple):
    """Conditions that a record must all meet. The default selects everything."""

    collection: str | None = None
    kinds: tuple[str, ...] = ()
    """Any of these."""
    tags: tuple[str, ...] = ()
    """All of these, in any letter case."""
    since: datetime | None = None
    until: datetime | None = None
    paths: tuple[str, ...] = ()
    """The source is, or lies below, any of these."""
    where: "Condition | None" = None
    projects: tuple[str | None, ...] = ()
    """Any of these, where None stands for the records of no project. A short name has any letter case."""
    ids: tuple[str, ...] | None = None
    """Any of these, if given."""
    trusted: bool = False
    """Leave out what came in a file and was not approved by a person."""
    golden: bool | None = None
    """Only the golden rules, or only the other records."""
    types: tuple[str, ...] = ()
    """Memories of any of these types."""
    updated_since: datetime | None = None
    """Unlike `since`, it finds a session that started earlier and went on."""

    def narrowed(self, condition: Condition) -> "Filter":
        return self._replace(where=Junction("and", (self.where, condition)) if self.where else condition)

    def during(self, since: datetime | None, until: datetime | None) -> "Filter":
        """Narrow the filter to this period."""
        return self._replace(
            since=max(filter(None, (since, self.since)), default=None),
            until=min(filter(None, (until, self.until)), default=None),
        )


_RANGES = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_NEGATIONS = {"$ne": "$eq", "$nin": "$in", "$not_contains": "$contains", "$not_regex": "$regex"}
_EXAMPLE = '{"year": {"$gte": 2020}}'


def parse_where(where: object) -> Condition:
    return _Parser().parse_condition(where, depth=1)


class _Parser:
    def __init__(self) -> None:
        self.conditions = 0
        self.values = 0

    def parse_condition(self, where: object, depth: int) -> Condition:
        self.conditions += 1
        if depth > limits.FILTER_DEPTH or self.conditions > limits.FILTER_CONDITIONS:
            raise InvalidInput(
                f"A filter may have {limits.FILTER_CONDITIONS} conditions, nested {limits.FILTER_DEPTH} "
                "deep. Use $in for a long list of values."
            )
        key, test = _get_only_item(where)
        if key in ("$and", "$or"):
            if not isinstance(test, list | tuple) or not test:
                raise InvalidInput(f"{key} needs a list of filters, not {abbreviate(test)}.")
            parts = tuple(self.parse_condition(part, depth + 1) for part in test)
            return Junction("and" if key == "$and" else "or", parts)
        if key.startswith("$"):
            raise InvalidInput(
                f"A filter starts with a key, $and or $or, not {abbreviate(key)}. Try {_EXAMPLE}."
            )
        operator, operand = _get_only_item(test) if isinstance(test, Mapping) else ("$eq", test)
        positive = _NEGATIONS.get(operator, operator)
        condition = (
            _parse_text(positive, operand) if key == "#document" else self.parse_field(key, positive, operand)
        )
        return condition if positive == operator else Not(condition)

    def parse_field(self, key: str, operator: str, operand: Any) -> Field:
        if operator in _RANGES:
            if isinstance(operand, bool) or not isinstance(operand, int | float):
                raise InvalidInput(f"{operator} compares numbers, and {abbreviate(operand)} is not one.")
            return Field(key, _RANGES[operator], self.validate_scalars([operand]))
        if operator in ("$eq", "$contains"):
            return Field(key, "in" if operator == "$eq" else "contains", self.validate_scalars([operand]))
        if operator == "$in":
            if not isinstance(operand, list | tuple) or not operand:
                raise InvalidInput(
                    f"$in and $nin need a list with at least one value, not {abbreviate(operand)}."
                )
            return Field(key, "in", self.validate_scalars(operand))
        raise InvalidInput(
            f"There is no filter operator {abbreviate(operator)}. "
            "Use $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $contains or $not_contains."
        )

    def validate_scalars(self, values: list[Any] | tuple[Any, ...]) -> tuple[Scalar, ...]:
        self.values += len(values)
        if self.values > limits.FILTER_VALUES:
            raise InvalidInput(f"A filter may name {limits.FILTER_VALUES:,} values. Split it into several.")
        for value in values:
            if isinstance(value, str):
                validate_text(value, "A filter's value", limits.METADATA_CHARACTERS)
            elif not isinstance(value, int | float) or not abs(value) < math.ldexp(1, 1000):
                raise InvalidInput(
                    f"A filter compares with a string, number or boolean, not {abbreviate(value)}."
                )
        return tuple(values)


def _parse_text(operator: str, operand: Any) -> Text:
    if operator not in ("$contains", "$regex"):
        raise InvalidInput("#document takes $contains, $not_contains, $regex or $not_regex.")
    if operator == "$regex":
        compile_regex(validate_text(operand, "The regular expression", limits.QUERY_CHARACTERS))
    return Text(validate_text(operand, "A filter's text", limits.TEXT_CHARACTERS), operator == "$regex")


def _get_only_item(where: object) -> tuple[str, Any]:
    if not isinstance(where, Mapping) or len(where) != 1:
        raise InvalidInput(
            f"A filter is an object with exactly one key, like {_EXAMPLE}, not {abbreviate(where)}. "
            "Join several with $and."
        )
    [(key, value)] = where.items()
    return validate_text(key, "A filter's key", limits.NAME_CHARACTERS), value
