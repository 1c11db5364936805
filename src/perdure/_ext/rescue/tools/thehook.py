"""thehook: a project's session summaries, and the conventions, decisions and gotchas drawn from them."""

import re
from pathlib import Path

from perdure._base.git import project_or_folder
from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields

NAME = "thehook"
IGNORED_FILES = ("chromadb", "thehook.yaml")
_LESSONS = re.compile(r"^## (CONVENTION|DECISION|GOTCHA)S[ \t]*\n(.*?)(?=^## |\Z)", re.S | re.M | re.I)
_FAILED = re.compile(r"## SUMMARY\s+Extraction ")


def folder_in(path: Path) -> Path | None:
    """The .thehook folder that the path is, holds or lies directly in."""
    for folder in (path / ".thehook", path, path.parent if path.name in ("sessions", "knowledge") else path):
        if folder.name == ".thehook" and folder.is_dir():
            return folder
    return None


def read_folder(folder: Path, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    project = project_or_folder(str(folder.parent))
    lessons: dict[str, Record] = {}
    for path in [*sorted(folder.glob("sessions/*.md")), *sorted(folder.glob("knowledge/*.md"))]:
        about, body = fields.note(path, job)
        if not body or _FAILED.match(body):
            job.skipped[NAME] += 1
            continue
        time = fields.when(about.get("timestamp"), path.name[:10], path.stat().st_mtime)
        id = f"{path.stem}-{content_id(project)[:6]}"  # One session can leave a file on each of several days.
        yield Record(
            id=id,
            text=body,
            collection=NAME,
            kind="session" if path.parent.name == "sessions" else "note",
            title=body.removeprefix("## SUMMARY").strip().partition("\n")[0][:100],
            metadata=fields.rest(about, "timestamp"),
            project=project,
            created=time,
            updated=time,
            origin="agent",
        )
        for kind, section in _LESSONS.findall(body):
            for lesson in map(str.strip, re.split(r"(?m)^[-*] ", section)[1:]):
                if lesson and not lesson.startswith(("None this session", "None this period")):
                    # These files travel with a repository, so anybody may have written them.
                    memory = Record(
                        content_id(project, lesson), lesson, NAME, "memory", project=project, origin="file",
                        created=time, updated=time, type=kind.lower(),
                    )  # fmt: skip
                    lessons.setdefault(lesson, memory).relations.append(Relation("caused_by", id))
    yield from lessons.values()
