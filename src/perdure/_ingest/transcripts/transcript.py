"""How far a transcript has been read, and just enough about its turns to know them when they come again.

Live transcripts, read a stretch at a time from where the last reading stopped.

The stretches of one file add up to the same text whenever they were read. A caller that saves each stretch's
cursor together with its text therefore captures every turn once, however often it is interrupted.
"""

import glob
import hashlib
import os
import time
import warnings
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from perdure._base.errors import Notice
from perdure._base.git import project_of
from perdure._base.identity import creation_time
from perdure._base.limits import MB
from perdure._base.records import Record
from perdure._base.times import from_microseconds, to_microseconds
from perdure._ingest.transcripts import claude_code, codex, copilot, gemini
from perdure._ingest.transcripts import cursor as cursor_editor
from perdure._ingest.transcripts.lines import Lines, lines_of, parse
from perdure._ingest.transcripts.turns import (
    TURN_CHARACTERS,
    Entry,
    Facts,
    Skip,
    Turn,
    render,
    text_at,
    title_of,
)

# Progress is saved with every capture, so it has to stay near a kilobyte.
RECENT_TURNS = 100


def key_of(turn: Turn) -> str:
    identity = f"{turn.id} {turn.time} {turn.speaker} {turn.text}".encode(errors="replace")
    return b64encode(hashlib.blake2b(identity, digest_size=6).digest()).decode()


@dataclass(slots=True)
class Progress:
    """Times are in microseconds, and 0 until a turn has had one."""

    offset: int = 0
    seal: str = ""
    turns: int = 0
    recent: list[str] = field(default_factory=list)
    speaker: str = ""
    opening: str = ""
    earliest: int = 0
    latest: int = 0

    read_at: float = 0.0
    """In seconds since 1970. An unread turn with no time of its own was said after this."""
    has_gap: bool = False
    """Whether a turn was refused. A title that the client makes may then tell of that turn."""
    is_in_gap: bool = False
    """Whether the user's last turn was refused. The answers to it are refused too."""

    floor: int = 0
    """After a rewrite, turns before this time count as captured, since `recent` cannot vouch for them."""
    replaying: bool = False
    """After a rewrite, turns with no time count as captured for as long as they are familiar."""
    replayed: list[str] = field(default_factory=list)
    finish: list[str] = field(default_factory=list)
    """The last two turns before the rewrite. The replay is over once it has come through them."""
    familiar_until: int = 0
    """A changed turn before this offset does not end the replay."""

    def rewind(self) -> None:
        """Start again on a file that is no longer the one that was read."""
        self.offset = self.familiar_until = 0
        self.replaying, self.replayed, self.finish = True, [], self.recent[-2:]
        if self.turns > RECENT_TURNS:
            self.floor = self.latest

    def is_repeat(self, turn: Turn, key: str) -> bool:
        """With neither time nor id, a second "yes" is a new turn unless the file is being read again."""
        if turn.time:
            return key in self.recent or to_microseconds(turn.time) < self.floor
        return key in self.recent and (self.replaying or bool(turn.id))

    def pass_over(self, key: str) -> None:
        if self.replaying:
            self.replayed = [*self.replayed[-1:], key]
            self.replaying = self.replayed != self.finish

    def add(self, turn: Turn, key: str, *, is_kept: bool) -> None:
        self.turns += 1
        self.recent.append(key)
        del self.recent[:-RECENT_TURNS]
        time = to_microseconds(turn.time) if turn.time else 0
        self.latest, self.replaying = max(self.latest, time), False
        if is_kept:
            self.speaker = turn.speaker
            self.earliest = min(filter(None, (self.earliest, time)), default=0)
        else:
            self.has_gap = True
        if turn.speaker != "Assistant":
            self.is_in_gap = not is_kept


_STRETCH_CHARACTERS = MB // 2
# A long file with little to keep still reports its progress.
_STRETCH_BYTES = 64 * MB
# A resumed session can open with hundreds of snapshots that do not name it.
_OPENING_LINES = 1000
# About 50 MB of keys. Past this, a repeated line is known only while it is recent.
_REMEMBERED_TURNS = 500_000
# Where the clients say which folder they work in. That can change during a session.
_FOLDER_KEYS = (("cwd",), ("payload", "cwd"), ("data", "cwd"), ("data", "context", "cwd"))


class Stretch(NamedTuple):
    session: Record
    """The session as it stands, but with only the new turns as its text, which may be empty."""
    cursor: dict[str, Any]
    skipped: dict[str, int]
    """How many of this stretch's lines were left out, by reason."""


class Occasion(NamedTuple):
    """Where and when a turn was said, without its words."""

    folders: tuple[str, ...]
    """The session's working folder and the turn's own. Where neither is known, the transcript's path."""
    session: str
    """The session that the line names, if any. A resumed session repeats lines of an earlier one."""
    earliest: float
    latest: float
    """In seconds since 1970. The two differ for a turn that has no time of its own."""


Admit = Callable[[Occasion], bool]


class _Client(Protocol):
    NAME: str

    def identify(self, entry: Entry, path: Path) -> Facts | None:
        """The session, if this line shows the file to be this client's."""

    def turn(self, entry: Entry, facts: Facts) -> Turn:
        """What a line says, noting in `facts` what it tells about the session. Raises Skip."""


_CLIENTS: tuple[_Client, ...] = (claude_code, codex, cursor_editor, gemini, copilot)


def recognise(path: str | Path) -> bool:
    return session_id(path) is not None


def session_id(path: str | Path) -> str | None:
    """What to keep a cursor under, since clients move and compress their files. None for any other file."""
    facts = identify(path)
    return facts.id if facts else None


def identify(path: str | Path) -> Facts | None:
    found = _identify(Path(path))
    return found[1] if found else None


def list_earlier_segments(path: str, facts: Facts) -> list[str]:
    """The files that hold the earlier turns of a thread that spans several, oldest first."""
    if not facts.segment:
        return []
    file = Path(path)
    top = next((one for one in file.parents if one.name in ("sessions", "archived_sessions")), None)
    folders = [top.with_name("sessions"), top.with_name("archived_sessions")] if top else [file.parent]
    found = [one for folder in folders for one in folder.rglob(f"rollout-*{glob.escape(facts.id)}*.jsonl*")]
    earlier = sorted((one for one in found if one.name < file.name), key=lambda one: one.name)
    return [str(one) for one in earlier if session_id(one) == facts.id]


def read(
    path: str | Path, cursor: dict[str, Any] | None = None, *, cwd: str = "", admit: Admit = lambda _: True
) -> Iterator[Stretch]:
    """Give what was written since `cursor`. `cwd` stands in where the transcript names no working folder.

    No word of a turn that `admit` refuses is in a stretch: not in its text, its title or its cursor.
    """
    path = Path(os.path.abspath(path))
    if not (found := _identify(path)):
        with lines_of(path) as lines:
            if any(True for _ in lines):
                _warn_of_no_messages(path)
        return
    client, facts = found
    progress = Progress()
    if cursor and cursor["facts"]["id"] == facts.id:
        facts, progress = Facts(**cursor["facts"]), Progress(**cursor["progress"])
        progress.recent = list(progress.recent)
    yield from _Reading(path, client, facts, progress, cwd, admit).stretches()
    if not progress.turns:
        _warn_of_no_messages(path)


def strip_titles(cursor: dict[str, Any]) -> dict[str, Any]:
    """A cursor holds the session's title. This one holds none of the conversation's words."""
    facts = cursor["facts"] | {"given_title": "", "made_title": ""}
    return {"facts": facts, "progress": cursor["progress"] | {"opening": ""}}


def _warn_of_no_messages(path: Path) -> None:
    message = f"No messages were found in {path}. If it has some, its format is new: upgrade perdure."
    warnings.warn(message, Notice, stacklevel=3)


def _identify(path: Path) -> tuple[_Client, Facts] | None:
    with lines_of(path) as lines:
        for line in islice(lines, _OPENING_LINES):
            with suppress(Skip):
                entry = parse(line)
                for client in _CLIENTS:
                    if facts := client.identify(entry, path.absolute()):
                        return client, facts
    return None


class _Reading:
    """One pass from a saved position to the end of the file."""

    def __init__(
        self, path: Path, client: _Client, facts: Facts, progress: Progress, cwd: str, admit: Admit
    ) -> None:
        self.admit, self.started = admit, time.time()
        self.unread_since = progress.read_at or creation_time(str(path)) or 0.0
        self.line_folder = self.line_session = ""
        self.path, self.client, self.facts, self.progress, self.cwd = path, client, facts, progress, cwd
        self.skipped: Counter[str] = Counter()
        self.texts: list[str] = []
        self.characters = 0
        self.seen: set[str] = set()

        with lines_of(path, progress.offset) as lines:
            rewritten = progress.offset and lines.seal != progress.seal
        if rewritten:
            progress.rewind()
            if not progress.floor:
                self._find_familiar_turns()
        # The part read on earlier occasions, which `seen` does not cover yet.
        self.earlier_bytes, self.earlier_time = progress.offset, progress.latest

    def stretches(self) -> Iterator[Stretch]:
        with lines_of(self.path, self.progress.offset) as lines:
            try:
                for line in lines:
                    self.progress.replaying |= lines.offset <= self.progress.familiar_until
                    try:
                        self._take(self._turn(line))
                    except Skip as reason:
                        self.skipped[str(reason)] += 1
                    unreported = lines.offset - self.progress.offset
                    if self.characters >= _STRETCH_CHARACTERS or unreported >= _STRETCH_BYTES:
                        yield self._stretch(lines)
            except EOFError:  # A compressed file that was cut off still gives what it has.
                yield self._stretch(lines)
                raise
            if lines.offset > self.progress.offset:
                self.progress.read_at = self.started
                yield self._stretch(lines)

    def _turn(self, line: bytes | None, facts: Facts | None = None) -> Turn:
        entry, titles = parse(line), (self.facts.given_title, self.facts.made_title)
        if facts is None:
            self.line_folder = next(
                filter(None, (text_at(entry, *keys) for keys in _FOLDER_KEYS)), self.line_folder
            )
            self.line_session = text_at(entry, "sessionId")
        try:
            turn = self.client.turn(entry, facts or self.facts)
        finally:
            if self.progress.has_gap:
                self.facts.given_title, self.facts.made_title = titles
        if not turn.text:
            raise Skip("no words")
        return turn

    def _take(self, turn: Turn) -> None:
        key, progress = key_of(turn), self.progress
        if progress.is_repeat(turn, key) or self._was_seen(turn, key):
            progress.pass_over(key)
            raise Skip("repeated")
        if (progress.is_in_gap and turn.speaker == "Assistant") or not self.admit(self._place(turn)):
            if not progress.speaker:
                self.facts.given_title = self.facts.made_title = ""
            progress.add(turn, key, is_kept=False)
            raise Skip("kept out")
        if len(turn.text) > TURN_CHARACTERS:
            self.skipped["end of a very long turn"] += 1
        if not progress.opening and turn.speaker != "Assistant":
            progress.opening = title_of(turn.text)
        self.texts.append(render(turn, progress.speaker))
        self.characters += len(self.texts[-1])
        progress.add(turn, key, is_kept=True)

    def _place(self, turn: Turn) -> Occasion:
        folders = tuple(filter(None, (self.facts.cwd, self.line_folder, self.cwd))) or (str(self.path),)
        if turn.time:
            return Occasion(folders, self.line_session, turn.time.timestamp(), turn.time.timestamp())
        return Occasion(folders, self.line_session, self.unread_since, self.path.stat().st_mtime)

    def _was_seen(self, turn: Turn, key: str) -> bool:
        """Whether a line stands earlier in the file. Only a step back in time makes it worth looking."""
        if not turn.time:
            return False
        if self.earlier_bytes and to_microseconds(turn.time) <= self.earlier_time:
            keys = (earlier for _, _, earlier in self._keys(self.earlier_bytes))
            while len(self.seen) < _REMEMBERED_TURNS and (batch := list(islice(keys, 1000))):
                self.seen.update(batch)
            self.earlier_bytes = 0
        seen = key in self.seen
        if len(self.seen) < _REMEMBERED_TURNS:
            self.seen.add(key)
        return seen

    def _find_familiar_turns(self) -> None:
        """Place the recent turns in a rewritten file. If older ones exist, they are what stands before."""
        progress = self.progress
        familiar, found = set(pairwise(progress.recent)), False
        for (start, _, key), (_, next_end, next_key) in pairwise(self._keys(float("inf"))):
            if (key, next_key) in familiar:
                if not found and progress.turns > RECENT_TURNS:
                    progress.offset = start
                progress.familiar_until, found = next_end, True

    def _keys(self, end: float) -> Iterator[tuple[int, int, str]]:
        """The start, end and key of each turn before `end`."""
        start, facts = 0, Facts(self.facts.id, subagent=self.facts.subagent)
        with lines_of(self.path) as lines:
            for line in lines:
                if start >= end:
                    return
                with suppress(Skip):
                    yield start, lines.offset, key_of(self._turn(line, facts))
                start = lines.offset

    def _stretch(self, lines: Lines) -> Stretch:
        facts, progress = self.facts, self.progress
        progress.offset, progress.seal = lines.offset, lines.seal
        modified = self.path.stat().st_mtime_ns // 1000
        progress.earliest = progress.earliest or (modified if progress.speaker else 0)
        facts.cwd = facts.cwd or self.cwd
        session = Record(
            id=facts.id,
            kind="session",
            text="".join(self.texts),
            title=facts.given_title or facts.made_title or progress.opening or None,
            project=project_of(facts.cwd),
            source=str(self.path),
            created=from_microseconds(progress.earliest or modified),
            updated=from_microseconds(progress.latest or modified),
            metadata={"client": self.client.NAME} | ({"cwd": facts.cwd} if facts.cwd else {}),
        )
        cursor = {"facts": asdict(facts), "progress": asdict(progress)}
        stretch = Stretch(session, cursor if progress.speaker else strip_titles(cursor), dict(self.skipped))
        self.texts, self.characters, self.skipped = [], 0, Counter()
        return stretch
