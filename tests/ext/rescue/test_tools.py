"""Small stores in each tool's layout. benchmarks/rescue_tools.py tests stores that the real tools wrote."""

import json
from array import array
from contextlib import closing

import apsw
import pytest

from perdure import Relation
from tests.support.rescue import overwrite
from tests.support.rescue_tools import (
    EPOCH,
    TIME,
    assert_fields,
    chroma_store,
    database,
    memory_rows,
    rescue_and_check,
)


def test_theo_gives_memories_with_their_confidence_relations_and_vectors(store, tmp_path):
    rule = {"id": "a", "content": "Never force-push", "memory_type": "pattern", "namespace": "project:shop"}
    rule |= {
        "confidence": 0.8999999999999999,
        "importance": 0.7,
        "created_at": EPOCH,
        "tags": '{"by": "Ana"}',
    }
    path = database(
        tmp_path / "theo.db",
        memories=[rule, {"id": "b", "content": "Rebase", "namespace": "global", "confidence": 0.3}],
        edges=[{"source_id": "a", "target_id": "b", "edge_type": "supersedes", "weight": 0.5}],
        memories_vec_rowids=[{"id": "a", "chunk_id": 1, "chunk_offset": 1}],
        memories_vec_vector_chunks00=[{"vectors": array("f", [9, 9, 1, 2]).tobytes()}],
    )
    with closing(apsw.Connection(str(path))) as db:
        table = "CREATE VIRTUAL TABLE memories_vec USING vec0(id TEXT PRIMARY KEY, embedding FLOAT[2])"
        db.pragma("writable_schema", True)
        db.execute(
            "INSERT INTO sqlite_schema VALUES ('table', 'memories_vec', 'memories_vec', 0, ?)", (table,)
        )
    records = rescue_and_check(store, tmp_path, "theo")
    assert_fields(
        records["a"],
        kind="memory",
        type="pattern",
        project="shop",
        golden=False,
        confidence=0.9,
        created=TIME,
    )
    assert_fields(records["a"], vector=[1, 2], relations=[Relation("supersedes", "b")], importance=0.7)
    assert_fields(records["a"], metadata={"by": "Ana", "weights": {"b": 0.5}})
    assert_fields(records["b"], project=None, golden=False, vector=None)


def test_theo_in_chroma_is_distinguished_from_any_other_collection_of_documents(store, tmp_path):
    metadata = {
        "doc_type": "golden_rule",
        "doc_hash": "h",
        "namespace": "default",
        "created_at": TIME.isoformat(),
    }
    records = rescue_and_check(
        store, chroma_store(tmp_path / "a", "documents", {"a": ("Test first", metadata)}), "theo"
    )
    assert_fields(
        records["a"],
        kind="memory",
        golden=False,
        type="decision",
        confidence=0.9,
        created=TIME,
        vector=[1, 2],
    )
    records = rescue_and_check(
        store, chroma_store(tmp_path / "b", "documents", {"b": ("Other", {"a": 1})}), "chroma"
    )
    assert_fields(records["b"], kind="note", metadata={"a": 1})


@pytest.mark.parametrize(
    "tags", [{"tags": '["ops", "to do"]'}, {"tags": "ops, to do"}, {"tags_str": "ops,to do"}]
)
def test_memory_service_in_chroma_keeps_its_tags_however_they_were_written(store, tmp_path, tags):
    metadata = {"content_hash": "h", "type": "note", "timestamp": EPOCH, "ticket": 7} | tags
    source = chroma_store(tmp_path / "chroma_db", "memory_collection", {"h": ("Deploy", metadata)})
    record = rescue_and_check(store, source.parent, "mcp-memory-service")["h"]
    assert_fields(
        record, kind="memory", tags=["ops", "to do"], created=TIME, type="note", metadata={"ticket": 7}
    )
    assert [collection.chroma for collection in store.collections()] == [False]


def test_plain_keeps_a_known_tools_collection_as_it_is(store, tmp_path):
    metadata = {"content_hash": "h", "tags": "a,b"}
    source = chroma_store(tmp_path / "db", "memory_collection", {"h": ("Deploy", metadata)})
    assert_fields(rescue_and_check(store, source, "chroma", plain=True)["h"], kind="note", metadata=metadata)


def test_memory_service_skips_deleted_rows_and_default_confidence(store, tmp_path):
    rows = memory_rows(3)
    rows[0]["superseded_by"], rows[2]["deleted_at"] = "h1", EPOCH
    records = rescue_and_check(store, database(tmp_path / "any.db", memories=rows), "mcp-memory-service")
    assert list(records) == ["h0", "h1"]
    assert_fields(records["h1"], confidence=None, tags=["a", "b"], relations=[Relation("supersedes", "h0")])


def test_a_tools_damaged_database_is_salvaged_too(store, tmp_path):
    path = database(tmp_path / "sqlite_vec.db", memories=memory_rows(500))
    overwrite(path, 0, bytes(100))
    overwrite(path, 5 * 4096, bytes(4096))
    assert 450 < len(rescue_and_check(store, path, "mcp-memory-service", lost=True)) < 500


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_memory_service_backups_however_they_were_saved(store, tmp_path, encoding):
    row = {"id": "h", "document": "Café", "metadata": {"tags": "a", "timestamp": EPOCH}, "embedding": [1, 2]}
    text = json.dumps({"total_memories": 1, "memories": [row]}, indent=1, ensure_ascii=False)
    (tmp_path / "backup.json").write_text(text, encoding, newline="\r\n")
    record = rescue_and_check(store, tmp_path / "backup.json", "mcp-memory-service")["h"]
    assert_fields(record, text="Café", tags=["a"], created=TIME, vector=[1, 2])


def test_a_truncated_export_gives_its_complete_memories(store, tmp_path):
    text = json.dumps({"export_metadata": {"total_memories": 9}, "memories": memory_rows(9)})
    (tmp_path / "export.json").write_text(text[: text.index("Memory 7")])
    assert len(rescue_and_check(store, tmp_path / "export.json", "mcp-memory-service", lost=True)) == 7


def test_claude_mem_with_its_older_column_names(store, tmp_path):
    when = {"created_at_epoch": EPOCH * 1000}
    database(
        tmp_path / "claude-mem.db",
        sdk_sessions=[{"claude_session_id": "c", "sdk_session_id": "s", "project": "shop"}],
        observations=[{"id": 1, "title": "Cart", "facts": '["Use cents"]', "concepts": '["money"]'} | when],
        user_prompts=[{"claude_session_id": "c", "prompt_text": "Fix it"} | when],
        session_summaries=[{"sdk_session_id": "s", "learned": "Cents"} | when],
    )
    memory, session = rescue_and_check(store, tmp_path, "claude-mem").values()
    assert_fields(memory, kind="memory", text="Cart\n\n- Use cents", tags=["money"], created=TIME)
    assert_fields(
        session, kind="session", project="shop", text="## User\n\nFix it\n\n## Assistant\n\nLearned: Cents\n"
    )


def test_mempalace_joins_pieces_and_skips_its_bookkeeping(store, tmp_path):
    drawer = {"wing": "shop", "room": "ops", "parent_drawer_id": "d"}
    pieces = {f"d{n}": (f"{n};", drawer | {"chunk_index": n}) for n in (10, 2, 1)}
    chroma_store(tmp_path / "palace", "mempalace_drawers", pieces | {"r": ("x", {"room": "_registry"})})
    database(
        tmp_path / "knowledge_graph.sqlite3",
        entities=[{"id": "ana", "name": "Ana", "type": "person"}],
        triples=[{"id": "t", "subject": "ana", "predicate": "works_on", "object": "a_b", "valid_to": "2026"}],
    )
    records = rescue_and_check(store, tmp_path, "mempalace")
    assert list(records) == ["d", "ana", "t"]
    assert_fields(records["d"], text="1;2;10;", project="shop", tags=["ops"])
    assert_fields(records["t"], text="Ana works on a_b (until 2026)", tags=["ended"])
    assert_fields(records["ana"], kind="person")


def test_into_counts_the_skipped_rows_of_all_sources(store, tmp_path):
    for name in ("mempalace_drawers", "mempalace_closets"):
        chroma_store(tmp_path, name, {"r": ("x", {"room": "_registry"})})
    [row] = store.rescue(tmp_path, into="old", embed=False).collections
    assert row.skipped == 2


def test_mempalace_is_read_from_sqlite_too(store, tmp_path):
    row = {"collection_id": 1, "id": "d", "document": "Bees", "metadata_json": '{"wing": "garden"}'}
    row["embedding"] = array("f", [1, 2]).tobytes()
    database(
        tmp_path / "sqlite_exact.sqlite3",
        collections=[{"id": 1, "name": "mempalace_drawers"}],
        documents=[row],
    )
    assert_fields(rescue_and_check(store, tmp_path, "mempalace")["d"], project="garden", vector=[1, 2])


def test_lifeos_gives_memories_people_and_conversations(store, tmp_path):
    (data := tmp_path / "data").mkdir()
    memory = {"id": "m", "content": "Tea", "category": "preferences", "keywords": ["tea"], "is_active": True}
    (tmp_path / "memories.json").write_text(
        json.dumps({"memories": [memory, memory | {"id": "x", "is_active": False}]})
    )
    people = [{"id": "p", "canonical_name": "Ana", "emails": ["ana@example.org"]}]
    (data / "people_entities.json").write_text(json.dumps([*people, people[0] | {"id": "y", "hidden": True}]))
    messages = [
        {"conversation_id": "c", "role": "user", "content": "## Hello", "created_at": TIME.isoformat()}
    ]
    database(data / "conversations.db", conversations=[{"id": "c", "title": "Hi"}], messages=messages)
    database(data / "interactions.db", interactions=[{"id": "i", "person_id": "p", "title": "Lunch"}])
    records = rescue_and_check(store, tmp_path, "lifeos")
    assert list(records) == ["m", "p", "c", "i"]
    assert_fields(records["m"], kind="memory", type="preferences", tags=["tea"])
    assert_fields(records["p"], kind="person", text="Ana\nEmails: ana@example.org")
    assert_fields(records["c"], kind="session", title="Hi", text="## User\n\n\\## Hello\n", created=TIME)


def test_thehook_gives_sessions_and_lessons_that_await_approval(store, tmp_path):
    (folder := tmp_path / ".thehook" / "sessions").mkdir(parents=True)
    body = "## SUMMARY\nFixed the cart.\n\n## DECISIONS\n- Use cents\n\n## GOTCHAS\nNone this session.\n"
    (folder / "a.md").write_text(f"---\nsession_id: 00123\ntimestamp: {TIME.isoformat()}\n---\n{body}")
    (folder / "b.md").write_text("## SUMMARY\nExtraction timeout.")
    session, lesson = rescue_and_check(store, tmp_path, "thehook").values()
    assert_fields(session, kind="session", created=TIME, metadata={"session_id": "00123"})
    assert_fields(lesson, text="Use cents", type="decision", origin="file", project=str(tmp_path))


def test_basic_memory_gives_notes_and_their_observations(store, tmp_path):
    lines = [
        "- [method] Pour over #brew",
        "- [x] Done",
        '- "goes with" [[Cake]]',
        "See [[Nothing]].",
        "```",
        "- [a] b",
    ]
    (tmp_path / "coffee.md").write_text("---\ntype: note\npermalink: c\ntags: a, b\n---\n" + "\n".join(lines))
    (tmp_path / "z.md").write_text("---\ntitle: Cake\npermalink: food/cake\n---\nLemon")
    note, observation, _ = rescue_and_check(store, tmp_path, "basic-memory").values()
    assert_fields(
        note, id="c", tags=["a", "b"], relations=[("goes with", "food/cake"), ("links_to", "Nothing")]
    )
    assert_fields(
        observation, text="Pour over", type="method", tags=["brew"], relations=[("relates_to", "c")]
    )


def test_the_reference_server_with_an_incomplete_line(store, tmp_path):
    ana = {"type": "entity", "name": "Ana", "entityType": "person", "observations": ["Keeps bees, and hens"]}
    link = {"type": "relation", "from": "Ana", "to": "Shop", "relationType": "runs"}
    (tmp_path / "memory.jsonl").write_text(f'{json.dumps(ana)}\n{{"type": "ent\n{json.dumps(link)}')
    person, memory = rescue_and_check(store, tmp_path, "mcp-memory", lost=True).values()
    assert_fields(person, id="Ana", kind="person", relations=[("runs", "Shop")])
    assert_fields(memory, kind="memory", text="Ana: Keeps bees, and hens")


def test_an_invalid_value_is_dropped_and_its_record_is_kept(store, tmp_path):
    rows = memory_rows(3)
    rows[0]["embedding"], rows[1]["embedding"], rows[2]["embedding"] = [1, 2], [1, 2, 3], [float("nan"), 1]
    rows[0]["metadata"] = {"bad": float("inf"), "good": 1}
    (tmp_path / "a.json").write_text(json.dumps({"export_metadata": {}, "memories": rows}))
    report = store.rescue(tmp_path / "a.json", embed=False)
    assert (report.records, report.vectors, report.collections[0].lost_vectors) == (3, 1, 2)
    assert_fields(store.get("h0"), metadata={"good": 1}, vector=[1, 2])


def test_an_entity_without_a_name_is_reported(store, tmp_path):
    (tmp_path / "memory.jsonl").write_text('{"type": "entity", "entityType": "x", "observations": ["Tea"]}')
    assert rescue_and_check(store, tmp_path / "memory.jsonl", "mcp-memory", lost=True) == {}
