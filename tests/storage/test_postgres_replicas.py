"""Reads from a real streaming replica."""

import pytest

import perdure
from perdure._base import failures
from perdure._base.filters import Filter
from perdure._storage.protocol import Unreachable
from tests.support.postgres import Postgres, programs
from tests.support.standby import Standby

replicas = pytest.importorskip("perdure._ext.postgres.replicas")
pytestmark = pytest.mark.skipif(not programs(), reason="needs PostgreSQL with pgvector")


@pytest.fixture(scope="module")
def servers():
    with Postgres(autovacuum="off") as primary, Standby(primary) as standby:
        yield primary, standby


@pytest.fixture
def standby(servers):
    return servers[1]


@pytest.fixture
def team(servers, standby, monkeypatch):
    """The URL of a new store, which the replica has too."""
    monkeypatch.setenv("PERDURE_REPLICAS", f"127.0.0.1:{standby.port}")
    monkeypatch.setattr(replicas, "_BEHIND_SECONDS", 0)
    with servers[0].database() as url:
        standby.catch_up()
        yield url


def read_from_replica(storage):
    """Whether a read goes to the replica, and how many records it sees."""
    with storage.read() as reader:
        return reader.session.value("SELECT pg_is_in_recovery()"), reader.count(Filter())


def open_storage(store):
    return getattr(store._storage, "server", store._storage)


def list_failures(storage):
    return [one.message for one in failures.list_recent(storage.folder) if one.what.startswith("replica")]


def test_a_replica_answers_only_while_it_has_every_acknowledged_write(team, standby, cli):
    with perdure.open(team) as store:
        storage = open_storage(store)
        store.remember("Bees like clover.")
        standby.catch_up()
        assert read_from_replica(storage) == (True, 1)
        assert store.search("clover", mode="keyword")
        with standby.paused():
            cli("--store", team, "remember", "Wasps like plums.")
            assert read_from_replica(storage) == (False, 2)
            assert "Wasps" in str(cli("--store", team, "search", "plums", "--mode", "keyword"))
        standby.catch_up()
        assert read_from_replica(storage) == (True, 2) and not list_failures(storage)


def test_a_replica_that_stays_behind_is_reported(team, standby, monkeypatch):
    monkeypatch.setattr(replicas, "RETRY_SECONDS", -1)
    with perdure.open(team) as store, standby.paused():
        store.remember("Bees like clover.")
        assert read_from_replica(open_storage(store)) == (False, 1)
        assert "stays behind" in list_failures(open_storage(store))[0]


def test_the_primary_answers_while_a_replica_is_away(team, standby, monkeypatch):
    with perdure.open(team) as store:
        storage = open_storage(store)
        store.remember("Bees like clover.")
        standby.catch_up()
        has_moved = False
        with pytest.raises(Unreachable, match="Try again"), storage.read() as outdated:
            store.put([perdure.Record("wasp", "Wasps like plums.")])
            standby.catch_up()
            with storage.read() as reader, storage.read() as finished:
                assert reader.session.value("SELECT pg_is_in_recovery()") and finished.count(Filter()) == 2
                standby.kill()
                assert reader.count(Filter()) == 2 and reader.kinds()["memory"] == 1
            has_moved = True
            outdated.count(Filter())  # The primary no longer has the state that this one began with.
        assert has_moved
        store.forget("wasp")
        assert read_from_replica(storage) == (False, 1)
    monkeypatch.setattr(replicas, "RETRY_SECONDS", 0)
    with perdure.open(team) as store:
        assert read_from_replica(open_storage(store)) == (False, 1)
        assert "Cannot reach the replica" in list_failures(open_storage(store))[0]
        standby.start()
        standby.catch_up()
        monkeypatch.setattr(replicas, "RETRY_SECONDS", 3600)
        with perdure.open(team) as other:  # Another process does not wait for a replica that has just failed.
            assert read_from_replica(open_storage(other)) == (False, 1)
        assert read_from_replica(open_storage(store)) == (True, 1)
        assert not list_failures(open_storage(store))


def test_a_server_that_is_no_replica_is_not_read(team, servers, monkeypatch):
    monkeypatch.setenv("PERDURE_REPLICAS", f"127.0.0.1:{servers[0].port}")
    with perdure.open(team) as store:
        assert store.count() == 0 and "not a streaming replica" in list_failures(open_storage(store))[0]


def test_a_url_is_no_address_and_its_password_is_not_shown(team, monkeypatch):
    monkeypatch.setenv("PERDURE_REPLICAS", "postgresql://me:Horse@127.0.0.1/db")
    with pytest.raises(perdure.InvalidInput, match="HOST:PORT") as caught, perdure.open(team) as store:
        store.count()
    assert "Horse" not in str(caught.value)
