"""What the prompt hook hands an agent, on real sessions: answers, silence on steering, and time.

Run `python -m benchmarks.recall FOLDER`. The folder holds sessions.tar.gz (Claude Code transcripts from
entireio/cli, MIT) and the model-labelled questions.tsv and steering.tsv. The oldest sessions are stored. Each
prompt then goes through `perdure hook` in a new session. Tuning used the even-numbered rows only.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import perdure
from benchmarks.harness import print_table, scratch, spread, timed
from perdure._daemon import client, lifecycle

_HISTORY_SESSIONS = 116
_FOLDER = "/home/dev/project"
_CONTEXT_CHARACTERS = 2400
_COMMAND = (sys.executable, "-m", "perdure")


class Question(NamedTuple):
    prompt: str
    phrases: list[str]

    def is_answered_by(self, text: str) -> bool:
        return any(_keep_letters(phrase) in _keep_letters(text) for phrase in self.phrases)


def _keep_letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _read_transcripts(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Return the transcripts, the oldest first, and what the user typed, by the start of the turn's id."""
    starts, turns = {}, {}
    for path in folder.glob("*.jsonl"):
        lines = list(map(json.loads, path.read_bytes().splitlines()))
        starts[path] = min(line["timestamp"] for line in lines if "timestamp" in line)
        for line in lines:
            if line.get("type") == "user":
                said = line["message"]["content"]
                text = said if isinstance(said, str) else "\n".join(part.get("text", "") for part in said)
                turns[line["uuid"][:8]] = text
    return sorted(starts, key=starts.__getitem__), turns


@contextmanager
def _serve(store: Path) -> Iterator[None]:
    """Start the daemon, and wait until it has loaded the model."""
    lifecycle.start(str(store), wait=True)
    try:
        request = {"prompt": "Which model does search use?", "folder": _FOLDER, "session": ""}
        client.call(str(store), "context", request, timeout=60)
        yield
    finally:
        lifecycle.stop(str(store))


def _send_prompt(store: Path, prompt: str) -> str:
    event = {"hook_event_name": "UserPromptSubmit", "session_id": str(uuid.uuid4()), "cwd": _FOLDER}
    written = json.dumps(event | {"prompt": prompt}).encode()
    done = subprocess.run(
        [*_COMMAND, "hook", "--store", store], input=written, capture_output=True, check=True
    )
    return str(json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]) if done.stdout else ""


def _measure(
    location: Path, store: perdure.Store, questions: list[Question], steering: list[str]
) -> list[str]:
    seconds, contexts = zip(*(timed(_send_prompt, location, one.prompt) for one in questions), strict=True)
    answered = [
        one.is_answered_by(said[:_CONTEXT_CHARACTERS]) for one, said in zip(questions, contexts, strict=True)
    ]
    disturbed = [bool(_send_prompt(location, prompt)) for prompt in steering]
    found = [
        any(one.is_answered_by(hit.text or "") for hit in store.search(one.prompt, 5)) for one in questions
    ]
    shares = [
        f"{statistics.mean(one):.2f} ({sum(one)} of {len(one)})" for one in (answered, disturbed, found)
    ]
    return [*shares, f"{statistics.mean(map(len, contexts)):,.0f}", spread(seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--store", type=Path, help="a store that holds the history already")
    arguments = parser.parse_args()
    rows = (line.split("\t") for line in (arguments.folder / "questions.tsv").read_text().splitlines())
    questions = [Question(prompt, phrases.split(" | ")) for _, prompt, phrases in rows]
    with scratch() as folder:
        with tarfile.open(arguments.folder / "sessions.tar.gz") as archive:
            archive.extractall(folder / "transcripts", filter="data")
        transcripts, turns = _read_transcripts(folder / "transcripts")
        steering = [turns[id] for id in (arguments.folder / "steering.tsv").read_text().split()]
        location = arguments.store or folder / "store"
        with perdure.open(location) as store:
            if not arguments.store:
                store.index(*transcripts[:_HISTORY_SESSIONS])
            with _serve(location):
                table = [
                    [half, *_measure(location, store, questions[start::2], steering[start::2])]
                    for half, start in (("tuning", 1), ("held out", 0))
                ]
            problems = store.status().problems
    header = [
        "half",
        "answer in the context",
        "steering with context",
        "answer in five hits",
        "characters",
        "hook",
    ]
    print_table(f"{_HISTORY_SESSIONS} sessions.", header, table)
    print(*problems, sep="\n")


if __name__ == "__main__":
    main()
