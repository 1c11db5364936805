"""How often `why` names the session that made a commit.

Run `python -m benchmarks.why SESSIONS.tar.gz`, with an archive of Claude Code transcripts whose working
folder is /home/dev/project. The figures in the docs use those that the developers of entireio/cli
published.

The commits are rebuilt from the transcripts. git's own output gives a commit's branch, subject, time and
number of files. Its files are those that `git add` named or `git status` listed, and a commit is kept only
if their number is right. The session's edits are not used. The true session is the one that ran the
command, so the set has no commit that a person made. The last rows make up for that: without the true
session, any answer is wrong.
"""

import json
import re
import subprocess
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import perdure
from benchmarks.harness import print_table, scratch

FOLDER = "/home/dev/project"
_MADE = re.compile(r"^\[(\S+) ([0-9a-f]{7,})\] (.+)\n (\d+) files? changed", re.MULTILINE)
_STATUS = re.compile(
    r"^(?:\t(?:modified|new file|deleted): +|[ MAD?][MAD? ] |[MAD] )(\S+\.\w+)$", re.MULTILINE
)

Entry = dict[str, Any]


class Commit(NamedTuple):
    time: int
    session: str
    branch: str
    subject: str
    files: list[str]


def list_blocks(entry: Entry) -> list[Entry]:
    content = entry["message"]["content"]
    return content if isinstance(content, list) else []


def read_time(entry: Entry) -> int:
    return int(datetime.fromisoformat(entry["timestamp"]).timestamp())


def rebuild_commits(session: str, entries: list[Entry]) -> Iterator[tuple[str, Commit | None]]:
    """Yield each new commit's id, with None if its files are not known. An amended commit is not new."""
    calls: dict[str, tuple[str, int]] = {}
    added: set[str] = set()
    listed: set[str] = set()
    for entry in entries:
        for block in list_blocks(entry):
            if block["type"] == "tool_use" and block["name"] == "Bash":
                calls[block["id"]] = block["input"].get("command", ""), read_time(entry)
            if block["type"] != "tool_result" or block["tool_use_id"] not in calls:
                continue
            (command, _), output = calls[block["tool_use_id"]], str(block["content"])
            if "/tmp" in command.partition("git commit")[0]:
                continue
            for paths in re.findall(r"git (?:add|rm) ([^&;\n]+)", command.replace("\\\n", " ")):
                added |= {
                    one.strip("\"'").removeprefix(f"{FOLDER}/") for one in paths.split() if one[0] != "-"
                }
            if "git status" in command:
                listed = set(_STATUS.findall(output)) or listed
            if "git commit" in command and (made := _MADE.search(output)):
                named = added if all(re.search(r"\w\.\w+$", one) for one in added) else set()
                files = next((sorted(one) for one in (named, listed) if len(one) == int(made[4])), None)
                yield made[2], Commit(read_time(entry), session, made[1], made[3], files) if files else None
                added, listed = set(), set()


def make_repository(folder: Path, commits: list[Commit], *, rebased: bool) -> list[str]:
    """Put each commit on its branch, or all on one with a late commit date. There is no reflog of commits."""
    stream = ""
    for number, one in enumerate(commits, 1):
        committed = commits[-1].time + 10**6 if rebased else one.time
        stream += f"commit refs/heads/{'main' if rebased else one.branch.replace('/', '-')}\nmark :{number}\n"
        stream += f"author dev <dev@example.com> {one.time} +0000\n"
        stream += f"committer dev <dev@example.com> {committed} +0000\n"
        stream += f"data <<END\n{one.subject}\nEND\n"
        stream += "".join(f"M 644 inline {name}\ndata <<END\n{number}\nEND\n" for name in one.files)
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    marks = folder / ".git" / "marks"
    importer = ["git", "-C", str(folder), "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(importer, input=stream.encode(), check=True)
    ids = dict(line.split() for line in marks.read_text().splitlines())
    return [ids[f":{number}"] for number in range(1, len(commits) + 1)]


def hide_git(entry: Entry) -> Entry:
    """Replace each command that uses git, as if a person had committed."""
    blocks = [
        one | {"input": {"command": "true"}} if "git " in one.get("input", {}).get("command", "") else one
        for one in list_blocks(entry)
    ]
    return entry | {"message": entry["message"] | {"content": blocks}} if blocks else entry


def list_edits(sessions: dict[str, list[Entry]]) -> list[tuple[int, str, str]]:
    return sorted(
        (read_time(entry), session, block["input"].get("file_path", "").removeprefix(f"{FOLDER}/"))
        for session, entries in sessions.items()
        for entry in entries
        for block in list_blocks(entry)
        if block.get("name") in ("Edit", "Write")
    )


def choose_last_editor(commit: Commit, edits: list[tuple[int, str, str]], *, without: str = "") -> list[str]:
    """The baseline: the session that last edited most of the commit's files in the day before."""
    recent = (one for one in edits if 0 <= commit.time - one[0] <= 86400 and one[1] != without)
    last = {file: session for _, session, file in recent if file in commit.files}
    return [session for session, _ in Counter(last.values()).most_common(1)]


def ask(
    folder: Path, sessions: dict[str, list[Entry]], commits: list[Commit], *, hidden: bool
) -> dict[str, list[list[str]]]:
    """Return the sessions that `why` names for each commit, under each condition."""
    app, transcripts = folder / "app", folder / "transcripts"
    transcripts.mkdir(parents=True)
    for session, entries in sessions.items():
        lines = "".join(json.dumps(hide_git(one) if hidden else one) + "\n" for one in entries)
        (transcripts / f"{session}.jsonl").write_text(lines.replace(FOLDER, str(app)))
    ids = make_repository(app, commits, rebased=False)
    answers: dict[str, list[list[str]]] = {}
    with perdure.open(folder / "store") as store:
        store.index(transcripts, embed=False)

        def name_sessions(id: str) -> list[str]:
            return store.why(id, project=str(app)).commits[0].sessions

        answers["git commands hidden" if hidden else "as recorded"] = list(map(name_sessions, ids))
        if hidden:
            answers["true session removed"] = []
            for id, commit in zip(ids, commits, strict=True):
                store.forget(commit.session)
                answers["true session removed"].append(name_sessions(id))
                store.undo(commit.session)
        (app / ".git").rename(folder / "before")
        rebased = make_repository(app, commits, rebased=True)
        answers["hidden, then rebased" if hidden else "rebased"] = list(map(name_sessions, rebased))
    return answers


def main() -> None:
    with tarfile.open(sys.argv[1]) as archive:
        files = {Path(one.name).stem: archive.extractfile(one) for one in archive}
        sessions = {id: list(map(json.loads, file)) for id, file in files.items() if file}
    found: dict[str, Commit | None] = {}
    for id, entries in sessions.items():
        found |= dict(rebuild_commits(id, entries))
    commits, edits = sorted(filter(None, found.values())), list_edits(sessions)
    answers = {
        "baseline": [choose_last_editor(one, edits) for one in commits],
        "baseline, true session removed": [
            choose_last_editor(one, edits, without=one.session) for one in commits
        ],
    }
    for hidden in (False, True):
        with scratch() as folder:
            answers |= ask(folder.resolve(), sessions, commits, hidden=hidden)
    order = list(dict.fromkeys(one.session for one in commits))
    rows = []
    for condition in sorted(answers, key=lambda name: "removed" in name):
        for half, wanted in (("tuning", order[::2]), ("held out", order[1::2])):
            pairs = [
                (one, named)
                for one, named in zip(commits, answers[condition], strict=True)
                if one.session in wanted
            ]
            right = sum(named[:1] == [one.session] for one, named in pairs)
            silent = sum(not named for _, named in pairs)
            counts = (right, len(pairs) - right - silent, silent)
            rows.append([condition, half, *(f"{count} ({count / len(pairs):.0%})" for count in counts)])
    caption = f"{len(commits)} of {len(found)} commits could be rebuilt, from {len(order)} sessions."
    print_table(caption, ["condition", "half", "right", "wrong", "no answer"], rows)


if __name__ == "__main__":
    main()
