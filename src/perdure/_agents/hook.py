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

from perdure._base.errors import InvalidInput
from perdure._base.location import store_folder
from perdure._daemon import client

# Codex allows the end of a session one second.
_SECONDS = 0.8
_DAEMON_SECONDS = 0.45
# If no daemon runs, this process loads the model itself, and starts a daemon for the next call.
_COLD_SECONDS = 4.0
# How long a client may stay silent before it has written the whole event.
_INPUT_SECONDS = 3.0
_EVENT_BYTES = 16 * 1024 * 1024
_PROMPT_CHARACTERS = 4000

_START, _PROMPT, _CAPTURE = "SessionStart", "UserPromptSubmit", "capture"
_EVENTS = {
    "sessionstart": _START,
    "userpromptsubmit": _PROMPT,
    **dict.fromkeys(["stop", "precompact", "sessionend", "subagentstop", "afteragentresponse"], _CAPTURE),
}


def run(argv: list[str]) -> int:
    try:
        call = _Call(_find_store_folder(argv))
    except InvalidInput as error:  # There is no store to record this in.
        print(f"perdure: {error}", file=sys.stderr)
        return 0
    try:
        call.handle(_read_event())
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
        self._deadline = time.monotonic() + _SECONDS
        self._timeout_message: str | None = None
        self._answer: dict[str, object] = {}
        self._needs_daemon = False
        self._spooled = ""
        self._finishing = _thread.allocate_lock()

    def handle(self, event: object) -> None:
        if not isinstance(event, dict) or not isinstance(event.get("hook_event_name"), str):
            raise ValueError("An event was dropped: it was not a whole JSON object with hook_event_name.")
        name = event["hook_event_name"].lower()
        # Cursor also runs the hooks in Claude Code's settings, so only the event can tell who is asking.
        is_cursor = "cursor_version" in event or "conversation_id" in event
        if name == "beforesubmitprompt" or (is_cursor and name == "userpromptsubmit"):
            self._answer = {"continue": True}  # Cursor takes no context with a prompt.
            return
        roots = event.get("workspace_roots")
        folder = _read_text(roots[0] if isinstance(roots, list) and roots else None) or _read_text(
            event.get("cwd")
        )
        folder = folder or os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        kind = _EVENTS.get(name)
        if kind == _CAPTURE:
            transcript = os.path.expanduser(
                _read_text(event.get("agent_transcript_path") or event.get("transcript_path"))
            )
            # A session that ends before anything was said has no transcript, and that is no failure.
            if transcript and (name != "sessionend" or os.path.exists(transcript)):
                self._capture(os.path.abspath(transcript), folder)
        elif kind and (context := self._context(kind, event, folder)):
            specific = {"hookEventName": kind, "additionalContext": context}
            self._answer = {"additional_context": context} if is_cursor else {"hookSpecificOutput": specific}

    def _context(self, kind: str, event: dict[str, object], folder: str) -> str:
        self._timeout_message = "Recall took too long, so a prompt went on without it."
        self._deadline = time.monotonic() + _SECONDS
        _thread.start_new_thread(self._enforce_deadline, ())
        prompt = _read_text(event.get("prompt"))[:_PROMPT_CHARACTERS] if kind == _PROMPT else None
        session = _read_text(event.get("session_id") or event.get("conversation_id"))
        asked = time.monotonic()
        try:
            request = {"prompt": prompt, "folder": folder, "session": session}
            return str(client.call(self._folder, "context", request, timeout=_DAEMON_SECONDS))
        except client.Unreachable:
            self._needs_daemon = True
        is_frozen = time.monotonic() - asked > _DAEMON_SECONDS / 2
        if not is_frozen:
            self._deadline = asked + _COLD_SECONDS

        from perdure._agents.context import build_context
        from perdure._store import Store

        with Store(self._folder) as store:
            return build_context(
                store, prompt=prompt, folder=folder, session=session, by_meaning=not is_frozen
            )

    def _capture(self, transcript: str, folder: str) -> None:
        from perdure._agents import spool

        event = spool.add(self._folder, transcript, folder)
        # The deadline is safe from here on: the daemon or the next hook will find the spooled event.
        self._needs_daemon, self._spooled = True, event.file
        _thread.start_new_thread(self._enforce_deadline, ())

        from perdure._agents import capture
        from perdure._store import Store

        with Store(self._folder) as store:
            capture.drain(store, first=event, wait=_SECONDS / 4)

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
                client.call(self._folder, "drain", {}, timeout=0.05)
        finally:  # A daemon that does not answer drains the spool by itself, a little later.
            os._exit(0)


def _read_text(value: object) -> str:
    """Read a string field. Replace the lone surrogates that a client leaves when it truncates text."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
