"""basic-memory: Markdown notes, whose observations become memories and whose links become relations."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue import inventory
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields

NAME = "basic-memory"
IGNORED_FILES = (".*", "node_modules", "memory.db*", "watch-status.json", "fastembed_cache")
JSON_KEYS = ("*",)  # Its config.json holds only settings.
_CODE = re.compile(r"^```.*?(?:^```|\Z)", re.S | re.M)
_OBSERVATION = re.compile(r"^[ \t]*+[-*+] \[(?![ xX-]\])([^\[\]\n]++)\] ++(\S.*)", re.M)
_LINK = re.compile(
    r"""(?:^[ \t]*+[-*+] ("[^"\n]++"|'[^'\n]++'|[\w-]++) )?\[\[([^\[\]|#\n]++)[^\[\]\n]*+\]\]""", re.M
)
_TAG = re.compile(r"(?<!\S)#(\w[\w/-]*+)")


def owns_folder(folder: Path, job: Job) -> bool:
    looked_at = (fields.note(path, job)[0] for path in islice(_notes(folder), 50))
    return any({"permalink", "type"} <= about.keys() for about in looked_at)


def owns_json(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("projects"), dict) and "default_project" in data


def read_json(data: fields.Fields, job: Job) -> Items:
    """Its config.json, which says where the projects are."""
    for name, place in data["projects"].items():
        folder = Path(str(place.get("path") if isinstance(place, dict) else place)).expanduser()
        if folder.is_absolute() and folder.is_dir():
            yield from read_folder(folder, job, name)
        else:
            job.lose("Projects whose folder is missing", str(folder))


def read_folder(folder: Path, job: Job, project: str = "main") -> Items:
    name = NAME if project == "main" else f"{NAME}-{project}"
    yield Collection(name, embed=True)
    paths = sorted(_notes(folder))
    ids: dict[Path, str] = {}
    targets: dict[str, str] = {}
    for path in paths:
        about, relative = fields.note(path, Job(job.scratch))[0], path.relative_to(folder)
        id = fields.text(about.get("permalink")) or str(relative.with_suffix(""))
        if targets.get(id.lower()) == id:  # A copied file keeps its permalink.
            id = str(relative)
        ids[path] = targets[id.lower()] = id
        for alias in (str(about.get("title")), path.stem, str(relative.with_suffix(""))):
            targets.setdefault(alias.lower(), id)
    for path in paths:
        about, body = fields.note(path, job)
        prose, title = _CODE.sub("", body), fields.text(about.get("title")) or path.stem
        updated = fields.when(about.get("modified"), path.stat().st_mtime)
        shared: fields.Fields = {
            "collection": name,
            "created": fields.when(about.get("created"), updated),
            "updated": updated,
            "origin": "agent",
        }
        links = [(kind.strip("\"'") or "links_to", target.strip()) for kind, target in _LINK.findall(prose)]
        yield Record(
            id=ids[path],
            text=body,
            kind="person" if str(about.get("type")).lower() == "person" else "note",
            title=title,
            tags=fields.strings(about.get("tags")),
            metadata=fields.rest(about, "title tags permalink created modified") | {"file": str(path)},
            relations=[
                Relation(kind, targets.get(target.lower(), target)) for kind, target in links if target
            ],
            **shared,
        )
        for category, said in dict.fromkeys(_OBSERVATION.findall(prose)):
            yield Record(
                id=content_id(ids[path], category, said),
                text=" ".join(_TAG.sub("", said).split()) or said,
                kind="memory",
                title=title,
                tags=fields.strings(_TAG.findall(said)),
                type=category,
                relations=[Relation("relates_to", ids[path])],
                **shared,
            )
    inventory.report_unread([folder], IGNORED_FILES, job)


def _notes(folder: Path) -> Iterator[Path]:
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        yield from filter(Path.is_file, (Path(root, name) for name in files if name.lower().endswith(".md")))
