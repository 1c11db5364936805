"""The reference MCP memory server: entities become notes or people, and their observations memories."""

from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.fields import Fields

NAME = "mcp-memory"


def owns_text(text: str) -> bool:
    return '"entityType"' in text and any(map(_rows, [*text.split("\n", 100)[:100], text]))


def read_text(text: str, job: Job) -> Items:
    rows = _rows(text)  # What its read_graph tool returns, if that was saved instead.
    for number, line in enumerate([] if rows else text.split("\n"), 1):
        rows += (found := _rows(line))
        if line.strip() and not found:
            job.lose_record(NAME, "their lines are torn", f"line {number}")
    links = fields.relations((row.get("from"), row.get("relationType"), row.get("to")) for row in rows)
    # Racing writers can leave an entity twice, and a relation can name one that was never made.
    entities: dict[str, list[Fields]] = {name: [] for name in links}
    for row in rows:
        if name := fields.text(row.get("name")):
            entities.setdefault(name, []).append(row)
        elif row.get("observations") or row.get("entityType"):
            job.lose_record(NAME, "their entity has no name", row.get("observations"))
    named = {name for name, versions in entities.items() if versions}
    if unknown := {*links, *(link.target for own in links.values() for link in own)} - named:
        job.warnings.append(
            f"Relations name entities that the file lacks, such as {min(unknown)!r}: {len(unknown):,}."
        )

    yield Collection(NAME, embed=True)
    for name, versions in entities.items():
        kind = fields.text(versions[-1].get("entityType")) if versions else None
        own = links.get(name, [])
        yield Record(
            id=name,
            text="\n".join(
                [f"{name} ({kind})" if kind else name, *(f"- {link.type} {link.target}" for link in own)]
            ),
            collection=NAME,
            kind="person" if (kind or "").lower() == "person" else "note",
            title=name,
            tags=fields.strings([kind]),
            relations=own,
        )
        listed = (row.get("observations") for row in versions)
        for said in fields.strings([one for some in listed if isinstance(some, list) for one in some]):
            yield Record(
                id=content_id(name, said),
                text=f"{name}: {said}",
                collection=NAME,
                kind="memory",
                origin="agent",
                type="fact",
                relations=[Relation("relates_to", name)],
            )


def _rows(text: str) -> list[Fields]:
    data = fields.mapping(text)
    if data.get("type") in ("entity", "relation"):
        return [data]
    return fields.objects(data.get("entities")) + fields.objects(data.get("relations"))
