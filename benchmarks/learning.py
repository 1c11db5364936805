"""How many of the memories that perdure makes unasked are supported by a label.

Run `python -m benchmarks.learning SESSIONS`, where the folder holds sessions.tar.gz and rules.tsv: agents'
transcripts of entireio/cli, and the turns that state something lasting, model-labelled `yes` or `maybe`.
Each transcript goes through the real Stop hook. The patterns were tuned on the even-numbered sessions, in
order of time, so the odd-numbered are the fair figure.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import perdure
from benchmarks.harness import print_table, scratch
from perdure._agents import capture


class Transcript(NamedTuple):
    start: str
    path: Path
    id: str
    turns: dict[str, str]
    """What the user said, by the first characters of the turn's id."""


def read_transcript(path: Path) -> Transcript:
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    turns = {}
    for line in (one for one in lines if one["type"] == "user"):
        content = line["message"]["content"]
        blocks = [{"text": content}] if isinstance(content, str) else content
        turns[line["uuid"][:8]] = " ".join(" ".join(one.get("text", "") for one in blocks).split())
    return Transcript(lines[0]["timestamp"], path, lines[-1]["sessionId"], turns)


def fire_hook(store: Path, transcript: Transcript) -> None:
    (store / "run" / "start.lock").write_text("starting\n")  # As after a failed start, so no daemon starts.
    event = {
        "hook_event_name": "Stop",
        "session_id": transcript.id,
        "transcript_path": str(transcript.path),
        "cwd": "/home/dev/project",
    }
    environment = os.environ | {"PERDURE_STORE": str(store)}
    command = [sys.executable, "-m", "perdure", "hook"]
    subprocess.run(command, input=json.dumps(event), text=True, env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", type=Path)
    parser.add_argument("--show", choices=("even", "odd"), help="print the memories of this half")
    arguments = parser.parse_args()
    labels = dict(line.split() for line in (arguments.sessions / "rules.tsv").read_text().splitlines())
    with scratch() as folder:
        with tarfile.open(arguments.sessions / "sessions.tar.gz") as archive:
            archive.extractall(folder / "sessions", filter="data")
        transcripts = sorted(map(read_transcript, (folder / "sessions").rglob("*.jsonl")))
        perdure.open(folder / "store").close()
        for transcript in transcripts:
            fire_hook(folder / "store", transcript)
        with perdure.open(folder / "store") as store:
            capture.drain(store)  # What a hook left at its deadline.
            memories = store.records(kind="memory")
            captured = store.count(kind="session")
    if captured < len(transcripts):
        raise SystemExit(f"Only {captured} of {len(transcripts)} transcripts were captured.")
    rows = []
    for half, chosen in (("even", transcripts[::2]), ("odd", transcripts[1::2])):
        turns = {id: text for one in chosen for id, text in one.turns.items()}
        made = [one for one in memories if one.metadata["learnt_from"] in {one.id for one in chosen}]
        found, unsupported = set(), 0
        for memory in made:
            said = " ".join((memory.text or "").split())
            ids = {id for id, text in turns.items() if said in text and id in labels}
            found |= ids
            unsupported += not ids
            if arguments.show == half:
                print(sorted(labels[id] for id in ids), said)
        recalled = [
            f"{sum(labels[id] == label for id in found)} of {sum(labels.get(id) == label for id in turns)}"
            for label in ("yes", "maybe")
        ]
        rows.append([half, str(len(made)), str(unsupported), *recalled])
    header = ["half", "memories made", "that no label supports", "`yes` turns learnt", "`maybe` turns learnt"]
    print_table(f"{len(transcripts)} transcripts, {captured} stored sessions.", header, rows)


if __name__ == "__main__":
    main()
