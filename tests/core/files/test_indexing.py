import os
import random
import shutil

import pytest

import perdure
from perdure._core import retrieval
from perdure._ingest.readers import registry


def count_files(report):
    return report.added, report.updated, report.removed, report.unchanged


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def list_names(found):
    return sorted(os.path.basename(one.id) for one in found)


def find(store, query, **filters):
    return list_names(store.search(query, 100, "keyword", **filters))


def list_skipped(report):
    return {os.path.basename(path): reason for path, reason in report.skipped}


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that scans have read."""
    seen, read = [], registry.read
    monkeypatch.setattr(registry, "read", lambda path: seen.append(os.path.basename(path)) or read(path))
    return seen


def test_a_rescan_reads_only_what_changed(store, notes, reads):
    write(notes, {"same.md": "amber", "edited.md": "birch", "deleted.md": "cobalt", "touched.md": "dune"})
    assert count_files(store.index(notes)) == (4, 0, 0, 0)
    write(notes, {"edited.md": "elm", "new.md": "fir"})
    (notes / "deleted.md").unlink()
    os.utime(notes / "touched.md", (1e9, 1e9))
    reads.clear()
    assert count_files(store.index()) == (1, 1, 1, 2)
    assert sorted(reads) == ["edited.md", "new.md", "touched.md"]
    assert find(store, "birch cobalt") == []
    assert find(store, "amber dune elm fir") == ["edited.md", "new.md", "same.md", "touched.md"]


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(store, notes):
    for word in ("amber", "birch"):
        write(notes, {"a.md": word})
        os.utime(notes / "a.md", (1e9, 1e9))
        store.index(notes)
        assert find(store, word) == ["a.md"]


def test_only_an_edited_section_is_embedded_again_and_a_moved_file_not_at_all(store, notes):
    text = "# Plan\n\nIntro.\n\n## One\n\nFirst.\n\n## Two\n\nSecond.\n"
    write(notes, {"plan.md": text})
    store.index(notes)
    (notes / "plan.md").rename(notes / "moved.md")
    assert store.index(embed=False).pending == 0
    write(notes, {"moved.md": text.replace("Second", "Changed")})
    assert store.index(embed=False).pending == 1


def test_a_hit_names_its_file_lines_and_definition(store, notes):
    body = "    total = compute(total, 1)\n" * 12
    write(notes, {"a.py": f"def first():\n{body}\n\ndef retry_upload():\n{body}"})
    store.index(notes)
    [hit] = store.search("retryUpload", mode="keyword")
    assert (hit.source, hit.kind, hit.lines) == (str(notes / "a.py"), "code", (16, 28))
    assert hit.heading == "retry_upload"


def test_a_file_that_becomes_ignored_or_unreadable_leaves_the_index(store, notes):
    write(notes, {"a.md": "amber", "b.md": "amber", "c.md": "amber", ".env": "KEY=amber"})
    store.index(notes)
    write(notes, {".perdureignore": "a.md\n", "b.md": b"\0\1\2\3" * 100})
    report = store.index()
    assert report.removed == 2 and "b.md" in list_skipped(report)
    assert find(store, "amber") == ["c.md"]


def test_a_file_and_a_folder_can_take_each_others_place(store, notes):
    write(notes, {"x": "amber"})
    store.index(notes)
    (notes / "x").unlink()
    write(notes, {"x/inner.md": "amber"})
    store.index()
    assert find(store, "amber") == ["inner.md"]
    shutil.rmtree(notes / "x")
    write(notes, {"x": "amber"})
    store.index()
    assert find(store, "amber") == ["x"]


def test_a_store_inside_a_root_is_not_indexed(notes):
    write(notes, {"a.md": "amber"})
    with perdure.open(notes / "store") as store:
        (notes / "store" / "config.toml").write_text("# amber\n")
        store.index(notes, embed=False)
        assert list_names(store.records()) == ["a.md"]
        with pytest.raises(perdure.InvalidInput, match="the store itself"):
            store.index(notes / "store")


def test_nested_roots_share_their_files_and_the_inner_one_decides_the_collection(store, notes):
    write(notes, {"a.md": "amber", "work/b.md": "amber", "work2/c.md": "amber"})
    store.index(notes)
    store.index(notes / "work", collection="work")
    assert count_files(store.index()) == (0, 0, 0, 3)
    assert (list_names(store.records("default")), list_names(store.records("work"))) == (
        ["a.md", "c.md"],
        ["b.md"],
    )
    assert store.remove_root(notes) == 2
    assert [(root.path, root.files) for root in store.roots()] == [(str(notes / "work"), 1)]
    assert find(store, "amber") == ["b.md"]


def test_a_deleted_inner_root_is_removed_with_its_files(store, notes):
    write(notes, {"a.md": "amber", "work/b.md": "amber"})
    store.index(notes, notes / "work")
    shutil.rmtree(notes / "work")
    assert store.index().removed == 1
    assert [root.path for root in store.roots()] == [str(notes)]


def test_one_folder_under_several_spellings_is_one_root(store, notes, monkeypatch):
    write(notes, {"a.md": "amber"})
    monkeypatch.chdir(notes.parent)
    os.symlink(notes, "link")
    store.index("notes/", "link", "./notes/../notes")
    assert (len(store.roots()), store.count()) == (1, 1)


def test_a_path_that_does_not_exist_is_refused_before_anything_is_indexed(store, notes):
    write(notes, {"a.md": "amber"})
    with pytest.raises(perdure.NotFound, match="typo does not exist"):
        store.index(notes, notes / "typo")
    assert (store.roots(), store.count()) == ([], 0)


@pytest.mark.parametrize("absence", ["missing", "an empty mount point", "unreadable"])
def test_an_unavailable_root_loses_nothing(store, notes, monkeypatch, absence):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    write(notes, {f"{number}.md": f"amber {number}" for number in range(50)})
    store.index(notes)
    away = notes.rename(notes.with_name("away"))
    with monkeypatch.context() as patch:
        if absence != "missing":
            notes.mkdir()
        if absence == "unreadable":  # No file mode keeps root out.
            patch.setattr(os, "scandir", refuse)
        report = store.index()
        assert report.removed == 0 and "unavailable" in report.warnings[0]
        assert [root.available for root in store.roots()] == [False]
        assert "unavailable" in " ".join(store.status().problems)
    assert len(find(store, "amber")) == 50

    away.replace(notes)
    report = store.index(embed=False)
    assert (*count_files(report), report.pending) == (0, 0, 0, 50, 0)
    assert store.roots()[0].available


def test_a_root_that_was_really_emptied_is_emptied_in_the_index(store, notes):
    write(notes, {"a.md": "amber"})
    store.index(notes)
    (notes / "a.md").unlink()
    assert store.index().removed == 1


def test_forgotten_files_stay_forgotten_until_undone(store, notes):
    write(notes, {"a.md": "amber", "diary/b.md": "amber", "diary/c.md": "amber", "diary2/d.md": "amber"})
    store.index(notes, collection="mine")
    assert store.forget(notes / "diary") == 2
    write(notes, {"diary/b.md": "amber, edited"})
    assert "forgotten" in list_skipped(store.index(rebuild=True))["b.md"]
    assert find(store, "amber", paths=notes) == ["a.md", "d.md"]
    assert store.undo(notes / "diary") == 2
    assert list_names(store.records("mine")) == ["a.md", "b.md", "c.md", "d.md"]


def test_a_forgotten_record_of_another_machines_file_can_be_undone(store):
    store.put([perdure.Record("/elsewhere/a.md", "amber", source="/elsewhere/a.md", origin="file")])
    assert store.forget("/elsewhere/a.md") == store.undo("/elsewhere/a.md") == 1


def test_remember_does_not_overwrite_an_indexed_file(store, notes):
    write(notes, {"a.md": "amber"})
    store.index(notes)
    with pytest.raises(perdure.InvalidInput, match="indexed file"):
        store.remember("other", id=str(notes / "a.md"))


def test_a_search_indexes_its_paths_first_and_returns_only_their_files(store, notes):
    write(notes, {"work/a.md": "bee honey", "work2/b.md": "bee honey"})
    store.remember("bee honey")
    assert list_names(store.search("honey", paths=notes / "work2")) == ["b.md"]
    assert list_names(store.search("honey", paths=[notes / "work"])) == ["a.md"]
    (notes / "work/a.md").rename(notes / "work/c.md")
    assert list_names(store.search("honey", paths=notes / "work")) == ["c.md"]
    assert store.roots() == []


def test_a_search_of_a_big_folder_starts_with_the_likeliest_file_and_counts_the_rest(
    store, notes, monkeypatch
):
    write(notes, {f"{number}.md": "filler" for number in range(150)} | {"m/beekeeping.md": "hives"})
    monkeypatch.setattr(retrieval, "_READ_SECONDS", 0)
    with pytest.warns(perdure.Notice, match="150 files are not read yet"):
        hits = store.search("beekeeping", mode="keyword", paths=notes)
    assert list_names(hits) == ["beekeeping.md"] and hits.pending >= 150
    assert count_files(store.index(notes)) == (150, 0, 0, 1)


def test_interrupted_embedding_is_pending_and_the_next_run_finishes_it(store, notes):
    def stop(stage, done, total):
        if stage == "embedding":
            raise KeyboardInterrupt

    sections = [f"## Part {number}\n\ntax {number}\n" for number in range(299)]
    write(notes, {"long.md": "\n".join([*sections, "## Last\n\nbee bee bee bee\n"])})
    with pytest.raises(KeyboardInterrupt):
        store.index(notes, progress=stop)
    assert 0 < store.status().pending < 300
    assert store.index().pending == 0
    assert store.search("bee", mode="semantic")[0].heading == "Last"


def test_broken_front_matter_gives_a_warning_and_keeps_the_text(store, notes):
    broken = {
        "colon.md": "---\ntitle: Plan: part two\n---\namber\n",
        "star.md": "---\ntitle: *Draft*\n---\namber\n",
        "open.md": "---\ntitle: Never closed\n\namber\n",
    }
    write(notes, broken | {f"{number}.md": f"---\ntitle: N{number}\n---\namber\n" for number in range(10)})
    warnings = " ".join(store.index(notes).warnings)
    write(notes, {"later.md": "amber"})
    store.index()
    assert len(find(store, "amber")) == 14
    assert [name for name in broken if name not in warnings] == []
    assert {name: (notes / name).read_text() for name in broken} == broken


def test_every_encoding_is_read_and_a_bad_file_stops_nothing(store, notes):
    encodings = ["cp1252", "utf-16", "utf-8", "utf-8-sig"]
    write(notes, {f"{encoding}.md": "We met at the café.".encode(encoding) for encoding in encodings})
    write(notes, dict.fromkeys(["junk.md", "junk.pdf", "junk.docx"], random.Random(0).randbytes(4000)))
    os.mkfifo(notes / "pipe.md")
    for _ in range(2):
        reasons = list_skipped(store.index(notes))
        assert sorted(reasons) == ["junk.docx", "junk.md", "junk.pdf", "pipe.md"] and all(reasons.values())
    assert find(store, "café") == sorted(f"{encoding}.md" for encoding in encodings)


def test_huge_generated_files_are_indexed_or_skipped_in_bounded_memory(store, notes, spawn):
    write(notes, {f"{number}.md": "amber" for number in range(10)})
    lock = "{\n" + "".join(f'"p{number}": "1.0.{number}",\n' for number in range(25_000)) + '"z": 0}'
    write(notes, {"package-lock.json": lock, "dump.json": "[" + '{"a": 1},' * 600_000 + "0]"})
    program = """
        import resource, sys, perdure
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        with perdure.open() as store:
            print(store.index(sys.argv[1]).skipped)
    """
    said = spawn(program, notes).communicate()[0]
    assert len(find(store, "amber")) == 10
    for name in ("package-lock.json", "dump.json"):
        assert name in said or store.get(str(notes / name))


def test_a_failed_undo_of_a_file_changes_nothing(store, notes):
    (notes / "a.md").write_text("bee")
    store.index(notes)
    store.forget(notes / "a.md")
    away = (notes / "a.md").rename(notes.parent / "a.md")
    with pytest.raises(perdure.NotFound):
        store.undo(notes / "a.md")
    away.rename(notes / "a.md")
    assert store.index().added == 0


def test_a_file_that_was_only_searched_is_kept_up_to_date(store, notes):
    (notes / "a.md").write_text("bee")
    store.search("bee", paths=notes)
    (notes / "a.md").write_text("honey")
    assert store.index().updated == 1
    assert [hit.text for hit in store.search("bee honey", mode="keyword")] == ["honey"]


def test_a_nested_root_keeps_its_own_collection(store, notes):
    (notes / "inner").mkdir()
    (notes / "inner" / "a.md").write_text("bee")
    store.index(notes / "inner", collection="inner")
    store.index(notes, collection="outer")
    assert store.count("inner") == 1


def test_imported_files_are_updated_once_their_source_is_scanned(store, notes, tmp_path):
    (notes / "a.md").write_text("old")
    (notes / "b.md").write_text("gone")
    store.index(notes)
    store.export(tmp_path / "old.jsonl.gz")
    (notes / "a.md").write_text("new")
    (notes / "b.md").unlink()
    store.index()
    store.import_(tmp_path / "old.jsonl.gz")
    store.index()
    assert [record.text for record in store.records()] == ["new"]

    with perdure.open(tmp_path / "elsewhere") as other:
        other.import_(tmp_path / "old.jsonl.gz")
        (notes / "a.md").unlink()
        other.index()
        assert other.count() == 2


def cards(count):
    return "".join(f"BEGIN:VCARD\nVERSION:3.0\nUID:{n}\nFN:Person {n}\nEND:VCARD\n" for n in range(count))


def test_a_file_with_many_records_is_indexed_across_commits(store, notes):
    (notes / "all.vcf").write_text(cards(700))
    assert store.index(notes, embed=False).added == 1
    (notes / "all.vcf").write_text(cards(600))
    assert (store.index(embed=False).updated, store.count()) == (1, 600)


def test_a_forgotten_address_book_stays_forgotten_as_it_grows(store, notes):
    (notes / "all.vcf").write_text(cards(2))
    store.index(notes)
    store.forget(notes / "all.vcf")
    (notes / "all.vcf").write_text(cards(3))
    store.index()
    assert store.count() == 0
    store.undo(notes / "all.vcf")
    assert store.count() == 3


def test_a_store_does_not_take_over_a_folder_of_other_files(notes):
    (notes / "a.md").write_text("bee")
    with pytest.raises(perdure.StorageFailed, match="not a store"):
        perdure.open(notes)
    assert [path.name for path in notes.iterdir()] == ["a.md"]
