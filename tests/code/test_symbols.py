"""Definitions, their uses, and the map."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import perdure
from perdure._server.mcp.symbol_tool import Symbol
from perdure._storage.backends import open_storage
from tests.support.daemon import agent, daemon  # noqa: F401
from tests.support.repositories import Repository
from tests.support.server import perdure_server

KEY = "ghp_" + "A1b2" * 9
FILES = {
    "app/disk.py": f"def save(job, token='{KEY}'):\n    return job\n",
    "app/cloud.py": "def save(job):\n    return job\n\n\nclass Bucket:\n    def save(self):\n        pass\n\n"
    "    def close(self):\n        self.save()\n",
    "app/main.py": '''\
from app import cloud
from .disk import save, save as keep


def run(thing):
    """save() is only mentioned here."""
    save(1)  # and save() here
    cloud.save("save()")
    thing.save()
    keep(save=2)
    return map(save, [])


def hide(save):
    return save()
''',
    "app/other.py": "from app.disk import save\n\nsave(3)\n",
}


@pytest.fixture
def app(tmp_path):
    made = Repository.create(tmp_path / "repository")
    made.commit("Start", FILES | {".gitignore": "private/\n"})
    return made


def list_uses(found):
    def describe(one):
        target = None if one.definition is None else found.definitions[one.definition]
        return (
            Path(one.source).stem,
            one.line,
            one.within,
            target and (target.within or Path(target.source).stem),
        )

    return [(*describe(one), one.guess) for one in found.references]


def test_uses_are_told_apart_by_scope_and_imports(store, app):
    found = store.symbol("save", app.path)
    assert [(Path(one.source).stem, one.kind, one.lines) for one in found.definitions] == [
        ("disk", "function", (1, 2)),
        ("cloud", "method", (6, 7)),
        ("cloud", "function", (1, 2)),
    ]
    assert list_uses(found) == [
        ("cloud", 10, "Bucket.close", "Bucket", False),
        ("main", 7, "run", "disk", False),
        ("main", 8, "run", "cloud", False),
        ("main", 9, "run", "Bucket", True),
        ("main", 10, "run", "disk", False),
        ("main", 11, "run", "disk", False),
        ("other", 3, None, "disk", False),
    ]
    assert [(Path(one.source).stem, one.line) for one in found.imports] == [("main", 2), ("other", 1)]
    assert [one.line for one in store.symbol("Bucket.save", app.path).references] == [10, 9]
    assert "Bucket.save" in store.symbol("Pail.save", app.path).notices[0]
    assert {one.private for one in store.records()} == {store.machine is not None}  # A team gets none of it.


def test_a_name_may_be_qualified_as_its_language_writes_it(store, tmp_path):
    files = {
        "src/Cookie/Jar.php": "<?php\nnamespace Shop\\Cookie;\nclass Jar {}\n",
        "src/Jar.php": "<?php\nnamespace Shop;\nclass Jar {}\n",
        "src/Client.php": "<?php\nnamespace Shop;\nuse Shop\\Cookie\\Jar;\nnew Jar();\n",
        "src/value.rs": "pub struct Value;\n",
    }
    shop = Repository.create(tmp_path / "store_front")
    shop.commit("Start", files)
    found = store.symbol("Shop\\Cookie\\Jar", shop.path)
    assert [Path(one.source).parent.name for one in found.definitions] == ["Cookie"]
    assert list_uses(found) == [("Client", 4, None, "Jar", False)]
    assert not store.symbol("Shop\\Jar", shop.path).references
    for name in ("store_front::Value", "store_front::value::Value", "crate::value::Value"):
        assert store.symbol(name, shop.path).definitions
    assert not store.symbol("crate::other::Value", shop.path).definitions


SOURCES = {
    "a.js": "function load() {}\nclass Job { run() {\n load() /* load() */\n} }",
    "a.ts": "function load(): void {}\nclass Job { run(): void {\n load()\n} }",
    "a.go": "package a; func load() {}\nfunc (j *Job[T]) run() {\n load()\n}",
    "a.rs": "fn load() {}\nimpl<T> Job<T> { fn run(&self) {\n assert!(load());\n} }",
    "a.java": "class A { void load() {} }\nclass Job { void run(int load) {\n load();\n} }",
    "a.cpp": "void load() {}\nint *Job::run() {\n load();\n}",
    "a.cs": "class A { void load() {} }\nclass Job { void run() {\n load();\n} }",
    "a.rb": "def load() end\nclass Job; def run\n load\nend; end",
    "a.php": "<?php function load() {}\nclass Job { function run() {\n load();\n$load = 1; } }",
    "a.kt": "fun load() {}\nclass Job { fun run() {\n load()\n}\n}",
    "a.swift": "func load() {}\nextension Job { func run() {\n load()\n} }",
    "a.scala": "def load() = 1\nobject Job { def run() = {\n load()\n} }",
    "a.lua": "local function load() end\nfunction Job:run()\n load()\nend",
    "a.ex": "def load(x), do: x\ndefmodule Job do def run(x) do\n x |> load\nend end",
    "a.zig": "fn load() void {}\nconst Job = struct { fn run() void {\n load();\n} };",
}


def test_each_language_has_definitions_uses_and_headings(store):
    store.put(
        perdure.Record(id=name, source=name, kind="code", text=f'{text}\n"load()"\n')
        for name, text in SOURCES.items()
    )
    found = store.symbol("load")
    assert {one.source: one.lines for one in found.definitions} == dict.fromkeys(SOURCES, (1, 1))
    assert [(one.source, one.line, one.within) for one in found.references] == [
        (name, 3, "Job.run") for name in sorted(SOURCES)
    ]
    hits = store.search("run", 50, "keyword")
    assert {hit.source for hit in hits if "Job.run" in hit.heading} == set(SOURCES)


def test_go_leaves_out_the_same_name_in_another_package(store):
    files = {
        "/m/job/job.go": "package job\nfunc New() {}\nvar j = New()",
        "/m/main.go": 'package main\nimport ("errors"; "x.org/m/job")\n'
        "var a = job.New()\nvar b = errors.New()",
    }
    store.put(perdure.Record(id=path, source=path, kind="code", text=text) for path, text in files.items())
    assert list_uses(store.symbol("New")) == [("job", 3, "j", "job", False), ("main", 3, "a", "job", False)]


def test_symbols_follow_writes(store, app):
    store.index(app.path, embed=False)
    app.write("app/other.py", "def zebra_crossing():\n    pass\n")
    store.index(embed=False)
    assert "other" not in [one[0] for one in list_uses(store.symbol("save"))]
    store.forget(path := f"{app.path}/app/other.py")
    assert store.symbol("zebra_crossing").definitions == []
    store.undo(path)
    store.index(embed=False, rebuild=True)
    assert store.symbol("zebra_crossing").definitions[0].source == path


def test_check_misses_symbols_and_repair_brings_them_back(store, location, app):
    store.index(app.path, embed=False)
    before = store.symbol("save")
    with closing(open_storage(store.folder)) as storage, storage.write() as writer:
        (writer.run if store.machine else writer._run)("DELETE FROM symbols")
    assert "code without symbols (4)" in perdure.check(location).problems[0]
    assert perdure.repair(location).ok
    assert store.symbol("save") == before


def test_symbols_come_back_from_the_journal_and_go_with_a_purge(tmp_path, app):
    folder = tmp_path / "store"
    app.write("z.py", "def zebra_crossing():\n    pass\n")
    with perdure.open(folder) as store:
        store.index(app.path, embed=False)
    for file in folder.glob("perdure.db*"):
        file.unlink()
    assert perdure.repair(folder).ok
    with perdure.open(folder) as store:
        assert store.symbol("zebra_crossing").definitions
        store.purge(f"{app.path}/z.py")
    assert not any(b"zebra_crossing" in one.read_bytes() for one in folder.rglob("*") if one.is_file())


def test_a_file_that_does_not_parse_is_found_by_its_words(store, tmp_path):
    for suffix in ("py", "swift", "php", "ex", "kt", "scala", "lua", "zig"):
        (tmp_path / f"a.{suffix}").write_text("def ( class }} zebra <<< \n" + "(" * 3000)
    assert len({hit.source for hit in store.search("zebra", 20, "keyword", paths=tmp_path)}) == 8


def test_the_map_starts_with_the_central_file_and_keeps_its_budget(store, app):
    for number in range(30):
        app.write(f"app/a{number}.py", f"from .disk import save\n\ndef job_{number}():\n    save(1)\n")
    found = store.map(app.path, tokens=100)
    assert found.files[0].source.endswith("disk.py") and found.omitted + len(found.files) == 33
    text = "".join(one.source.removeprefix(str(app.path)) + "".join(one.symbols) for one in found.files)
    assert 150 < len(text) <= 300
    cloud = store.map(f"{app.path}/app/cloud.py").files[0]
    assert cloud.symbols == ["def save(job)", "class Bucket", "  def save(self)", "  def close(self)"]


def test_bad_input_is_refused(store, app):
    for call in (
        lambda: store.symbol("who calls save"),
        lambda: store.symbol("a."),
        lambda: store.map(tokens=0),
    ):
        with pytest.raises(perdure.InvalidInput):
            call()
    with pytest.raises(perdure.NotFound):
        store.symbol("save", f"{app.path}/missing")


def test_an_agent_sees_its_own_checkout_masked(store, app):
    store.index(app.path, embed=False)
    worktree = app.add_worktree("../w")
    worktree.write("private/p.py", "def save():\n    pass\n")
    assert store.symbol("save", worktree.path / "private").definitions  # A person may look there.
    view = store.for_agent(str(worktree.path))
    found = view.symbol("save")
    assert {str(Path(one.source).parent) for one in found.definitions + found.references} == {
        f"{worktree.path}/app"
    }
    shown = repr(found) + repr(view.map(worktree.path))
    assert KEY not in shown and shown.count("[masked]") == 2 and "private" not in shown
    with pytest.raises(perdure.NotAllowed):
        view.symbol("save", worktree.path / "private")


def test_the_tool_keeps_its_budget(agent, app):  # noqa: F811
    for number in range(40):
        app.write(f"app/z{number}.py", f"from .disk import save\n\ndef job_{number}():\n    save(1)\n")
    client = agent(cwd=app.path).greet()
    reply = client.use("symbol", name="save")
    assert "#1 [app/disk.py] lines 1-2" in reply and "9 run #2?" in reply and KEY not in reply
    short, outline = client.use("symbol", name="save", tokens=100), client.use("symbol", tokens=100)
    assert len(short) <= 300 and "did not fit" in short
    assert len(outline) <= 300 and outline.startswith("app/disk.py\n> def save(") and "more files" in outline
    assert len(json.dumps(Symbol.listing().model_dump(by_alias=True, exclude_none=True))) <= 750


def test_the_commands_and_the_routes(cli, location, app):
    assert cli.json("symbol", "Bucket", app.path)["definitions"][0]["lines"] == [5, 10]
    assert "main.py:9 in run [2] (a guess)" in cli("symbol", "save", app.path).out
    assert "class Bucket" in cli("map", app.path).out
    with perdure_server(location) as server, server.http() as http:
        found = http.get("/api/symbol", params={"name": "save", "path": str(app.path)})
        assert len(found.json()["references"]) == 7 and KEY not in found.text
        assert len(http.get("/api/map", params={"path": str(app.path)}).json()["files"]) == 3
        assert http.get("/api/map", params={"path": "app"}).status_code == 400
