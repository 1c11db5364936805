"""What the server itself refuses, whatever client a login uses."""

import pytest

import perdure

psycopg = pytest.importorskip("psycopg")

EVAS, BOBS, RULE = (f"(SELECT key FROM records WHERE id = '{id}')" for id in ("evas", "bobs", "rule"))
PASSAGE = f"(SELECT min(key) FROM passages WHERE record = {EVAS})"
PARTS = ("texts", "fields", "relations", "passages", "words", "lengths")


def copy(table, where, **changes):
    """Insert a row like a stored one."""
    values = ", ".join(f"{name} = {value}" for name, value in changes.items())
    return f"""CREATE TEMPORARY TABLE one ON COMMIT DROP AS SELECT * FROM {table} WHERE {where} LIMIT 1;
        UPDATE one SET {values}; INSERT INTO {table} SELECT * FROM one"""


def edit(column, old, new):
    return f"convert_to(replace(convert_from({column}, 'UTF8'), '{old}', '{new}'), 'UTF8')"


def edit_memory(id, old, new):
    return f"UPDATE records SET memory = {edit('memory', old, new)} WHERE id = '{id}'"


def copy_own(**changes):
    return copy("records", "id = 'bobs'", **{"key": 9000, "id": "'new'"} | changes)


REFUSED_TO_BOB = [
    "DELETE FROM records WHERE id = 'evas'",
    "UPDATE records SET title = 'x' WHERE id = 'evas'",
    "UPDATE records SET author = 'bob@bob-laptop' WHERE id = 'evas'",
    "UPDATE records SET author = 'eva@eva-laptop' WHERE id = 'bobs'",
    "TRUNCATE records",
    "ALTER TABLE records DISABLE TRIGGER USER",
    copy_own(author="'eva@eva-laptop'"),
    copy_own(author="'nobody@bob-laptop'"),
    copy_own(author="'bob@eva-laptop'"),
    copy_own(author="NULL"),
    copy_own(id="'eva-laptop:/notes/new.md'"),
    copy_own(source="'eva-laptop:/notes/new.md'"),
    # Golden rules
    edit_memory("bobs", '"golden":false', '"golden":true'),
    edit_memory("bobs", '"golden":false', '"golden": 1'),
    edit_memory("bobs", '"relations":[]', '"relations":[{"type":"supersedes","target":"rule"}]'),
    edit_memory("rule", '"confidence":0.3', '"confidence":0'),
    f"INSERT INTO relations VALUES ({BOBS}, 'supersedes', 'rule')",
    f"INSERT INTO relations VALUES ({BOBS}, 'contradicts', 'rule')",
    "DELETE FROM records WHERE id = 'rule'",
    # Feedback is no way to edit
    edit_memory("evas", '"importance":0.5', '"importance":0'),
    edit_memory("evas", '"confidence":0.4', '"confidence":7'),
    edit_memory("evas", '"confidence":0.4', '"confidence":0.4,"importance":0,"importance":0.5'),
    # The parts of a record
    *(f"DELETE FROM {table} WHERE record = {EVAS}" for table in PARTS),
    *(f"UPDATE {table} SET record = {BOBS} WHERE record = {EVAS}" for table in ("fields", "passages")),
    f"UPDATE texts SET text = 'x' WHERE record = {RULE}",
    f"INSERT INTO texts VALUES ({EVAS}, 1, 0, ' Or not.')",
    "INSERT INTO texts VALUES (9000, 1, 0, ' Or not.')",
    f"{copy_own()}; INSERT INTO texts VALUES (9000, 1, 0, ' Or not.'); DELETE FROM records WHERE key = 9000",
    f"INSERT INTO relations VALUES ({EVAS}, 'supersedes', 'bobs')",
    f"INSERT INTO symbols VALUES ({EVAS}, '', '')",
    f"INSERT INTO stale VALUES ({EVAS})",
    copy("words", f"record = {BOBS}", passage=PASSAGE),
    "CREATE TEMPORARY TABLE members AS SELECT 'bob'::name login, 'admin' AS role; DELETE FROM texts",
    # Vectors
    "DELETE FROM vectors WHERE space = (SELECT model_space FROM state)",
    "DELETE FROM vectors WHERE space != (SELECT model_space FROM state)",
    "UPDATE vectors SET vector = vector + vector",
    f"INSERT INTO vectors SELECT collection, key, 0, '[1,2]' FROM records WHERE key = {EVAS}",
    "DELETE FROM backlog",
    "UPDATE backlog SET until = now() + interval '1 year'",
    "UPDATE state SET model_space = model_space + 1",
    "UPDATE state SET model = NULL",
    "UPDATE state SET format = 2",
    "DELETE FROM state",
    # Numbers that would overflow for everybody, stop the indexing, or outlast a purge
    *(f"UPDATE state SET {column} = {2**63 - 1}" for column in ("change", "edition", "last_space")),
    "UPDATE state SET loaded = 'infinity'",
    "UPDATE records SET change = change + 1000 WHERE id = 'evas'",
    copy_own(change=1000),
    "DELETE FROM receipts",
    "UPDATE counters SET change = 0",
    # Versions and collections
    copy("versions", "id = 'evas'", place=99),
    copy("versions", "id = 'evas'", place=99, record=edit("record", "eva@eva", "bob@bob")),
    "UPDATE versions SET replaced = 0",
    "DELETE FROM collections",
    "UPDATE collections SET name = 'other' WHERE name = 'papers'",
    f"UPDATE collections SET settings = {edit('settings', 'cosine', 'l2')}",
    # State
    "DELETE FROM marks WHERE topic = 'file'",
    "INSERT INTO marks VALUES ('root', 'eva-laptop:/home', '[]')",
    "INSERT INTO marks VALUES ('shared', 'eva-laptop:/mail', 'true')",
    "DELETE FROM marks WHERE topic = 'tombstone' AND length(name) = 32",
    "INSERT INTO marks VALUES ('short name', 'web', '\"example.com/other\"')",
    "INSERT INTO marks VALUES ('learnt from', 'my-session evas', '[\"default\",false]')",
    "INSERT INTO marks VALUES ('upgrade', 'due', 'true')",
    "INSERT INTO purges VALUES (99, '[]', '{}')",
    "INSERT INTO backups VALUES ('eva-laptop', '/x', now())",
    "INSERT INTO members VALUES ('visitor', 'admin')",
    "INSERT INTO machines VALUES ('next', 'eva')",
    "SELECT set_role('bob', 'admin')",
    "SELECT drop_vector_indexes()",
]
WITHOUT_EFFECT_FOR_BOB = [
    "DELETE FROM versions",
    "UPDATE marks SET value = '\"lifted\"' WHERE topic = 'tombstone' AND length(name) = 32",
    "UPDATE members SET role = 'admin'",
    "UPDATE machines SET login = 'bob'",
    "DELETE FROM backups",
]


@pytest.fixture
def filled(team, notes):
    (notes / "bees.md").write_text("A bee makes honey.")
    team.open("amy").remember("Never push to main.", id="rule", golden=True)
    team.open("bob").remember("Tax is due in May.", id="bobs")
    eva = team.open("eva")
    eva.remember("Ferns like light.", id="evas")
    eva.remember("Ferns like shade.", id="evas", tags=["plants"], project="web")
    eva.relate("evas", "relates_to", "bobs")
    eva.feedback("evas", success=True)
    eva.put([perdure.Record(id="paper", vector=[1, 2], collection="papers")])
    eva.forget(eva.remember("The key is under the mat.").id)
    eva.index(notes)
    eva.remember("This one waits for its vector.")
    eva.backup()
    return team


def list_allowed(team, login, statements):
    allowed = []
    for statement in statements:
        try:
            team.sql(login, f"{statement}; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK")
            allowed.append(statement)
        except psycopg.errors.InsufficientPrivilege:
            pass
    return allowed


def test_a_member_changes_nothing_of_a_colleagues(filled):
    assert list_allowed(filled, "bob", REFUSED_TO_BOB) == []
    for statement in WITHOUT_EFFECT_FOR_BOB:
        assert (filled.sql("bob", statement), statement) == (0, statement)
    assert filled.sql("bob", edit_memory("evas", '"confidence":0.4', '"confidence":0.25')) == 1
    assert filled.sql("bob", "UPDATE records SET title = 'Tax' WHERE id = 'bobs'") == 1
    assert filled.sql("bob", copy_own()) == 1


def test_an_admin_changes_any_row_but_not_the_rules(filled):
    allowed = list_allowed(filled, "amy", REFUSED_TO_BOB)
    assert [one for one in REFUSED_TO_BOB if one not in allowed] == [
        "TRUNCATE records",
        "ALTER TABLE records DISABLE TRIGGER USER",
        "INSERT INTO members VALUES ('visitor', 'admin')",
    ]


def test_a_reader_writes_no_table_and_a_stranger_reads_none(filled):
    tables = [
        name for (name,) in filled.sql("rex", "SELECT tablename FROM pg_tables WHERE schemaname = 'perdure'")
    ]
    reads = [f"SELECT FROM perdure.{table}" for table in tables]
    writes = [
        f"{verb} {table} {rest}"
        for table in tables
        for verb, rest in (("DELETE FROM", ""), ("INSERT INTO", "DEFAULT VALUES"))
    ]
    assert list_allowed(filled, "rex", reads + writes) == reads
    assert filled.sql("rex", "SELECT hold_machine('next')") == [(False,)]
    assert list_allowed(filled, "visitor", reads) == []
    filled.open("amy").revoke("rex")
    assert list_allowed(filled, "rex", reads) == []


def test_every_role_gets_the_owners_plans(filled):
    reads = [
        "SELECT * FROM records WHERE short(id) = short('evas')",
        "SELECT * FROM marks WHERE short(topic) = short('root') AND short(name) = short('x')",
        "SELECT * FROM words WHERE tokens(context, body) && ARRAY['fern']",
        "SELECT * FROM backlog WHERE passage = 1",
    ]
    writes = [one.replace("SELECT *", "DELETE") for one in reads]
    for login, statements in (("rex", reads), ("bob", reads + writes)):
        for statement in statements:
            explain = f"SET LOCAL enable_seqscan = off; EXPLAIN (COSTS OFF) {statement}"
            assert filled.sql(login, explain) == filled.sql("team", explain)
            assert "Index" in str(filled.sql(login, explain))
