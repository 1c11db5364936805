import os
import random
import shutil
import subprocess

import pytest

from perdure._base import limits
from perdure._ingest.discover import FoundFile, SkippedPath, walk


def make(root, files):
    for name, content in files.items() if isinstance(files, dict) else ((name, "text") for name in files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def list_found(root, exclude=()):
    return {
        os.path.relpath(each.path, root) for each in walk(str(root), exclude) if isinstance(each, FoundFile)
    }


def list_skipped(root, exclude=()):
    results = walk(str(root), exclude)
    return {os.path.relpath(each.path, root): each for each in results if isinstance(each, SkippedPath)}


def git(folder, *arguments):
    if not shutil.which("git"):
        pytest.skip("needs git")
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def list_with_git(folder):
    listed = git(folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    return {name for name in listed if name and not name.endswith(".gitignore")}


GLOBS = [
    *("a", "b", "ab", "é", "x y", "*", "**", "*.md", "a*", "*b*", "?", "??"),
    *("[ab]", "[!a]", "[a-c]*", "[[:alpha:]]b", "[]a]", "[[:no:]]"),
    *("\\#c", "#c", "\\!d", "a ", "a\\ ", "\\a"),
]


@pytest.mark.parametrize("seed", range(5))
def test_ignore_files_are_read_as_git_reads_them(tmp_path, seed):
    rng = random.Random(seed)
    git(tmp_path, "init")
    folders = ["", "a/", "b/", "a/b/", "a/b/a/", "b/x y/"]
    make(tmp_path, [f + name for f in folders for name in ("ab", "c.md", "é", "#c", "!d", "a ", "]", "c")])

    def line():
        glob = "/".join(rng.choices(GLOBS, k=rng.choice([1, 1, 1, 2, 2, 3])))
        return rng.choice(["", "", "!", "/", "!/"]) + glob + rng.choice(["", "", "/", "\r"]) + "\n"

    for _ in range(30):
        rules = [".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"]
        rules = {name: "".join(line() for _ in range(rng.randrange(7))) for name in rules}
        make(tmp_path, rules)
        assert list_found(tmp_path) == list_with_git(tmp_path), rules


def test_an_invalid_pattern_is_skipped_and_the_others_apply(tmp_path):
    make(tmp_path, {".gitignore": "a\\\n[z-a]\n[\n!\n*.log\n", "a.log": "x", "a": "x"})
    assert list_found(tmp_path) == {"a"}


def test_ignore_files_above_the_root_count_up_to_the_top_of_the_repository(tmp_path):
    make(
        tmp_path,
        {".gitignore": "*.md", "repo/.gitignore": "/docs/draft.*", "repo/.git/info/exclude": "*.log"},
    )
    make(tmp_path / "repo/docs", ["draft.txt", "run.log", "guide.md"])
    assert list_found(tmp_path / "repo/docs") == {"guide.md"}
    assert list_found(tmp_path) == {"repo/docs/guide.md"}


def test_a_perdureignore_above_the_root_counts_without_a_repository(tmp_path):
    make(tmp_path, {".perdureignore": "diary.md", "notes/diary.md": "x", "notes/a.md": "x"})
    assert list_found(tmp_path / "notes") == {"a.md"}


def test_one_file_can_be_kept_from_a_folder_whose_contents_are_ignored(tmp_path):
    make(tmp_path, {".gitignore": "out/*\n!out/keep.md", "out/keep.md": "x", "out/a.md": "x"})
    assert list_found(tmp_path) == {"out/keep.md"}


def test_a_worktree_shares_the_excludes_of_its_repository(tmp_path):
    git(tmp_path, "init", "main")
    git(tmp_path / "main", "commit", "--allow-empty", "-m", "Start")
    git(tmp_path / "main", "worktree", "add", "../other")
    make(tmp_path, {"main/.git/info/exclude": "*.log", "other/a.log": "x", "other/a.md": "x"})
    assert list_found(tmp_path / "other") == list_with_git(tmp_path / "other") == {"a.md"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_perdureignore_overrules_gitignore_even_outside_a_repository(tmp_path, encoding):
    make(tmp_path, {".gitignore": "*.log", ".perdureignore": "private/\r\n!keep.log\r\n".encode(encoding)})
    make(tmp_path, ["a.log", "keep.log", "private/diary.md", "a.md"])
    assert list_found(tmp_path) == {"keep.log", "a.md"}
    assert not list_skipped(tmp_path)


def test_naming_a_root_overrules_ignore_files_but_not_the_rule_on_keys(tmp_path):
    make(tmp_path, {".git/HEAD": "", ".gitignore": "*", "notes/a.md": "x", ".env": "A=1", ".ssh/config": "x"})
    assert list_found(tmp_path / "notes") == {"a.md"}
    assert list_found(tmp_path / "notes/a.md") == {"."}
    assert "keys" in list_skipped(tmp_path / ".env")["."].reason
    assert "keys" in list_skipped(tmp_path / ".ssh/config")["."].reason


def test_clutter_and_stores_are_skipped_without_a_report(tmp_path):
    make(
        tmp_path, [".hg/a", "node_modules/a.js", "any/pyvenv.cfg", "any/a.py", "target/CACHEDIR.TAG", "a.md"]
    )
    make(tmp_path, ["store/perdure.db", "store/run/token", "nested/b.md"])
    make(tmp_path, [".a.md.swp", "a.md~", "#a.md#", ".#a.md", "~$a.docx", "a.md.tmp", "4913", ".DS_Store"])
    assert list_found(tmp_path, {str(tmp_path / "nested")}) == {"a.md"}
    assert not list_skipped(tmp_path)


@pytest.mark.parametrize("root", ["", "run", "run/token"])
def test_a_store_is_refused_as_a_root(tmp_path, root):
    make(tmp_path, ["perdure.db", "run/token"])
    assert list(walk(str(tmp_path / root), ())) == [
        SkippedPath(str(tmp_path / root), "a perdure store is not indexed")
    ]


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        ("keys", [".env", ".env.local", "prod.env", "id_ed25519", "server.PEM", ".netrc"]),
        ("lock", ["package-lock.json", "Cargo.lock", "go.sum"]),
        ("generated", ["app.min.js", "api_pb2.py", "app.js.map"]),
        ("not a text", ["photo.JPG", "other.db", "other.db-wal", "lib.so"]),
        ("save it as", ["old.pages", "sums.numbers"]),
    ],
)
def test_some_names_are_skipped_with_a_reason(tmp_path, reason, names):
    make(tmp_path, [*names, "environment.md", "key.py", "id_rsa.md"])
    assert {name for name, each in list_skipped(tmp_path).items() if reason in each.reason} == set(names)
    assert list_found(tmp_path) == {"environment.md", "key.py", "id_rsa.md"}


def test_documents_may_be_larger_than_text_files(tmp_path):
    make(tmp_path, ["dump.log", "scan.pdf"])
    for path in tmp_path.iterdir():
        os.truncate(path, limits.TEXT_FILE_BYTES + 1)
    assert list_found(tmp_path) == {"scan.pdf"}
    assert list_skipped(tmp_path)["dump.log"].reason == "larger than 4 MB"


def test_links_and_pipes_are_never_opened(tmp_path):
    root = tmp_path / "notes"
    make(tmp_path, ["notes/a.md", "outside.md", "store/perdure.db-shm"])
    for name, target in {"loop": root, "twin.md": root / "a.md", "out.md": tmp_path / "outside.md"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.md")
    os.mkfifo(root / ".gitignore")
    os.link(tmp_path / "store/perdure.db-shm", root / "hard.md")
    os.link(tmp_path / "outside.md", root / "harmless.md")
    exclude = {str(tmp_path / "store")}
    assert list_found(root, exclude) == {"a.md", "harmless.md"}
    assert set(list_skipped(root, exclude)) == {"loop", "twin.md", "out.md", "pipe.md", "hard.md"}


@pytest.mark.skipif(os.uname().sysname == "Darwin", reason="macOS refuses such names")
def test_a_name_that_is_not_utf8_is_reported_in_a_form_that_can_be_printed(tmp_path):
    make(tmp_path, [os.fsdecode(b"caf\xe9.md"), "café.md"])
    assert list_found(tmp_path) == {"café.md"}
    assert list_skipped(tmp_path)["caf\\xe9.md"].reason == "its name is not UTF-8"


def test_a_missing_root_is_unavailable(tmp_path):
    assert list_skipped(tmp_path / "unplugged")["."].unavailable


def test_a_folder_that_cannot_be_listed_is_unavailable_and_the_walk_goes_on(tmp_path, monkeypatch):
    make(tmp_path, ["closed/a.md", "open/b.md"])
    scandir = os.scandir

    def refuse(path):  # Modes do not stop root, who runs many test suites.
        if path.endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        assert list_found(tmp_path) == {"open/b.md"}
        assert list_skipped(tmp_path)["closed"][1:] == ("cannot be read (Permission denied)", True)


def test_a_folder_whose_ignore_file_cannot_be_read_is_not_indexed_without_it(tmp_path):
    make(tmp_path, [".perdureignore", "diary.md"])
    os.truncate(tmp_path / ".perdureignore", limits.TEXT_FILE_BYTES + 1)
    [only] = walk(str(tmp_path), ())
    assert only.unavailable and ".perdureignore" in only.reason


def test_the_stamp_changes_when_an_edit_keeps_the_size_and_the_time(tmp_path):
    path = tmp_path / "a.md"
    path.write_text("one")
    [before], status = walk(str(path), ()), path.stat()
    assert list(walk(str(path), ())) == [before]
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    [after] = walk(str(path), ())
    assert (after.size, after.modified) == (before.size, before.modified)
    assert after.stamp != before.stamp


def test_a_pattern_full_of_stars_does_not_stall_the_walk(tmp_path):
    make(tmp_path, {".gitignore": "*a" * 40 + "b", "a" * 200: "x"})
    assert list_found(tmp_path) == {"a" * 200}


@pytest.mark.parametrize("pattern", ["[b-a]", "a\\/b", "a[/x]b", "a[!x]b"])
def test_odd_patterns_are_read_as_git_reads_them(tmp_path, pattern):
    git(tmp_path, "init")
    make(tmp_path, {".gitignore": pattern, "b": "x", "a/b": "x", "axb": "x", "c/axb": "x"})
    assert list_found(tmp_path) == list_with_git(tmp_path)


def test_the_old_copies_of_tools_are_passed_over(tmp_path):
    old = ["logseq/bak/a.md", "logseq/.recycle/a.md", ".stversions/a.md", ".Trash-1000/a.md", ".history/a.md"]
    make(tmp_path, [*old, "bak/a.md", "a.sync-conflict-20200314-101010-X.md"])
    assert list_found(tmp_path) == {"bak/a.md"}
    assert list(list_skipped(tmp_path)) == ["a.sync-conflict-20200314-101010-X.md"]


def test_a_worktree_inside_a_checkout_is_passed_over_unless_it_is_named(tmp_path):
    git(tmp_path, "init", "main")
    make(tmp_path, ["main/a.md"])
    for step in ("add .", "commit -m Start", "worktree add trees/inner", "worktree add ../beside"):
        git(tmp_path / "main", *step.split())
    assert list_found(tmp_path) == {"main/a.md", "beside/a.md"}
    assert list(list_skipped(tmp_path)) == ["main/trees/inner"]
    assert list_found(tmp_path / "main/trees/inner") == {"a.md"}
