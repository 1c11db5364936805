"""The code that `symbol` and `map` look at: read if it is new, and limited to what the caller may see."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from perdure._base import outlines
from perdure._base.errors import Busy, NotAllowed
from perdure._base.filters import Filter
from perdure._base.records import Hit
from perdure._core import agent_view, checkouts, search_cache, worktrees, writes
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage, Unreachable

# How long a call spends on new files, and on stale records, before it answers from what it has.
_READ_SECONDS = 20.0
_WAIT_SECONDS = 3.0
_SIGNATURE_LINES, _SIGNATURE_CHARACTERS = 12, 160


class CodeFile:
    """A code record. It can be read while the block of `open_files` lasts."""

    def __init__(self, reader: Reader, hit: Hit) -> None:
        self._reader, self._hit = reader, hit
        self.source = hit.source or hit.id

    @cached_property
    def outline(self) -> outlines.Outline:
        return outlines.decode(self._hit.text or "")

    @cached_property
    def _lines(self) -> list[str]:
        """An agent's reader masks the whole text, so a secret is recognised by its context."""
        record = self._reader.get(self._hit.collection, [self._hit.id]).get(self._hit.id)
        return ((record and record.text) or "").split("\n")

    def read_signature(self, tag: outlines.Tag) -> str:
        """The line with the definition's name, and those that complete its parameters."""
        text = ""
        for line in self._lines[tag.name_line - 1 : min(tag.last_line, tag.name_line + _SIGNATURE_LINES)]:
            text += " " + line[: 4 * _SIGNATURE_CHARACTERS]
            if text.count("(") <= text.count(")"):
                break
        text = " ".join(text.split()).replace("( ", "(").replace(", )", ")").replace(" )", ")")
        text = text.removesuffix(" do").rstrip(" {:")
        return text if len(text) <= _SIGNATURE_CHARACTERS else f"{text[: _SIGNATURE_CHARACTERS - 1]}…"


@contextmanager
def open_files(
    storage: Storage, path: str | None, name: str | None, notices: list[str]
) -> Iterator[list[CodeFile]]:
    """The files below the path that define or use the name. What is left out is added to `notices`.

    Without a path that is an agent's checkout, and otherwise all indexed code.
    """
    access = agent_view.get_access(storage)
    if access and access.checkout and path in (None, access.checkout):
        path = access.checkout
        with storage.read() as reader:
            is_indexed = search_cache.is_shared(reader, path)
        if not is_indexed and (reason := search_cache.find_reason_not_to_read(storage, path)):
            notices.append(f"The files of {path} were not read: {reason}.")
            yield []
            return
    if path:
        notices += _read_changes(storage, path, name)
    notices += _derive_symbols(storage)
    with storage.read() as reader:
        hits = reader.outlines(Filter(paths=(path,) if path else ()), name)
        if access and access.checkout:
            hits = checkouts.keep_own_checkout(reader, hits, access.checkout, [path or ""])
        else:
            hits = checkouts.drop_copies(hits)
        if outdated := search_cache.find_outdated(reader, hits, [path] if path else []):
            notices.append(
                f"Changed or removed files were left out: {len(outdated):,}. Name a folder to read it."
            )
        notices += halves.describe_missing(reader)
        yield [CodeFile(reader, hit) for hit in hits if hit.source not in outdated]


def _read_changes(storage: Storage, path: str, name: str | None) -> list[str]:
    from perdure._core.indexer import ReadOnlyLogin, Scan

    access = agent_view.get_access(storage)
    try:
        if access and path == access.checkout:
            worktrees.register(storage, [path], _WAIT_SECONDS)
        scan = Scan(storage).for_search([name] if name else [], _READ_SECONDS, ranked=False)
        report = scan.run([path])
    except Unreachable:  # The answer says what is missing.
        return []
    except (Busy, ReadOnlyLogin) as error:
        return [f"Changed files were not read. {error}"]
    notices = [f"{path} was skipped: {reason}." for skipped, reason in report.skipped if skipped == path]
    if report.pending:
        notices.append(f"{report.pending:,} files are not read yet. Each call reads more.")
    return notices


def _derive_symbols(storage: Storage) -> list[str]:
    """After an upgrade, a restore or a crash, some records still have to be parsed."""
    deadline = time.monotonic() + _READ_SECONDS
    with suppress(Busy, NotAllowed, Unreachable):
        batches = writes.derive_stale(agent_view.unwrap(storage), _WAIT_SECONDS)
        if all(time.monotonic() < deadline for _ in batches):
            return []
    return ["Some records are not parsed yet, so symbols may be missing. `perdure index` parses them."]
