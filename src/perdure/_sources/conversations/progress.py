"""How far a transcript has been read, and just enough about its turns to know them when they come again."""

import hashlib
from base64 import b64encode
from dataclasses import dataclass, field

from perdure._base.times import to_microseconds
from perdure._sources.conversations.turns import Turn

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
