"""The one step that everything passes on its way to an agent, a model server, a team or a repository.

`secrets` knows what a secret looks like. This module applies that to whole values. Redact a value before
its text is split or its lines are joined, because a part of a secret is not recognised. Line numbers stay.
"""

import copy
import dataclasses
import re
from typing import Any, TypeVar, cast

from perdure._base.records import Hit
from perdure._base.secrets import mask, mask_part

T = TypeVar("T")

_MASK = "[masked]"
_CONTEXT_CHARACTERS = 2000
# A caller needs these to ask for the record again.
_KEPT_FIELDS = frozenset({"id", "collection", "kind", "origin", "project", "relations", "vector"})


def redact(value: T) -> T:
    """Return the value with its secrets masked. It may be text, JSON, a record or any result of the store."""
    return cast(T, _redact(value))


def redact_hit(hit: Hit, whole: str) -> Hit:
    """A passage may start in the middle of a secret, so this looks at the record's `whole` text around it."""
    start = whole.find(hit.text) if hit.text else -1
    if not hit.text or start < 0:
        return redact(hit)
    before = min(start, _CONTEXT_CHARACTERS)
    around = whole[start - before : start + len(hit.text) + _CONTEXT_CHARACTERS]
    text = mask_part(around, before, before + len(hit.text))
    return dataclasses.replace(redact(dataclasses.replace(hit, text=None)), text=text)


def _redact(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: _redact_entry(key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        items = copy.copy(value)  # A subclass, such as Hits, keeps its attributes.
        items[:] = map(_redact, value)
        return items
    if hasattr(value, "_fields"):
        return value._replace(**_redact_fields(value, value._fields))
    if isinstance(value, tuple):
        return tuple(map(_redact, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(
            value, **_redact_fields(value, [f.name for f in dataclasses.fields(value)])
        )
    return value


def _redact_fields(value: object, names: list[str]) -> dict[str, Any]:
    return {name: _redact(getattr(value, name)) for name in names if name not in _KEPT_FIELDS}


def _redact_entry(key: object, value: object) -> object:
    """In metadata, the key may be all that marks a value as a secret, as in {"password": "hunter2"}."""
    if isinstance(value, list):
        return [_redact_entry(key, item) for item in value]
    is_scalar = isinstance(value, str) or (type(value) is int and value >= 10_000)
    if is_scalar and isinstance(key, str):
        start = re.sub(r'["\\\s]', "_", str(value)[:100])
        if start and mask(f'"{key}": "{start}"') == f'"{key}": "{_MASK}"':
            return _MASK
    return _redact(value)
