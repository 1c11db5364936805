"""Which label in an index stands for which id: index_metadata.pickle, read as data and never executed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

# The opcodes that Python and Chroma's Rust use for dicts of strings and integers, with their argument's size.
_TEXTS = {0x8C: 1, ord("X"): 4}
_NUMBERS = {ord("K"): 1, ord("M"): 2, ord("J"): 4}
_RECALLS = {ord("h"): 1, ord("j"): 4}
_MEMOS = {0x94: 0, ord("q"): 1, ord("r"): 4}
_IGNORED = {0x80: 1, 0x95: 8, 0x93: 0, 0x81: 0, ord(")"): 0, ord("b"): 0}
_LONG, _NONE = 0x8A, ord("N")
_MARK, _DICT, _SET_ITEMS, _SET_ITEM, _STOP = b"(}us."
_WIDTHS = _TEXTS | _NUMBERS | _RECALLS | _MEMOS | _IGNORED | {_LONG: 1}
_BROKEN = -1
_ID_BYTES = 1 << 16
_NEXT_TEXT = re.compile(rb"\x8c[^\0][^\0-\x1f]|X..\0\0", re.S)

_Scalar = str | int | None
_Pairs = set[tuple[str, int]]


@dataclass
class Labels:
    by_id: dict[str, int] = field(default_factory=dict)
    whole: bool = False
    saved: int | None = None
    """The last write that the index holds. Only 0.4 keeps it here."""


def read_labels(data: bytes) -> Labels:
    """The pairs that nothing contradicts. The file lists each twice, so one list can mend the other."""
    labels = Labels()
    forward: _Pairs = set()
    backward: _Pairs = set()
    section, broken, closer = "", False, _BROKEN
    for opener, run, closer in _runs(data):
        broken |= closer == _BROKEN
        if closer == _DICT:
            section = str(run[-1]) if run else ""
            saved = dict(zip(run[::2], run[1::2], strict=False)).get("max_seq_id")
            labels.saved = saved if isinstance(saved, int) else labels.saved
            continue
        if opener == closer == _BROKEN:
            continue  # Nothing says whether this run starts with a key or with a value.
        start = len(run) % 2 if opener == _BROKEN else 0
        pairs = list(zip(run[start::2], run[start + 1 :: 2], strict=False))
        # The pair next to damage may be part of it.
        for key, value in pairs[opener == _BROKEN : len(pairs) - (closer == _BROKEN)]:
            if isinstance(key, int) and isinstance(value, str):
                backward.add((value, key))
            elif (
                isinstance(key, str) and isinstance(value, int) and section == "id_to_label" and not backward
            ):
                forward.add((key, value))
    labels.whole = closer == _STOP and not broken and forward <= backward and section != ""
    # In a whole file, only a leftover of a deleted id can be in the second list alone.
    labels.by_id = _undisputed(forward if labels.whole else _mended(forward, backward))
    return labels


def _mended(forward: _Pairs, backward: _Pairs) -> _Pairs:
    agreed = forward & backward
    ids, numbers = {id for id, _ in agreed}, {label for _, label in agreed}
    lone = {(id, label) for id, label in forward ^ backward if id not in ids and label not in numbers}
    return agreed | lone


def _undisputed(pairs: _Pairs) -> dict[str, int]:
    by_id = dict(pairs)
    if len(set(by_id.values())) == len(pairs):
        return by_id
    claims = Counter(part for pair in pairs for part in pair)
    return {id: label for id, label in pairs if claims[id] == claims[label] == 1}


def _runs(data: bytes) -> Iterator[tuple[int, list[_Scalar], int]]:
    """Each run of strings and numbers, between the opcodes (or the damage) before and after it."""
    run: list[_Scalar] = []
    memo: list[_Scalar] = []
    last: _Scalar = None
    opener, at, intact = _MARK, 0, True
    while at < len(data):
        code, start = data[at], at + 1
        at = start + _WIDTHS.get(code, 0)
        number = int.from_bytes(data[start:at], "little")
        if code in _TEXTS or code == _LONG:
            body, at = data[at : at + min(number, _ID_BYTES)], at + number
            last = _text(body) if code in _TEXTS else int.from_bytes(body, "little")
            if last is None or number > (_ID_BYTES if code in _TEXTS else 8) or at > len(data):
                code = _BROKEN
            else:
                run.append(last)
                continue
        elif code in _NUMBERS or code in _RECALLS or code == _NONE:
            # After damage, nothing says how many entries of the memo it swallowed.
            recalled = memo[number] if code in _RECALLS and intact and number < len(memo) else None
            run.append(number if code in _NUMBERS else recalled)
            continue
        elif code in _MEMOS or code in _IGNORED:
            memo += [last] if code in _MEMOS else []
            last = last if code == 0x95 else None
            continue
        if code not in (_MARK, _DICT, _SET_ITEMS, _SET_ITEM) and (code != _STOP or at < len(data)):
            code, intact = _BROKEN, False
            at = found.start() if (found := _NEXT_TEXT.search(data, start)) else len(data)
        yield opener, run, code
        opener, run, last = code, [], None
    if opener != _STOP:
        yield opener, run, _BROKEN


def _text(body: bytes) -> str | None:
    try:
        return None if b"\0" in body else body.decode()
    except UnicodeDecodeError:
        return None
