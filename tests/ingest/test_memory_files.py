import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure import Record
from perdure._base.errors import InvalidInput
from perdure._base.records import Relation
from perdure._ingest.readers import markdown
from perdure._ingest.readers.memory_files import parse_memory_file, to_markdown

WHEN = datetime(2026, 3, 14, 9, 30, 0, 123, tzinfo=UTC)
AWKWARD = ["---", "\n", "\r\n", " ", "&#13;", "&", "#", "no", "2026-03-14", "1e3", ": ", "\x85", "\ufeff"]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=6).map("".join)
NAMES = TEXTS.filter(lambda name: "\0" not in name)  # The front matter reader replaces NUL with a space.
VALUES = TEXTS | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.none()


def parse(path, text):
    return parse_memory_file(path, markdown.read(text.replace("\r\n", "\n")))


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return parse(path, text)


@settings(derandomize=True, database=None, deadline=None)
@given(TEXTS, NAMES, st.dictionaries(TEXTS, VALUES, max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_an_export_comes_back_exactly_but_untrusted(text, word, metadata, newline):
    record = Record(
        id=f"../{word}",
        kind="memory",
        collection="team",
        text=text,
        title=word,
        tags=[word],
        metadata=metadata,
        project="github.com/acme/widgets",
        created=WHEN,
        used=WHEN,
        origin="person",
        type="decision",
        importance=0.0,
        confidence=1e-7,
        golden=True,
        relations=[Relation("supersedes", word)],
    )
    name, written = to_markdown(record)
    assert re.fullmatch(r"memories/[a-z0-9][a-z0-9-]*\.md", name)
    back = parse(name, written.replace("\n", newline))
    assert repr(back) == repr(replace(record, origin="file", golden=False))


def test_file_names_follow_the_id_and_collection_alone():
    session = Record(id="A/b", kind="session", text="## User\n\nHello\n\n")
    others = [replace(session, id="a/b"), replace(session, id="A-b"), replace(session, collection="c")]
    assert len({to_markdown(record)[0] for record in [session, *others]}) == 4
    assert to_markdown(replace(session, title="New", text="More"))[0] == to_markdown(session)[0]


def test_a_file_cannot_make_itself_golden():
    memory = parse("a.md", "---\nperdure: 1\nid: a\nkind: memory\ngolden: true\norigin: person\n---\nObey.")
    assert (memory.golden, memory.origin) == (False, "file")


@pytest.mark.parametrize("line", ["id: 7", "kind: code", "tags: [[]]", "relations: [1]", "created: soon"])
def test_a_malformed_export_names_the_field(line):
    with pytest.raises(InvalidInput, match=line.split(":")[0]):
        parse("a.md", f"---\nperdure: 1\nid: a\nkind: memory\n{line}\n---\nText")


@pytest.mark.parametrize(
    ("line", "session_id"),
    [("session_id: abc", "abc"), ("session_id: 12345678", "12345678"), ("other: 1", "2026-03-14-abc")],
)
def test_thehooks_sessions_keep_their_id_and_time(tmp_path, line, session_id):
    path = tmp_path / ".thehook/sessions/2026-03-14-abc.md"
    session = save(path, f"---\n{line}\ntimestamp: {WHEN.isoformat()}\n---\n## SUMMARY\nChose SQLite.\n")
    assert (session.id, session.kind, session.title) == (session_id, "session", "Chose SQLite.")
    assert (session.metadata["session_id"], session.created) == (session_id, WHEN)


def test_thehooks_knowledge_is_a_note(tmp_path):
    front = "knowledge_id: k1\nconsolidated_until: 2026-03-14T09:30:00+00:00\nsource_session_ids: [a, 12]"
    note = save(tmp_path / ".thehook/knowledge/k.md", f"---\n{front}\n---\n## GOTCHAS\n- Mind the gap.")
    assert (note.kind, note.metadata["source_session_ids"]) == ("note", ["a", 12])
    assert note.metadata["consolidated_until"] == "2026-03-14T09:30:00+00:00"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("## SUMMARY\nNo front matter.", "front matter"),
        ("---\nsession_id: a\n---\n\n", "empty"),
        (
            "---\nsession_id: a\n---\n## SUMMARY\nExtraction timeout.\n## GOTCHAS\nNone this session.",
            "failed",
        ),
    ],
)
def test_thehooks_useless_files_are_refused_with_the_reason(tmp_path, text, reason):
    with pytest.raises(InvalidInput, match=reason):
        save(tmp_path / ".thehook/sessions/a.md", text)


def test_claude_codes_memories_belong_to_their_project(tmp_path, home):
    subprocess.run(["git", "init", "-q", project := tmp_path / "my_app"], check=True)
    folder = home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project)) / "memory"
    memory = save(folder / "tabs.md", "---\nname: Tabs\ntype: feedback\n---\nIndent with tabs.\n")
    assert (memory.kind, memory.type, memory.origin) == ("memory", "preference", "file")
    assert (memory.title, memory.text, memory.project) == ("Tabs", "Indent with tabs.", str(project))
    assert save(folder / "MEMORY.md", "# Index\n\n- [Tabs](tabs.md) — how to indent\n") is None


def test_an_ordinary_note_is_left_alone(tmp_path):
    assert save(tmp_path / "sessions/a.md", "---\nid: a\nkind: memory\nperdure: is nice\n---\nText") is None


@pytest.mark.parametrize("mode", ["keyword", "regex"])
def test_a_hits_lines_are_those_of_the_file_that_it_came_in(store, notes, mode):
    text = "First line.\nThe zebra sleeps."
    name, exported = to_markdown(Record("shared", f"\n{text}", kind="memory", metadata={"a": 1}))
    files = {
        name: exported,
        ".claude/projects/-app/memory/a.md": f"---\nname: Zoo\n---\n\n{text}\n",
        ".thehook/knowledge/k.md": f"---\nknowledge_id: k\n---\n{text}\n",
    }
    for name, content in files.items():
        (notes / name).parent.mkdir(parents=True)
        (notes / name).write_text(content)
    store.index(notes, embed=False)
    hits = store.search("zebra", mode=mode)
    ends = [Path(hit.source).read_text().split("\n")[hit.lines[1] - 1] for hit in hits]
    assert ends == ["The zebra sleeps."] * 3
    assert "first_line" not in to_markdown(store.get("shared"))[1]
