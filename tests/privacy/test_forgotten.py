"""What was forgotten or purged comes back by no route but `undo`."""

import io
import os
import shutil

import pytest

import perdure
from tests.support.agents import repository


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def texts(store):
    return sorted(record.text for record in store.records())


@pytest.mark.parametrize("remove", ["forget", "purge"])
@pytest.mark.parametrize("route", ["renamed", "folder renamed", "copied", "renamed and edited"])
def test_a_file_stays_out_under_another_name(store, notes, remove, route):
    file = write(notes / "a/secret.md", "private")
    write(notes / "plain.md", "plain")
    store.index(notes)
    getattr(store, remove)(file)
    if route == "copied":
        file = shutil.copy(file, notes / "copy.md")
    elif route == "renamed":
        file = file.rename(notes / "other.md")
    else:
        file = file.parent.rename(notes / "b") / file.name
    if route == "renamed and edited":
        write(notes / "draft", "private, and more").replace(file)
    assert str(file) in dict(store.index().skipped)
    assert texts(store) == ["plain"]
    assert store.undo(file) == 1
    store.index()
    assert len(texts(store)) == 2


def test_a_forgotten_folder_takes_no_new_files_even_when_renamed(store, notes):
    write(notes / "diary/monday.md", "monday")
    store.index(notes)
    store.forget(notes / "diary")
    write((notes / "diary").rename(notes / "journal") / "tuesday.md", "tuesday")
    store.index()
    assert texts(store) == []
    assert store.undo(notes / "journal") == 2


def test_forgetting_a_duplicate_does_not_block_the_original(store, notes):
    write(notes / "a/note.md", "same")
    write(notes / "copy/note.md", "same")
    store.index(notes)
    store.forget(notes / "copy")
    (notes / "a").rename(notes / "b")
    store.index()
    assert [one.source for one in store.records()] == [str(notes / "b/note.md")]


def test_a_renamed_root_leaves_nothing_under_its_old_name(store, notes):
    write(notes / "a.md", "old")
    store.index(notes)
    renamed = notes.rename(notes.with_name("renamed"))
    write(renamed / "a.md", "new")
    store.index(renamed)
    assert texts(store) == ["new"] and [root.path for root in store.roots()] == [str(renamed)]


def test_an_older_export_brings_back_only_what_is_asked_for(store, notes):
    for id in ("forgotten", "purged", "kept"):
        store.remember(f"The {id} one.", id=id)
    store.export(notes / "all.jsonl")
    store.forget("forgotten")
    store.purge("purged")
    store.index(notes)
    report = store.import_(notes / "all.jsonl")
    assert (report.imported, report.unchanged, report.forgotten) == (
        0,
        1,
        2,
    ) and "--forgotten" in report.warnings[0]
    assert texts(store) == ["The kept one."]
    assert store.import_(notes / "all.jsonl", forgotten=True).imported == 2


def test_a_new_text_may_take_a_forgotten_id(store):
    store.put([perdure.Record("1", "old")])
    store.forget("1")
    assert store.import_(io.BytesIO(b'{"id": "1", "text": "new"}')).imported == 1


def test_an_export_keeps_a_purged_file_out_of_a_new_store_without_naming_it(store, notes, tmp_path):
    store.index(write(notes / "divorce.md", "private").parent)
    store.purge(notes / "divorce.md")
    store.export(tmp_path / "all.jsonl")
    assert "divorce" not in (tmp_path / "all.jsonl").read_text()
    with perdure.open(tmp_path / "new") as new:
        new.import_(tmp_path / "all.jsonl")
        new.index(notes)
        assert new.count() == 0


def test_a_markdown_export_neither_brings_back_nor_keeps_a_forgotten_memory(store, tmp_path):
    app = repository(tmp_path / "app", "git@example.com:acme/app.git")
    store.remember("Wrong advice.", id="wrong", project=str(app))
    store.remember("My therapist is on Tuesdays.")
    assert store.export_markdown(app / "docs") == 1
    [file] = app.glob("docs/memories/*.md")
    store.index(app)
    store.forget("wrong")
    os.utime(file, (1, 1))
    store.index()
    assert store.get("wrong") is None
    store.export_markdown(app / "docs")
    assert not file.exists()


def test_a_second_migration_does_not_undo_a_forget(store, location, tmp_path):
    with perdure.open(tmp_path / "own") as own:
        own.remember("Outdated.", id="old")
        own.migrate(location)
        store.forget("old")
        assert [one.id for one in own.migrate(location).conflicts] == ["old"]
    assert store.count() == 0


def test_a_restore_keeps_out_what_was_forgotten_after_the_backup(store, location, notes):
    backup = store.backup().path
    store.index(write(notes / "a.md", "private").parent)
    store.forget(notes / "a.md")
    perdure.restore(location, backup)
    store.index(notes)
    assert store.count() == 0


def test_an_agent_cannot_bring_back_a_purged_file(store, notes):
    store.index(write(notes / "a.md", "private").parent)
    store.purge(notes / "a.md")
    with pytest.raises(perdure.NotAllowed):
        store.undo(notes / "a.md", origin="agent")


@pytest.mark.parametrize("change", ["deleted", "ignored", "edited", "forgotten"])
def test_a_file_that_was_only_searched_is_not_found_once_it_changes(store, notes, change):
    file = write(notes / "a.md", "zebra")
    [hit] = store.search("zebra", mode="keyword", paths=notes)
    assert store.get(hit.id).text == "zebra"
    if change == "deleted":
        file.unlink()
    elif change == "forgotten":
        assert store.forget(file) == 1
    else:
        write(*((notes / ".perdureignore", "a.md") if change == "ignored" else (file, "horse")))
    assert not store.search("zebra", mode="keyword")
    assert not store.search("zebra", mode="keyword", paths=notes)


def test_a_search_that_cannot_read_every_change_quotes_no_old_text(store, notes):
    def fill(word):
        for number in range(120):
            write(notes / f"{number}.md", f"limit {word} {number}\n" * 2500)

    fill("before")
    write(notes / "z.md", "The refund limit is 30.")
    store.index(notes, embed=False)
    fill("after")
    write(notes / "z.md", "That rule is gone.")
    with pytest.warns(perdure.Notice):
        hits = store.search("refund limit", mode="keyword", paths=notes)
    assert hits and not [hit for hit in hits if "refund" in hit.text or "before" in hit.text]


@pytest.mark.parametrize("name", ["small.jsonl", "small.jsonl.gz"])
def test_an_empty_store_overwrites_no_export(store, tmp_path, name):
    store.remember("Short.")
    store.export(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with perdure.open(tmp_path / "mistyped") as empty:
        with pytest.raises(perdure.InvalidInput, match="is empty"):
            empty.export(tmp_path / name)
        assert empty.export(tmp_path / f"new-{name}") == empty.export(tmp_path / f"new-{name}") == 0
    assert (tmp_path / name).read_bytes() == before


def test_an_agent_undoes_only_an_agents_forget(store, notes):
    store.index(write(notes / "a.md", "private").parent)
    store.remember("Private.", id="memory")
    for name in (notes / "a.md", "memory"):
        store.forget(name, origin="agent")
        assert store.undo(name, origin="agent") == 1
        store.forget(name)
        with pytest.raises(perdure.NotAllowed):
            store.undo(name, origin="agent")


def test_a_file_stays_out_after_an_editor_replaced_it_and_it_was_renamed(store, notes):
    store.index(write(notes / "a.md", "private").parent)
    store.purge(notes / "a.md")
    write(notes / "draft", "private, and more").replace(notes / "a.md")
    store.index()
    (notes / "a.md").rename(notes / "b.md")
    store.index()
    assert store.count() == 0


def test_forgetting_an_old_clone_does_not_block_the_code_of_a_new_one(store, notes):
    store.index(write(notes / "old/app.py", "x = 1").parent)
    store.forget(notes / "old")
    assert store.index(write(notes / "new/app.py", "x = 1").parent).added == 1


def test_an_older_export_neither_refills_a_purged_folder_nor_repeats_an_undone_forget(store, notes, tmp_path):
    for name in ("a/x.md", "a/y.md", "b/z.md"):
        write(notes / name, name)
    store.index(notes)
    store.forget(notes / "b")
    store.export(tmp_path / "all.jsonl")
    store.undo(notes / "b")
    (notes / "a/y.md").unlink()
    store.index()
    store.purge(notes / "a")
    store.import_(tmp_path / "all.jsonl")
    write(notes / "b/new.md", "b/new.md")
    store.index()
    assert texts(store) == ["b/new.md", "b/z.md"]


def test_another_store_does_not_overwrite_an_export(store, tmp_path):
    store.remember("Mine.")
    assert store.export(tmp_path / "all.jsonl") == store.export(tmp_path / "all.jsonl") == 1
    with (
        perdure.open(tmp_path / "mistyped") as other,
        pytest.raises(perdure.InvalidInput, match="another store"),
    ):
        other.remember("Stray.")
        other.export(tmp_path / "all.jsonl")
