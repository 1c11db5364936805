"""A project keeps its records through a rename or a move, and gets no other project's."""

import subprocess

import pytest

from tests.support.agents import Session, forbid_daemons, repository


@pytest.fixture
def context(store, location, tmp_path, patient_hooks):
    forbid_daemons(location)
    return lambda folder: Session(tmp_path / "transcripts", folder).context()


@pytest.mark.parametrize("change", ["remote", "moved repository", "moved folder"])
def test_rules_survive_a_rename_or_move(cli, context, tmp_path, change):
    folder = tmp_path / "app"
    folder.mkdir()
    if change != "moved folder":
        repository(folder, "git@example.com:acme/old.git" if change == "remote" else None)
    cli("remember", "Never push to main.", "--golden", "--project", folder)
    if change == "remote":
        subprocess.run(
            ["git", "-C", folder, "remote", "set-url", "origin", "git@example.com:a/new.git"], check=True
        )
    else:
        folder = folder.rename(tmp_path / "elsewhere")
    assert "Never push" in context(folder)
    assert cli.json("list", "--project", folder)["total"] == 1
    assert context(repository(tmp_path / "other", "git@example.com:acme/other.git")) == ""


def test_a_former_name_can_be_unlinked_and_linked(cli, context, tmp_path):
    app = repository(tmp_path / "app", "git@example.com:acme/template.git")
    cli("remember", "Never push to main.", "--golden", "--project", app)
    subprocess.run(
        ["git", "-C", app, "remote", "set-url", "origin", "git@example.com:acme/app.git"], check=True
    )
    assert "Never push" in context(app)
    old = "example.com/acme/template"
    assert cli.json("projects")["projects"] == [{"name": "example.com/acme/app", "aliases": [old]}]
    cli.json("projects", "--unlink", old)
    assert context(app) == ""
    cli.json("projects", "--link", old, app)
    assert "Never push" in context(app)


@pytest.mark.parametrize("spelling", ["billing", "Billing"])
def test_a_short_name_is_assigned_to_one_repository(store, context, tmp_path, spelling):
    ours = repository(tmp_path / "a", "git@example.com:acme/billing.git")
    theirs = repository(tmp_path / "b", "git@example.com:stranger/billing.git")
    store.remember("Invoices go out on Mondays.", golden=True, project=spelling)
    assert "Mondays" in context(ours)
    assert context(theirs) == ""


def test_a_short_name_goes_to_the_repository_that_the_store_knows(store, context, tmp_path):
    ours = repository(tmp_path / "a", "git@example.com:acme/billing.git")
    store.remember("Known here.", project=str(ours))
    store.remember("Invoices go out on Mondays.", golden=True, project="billing")
    assert context(repository(tmp_path / "b", "git@example.com:stranger/billing.git")) == ""
    assert "Mondays" in context(ours)


def test_an_ambiguous_short_name_must_be_linked_by_hand(cli, store, context, tmp_path):
    both = [repository(tmp_path / name, f"git@example.com:{name}/billing.git") for name in "ab"]
    for folder in both:
        store.remember("Known here.", project=str(folder))
    store.remember("Invoices go out on Mondays.", golden=True, project="billing")
    assert [context(folder) for folder in both] == ["", ""]
    assert "perdure projects --link billing" in store.status().problems[0]
    cli.json("projects", "--link", "billing", both[1])
    assert ["Mondays" in context(folder) for folder in both] == [False, True]
    assert store.status().problems == []
