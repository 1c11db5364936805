import subprocess

import pytest

from perdure._base.git import project_of

WIDGETS = "github.com/acme/widgets"


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *options, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def repository(folder, remote=None):
    folder.mkdir()
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "Start")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return folder


@pytest.mark.parametrize(
    "remote",
    [
        "git@github.com:acme/widgets.git",
        "github.com:acme/widgets",
        "ssh://git@ssh.github.com:443/acme/widgets.git",
        "https://github.com/acme/widgets",
        "https://me:p@ss#word@GitHub.com/Acme/Widgets.git/",
    ],
)
def test_every_spelling_of_a_remote_gives_one_name(tmp_path, remote):
    assert project_of(str(repository(tmp_path / "work", remote))) == WIDGETS


@pytest.mark.parametrize("remote", [None, "git@github.com:acme/widgets.git"])
def test_worktrees_clones_and_subfolders_share_the_name(tmp_path, remote):
    main = repository(tmp_path / "main; café", remote)
    git(main, "worktree", "add", tmp_path / "worktree")
    git(tmp_path, "clone", main, "clone")
    git(tmp_path, "clone", "--bare", "worktree", "bare.git")
    git(tmp_path, "clone", f"file://{tmp_path}/bare.git", "second")
    (tmp_path / "link").symlink_to(main)
    folders = [main, main / "since/deleted", *(tmp_path / n for n in ("worktree", "clone", "second", "link"))]
    assert {project_of(str(folder)) for folder in folders} == {WIDGETS if remote else str(main)}


def test_a_submodule_is_a_project_of_its_own(tmp_path):
    main = repository(tmp_path / "main", "git@github.com:acme/widgets.git")
    git(main, "submodule", "add", repository(tmp_path / "gears", "https://example.com/gears.git"), "gears")
    assert project_of(str(main / "gears")) == "example.com/gears"
    git(main / "gears", "remote", "remove", "origin")
    assert project_of(str(main / "gears")) == str(main / "gears")


def test_origin_is_preferred_and_url_shorthands_are_expanded(tmp_path):
    main = repository(tmp_path / "main")
    git(main, "remote", "add", "backup", "https://example.com/backup.git")
    assert project_of(str(main)) == "example.com/backup"
    git(main, "config", "--global", "url.git@github.com:.insteadOf", "gh:")
    git(main, "remote", "add", "origin", "gh:acme/widgets")
    assert project_of(str(main)) == WIDGETS


def test_repositories_that_are_each_others_remotes_agree(tmp_path):
    first, second = repository(tmp_path / "a", "../b"), repository(tmp_path / "b", "../a")
    assert project_of(str(first)) == project_of(str(second)) == str(first)


def test_outside_a_repository_there_is_no_project(tmp_path):
    (tmp_path / ".git").mkdir()
    assert project_of(str(tmp_path)) is None
    assert project_of("") is None


def test_a_folder_may_be_a_path_or_start_at_home(home, tmp_path, monkeypatch):
    widgets = repository(home / "widgets", "git@github.com:acme/widgets.git")
    monkeypatch.chdir(repository(tmp_path / "elsewhere"))
    assert project_of("~/widgets") == project_of(widgets) == WIDGETS
