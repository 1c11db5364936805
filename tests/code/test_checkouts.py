"""An agent sees the code of the checkout that it works in."""

import shutil

import pytest

from perdure._agents.context import build_context
from tests.support.daemon import agent, daemon, eventually  # noqa: F401
from tests.support.repositories import Repository


def define(limit):
    return f"def retry_upload(job):\n    return job.again(limit={limit})\n"


@pytest.fixture
def app(tmp_path):
    made = Repository.create(tmp_path / "app")
    made.commit("Start", {"src/retry.py": define(5), ".gitignore": ".claude/\nprivate/\n"})
    return made


def find(store, folder, limit=10, **filters):
    view = store.for_agent(str(folder)) if folder else store
    return [
        hit.source for hit in view.search("retry_upload", limit, "keyword", **filters) if hit.kind == "code"
    ]


@pytest.mark.parametrize("place", ["../sibling", ".claude/worktrees/w"])
def test_each_checkout_gets_its_own_code(store, app, place):
    store.index(app.path)
    worktree = app.add_worktree(place)
    own = worktree.write("src/retry.py", define(9))
    assert find(store, worktree.path / "src") == [str(own)]
    assert find(store, app.path) == [f"{app.path}/src/retry.py"]
    assert find(store, app.path, paths=app.path) == [f"{app.path}/src/retry.py"]
    answer = store.for_agent(str(worktree.path)).ask("What does retry_upload do?")
    assert [one.source for one in answer.sources if one.kind == "code"] == [str(own)]
    store.index()
    assert "limit=9" in store.get(str(own)).text
    assert [one.private for one in store.records(paths=own)] == [store.machine is not None]  # Not the team's.


def test_many_checkouts_do_not_push_out_the_own_one(store, app, tmp_path):
    others = [app.add_worktree(f"../w{number}") for number in range(4)] + [app.clone(tmp_path / "clone")]
    own = app.write("src/retry.py", define(5) + "    # Some more words, which lower its score.\n")
    store.index(app.path, *(one.path for one in others), embed=False)
    assert find(store, app.path, limit=1) == [str(own)]
    assert find(store, app.path, paths=others[0].path) == [f"{others[0].path}/src/retry.py"]
    assert len(find(store, None)) == 3  # A person gets one of the four equal copies.


@pytest.mark.parametrize("by_git", [True, False])
def test_a_removed_worktree_goes(store, app, by_git):
    worktree = app.add_worktree("../w")
    worktree.write("src/retry.py", define(9))
    store.index(app.path, worktree.path)

    def context():
        return build_context(
            store, prompt="retry_upload job limit", folder=str(app.path), session="", by_meaning=False
        )

    assert "limit=9" not in context()
    app.git("worktree", "remove", "--force", worktree.path) if by_git else shutil.rmtree(worktree.path)
    assert "limit=9" not in context() and "limit=5" in context()
    assert not store.index().warnings
    assert [root.path for root in store.roots()] == [str(app.path)] and not store.count(paths=worktree.path)


def test_a_locked_worktree_may_be_on_an_unplugged_disk(store, app, tmp_path):
    worktree = app.add_worktree("../w")
    app.git("worktree", "lock", worktree.path)
    store.index(worktree.path)
    worktree.path.rename(tmp_path / "away")
    store.index()
    assert store.count(paths=worktree.path, kind="code") == 1


def test_a_new_worktree_needs_no_new_vectors(store, app):
    store.index(app.path)
    worktree = app.add_worktree("../w")
    assert find(store, worktree.path) and store.status().pending == 0


def test_the_daemon_finishes_a_worktree_and_drops_it_when_it_is_removed(store, app, daemon):  # noqa: F811
    store.index(app.path)
    worktree = app.add_worktree(".claude/worktrees/w")
    assert find(store, worktree.path)
    unread = worktree.write("src/later.py", "later = 1\n")
    daemon.start()
    eventually(lambda: store.get(str(unread)))
    app.git("worktree", "remove", "--force", worktree.path)
    eventually(lambda: not store.count(paths=worktree.path))


def test_the_first_search_reads_the_repository_and_never_the_home_folder(store, app, home):
    app.write("private/retry.py", define(7))
    assert find(store, app.path, kind="memory") == [] and not store.get(f"{app.path}/src/retry.py")
    assert find(store, app.path, project=str(app.path)) == [f"{app.path}/src/retry.py"]
    assert not store.roots()
    Repository(home).git("init")
    Repository(home).write("work/retry.py", define(8))
    assert find(store, home / "work", project=str(home)) == []


def test_an_agent_in_a_bare_repository_sees_the_worktrees_in_it(store, app, tmp_path):
    app.clone(tmp_path / "bare/.git", "--bare")
    worktree = Repository(tmp_path / "bare").add_worktree("main")
    store.index(worktree.path.parent)
    assert find(store, worktree.path.parent) == [f"{worktree.path}/src/retry.py"]


def test_what_the_main_checkout_ignores_does_not_come_in_by_a_worktree(store, app):
    app.write(".perdureignore", "src/\n")
    worktree = app.add_worktree("../w")
    with pytest.warns(match="lacks the rules"):
        assert find(store, worktree.path) == []


def test_get_gives_the_own_file_as_it_is_now(agent, store, app):  # noqa: F811
    store.index(app.path)
    worktree = app.add_worktree("../w")
    worktree.write("private/a.py", "hidden = 1\n")
    client = agent(cwd=worktree.path).greet()
    for limit in (8, 9):
        worktree.write("src/retry.py", define(limit))
        assert f"limit={limit}" in client.use("get", id="src/retry.py")
    assert "your own, src/retry.py" in client.use("get", id=f"{app.path}/src/retry.py", fails=True)
    client.use("get", id="private/a.py", fails=True)
