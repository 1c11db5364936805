"""A simulated coding agent: a repository, a growing transcript, and events for the hook."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.cli import COMMAND


def repository(folder, remote=None):
    subprocess.run(["git", "init", "-q", folder], check=True)
    if remote:
        subprocess.run(["git", "-C", folder, "remote", "add", "origin", remote], check=True)
    return Path(folder).resolve()


def forbid_daemons(location):
    """Record a failed daemon start, so that no hook starts a daemon for a while."""
    lock = Path(location, "run", "start.lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text("starting\n")


def hook(event, *arguments):
    written = event if isinstance(event, bytes) else json.dumps(event).encode()
    done = subprocess.run([*COMMAND, "hook", *arguments], input=written, capture_output=True, timeout=60)
    assert done.returncode == 0, done
    return json.loads(done.stdout) if done.stdout else None


class Session:
    """One Claude Code session."""

    def __init__(self, transcripts, cwd, id="session-1", start=datetime(2026, 3, 14, 9, tzinfo=UTC)):
        """With no `start`, each line has the time at which it is written."""
        self.start = start
        self.id, self.cwd, self.lines = id, str(cwd), 0
        self.path = Path(transcripts).resolve() / f"{id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, role, content):
        self.lines += 1
        time = self.start + timedelta(seconds=self.lines) if self.start else datetime.now(UTC)
        line = {"type": role, "uuid": f"{self.id}-{self.lines}", "sessionId": self.id, "cwd": self.cwd}
        line |= {"timestamp": time.isoformat(), "message": {"role": role, "content": content}}
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        return self

    def exchange(self, question, answer):
        return self.write("user", question).write("assistant", [{"type": "text", "text": answer}])

    def event(self, name, **more):
        return {
            "hook_event_name": name,
            "session_id": self.id,
            "transcript_path": str(self.path),
            "cwd": self.cwd,
        } | more

    def fire(self, name, **more):
        return hook(self.event(name, **more))

    def context(self, prompt=None):
        answer = self.fire("SessionStart") if prompt is None else self.fire("UserPromptSubmit", prompt=prompt)
        return answer["hookSpecificOutput"]["additionalContext"] if answer else ""
