"""What scripts and people rely on: JSON shapes, exit codes, and what reaches a terminal."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime

import pytest

import perdure
from perdure import Record
from tests.support.cli import COMMAND

RECORD = {"id", "collection", "kind", "text", "title", "tags", "metadata", "source", "project", "created"}
HIT = {"id", "collection", "kind", "title", "text", "score", "source", "lines", "tags", "metadata"}
CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\x7f\u202e"


@pytest.fixture
def bees(notes, monkeypatch):
    """The working folder, with one note and one file that cannot be read."""
    (notes / "bees.md").write_text("# Bees\n\nIntro.\n\n## Harvest\n\nTake the honey in August.\n")
    (notes / "junk.md").write_bytes(b"\0\1\2\3" * 100)
    monkeypatch.chdir(notes)
    return notes / "bees.md"


def test_the_commands_for_files_print_their_json(cli, bees, notes):
    report = cli.json("index", ".", "--no-embed")
    assert [report[name] for name in ("added", "updated", "removed", "unchanged")] == [1, 0, 0, 0]
    [skipped] = report["skipped"]
    assert skipped["path"] == str(notes / "junk.md") and skipped["reason"]
    status = cli.json("status")
    assert (status["records"], status["kinds"]) == (1, {"note": 1}) and status["model"]
    assert status["pending"] == report["pending"] > 0

    found = cli.json("search", "honey", "--mode", "keyword")
    [hit] = found["hits"]
    assert hit.keys() >= HIT and (hit["source"], hit["lines"]) == (str(bees), [5, 7])
    assert found["pending"] == report["pending"]
    assert cli.json("index")["pending"] == 0

    assert [(root["path"], root["files"]) for root in cli.json("roots")["roots"]] == [(str(notes), 1)]
    assert cli.json("get", "bees.md")["text"] == bees.read_text()
    assert cli.json("forget", "bees.md") == {"forgotten": 1}
    assert cli.json("undo", "bees.md")["restored"] == 1
    assert cli.json("roots", "--remove", ".")["roots"] == cli.json("list")["records"] == []


def test_the_commands_for_records_print_their_json(cli, tmp_path):
    memory = cli.json("remember", "-", "--tag", "a", "--tag", "b", stdin="café\n")
    assert memory.pop("similar") == memory.pop("contradicts") == []
    assert memory.keys() >= RECORD and (memory["text"], memory["tags"]) == ("café", ["a", "b"])
    assert "T" in memory["updated"] and datetime.fromisoformat(memory["updated"]).tzinfo
    assert cli.json("remember", "revised", "--id", memory["id"])["text"] == "revised"
    assert cli.json("undo", memory["id"][:6])["restored"] == 1
    assert cli.json("get", memory["id"]) == memory
    assert cli.json("list", "--tag", "a", "--kind", "memory", "--since", "yesterday")["records"] == [memory]
    assert cli.json("list", "--until", "2020-01-01")["records"] == []

    assert cli.json("export", tmp_path / "out.jsonl") == {"records": 1}
    assert cli("export").out == (tmp_path / "out.jsonl").read_text()
    report = cli.json("import", "-", "--store", tmp_path / "other", stdin=cli("export").out + "{\n", code=1)
    assert report["imported"] == 1 and [line["line"] for line in report["rejected"]] == [3]


def test_an_id_may_be_shortened_while_it_stays_unique(cli, store):
    store.put(Record(id, "x") for id in ("ab", "abc1", "abd2"))
    assert [cli.json("get", start)["id"] for start in ("ab", "abc")] == ["ab", "abc1"]
    assert "ambiguous" in cli("forget", "a").err
    assert cli("forget", "abc", "nothing").code == 1
    assert store.count() == 3
    assert cli.json("forget", "abd") == {"forgotten": 1}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (2, "frobnicate"),
        (2, "search"),
        (2, "search x --limit lots"),
        (2, "search x --limit 0"),
        (2, "search x --lim 3"),
        (2, "search ( --mode regex"),
        (2, "list --since soon"),
        (2, "list --where {"),
        (2, "list --where null"),
        (2, "remember -"),
        (2, "remember x --metadata [1]"),
        (2, "capture pause ."),
        (2, "remember \udcff"),
        (2, "index --collection c"),
        (1, "get absent"),
        (1, "forget absent"),
        (1, "undo absent"),
        (1, "index absent"),
        (1, "search x absent"),
        (1, "import absent"),
        (1, "roots --remove absent"),
    ],
)
def test_a_failure_is_one_sentence_and_an_exit_code(cli, code, words):
    result = cli(*words.split())
    assert (result.code, result.out) == (code, "")
    assert re.fullmatch(r"perdure: .+\.\n", result.err)
    assert list(cli.json(*words.split(), code=code)) == ["error"]


def test_no_hits_is_success(cli):
    cli("remember", "amber")
    assert cli("search", "birch", "--mode", "keyword")[:2] == (0, "")


def test_a_memory_takes_a_title_and_metadata_and_a_superseded_one_can_be_found(cli):
    old = cli.json("remember", "amber", "--title", "Stone", "--metadata", '{"year": 2024}')
    new = cli.json("remember", "amber again", "--supersedes", old["id"])
    assert [one["title"] for one in cli.json("list", "--where", '{"year": 2024}')["records"]] == ["Stone"]
    rest = cli.json("list", "--offset", "1")
    assert ([one["id"] for one in rest["records"]], rest["total"]) == ([new["id"]], 2)
    assert [len(cli.json("search", "amber", *flag)["hits"]) for flag in ([], ["--superseded"])] == [1, 2]


def test_memories_are_listed_by_type_rank_or_need_of_review(cli, store):
    store.put([Record("note", "amber"), Record("filed", "birch", kind="memory", origin="file")])
    store.remember("cedar", id="rule", type="decision", golden=True)
    store.remember("daisy", id="choice", type="decision", tags=["a"])

    def listed(*words):
        return [one["id"] for one in cli.json("list", *words)["records"]]

    assert listed("--type", "decision") == ["choice", "rule"]
    assert listed("--type", "decision", "--tag", "a") == ["choice"]
    assert listed("--type", "decision", "--offset", "1") == listed("--golden") == ["rule"]
    assert listed("--review") == ["filed"]
    for wrong in ("--kind note", "--limit -1", "--offset -1", "--review"):
        assert cli("list", "--golden", *wrong.split()).code == 2


def test_get_takes_a_place_as_search_prints_it(cli, store, bees):
    cli("index", ".", "--no-embed")
    place = cli("search", "honey", "--mode", "keyword").out.split()[0]
    assert place.startswith("bees.md:") and cli.json("get", place)["id"] == str(bees)
    store.put([Record("a", "amber"), Record("a:1", "birch")])
    assert cli.json("get", "a:1")["text"] == "birch"


def test_index_says_what_it_left_pending(cli, bees):
    assert "passages pending" in cli("index", ".", "--no-embed").err
    assert "pending" not in cli("index").err


def test_a_collection_with_records_is_removed_only_by_force(cli, store):
    store.put([Record("a", "x", "papers", vector=[1, 2]), Record("b", "y")])
    assert "papers  1 record, 2 dimensions, cosine" in cli("collections").out
    assert cli("collections", "--remove", "papers").code == 1 and store.count() == 2
    left = cli.json("collections", "--remove", "papers", "--force")
    assert [(one["name"], one["records"]) for one in left["collections"]] == [("default", 1)]
    assert left["removed"] == store.count() == 1


def test_index_shows_progress_only_on_a_terminal(cli, bees):
    assert "reading files" in cli.terminal("index", ".")
    assert "reading files" not in cli("index", "--rebuild").err


def test_options_stand_before_after_or_between(cli, bees, tmp_path):
    other = tmp_path / "other"
    assert json.loads(cli("--store", other, "remember", "amber", "--json").out)["text"] == "amber"
    assert len(cli.json("list", "--store", other)["records"]) == 1
    assert cli.json("list")["records"] == []
    assert len(cli.json("search", "honey", "--limit", "1", "bees.md")["hits"]) == 1
    assert cli("remember", "--", "--json").out.startswith("Remembered")


def test_the_default_store_is_in_the_home_folder(cli, home, monkeypatch, tmp_path):
    monkeypatch.delenv("PERDURE_STORE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert cli.json("status")["store"] == str(home.resolve() / ".perdure")


def test_hits_read_like_ripgreps_and_have_colour_only_on_a_terminal(cli, bees):
    words = ("search", "honey", ".", "--mode", "keyword")
    plain = cli(*words).out
    assert plain.startswith("bees.md:7 ") and "Take the honey in August." in plain and "\x1b" not in plain
    assert cli("search", "hon+ey", "--mode", "regex").out == "bees.md:7:Take the honey in August.\n"
    assert "the \x1b[1;31mhoney\x1b[0m in" in cli.terminal(*words)
    assert cli.terminal(*words, NO_COLOR="1") == plain


def test_a_long_line_is_shown_around_its_match(cli):
    cli("remember", "很长的句子" * 30 + "检查日志" + "很长的句子" * 5)
    cli("remember", "x" * 5000 + " needle " + "y" * 5000)
    assert "检查日志" in cli("search", "日志", "--mode", "keyword").out
    shown = cli("search", "needle", "--mode", "regex").out
    assert "needle" in shown and len(shown) < 400


def test_stored_control_characters_are_never_printed_raw(cli, store, notes):
    name = f"x{CONTROLS}"
    text = f"honey {CONTROLS} end"
    store.put([Record(name, text, name, title=name, tags=[name], metadata={name: name}, source=f"/{name}")])
    (notes / name).mkdir()
    (notes / name / f"{name}.md").write_text(f"# honey \u202e\n\n{'honey ' * 99}\x1b[2J")
    (notes / name / "junk.md").write_bytes(b"\0\1\2\3" * 100)
    searches = [("search", "honey"), ("search", "honey.*", "--mode", "regex")]
    for words in [("index", notes / name), *searches, ("get", "x"), ("list",), ("roots",), ("status",)]:
        for result in (cli(*words), cli("--json", *words)):
            assert result.code == 0 and (result.out + result.err).replace("\n", "").isprintable(), words
    assert (cli("export").out + cli("get", f"no{name}").err).replace("\n", "").isprintable()
    assert cli.json("get", "x")["text"] == text


@pytest.mark.parametrize("words", [["list"], ["list", "--json"], ["export"], ["status"]])
def test_a_closed_pipe_ends_the_command_quietly(store, words):
    store.put(Record(str(number), "amber " * 20) for number in range(200))
    gone, pipe = os.pipe()
    os.close(gone)
    done = subprocess.run([*COMMAND, *words], stdout=pipe, stderr=subprocess.PIPE, text=True)
    os.close(pipe)
    assert (done.returncode, done.stderr) == (141, "")


def test_an_ascii_terminal_gets_escapes_and_json_stays_utf8(cli):
    cli("remember", "東京", "--id", "a")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "\\u6771" in cli.process("get", "a", env=environment).out
    assert json.loads(cli.process("get", "a", "--json", env=environment).out)["text"] == "東京"


def test_remember_loads_no_library_but_the_database(location, spawn):
    program = """
        import sys
        before = set(sys.modules)
        from perdure._cli.main import run
        run(["remember", "Deploys wait for the nightly backup."])
        print(*sorted({name.split(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names))
    """
    assert spawn(program).communicate()[0].splitlines()[-1] == "apsw perdure"


@pytest.mark.parametrize(
    ("zone", "when"), [("EAST-2", "9999-12-31T23:59:59Z"), ("WEST+5", "0001-01-01T00:00:00Z")]
)
def test_a_date_at_the_end_of_the_calendar_is_shown(cli, store, zone, when):
    store.put([perdure.Record("a", "x", updated=when)])
    for words in (["list"], ["get", "a"], ["search", "x"]):
        assert cli.process(*words, env=os.environ | {"TZ": zone})[::2] == (0, "")


@pytest.mark.parametrize("tail", ["remember x >&-", "remember - <&-", "list >/dev/full"])
def test_a_closed_or_full_stream_gives_no_traceback(store, tail):
    store.remember("amber")
    done = subprocess.run(f"{sys.executable} -m perdure {tail}", shell=True, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
