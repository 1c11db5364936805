"""A repository's commits as records."""

import os
import shutil

import pytest

import perdure
from perdure._core.history import commits
from tests.support.daemon import daemon, eventually  # noqa: F401
from tests.support.repositories import Repository, at


@pytest.fixture
def app(tmp_path):
    return Repository.create(tmp_path / "app")


def subjects(store):
    return sorted(one.title for one in store.records(kind="commit"))


def index(store, *repositories):
    return store.index(*(one.path for one in repositories), embed=False)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_commit_is_a_record_that_is_found_like_any_other(store, tmp_path, algorithm):
    app = Repository.create(tmp_path / "app", f"--object-format={algorithm}")
    assert not index(store, app).warnings
    names = ['odd\n"é" name.py', "src/retry.py"]
    id = app.commit("Retry uploads\n\nThe gateway drops them.", dict.fromkeys(names, "x = 1\n"), minute=5)
    index(store)
    [hit] = store.search("gateway", mode="keyword")
    record = store.resolve(id[:8])
    assert (hit.id, hit.kind, hit.project) == (id, "commit", "example.com/acme/app")
    assert (record.title, record.created) == ("Retry uploads", at(5))
    assert record.metadata == {"author": "Ana", "files": names}


def test_odd_commits_and_submodules_are_read(store, app, tmp_path):
    app.commit("First", {"a.py": "1\n"})
    app.git("commit", "--allow-empty", "--allow-empty-message", "-m", "")
    app.git(
        "commit", "--allow-empty", "-m", "A \x1b[31m caf\udce9 " + "long " * 9000, "--date=@99999999999 +0000"
    )
    library = Repository.create(tmp_path / "lib", remote=None)
    library.commit("Library", {"b.py": "1\n"})
    app.git("-c", "protocol.file.allow=always", "submodule", "add", library.path)
    app.git("pack-refs", "--all")
    assert not index(store, app).warnings and store.count(kind="commit") == 4
    assert store.why(f"{app.path}/lib/b.py:1").commits[0].subject == "Library"


def test_only_new_commits_are_read_and_rewritten_ones_go(store, app):
    app.commit("First", {"a.py": "1"})
    index(store, app)
    app.commit("Secnod", {"a.py": "2"})
    stages = []
    store.index(embed=False, progress=lambda *stage: stages.append(stage))
    assert ("reading commits", 1, 1) in stages
    app.git("commit", "--amend", "-m", "Second")
    app.git("reflog", "expire", "--expire=now", "--all")
    app.git("gc", "--prune=now")
    index(store)
    assert subjects(store) == ["First", "Second"]


def test_a_team_gets_no_commits_of_local_branches(store, app, url):
    app.commit("Shared", {"a.py": "1"})
    app.git("switch", "-c", "private")
    app.commit("Private", {"a.py": "2"})
    app.git("switch", "-")
    index(store, app)
    assert subjects(store) == ["Private", "Shared"]
    store.migrate(url)
    with perdure.open(url) as team:
        index(team)
        assert subjects(team) == ["Shared"]


def test_checkouts_share_a_record_until_the_last_root_is_removed(store, app, tmp_path):
    app.commit("Shared", {"a.py": "1"})
    clone = app.clone(tmp_path / "clone")
    app.commit("Only here", {"a.py": "2"})
    index(store, app)
    store.index(clone.path, collection="other", embed=False)
    assert subjects(store) == ["Only here", "Shared"]
    store.remove_root(app.path)
    assert [(one.title, one.source) for one in store.records(kind="commit")] == [("Shared", str(clone.path))]
    store.remove_root(clone.path)
    assert not store.count()


def test_a_root_gives_the_history_of_what_is_in_it(store, app, tmp_path):
    app.commit("Code", {"src/a.py": "1"})
    app.commit("Both", {"src/a.py": "2", "docs/a.md": "2"})
    Repository.create(tmp_path / "all/lib", remote=None).commit("Library", {"b.py": "1"})
    store.index(app.path / "docs", tmp_path / "all", embed=False)
    assert subjects(store) == ["Both", "Library"]
    assert not any("src/a.py" in one.text for one in store.records(kind="commit"))
    shutil.rmtree(tmp_path / "all/lib/.git")
    app.path.rename(tmp_path / "unplugged")
    index(store)
    assert subjects(store) == ["Both"]


def test_a_dropped_collection_can_be_filled_again(store, app):
    app.commit("First", {"a.py": "1"})
    for _ in range(2):
        store.index(app.path, collection="code", embed=False)
        assert subjects(store) == ["First"]
        store.drop_collection("code")


def test_a_shallow_clone_claims_no_files_at_its_end_until_it_is_deepened(store, app, tmp_path):
    app.commit("First", {"a.py": "1"})
    second = app.commit("Second", {"b.py": "1"})
    clone = app.clone(tmp_path / "clone", "--depth=1")
    index(store, clone)
    assert (subjects(store), store.get(second).metadata["files"]) == (["Second"], [])
    clone.git("fetch", "--unshallow")
    index(store)
    assert (subjects(store), store.get(second).metadata["files"]) == (["First", "Second"], ["b.py"])


def test_a_long_log_is_read_in_steps_up_to_a_stated_limit(store, app, monkeypatch):
    monkeypatch.setattr(commits, "MAX_COMMITS", 600)
    entry = "commit refs/heads/main\ncommitter A <a@b> {0} +0000\ndata <<E\nStep {0}\nE\n"
    app.git("fast-import", stdin="".join(map(entry.format, range(1000, 1700))))

    def stop(stage, *_):
        if stage == "reading commits":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.index(app.path, embed=False, progress=stop)
    assert 0 < store.count(kind="commit") < 600
    assert "newest 600 commits" in index(store).warnings[0]
    assert subjects(store) == [f"Step {number}" for number in range(1100, 1700)]


@pytest.mark.parametrize("remove", ["forget", "purge"])
def test_a_forgotten_commit_stays_out_even_after_a_rebase(store, app, remove):
    app.commit("First", {"a.py": "1\n"})
    id = app.commit("Name the customer", {"a.py": "2\n"})
    index(store, app)
    getattr(store, remove)(id)
    app.git("rebase", "--force-rebase", "HEAD~", minute=60)
    assert app.commit("Third", {"b.py": "1"}) and id not in app.git("rev-list", "HEAD")
    index(store)
    assert subjects(store) == ["First", "Third"]
    assert [one.subject for one in store.why(app.path / "a.py").commits] == ["First"]


def test_ignored_and_forgotten_paths_are_not_named(store, app):
    app.commit("Mixed", {"a.py": "1", "deals/acme.md": "2", "plan.md": "3"})
    app.commit("Sell to Acme", {"deals/acme.md": "4"})
    index(store, app)
    assert subjects(store) == ["Mixed", "Sell to Acme"]
    app.write(".perdureignore", "deals/\n")
    store.forget(app.path / "plan.md")
    index(store)
    [record] = store.records(kind="commit")
    assert record.metadata["files"] == ["a.py"] and record.text.endswith("Files: a.py")


def test_commits_do_not_crowd_out_code(store, app):
    app.commit("Start", {f"m{n}.py": f"# Note {n}, with many other words.\nupload = {n}\n" for n in range(6)})
    for number in range(6):
        app.commit(f"Fix upload {number}", {"retry.py": f"retry = {number}\n"})
    index(store, app)

    def kinds(query, **options):
        return sorted(hit.kind for hit in store.search(query, 5, "keyword", **options))

    assert kinds("fix upload") == ["code"] * 4 + ["commit"]
    assert kinds("fix upload", kind="commit") == ["commit"] * 5
    assert kinds("retry") == ["code"]


def test_a_failure_of_git_is_a_warning_and_removes_nothing(store, app, monkeypatch, tmp_path):
    app.commit("First", {"a.py": "1"})
    index(store, app)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "git could not be started" in index(store).warnings[0]
    (app.path / ".git/refs/heads/main").write_text("1" * 40 + "\n")
    assert "were not read" in index(store).warnings[0]
    assert subjects(store) == ["First"]


@pytest.mark.parametrize("clone_filter", [None, "blob:none", "tree:0"])
def test_a_repository_does_not_get_to_run_programs(store, app, tmp_path, clone_filter):
    app.commit("First", {"a.py": "1\n", ".gitattributes": "* diff=own filter=own\n"})
    app.commit("Second", {"a.py": "2\n"})
    signature = "\ngpgsig -----BEGIN PGP SIGNATURE-----\n x\n -----END PGP SIGNATURE-----\n\n"
    signed = app.git("cat-file", "commit", "HEAD").replace("\n\n", signature)
    app.git("reset", app.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=signed + "\n"))
    if clone_filter:
        app = app.clone(tmp_path / "clone", f"--filter={clone_filter}")
    ran = tmp_path / "ran"
    program = app.write(".git/program", f'#!/bin/sh\necho "$@" >> {ran}\nexit 1\n')
    program.chmod(0o755)
    app.git("config", "extensions.worktreeConfig", "true")
    keys = """core.fsmonitor core.pager pager.log diff.external diff.own.textconv diff.own.command gpg.program
        filter.own.clean filter.own.smudge remote.origin.uploadpack core.alternateRefsCommand"""
    for scope in ("--local", "--worktree"):
        for key in keys.split():
            app.git("config", scope, key, program)
        app.git("config", scope, "log.showSignature", "true")
    os.utime(app.path / "a.py", (0, 0))

    index(store, app)
    assert subjects(store) == ["First", "Second"]
    if clone_filter == "tree:0":
        with pytest.raises(perdure.Error, match="partial clone"):
            store.why(f"{app.path}/a.py:1")
    else:
        for target in ("a.py:1", "a.py", "HEAD"):
            assert store.why(target, project=str(app.path)).commits[0].subject == "Second"
    assert not ran.exists()
    app.git("log", "-1")
    assert ran.exists()


def test_the_daemon_notices_a_commit_that_changes_no_file(store, app, daemon):  # noqa: F811
    app.commit("First", {"a.py": "1"})
    index(store, app)
    daemon.start()
    for subject in ("Second", "Third"):  # The daemon's first scan could find one of them.
        app.git("commit", "--amend", "-m", subject)
        eventually(lambda subject=subject: subjects(store) == [subject])
