"""Joining a team and leaving it: a reader's own files, a job's new home, and a revoked login."""

import io
import itertools
import json
from contextlib import ExitStack, closing

import pytest

import perdure
from perdure._base.location import locate_private_half
from perdure._store import Store
from tests.support.postgres import Relay
from tests.support.repositories import Repository


@pytest.fixture
def admin(url, location):
    with Store(url) as store:
        yield store


@pytest.fixture
def reader_url(postgres, url, admin):
    database = url.rpartition("/")[2]
    postgres.sql(f"CREATE ROLE reader_{database} LOGIN PASSWORD 'x'")
    admin.grant(f"reader_{database}", "reader")
    return postgres.url(database, f"reader_{database}", "x")


@pytest.fixture
def start_job(url, location, tmp_path, monkeypatch):
    """Each job has a new home, and the same name."""
    monkeypatch.setenv("PERDURE_MACHINE", "ci")
    numbers = itertools.count()
    with ExitStack() as stack:

        def start():
            (home := tmp_path / f"job-{next(numbers)}").mkdir()
            monkeypatch.setenv("HOME", str(home))
            return stack.enter_context(Store(url))

        yield start


def test_a_reader_goes_on_indexing_in_private(store, admin, reader_url, tmp_path):
    app = tmp_path / "app"
    Repository.create(app).commit("Add honey", {"a.md": "honey"})
    store.index(app)
    store.migrate(reader_url)
    with Store(reader_url) as reader:
        (app / "a.md").write_text("more honey")
        (app / "b.md").write_text("tax")
        report = reader.index()
        assert (report.added, report.updated, report.pending) == (1, 1, 0)
        assert {(one.text, one.private) for one in reader.records()} == {("more honey", True), ("tax", True)}
        assert "your files are private" in reader.index(app).warnings[0]
    assert admin.count() == 0


def test_a_new_home_shares_what_its_machine_shared(start_job):
    start_job().share("conversations", "events")
    assert start_job().share() == ["conversations", "events"]
    assert start_job().share("events", stop=True) == ["conversations"]
    assert start_job().share() == ["conversations"]


@pytest.mark.parametrize(
    "hold_back",
    [
        lambda job: job.capture.switch(False, None),
        lambda job: job.share_records(job.remember("honey").id, stop=True),
    ],
)
def test_a_new_home_shares_nothing_if_its_machine_held_something_back(start_job, hold_back):
    job = start_job()
    job.share("conversations")
    hold_back(job)
    assert start_job().share() == []


def test_a_revoked_login_is_told_where_its_private_records_are(admin, reader_url):
    with Store(reader_url) as reader:
        reader.remember("I keep honey.", private=True)
        own = locate_private_half(reader.folder)
    admin.revoke(next(one.login for one in admin.members() if one.role == "reader"))
    with pytest.raises(perdure.NotAllowed, match=f"no role.*--store {own}"):
        Store(reader_url)
    with Store(own) as store:
        assert store.count() == 1


def test_setup_names_the_variables_that_agents_will_not_have(admin, cli, monkeypatch):
    command = ("--store", admin.folder, "setup", "claude-code", "--dry-run", "--no-history")
    assert "PERDURE_" not in cli(*command).err
    monkeypatch.setenv("PERDURE_REPLICAS", "127.0.0.1:1")
    monkeypatch.setenv("PERDURE_MACHINE", "ci")
    notes = cli(*command).err
    assert f"{admin.folder}/config.toml" in notes and "PERDURE_MACHINE" in notes


def test_an_older_record_is_its_machines_even_if_the_superuser_has_its_users_name(admin):
    admin.remember("This claims the machine's name.")
    author = f"postgres@{admin.machine}"
    admin.import_(io.BytesIO(json.dumps({"id": "old", "text": "honey", "written_by": author}).encode()))
    assert admin.get("old").written_by == author
    assert admin.share_records("old", stop=True)[0].private


def test_a_command_says_once_that_the_server_is_away(url, location, cli):
    with closing(Relay(url)) as relay, Store(relay.url) as store:
        store.remember("I keep honey.", private=True)
        relay.refuses = True
        for words in (["list", "--limit", "1"], ["collections"], ["agenda"], ["people"], ["sessions"]):
            assert cli("--store", store.folder, *words).err.count("records are missing") == 1, words


def test_the_same_passage_in_colleagues_clones_is_one_hit_from_ones_own(url, location, tmp_path, monkeypatch):
    files = {"bees.md": "Bees make honey.", "copy/bees.md": "Bees make honey."}
    for machine in ("first", "mine", "last"):
        (home := tmp_path / machine).mkdir()
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("PERDURE_MACHINE", machine)
        clone = Repository.create(home / "app")
        clone.commit("Start", files | {"own.md": f"Honey from {machine}."})
        with Store(url) as store:
            store.index(home / "app")
    monkeypatch.setenv("HOME", str(tmp_path / "mine"))
    monkeypatch.setenv("PERDURE_MACHINE", "mine")
    with Store(url) as store:
        hits = store.search("honey", kind="note", mode="keyword")
    assert {hit.source for hit in hits if "Bees" in hit.text} == {
        f"{tmp_path}/mine/app/{one}" for one in files
    }
    assert len(hits) == 5
