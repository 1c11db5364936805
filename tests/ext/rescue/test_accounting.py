"""A rescue says that nothing was lost only if every file, table and value of the source is accounted for."""

import json
import random
from contextlib import closing, suppress

import apsw
import chromadb
import pytest

from perdure import NotFound, Relation
from perdure._ext.rescue import source_files
from tests.support.rescue import PAGE, SECTOR, SQLITE, overwrite, read
from tests.support.rescue_tools import (
    EPOCH,
    assert_fields,
    chroma_store,
    database,
    memory_rows,
    rescue_and_check,
)

LONG = "START " + "a long line of text " * 90 + "END"
DRAWER = {"wing": "shop", "room": "ops", "filed_at": "2026-01-01T00:00:00"}
GRAPH = {
    "entities": [{"id": "ana", "name": "Ana"}],
    "triples": [{"id": "t", "subject": "ana", "predicate": "keeps", "object": "bees"}],
}
CLAUDE_MEM = {
    "sdk_sessions": [{"content_session_id": "s", "memory_session_id": "m"}],
    "observations": [{"id": 1, "title": "Cart"}],
}
THEO = {
    "memories": [{"id": "a", "content": "Rebase", "namespace": "global"}],
    "edges": [{"source_id": "a", "target_id": "a", "edge_type": "relates_to"}],
}


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    return folder


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def zero_a_sector(path):
    """Damage the middle of LONG, which SQLite's own check cannot see."""
    overwrite(path, (path.read_bytes().index(b"START ") // SECTOR + 1) * SECTOR, bytes(SECTOR))


def rescue_losses(store, source):
    report = store.rescue(source, embed=False)
    assert report.lost, report
    return "\n".join(report.problems)


@pytest.mark.parametrize(
    ("tables", "place"),
    [
        (CLAUDE_MEM | {"observations": [{"title": "Cart", "narrative": LONG}]}, "observations.narrative"),
        (CLAUDE_MEM | {"user_prompts": [{"prompt_text": LONG}]}, "user_prompts.prompt_text"),
        ({"memories": [memory_rows(1)[0] | {"metadata": json.dumps({"why": LONG})}]}, "memories.metadata"),
        (THEO | {"validation_events": [{"memory_id": "a", "context": LONG}]}, "validation_events.context"),
        (GRAPH | {"entities": [{"id": "ana", "name": "Ana", "properties": LONG}]}, "entities.properties"),
    ],
)
def test_a_partly_zeroed_value_is_reported(store, source, tables, place):
    zero_a_sector(path := database(source / "any.db", **tables))
    assert place in rescue_losses(store, path)


def test_a_partly_zeroed_value_of_a_chroma_collection_is_reported(store, source):
    with chromadb.PersistentClient(str(source), chromadb.Settings(anonymized_telemetry=False)) as client:
        client.create_collection("notes", metadata={"about": LONG}, embedding_function=None)
    zero_a_sector(source / SQLITE)
    assert "collection_metadata.str_value" in rescue_losses(store, source)


def test_a_chroma_id_whose_two_copies_differ_is_reported(store, source):
    chroma_store(source, "notes", {"first-id": ("One", {"a": 1}), "other": ("Two", {"a": 2})})
    with closing(apsw.Connection(str(source / SQLITE))) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'embeddings'")
    data = (source / SQLITE).read_bytes()
    overwrite(source / SQLITE, data.index(b"first-id", (page - 1) * PAGE), b"x")
    assert "embeddings.embedding_id" in rescue_losses(store, source)


def test_rows_that_survive_only_in_an_index_are_reported(store, source):
    prompts = [{"content_session_id": "s", "prompt_text": f"Prompt {n} " * 20} for n in range(100)]
    path = database(source / "claude-mem.db", **CLAUDE_MEM, user_prompts=prompts)
    with closing(apsw.Connection(str(path))) as db:
        db.execute("CREATE INDEX by_session ON user_prompts(content_session_id)")
    overwrite(path, path.read_bytes().index(b"Prompt 50 ") // PAGE * PAGE, bytes(PAGE))
    assert "user_prompts" in rescue_losses(store, path)


def test_zeros_in_a_markdown_note_are_reported(store, source):
    write(source / "a.md", f"---\ntype: note\npermalink: a\n---\n{LONG}")
    zero_a_sector(source / "a.md")
    assert "a.md" in rescue_losses(store, source)


@pytest.mark.parametrize("tables", [CLAUDE_MEM, THEO, GRAPH, {"memories": memory_rows(1)}])
def test_an_unknown_table_is_reported_unless_it_is_empty(store, source, tables):
    path = database(source / "any.db", **tables, diary=[{"entry": "One"}, {"entry": "Two"}])
    assert "table diary in any.db was not imported (2 rows)" in rescue_losses(store, path)
    with closing(apsw.Connection(str(path))) as db:
        db.execute("DELETE FROM diary")
    assert not store.rescue(path, embed=False).lost


def test_an_unknown_table_in_chroma_is_reported(store, source):
    chroma_store(source, "notes", {"a": ("One", {"a": 1})})
    database(source / SQLITE, diary=[{"entry": "One"}])
    assert "diary" in rescue_losses(store, source)


def test_an_unknown_part_of_a_json_export_is_reported(store, source):
    write(source / "a.json", json.dumps({"export_metadata": {}, "memories": [], "diary": [{"a": 1}]}))
    assert "diary" in rescue_losses(store, source / "a.json")


def test_indexes_logs_and_settings_are_not_reported_as_lost(store, source):
    derived = {name: [{"a": 1}] for name in ("observations_fts_data", "schema_versions", "tool_uses")}
    database(source / "claude-mem.db", **CLAUDE_MEM, **derived, pending_messages=[{"status": "processed"}])
    chroma_store(source / "chroma", "cm__claude-mem", {"a": ("Cart", {"a": 1})})
    for name in ("settings.json", "logs/today.txt", "worker.pid", ".DS_Store"):
        write(source / name)
    assert len(rescue_and_check(store, source, "claude-mem")) == 1


def test_messages_that_claude_mem_has_not_processed_are_reported(store, source):
    database(source / "claude-mem.db", **CLAUDE_MEM, pending_messages=[{"status": "pending"}])
    assert "pending_messages" in rescue_losses(store, source)


def test_unread_files_are_named_and_the_command_exits_1(cli, source):
    database(source / "theo.db", **THEO)
    chroma_store(source / "chroma_db", "documents", {"old": ("From before the move", {"a": 1})})
    write(source / "plans" / "may.txt")
    code, out, _ = cli("rescue", source, "--no-embed")
    assert code == 1 and "Nothing was lost" not in out
    assert f"{source}/chroma_db" in out and f"{source}/plans/may.txt" in out


def test_an_unread_file_does_not_stop_a_second_run_from_taking_changes(store, source):
    path = database(source / "theo.db", **THEO, diary=[{"entry": "One"}])
    store.rescue(source, embed=False)
    with closing(apsw.Connection(str(path))) as db:
        db.execute("UPDATE memories SET content = 'Merge'")
    store.rescue(source, embed=False)
    assert store.get("a").text == "Merge"


def test_a_checkouts_own_files_are_not_part_of_its_store(store, source):
    write(source / "main.py")
    write(source / ".thehook" / "sessions" / "a.md", "## SUMMARY\nFixed the cart.")
    rescue_and_check(store, source, "thehook")
    write(source / ".thehook" / "plans" / "b.md")
    assert "b.md" in rescue_losses(store, source)


def test_an_attachment_in_basic_memory_is_reported(store, source):
    write(source / "a.md", "---\ntype: note\npermalink: a\n---\nSee the plan.")
    write(source / ".obsidian" / "app.json")
    rescue_and_check(store, source, "basic-memory")
    write(source / "plan.pdf")
    assert "plan.pdf" in rescue_losses(store, source)


def test_values_of_an_unexpected_type_are_kept(store, source):
    row = memory_rows(1)[0] | {"metadata": '{"cut": "sho', "photo": b"\x01\x02"}
    record = rescue_and_check(store, database(source / "any.db", memories=[row]), "mcp-memory-service")["h0"]
    assert_fields(record, metadata={"metadata": '{"cut": "sho', "photo": "AQI="})


def test_claude_mem_keeps_every_text_of_a_row(store, source):
    database(
        source / "claude-mem.db",
        sdk_sessions=[{"content_session_id": "s", "memory_session_id": "m", "user_prompt": "Fix it"}],
        observations=[{"id": 1, "narrative": "Cents", "text": "Older"}, {"id": 2, "subtitle": "Alone"}],
        session_summaries=[{"memory_session_id": "m", "files_edited": '["cart.py"]'}],
    )
    texts = "".join(record.text for record in rescue_and_check(store, source, "claude-mem").values())
    assert all(words in texts for words in ("Cents", "Older", "Alone", "Fix it", "cart.py"))


@pytest.mark.parametrize("named", [".mempalace", ".config/mempalace"])
def test_mempalace_is_read_from_both_of_its_folders(cli, store, home, monkeypatch, named):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    chroma_store(home / ".config/mempalace/palace", "mempalace_drawers", {"d": ("Deploy", DRAWER)})
    write(home / ".mempalace" / "identity.txt", "I am Ana's assistant.")
    write(home / ".mempalace" / "hook_state" / "count")
    database(home / ".mempalace" / "knowledge_graph.sqlite3", **GRAPH)
    assert str(home / named) in [one["path"] for one in cli.json("rescue")["stores"]]
    assert rescue_and_check(store, home / named, "mempalace").keys() == {"d", "ana", "t", "identity.txt"}


def test_the_palace_that_the_settings_name_is_read_but_not_for_a_copy(store, home, source, tmp_path):
    palace = chroma_store(tmp_path / "elsewhere", "renamed", {"d": ("Deploy", DRAWER)})
    for folder in (source, home / ".mempalace"):
        write(folder / "config.json", json.dumps({"palace_path": str(palace)}))
        database(folder / "knowledge_graph.sqlite3", **GRAPH)
    assert str(palace) in rescue_losses(store, source)
    assert_fields(rescue_and_check(store, home / ".mempalace", "mempalace")["d"], project="shop")


@pytest.mark.parametrize("named", [".", "palace"])
def test_the_graph_and_events_inside_a_palace_are_read(store, source, named):
    palace = chroma_store(source / "palace", "mempalace_drawers", {"d": ("Deploy", DRAWER)})
    database(palace / "knowledge_graph.sqlite3", **GRAPH)
    database(palace / "logstream.sqlite3", events=[{"id": "e", "from_agent": "a", "body": "Tests pass"}])
    texts = {record.text for record in rescue_and_check(store, source / named, "mempalace").values()}
    assert texts == {"Deploy", "Ana", "Ana keeps bees", "Tests pass"}


def test_a_long_diary_entry_of_mempalace_is_joined(store, source):
    pieces = {f"e{n}": (f"{n};", DRAWER | {"parent_entry_id": "e", "chunk_index": n}) for n in (1, 0)}
    [entry] = rescue_and_check(store, chroma_store(source, "mempalace_drawers", pieces), "mempalace").values()
    assert_fields(entry, id="e", text="0;1;", metadata={})


@pytest.mark.parametrize("people_in", ["crm.db", "people_entities.json", "both"])
def test_lifeos_facts_become_memories_about_their_people(store, source, people_in):
    people = [
        {"id": "p", "canonical_name": "Ana", "emails": '["ana@example.org"]'},
        {"id": "x", "canonical_name": "Bo", "hidden": 1},
    ]
    fact = {"id": "f", "person_id": "p", "category": "family", "key": "dog_name", "value": "Rex"}
    tables = {"person_facts": [fact | {"source_quote": "Rex barks"}, fact | {"id": "g", "person_id": "x"}]}
    (data := source / "data").mkdir()
    if people_in != "crm.db":
        write(data / "people_entities.json", json.dumps(people))
    if people_in != "people_entities.json":
        tables["person_entities"] = people
    database(data / "crm.db", **tables)
    records = rescue_and_check(store, source, "lifeos")
    assert records.keys() == {"p", "f"}
    assert_fields(records["p"], text="Ana\nEmails: ana@example.org")
    assert_fields(
        records["f"], kind="memory", text="Ana: dog name: Rex", relations=[Relation("relates_to", "p")]
    )
    assert records["f"].metadata["source_quote"] == "Rex barks"


def test_theos_transcriptions_traces_and_queued_writes_are_imported(store, home):
    (home / ".theo").mkdir()
    database(
        home / ".theo" / "theo.db",
        **THEO,
        transcriptions=[{"id": "t", "full_text": "Spoken words", "created_at": EPOCH}],
        traces=[{"commit_sha": "abc", "conversation_url": "file:///a"}],
    )
    (queue := home / ".claude/hooks/data").mkdir(parents=True)
    rows = [{"content": "Waiting", "embedded": 0}, {"content": "Stored, then deleted", "embedded": 1}]
    database(queue / "queue.db", store_queue=rows)
    texts = {record.text for record in rescue_and_check(store, home / ".theo", "theo").values()}
    assert texts == {"Rebase", "Spoken words", "commit_sha: abc\nconversation_url: file:///a", "Waiting"}


def memory_service(folder, form, rows):
    if form == "sqlite":
        rows = [row | {"metadata": json.dumps(row.get("metadata", {}))} for row in rows]
        return database(folder / "sqlite_vec.db", memories=rows)
    if form == "json":
        write(folder / "export.json", json.dumps({"export_metadata": {}, "memories": rows}))
        return folder / "export.json"
    records = {
        row["content_hash"]: (row["content"], {"content_hash": row["content_hash"]} | row.get("metadata", {}))
        for row in rows
    }
    return chroma_store(folder, "memory_collection", records)


@pytest.mark.parametrize("form", ["sqlite", "json", "chroma"])
def test_a_memory_that_was_superseded_in_its_metadata_stays_hidden(store, source, form):
    rows = memory_rows(3)
    rows[1]["metadata"], rows[2]["metadata"] = {"superseded_by": "h0"}, {"superseded_by": "deleted"}
    path = memory_service(source, form, rows)
    assert rescue_and_check(store, path, "mcp-memory-service").keys() == {"h0", "h1"}
    assert [hit.id for hit in store.search("Memory", mode="keyword")] == ["h0"]
    assert "h2" in rescue_and_check(store, path, "mcp-memory-service", unverified=True)


def test_superseding_passes_through_a_deleted_version(store, source):
    rows = memory_rows(3)
    rows[0]["superseded_by"], rows[1]["superseded_by"], rows[1]["deleted_at"] = "h1", "h2", EPOCH
    records = rescue_and_check(store, memory_service(source, "sqlite", rows), "mcp-memory-service")
    assert_fields(records["h2"], relations=[Relation("supersedes", "h0")])


def test_a_tools_own_files_are_not_reported_as_lost_with_plain(store, source):
    chroma_store(source, "mempalace_drawers", {"d": ("Deploy", DRAWER)})
    write(source / "mempalace_embedder.json")
    rescue_and_check(store, source, "chroma", plain=True)


def test_lifeos_memories_without_the_data_folder_give_a_warning(store, source):
    write(source / "memories.json", json.dumps({"memories": [{"content": "Tea", "category": "facts"}]}))
    assert "data/" in store.rescue(source, embed=False).warnings[0]


@pytest.mark.parametrize("noise", [False, True])
def test_damage_to_any_sector_is_recovered_or_reported(source, monkeypatch, noise):
    monkeypatch.setattr(source_files, "_QUIET_SECONDS", 0)
    path = database(
        source / "claude-mem.db",
        sdk_sessions=[{"content_session_id": f"s{n}", "project": f"shop {n}" * 9} for n in range(9)],
        observations=[{"id": n, "title": f"Title {n}", "narrative": LONG * (n % 4)} for n in range(9)],
        user_prompts=[{"content_session_id": f"s{n}", "prompt_text": LONG[: 200 * n]} for n in range(9)],
    )
    with closing(apsw.Connection(str(path))) as db:
        db.execute(
            "CREATE INDEX a ON observations(title); CREATE INDEX b ON user_prompts(content_session_id)"
        )
    original, (expected, _) = path.read_bytes(), read(path)
    rng = random.Random(0)
    for offset in range(0, len(original), SECTOR):
        path.write_bytes(original)
        overwrite(path, offset, rng.randbytes(SECTOR) if noise else bytes(SECTOR))
        with suppress(NotFound):
            records, job = read(path)
            assert job.losses or records == expected, offset
