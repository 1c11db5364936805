"""Reads a live transcript in batches, from where the last read stopped.

The batches of a file add up to the same text whenever they were read. So a caller that saves each batch's
cursor together with its text captures every turn exactly once, however often it is interrupted.
"""

import glob
import hashlib
import json
import os
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from io import BufferedIOBase
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput, Notice
from perdure._base.git import project_of
from perdure._base.limits import MB
from perdure._base.platform import creation_time
from perdure._base.records import Record
from perdure._base.times import from_microseconds, to_microseconds
from perdure._ingest.transcripts.clients import CLIENTS, Client
from perdure._ingest.transcripts.recording import Recorder, hash_text
from perdure._ingest.transcripts.turns import (
    MAX_TURN_CHARACTERS,
    Entry,
    SessionInfo,
    Skip,
    Turn,
    get_text,
    make_title,
)

# The limit excludes pictures. Only tool output produces a longer line.
_MAX_LINE_BYTES = 16 * MB
_DIGEST_BYTES = 4096
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PICTURE = re.compile(rb"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{8})[A-Za-z0-9+/]{4096,}+")


class _LineReader:
    """Reads complete lines, in bounded memory, from a file that another program may still be writing.

    `offset` is always at the end of a complete line.
    """

    def __init__(self, file: BufferedIOBase, offset: int) -> None:
        self._file = file
        self.offset = offset
        file.seek(max(0, offset - _DIGEST_BYTES))
        self._tail = file.read(min(offset, _DIGEST_BYTES))

    @property
    def digest(self) -> str:
        """A digest of the bytes just before `offset`. It changes if the file is truncated or replaced."""
        return hashlib.blake2b(self._tail, digest_size=8).hexdigest()

    def __iter__(self) -> Iterator[bytes | None]:
        """Yield each complete line, or None in place of a line that is too long."""
        line, size, tail = bytearray(), 0, self._tail
        while piece := self._file.readline(MB):
            size += len(piece)
            tail = (tail + piece)[-_DIGEST_BYTES:]
            if len(line) <= _MAX_LINE_BYTES:
                line += piece if size < MB else _PICTURE.sub(rb"\1", piece)
            if piece.endswith(b"\n") or (len(piece) < MB and _is_complete_json(line)):
                self.offset += size
                self._tail = tail
                yield bytes(line) if len(line) <= _MAX_LINE_BYTES else None
                line, size = bytearray(), 0


@contextmanager
def _open_lines(path: Path, offset: int = 0) -> Iterator[_LineReader]:
    """Open a plain or Zstandard file. Offsets count uncompressed bytes, so compression keeps them valid."""
    with path.open("rb") as file:
        if file.read(len(_ZSTD_MAGIC)) != _ZSTD_MAGIC:
            yield _LineReader(file, offset)
            return
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.ZstdFile(path) as unpacked:
            yield _LineReader(unpacked, offset)
    except (zstd.ZstdError, EOFError) as error:
        raise InvalidInput(
            f"{path} is truncated or damaged ({error}). Restore it and index again."
        ) from error


def _is_complete_json(last_line: bytearray) -> bool:
    """A complete JSON object cannot grow, so do not wait for a newline that a saved copy may lack."""
    with suppress(Skip):
        return bool(_parse_line(bytes(last_line)))
    return False


def _parse_line(line: bytes | None) -> Entry:
    if line is None:
        raise Skip("line too long")
    try:
        entry = json.loads(line.decode(errors="replace").lstrip("\ufeff\0"), strict=False)
    except (ValueError, RecursionError):
        raise Skip("not JSON" if line.strip() else "blank") from None
    if not isinstance(entry, dict):
        raise Skip("unknown type")
    return entry


# Progress is saved with every capture, so it must stay at about a kilobyte.
_RECENT_TURNS = 100


def _hash_turn(turn: Turn) -> str:
    return hash_text(f"{turn.id} {turn.time} {turn.speaker} {turn.text or turn.words}")


@dataclass(slots=True)
class Progress:
    """How far a transcript has been read, with enough about its turns to recognise repeats.

    The field names are saved in cursors. Times are in microseconds, and 0 until a turn has had a time.
    """

    offset: int = 0
    seal: str = ""
    turns: int = 0
    recent: list[str] = field(default_factory=list)
    speaker: str = ""
    opening: str = ""
    earliest: int = 0
    latest: int = 0

    read_at: float = 0.0
    """In seconds since 1970. An unread turn without a time is later than this."""
    has_gap: bool = False
    """Whether a turn was rejected. A title that the client generates could then reveal that turn."""
    is_in_gap: bool = False
    """Whether the user's last turn was rejected. The replies to it are rejected too."""

    floor: int = 0
    """After a rewrite, turns before this time count as captured, because `recent` does not reach them."""
    replaying: bool = False
    """After a rewrite, turns without a time count as captured as long as they are in `recent`."""
    replayed: list[str] = field(default_factory=list)
    finish: list[str] = field(default_factory=list)
    """The last two turns before the rewrite. The replay ends when it has passed them."""
    familiar_until: int = 0
    """A changed turn before this offset does not end the replay."""

    calls: list[str] = field(default_factory=list)
    """The state of the `Recorder`."""
    plain_until: int = 0
    """Format 1 read the turns up to this time. It passed over plans and slash commands, so they stay out."""
    position: tuple[int, str] = (0, "")
    """In a history that is not a file of lines: the time and the id of the last message that was read."""

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Progress":
        progress = cls(**saved)
        progress.recent, progress.position = (
            list(progress.recent),
            (progress.position[0], progress.position[1]),
        )
        if "calls" not in saved:
            progress.plain_until = progress.latest
        return progress

    def rewind(self) -> None:
        """Start from the beginning, because the file has been rewritten."""
        self.offset = self.familiar_until = 0
        self.replaying, self.replayed, self.finish = True, [], self.recent[-2:]
        if self.turns > _RECENT_TURNS:
            self.floor = self.latest

    def is_repeat(self, turn: Turn, key: str) -> bool:
        """With neither time nor id, a second "yes" is a new turn unless the file is being read again."""
        if turn.time and not turn.text and to_microseconds(turn.time) <= self.plain_until:
            return True
        if turn.time:
            return key in self.recent or to_microseconds(turn.time) < self.floor
        return key in self.recent and (self.replaying or bool(turn.id))

    def skip_repeat(self, key: str) -> None:
        if self.replaying:
            self.replayed = [*self.replayed[-1:], key]
            self.replaying = self.replayed != self.finish

    def add(self, turn: Turn, key: str, *, is_kept: bool) -> None:
        self.turns += 1
        self.recent.append(key)
        del self.recent[:-_RECENT_TURNS]
        time = to_microseconds(turn.time) if turn.time else 0
        self.latest, self.replaying = max(self.latest, time), False
        if is_kept:
            time = to_microseconds(turn.stated_time) if turn.stated_time else time
            self.earliest = min(filter(None, (self.earliest, time)), default=0)
        else:
            self.has_gap = True
        if turn.speaker != "Assistant":
            self.is_in_gap = not is_kept


_BATCH_CHARACTERS = MB // 2
# Save progress at this interval even if a long file has little to keep.
_BATCH_BYTES = 64 * MB
# A resumed session can open with hundreds of snapshots that do not name it.
_OPENING_LINES = 1000
# About 50 MB of keys. Beyond this, a repeated line is recognised only if it is recent.
_MAX_SEEN_TURNS = 500_000
# The keys under which clients give their working folder, which can change during a session.
_FOLDER_KEYS = (("cwd",), ("payload", "cwd"), ("data", "cwd"), ("data", "context", "cwd"))


class Batch(NamedTuple):
    session: Record
    """The session in its current state, but its text has only the new turns and may be empty."""
    cursor: dict[str, Any]
    skipped: dict[str, int]
    """How many of this batch's lines were skipped, by reason."""


class TurnContext(NamedTuple):
    """Where and when a turn happened, without its text."""

    folders: tuple[str, ...]
    """The session's working folder and the turn's own. Where neither is known, the transcript's path."""
    session: str
    """The session that the line names, if any. A resumed session repeats lines of an earlier one."""
    earliest: float
    latest: float
    """In seconds since 1970. The two differ for a turn that has no time of its own."""


Admit = Callable[[TurnContext], bool]


def is_transcript(path: str | Path) -> bool:
    return read_session_id(path) is not None


def read_session_id(path: str | Path) -> str | None:
    """Return the key for a cursor, or None for a file that is not a transcript. Paths are not stable."""
    facts = identify(path)
    return facts.id if facts else None


def identify(path: str | Path) -> SessionInfo | None:
    found = _identify(Path(path))
    return found[1] if found else None


def list_earlier_segments(path: str, facts: SessionInfo) -> list[str]:
    """List the files with the earlier turns of a thread that has several files, oldest first."""
    if not facts.segment:
        return []
    file = Path(path)
    top = next((one for one in file.parents if one.name in ("sessions", "archived_sessions")), None)
    folders = [top.with_name("sessions"), top.with_name("archived_sessions")] if top else [file.parent]
    found = [one for folder in folders for one in folder.rglob(f"rollout-*{glob.escape(facts.id)}*.jsonl*")]
    earlier = sorted((one for one in found if one.name < file.name), key=lambda one: one.name)
    return [str(one) for one in earlier if read_session_id(one) == facts.id]


def list_subagents(path: str) -> list[str]:
    """List the transcripts of the subagents that a session of Claude Code or Cursor has started."""
    file = Path(path)
    folder = file.parent if file.parent.name == file.stem else file.with_suffix("")
    return sorted(map(str, (folder / "subagents").glob("*.jsonl")))


def read_turns(path: str) -> Iterator[Turn]:
    """Yield every turn of a transcript, with no check for repeats."""
    if not (found := _identify(Path(path))):
        return
    client, facts = found
    with _open_lines(Path(path)) as lines:
        for line in lines:
            with suppress(Skip):
                turn = client.parse_turn(_parse_line(line), facts)
                yield turn._replace(branch=turn.branch or facts.branch)


def read(
    path: str | Path, cursor: dict[str, Any] | None = None, *, cwd: str = "", admit: Admit = lambda _: True
) -> Iterator[Batch]:
    """Yield what was written since `cursor`. `cwd` is used if the transcript names no working folder.

    Nothing from a turn that `admit` rejects appears in a batch: not in its text, title or cursor.
    """
    path = Path(os.path.abspath(path))
    if not (found := _identify(path)):
        with _open_lines(path) as lines:
            if any(True for _ in lines):
                _warn_of_no_messages(path)
        return
    client, facts = found
    progress = Progress()
    if cursor and cursor["facts"]["id"] == facts.id:
        facts, progress = SessionInfo(**cursor["facts"]), Progress.load(cursor["progress"])
    yield from _ReadPass(path, client, facts, progress, cwd, admit).read_batches()
    if not progress.turns:
        _warn_of_no_messages(path)


def strip_titles(cursor: dict[str, Any]) -> dict[str, Any]:
    """Return the cursor without the session's titles, so that it has no text from the conversation."""
    facts = cursor["facts"] | {"given_title": "", "made_title": "", "branch": ""}
    return {"facts": facts, "progress": cursor["progress"] | {"opening": ""}}


def _warn_of_no_messages(path: Path) -> None:
    message = f"No messages were found in {path}. If it has some, its format is new: upgrade perdure."
    warnings.warn(message, Notice, stacklevel=3)


def _identify(path: Path) -> tuple[Client, SessionInfo] | None:
    with _open_lines(path) as lines:
        for line in islice(lines, _OPENING_LINES):
            with suppress(Skip):
                entry = _parse_line(line)
                for client in CLIENTS:
                    if facts := client.identify(entry, path.absolute()):
                        return client, facts
    return None


class BatchBuilder:
    """Collects the turns that are admitted, and moves the cursor past all of them."""

    def __init__(
        self, path: Path, client: str, facts: SessionInfo, progress: Progress, cwd: str, admit: Admit
    ) -> None:
        self.admit, self.started = admit, time.time()
        self.unread_since = progress.read_at or creation_time(str(path)) or 0.0
        self.line_folder = self.line_session = self.branch = ""
        self.path, self.client_name, self.facts, self.progress, self.cwd = path, client, facts, progress, cwd
        self.skipped: Counter[str] = Counter()
        self.texts: list[str] = []
        self.characters = 0
        self.recorder = Recorder(progress.speaker, progress.calls)

    @property
    def is_full(self) -> bool:
        return self.characters >= _BATCH_CHARACTERS

    def add(self, turn: Turn) -> None:
        """Add a turn that is no repeat, or raise Skip."""
        progress, turn = self.progress, turn._replace(branch=turn.branch or self.facts.branch)
        if not (turn.text or turn.words):
            self._add_wordless(turn)
            return
        if (progress.is_in_gap and turn.speaker == "Assistant") or not self.admit(self._make_context(turn)):
            if not self.recorder.speaker:
                self.facts.given_title = self.facts.made_title = ""
            progress.add(turn, _hash_turn(turn), is_kept=False)
            raise Skip("kept out")
        if len(turn.text) > MAX_TURN_CHARACTERS:
            self.skipped["end of a very long turn"] += 1
        if not progress.opening and turn.speaker != "Assistant":
            progress.opening = make_title(turn.words)
        self.branch = turn.branch or self.branch
        self._add_text(self.recorder.record(turn))
        progress.add(turn, _hash_turn(turn), is_kept=True)

    def _add_wordless(self, turn: Turn) -> None:
        """Add outcomes or an interruption. They belong to the turns before them, and share their fate."""
        progress, outcomes = self.progress, list(filter(self.recorder.awaits, turn.outcomes))
        interrupts = turn.is_interruption and turn.time and to_microseconds(turn.time) > progress.latest
        if not (outcomes or interrupts):
            raise Skip("no words")
        if progress.is_in_gap or not self.admit(self._make_context(turn)):
            for outcome in outcomes:
                self.recorder.drop(outcome)
            if any(outcome.words for outcome in outcomes):
                progress.has_gap = progress.is_in_gap = True
            raise Skip("kept out")
        if interrupts and turn.time:
            progress.latest = to_microseconds(turn.time)
        self._add_text(self.recorder.record(turn) if outcomes else self.recorder.record_interruption())

    def _add_text(self, text: str) -> None:
        self.texts.append(text)
        self.characters += len(text)

    def _make_context(self, turn: Turn) -> TurnContext:
        folders = tuple(filter(None, (self.facts.cwd, self.line_folder, self.cwd))) or (str(self.path),)
        session = self.line_session or self.facts.parent
        if turn.time:
            return TurnContext(folders, session, turn.time.timestamp(), turn.time.timestamp())
        return TurnContext(folders, session, self.unread_since, self.path.stat().st_mtime)

    def build(self) -> Batch:
        facts, progress = self.facts, self.progress
        progress.speaker, progress.calls = self.recorder.speaker, list(self.recorder.calls)
        modified = self.path.stat().st_mtime_ns // 1000
        progress.earliest = progress.earliest or (modified if progress.speaker else 0)
        facts.cwd = facts.cwd or self.cwd
        details = {"client": self.client_name, "cwd": facts.cwd, "branch": self.branch}
        session = Record(
            id=facts.id,
            kind="session",
            text="".join(self.texts),
            title=facts.given_title or facts.made_title or progress.opening or None,
            project=project_of(facts.cwd),
            source=str(self.path),
            created=from_microseconds(progress.earliest or modified),
            updated=from_microseconds(progress.latest or modified),
            metadata={key: value for key, value in details.items() if value},
        )
        cursor = {"facts": asdict(facts), "progress": asdict(progress)}
        batch = Batch(session, cursor if progress.speaker else strip_titles(cursor), dict(self.skipped))
        self.texts, self.characters, self.skipped = [], 0, Counter()
        return batch


class _ReadPass(BatchBuilder):
    """One pass from a saved position to the end of the file."""

    def __init__(
        self, path: Path, client: Client, facts: SessionInfo, progress: Progress, cwd: str, admit: Admit
    ) -> None:
        super().__init__(path, client.name, facts, progress, cwd, admit)
        self.client = client
        self.seen: set[str] = set()

        with _open_lines(path, progress.offset) as lines:
            rewritten = progress.offset and lines.digest != progress.seal
        if rewritten:
            progress.rewind()
            if not progress.floor:
                self._find_known_turns()
        # The part that earlier passes read, which `seen` does not cover yet.
        self.earlier_bytes, self.earlier_time = progress.offset, progress.latest

    def read_batches(self) -> Iterator[Batch]:
        with _open_lines(self.path, self.progress.offset) as lines:
            try:
                for line in lines:
                    self.progress.replaying |= lines.offset <= self.progress.familiar_until
                    try:
                        self._add_turn(self._parse_turn(line))
                    except Skip as reason:
                        self.skipped[str(reason)] += 1
                    unreported = lines.offset - self.progress.offset
                    if self.is_full or unreported >= _BATCH_BYTES:
                        yield self._make_batch(lines)
            except EOFError:  # A truncated compressed file still gives its readable turns.
                yield self._make_batch(lines)
                raise
            if lines.offset > self.progress.offset:
                self.progress.read_at = self.started
                yield self._make_batch(lines)

    def _parse_turn(self, line: bytes | None, facts: SessionInfo | None = None) -> Turn:
        entry, titles = _parse_line(line), (self.facts.given_title, self.facts.made_title)
        if facts is None:
            self.line_folder = next(
                filter(None, (get_text(entry, *keys) for keys in _FOLDER_KEYS)), self.line_folder
            )
            self.line_session = get_text(entry, "sessionId")
        try:
            return self.client.parse_turn(entry, facts or self.facts)
        finally:
            if self.progress.has_gap:
                self.facts.given_title, self.facts.made_title = titles

    def _add_turn(self, turn: Turn) -> None:
        if turn.text or turn.words:
            key = _hash_turn(turn)
            if self.progress.is_repeat(turn, key) or self._was_seen(turn, key):
                self.progress.skip_repeat(key)
                raise Skip("repeated")
        self.add(turn)

    def _was_seen(self, turn: Turn, key: str) -> bool:
        """Whether the turn occurred earlier in the file. Reread the file only if time has gone backwards."""
        if not turn.time:
            return False
        if self.earlier_bytes and to_microseconds(turn.time) <= self.earlier_time:
            keys = (earlier for _, _, earlier in self._iter_keys(self.earlier_bytes))
            while len(self.seen) < _MAX_SEEN_TURNS and (batch := list(islice(keys, 1000))):
                self.seen.update(batch)
            self.earlier_bytes = 0
        seen = key in self.seen
        if len(self.seen) < _MAX_SEEN_TURNS:
            self.seen.add(key)
        return seen

    def _find_known_turns(self) -> None:
        """Locate the recent turns in a rewritten file. Turns before them count as already captured."""
        progress = self.progress
        known, found = set(pairwise(progress.recent)), False
        for (start, _, key), (_, next_end, next_key) in pairwise(self._iter_keys(float("inf"))):
            if (key, next_key) in known:
                if not found and progress.turns > _RECENT_TURNS:
                    progress.offset = start
                progress.familiar_until, found = next_end, True

    def _iter_keys(self, end: float) -> Iterator[tuple[int, int, str]]:
        """Yield the start, end and key of each turn before `end`."""
        start, facts = 0, SessionInfo(self.facts.id, subagent=self.facts.subagent)
        with _open_lines(self.path) as lines:
            for line in lines:
                if start >= end:
                    return
                with suppress(Skip):
                    turn = self._parse_turn(line, facts)
                    if turn.text or turn.words:
                        yield start, lines.offset, _hash_turn(turn)
                start = lines.offset

    def _make_batch(self, lines: _LineReader) -> Batch:
        self.progress.offset, self.progress.seal = lines.offset, lines.digest
        return self.build()
