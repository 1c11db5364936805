"""`perdure hook`: reads one event from a coding client and answers before a deadline. It always exits 0.

Errors are recorded for `perdure status`. Imports are lazy, because the user waits for this process at every
prompt.
"""

import _thread
import json
import os
import select
import sys
import time

import perdure
from perdure._agents.events import Event
from perdure._base.errors import InvalidInput
from perdure._base.location import is_team_folder, store_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._store import Store

# Codex allows the end of a session one second.
_CAPTURE_SECONDS = 0.8
# How long the daemon may stay silent. One that is only busy sends heartbeats, and gets `_BUSY_SECONDS`.
_DAEMON_SECONDS = 0.45
_BUSY_SECONDS = 2.0
# For a start, which alone brings the rules, and for loading the model here because no daemon runs yet.
_PATIENT_SECONDS = 4.0
# A team's server gets half the time that is left, or this, to connect. Then the private half answers alone.
_SERVER_SECONDS = 1.0
# How long a client may stay silent before it has written the whole event.
_INPUT_SECONDS = 3.0
_EVENT_BYTES = 16 * 1024 * 1024


def run(argv: list[str]) -> int:
    try:
        call = _Call(_find_store_folder(argv))
    except InvalidInput as error:  # There is no store to record this in.
        print(f"perdure: {error}", file=sys.stderr)
        return 0
    try:
        call.handle(Event(_read_event()))
    except BaseException as error:  # noqa: BLE001  A prompt must go through whatever happens.
        call.failure = str(error) or type(error).__name__
    call.finish()
    return 0


def _read_event() -> object:
    """Read until the event is complete. Data that has arrived is read even if this process is slow."""
    written = bytearray()
    while len(written) < _EVENT_BYTES:
        if not select.select([0], [], [], _INPUT_SECONDS)[0]:
            raise ValueError("An event was dropped: it did not arrive in time.")
        if not (piece := os.read(0, min(1 << 20, _EVENT_BYTES - len(written)))):
            break
        written += piece
        if piece.rstrip().endswith(b"}") and (event := _parse(written)):
            return event
    return _parse(written)


def _parse(written: bytearray) -> object:
    try:
        return json.loads(written.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _find_store_folder(argv: list[str]) -> str:
    words = [
        part for word in argv for part in (word.split("=", 1) if word.startswith("--store=") else [word])
    ]
    named = words[words.index("--store") + 1 :][:1] if "--store" in words else []
    return store_folder(named[0] if named else None)


class _Call:
    def __init__(self, folder: str) -> None:
        self.failure: str | None = None
        self._folder = folder
        self._deadline = time.monotonic() + _CAPTURE_SECONDS
        self._started = 0.0
        self._timeout_message: str | None = None
        self._answer: dict[str, object] = {}
        self._is_alone = self._needs_daemon = False
        self._spooled = ""
        self._finishing = _thread.allocate_lock()

    def handle(self, event: Event) -> None:
        self._answer = event.format_answer("")
        if transcript := event.find_transcript():
            self._capture(transcript, event.folder, event.session)
        elif questions := event.list_questions():
            self._answer_questions(event, questions)

    def _answer_questions(self, event: Event, questions: "list[dict[str, Any]]") -> None:
        self._timeout_message = "Recall took too long, so the agent went on without it."
        self._started = time.monotonic()
        self._deadline = self._started + (_PATIENT_SECONDS if event.is_start else _BUSY_SECONDS)
        _thread.start_new_thread(self._enforce_deadline, ())
        contexts = []
        for question in questions:
            if context := self._recall(event, question):
                contexts.append(context)
                self._answer = event.format_answer("\n".join(contexts))

    def _recall(self, event: Event, question: "dict[str, Any]") -> str:
        """Ask the daemon, or else the store. An event about a tool loads no model and starts no daemon."""
        from perdure._daemon import client

        by_meaning = not event.is_about_tool
        if not self._is_alone:
            params = question | {"by_meaning": by_meaning}
            request = {"version": perdure.__version__, "method": "context", "params": params}
            asked = time.monotonic()
            try:
                return str(client.connect(self._folder, request, timeout=_DAEMON_SECONDS, allow_slow=True)[1])
            except client.Unreachable:
                self._is_alone, self._needs_daemon = True, by_meaning
            if time.monotonic() - asked > _DAEMON_SECONDS / 2:  # The daemon is frozen, and time is short.
                by_meaning = False
            elif by_meaning:
                self._deadline = self._started + _PATIENT_SECONDS

        from perdure._agents.context import build_context

        with self._open_store() as store:
            return build_context(store, **question, by_meaning=by_meaning)

    def _capture(self, transcript: str, folder: str, session: str) -> None:
        from perdure._agents import spool

        event = spool.add(self._folder, transcript, folder, session)
        # The deadline is safe from here on: the daemon or the next hook will find the spooled event.
        self._needs_daemon, self._spooled = True, event.file
        _thread.start_new_thread(self._enforce_deadline, ())

        from perdure._agents import capture

        with self._open_store() as store:
            capture.drain(store, first=event, wait=_CAPTURE_SECONDS / 4)

    def _open_store(self) -> "Store":
        from perdure._core.opening import hurry, skip_index_builds
        from perdure._store import Store

        if is_team_folder(self._folder):
            hurry(max(_SERVER_SECONDS, (self._deadline - time.monotonic()) / 2))
        skip_index_builds()
        return Store(self._folder)

    def _enforce_deadline(self) -> None:
        """End the process at the deadline, even if it is blocked. The store is safe against that."""
        while (left := self._deadline - time.monotonic()) > 0:
            time.sleep(left)
        self.failure = self.failure or self._timeout_message
        self.finish()

    def finish(self) -> None:
        self._finishing.acquire()  # Never released: the first to get here ends the process.
        try:
            if self._answer:
                sys.stdout.write(json.dumps(self._answer) + "\n")
                sys.stdout.flush()
            if self.failure:
                from perdure._base import failures

                failures.record(self._folder, "hook", self.failure)
            if self._needs_daemon:
                from perdure._daemon import lifecycle

                lifecycle.start(self._folder)
            if os.path.exists(self._spooled):
                from perdure._daemon import client

                client.call(self._folder, "drain", {}, timeout=0.05)
        finally:  # A daemon that does not answer drains the spool by itself, a little later.
            os._exit(0)
