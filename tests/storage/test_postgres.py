"""PostgreSQL only: URLs, server-side search, HNSW indexes and multiple clients."""

import os
import random
import socket
import stat
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._base import words
from perdure._base.filters import Field, Filter
from perdure._base.location import store_folder
from perdure._storage import backends
from tests.support.hub import tiny_model, write_model
from tests.support.postgres import PASSWORD, Relay

vector_indexes = pytest.importorskip("perdure._ext.postgres.vector_indexes")
pytestmark = pytest.mark.postgres


def refusal(location):
    """The error message from opening the store. The traceback must not contain the password."""
    with pytest.raises(perdure.Error) as caught:
        perdure.open(location)
    assert "Horse" not in "".join(traceback.format_exception(caught.value)[1:])
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_password_is_kept_in_one_private_file_and_shown_nowhere(url, cli, home):
    with perdure.open(url) as store:
        store.remember("bee")
        shown = f"{store!r} {store.status()} {cli('--store', url, 'status')} {perdure.check(url)}"
    assert PASSWORD not in shown and "team@127.0.0.1" in shown
    [holder] = [one for one in home.rglob("*") if one.is_file() and PASSWORD.encode() in one.read_bytes()]
    assert [stat.S_IMODE(one.stat().st_mode) for one in (holder, holder.parent)] == [0o600, 0o700]
    with perdure.open(str(holder.parent)) as same, perdure.open(home / ".perdure") as own:
        assert (same.count(), own.count()) == (1, 0)


def test_a_mistyped_password_is_refused_and_the_good_one_stays(url, location):
    assert "password authentication failed" in refusal(url.replace(PASSWORD, "wrong-Horse"))
    for still_good in (location, url.replace(f":{PASSWORD}", "")):
        perdure.open(still_good).close()
    os.unlink(Path(location, "server.url"))
    assert "password" in refusal(location)
    assert not Path(location, "perdure.db").exists()


@pytest.fixture
def ada(postgres, url):
    """Her URL, with a place for the password."""
    with postgres.login("ada", "IN ROLE team", "one"):
        yield url.replace(f"team:{PASSWORD}", "ada{}")


def test_a_new_password_reaches_a_store_that_is_open_and_libpq_may_supply_it(postgres, ada, home):
    with perdure.open(str(store_folder(ada.format(":one")))) as daemon:
        postgres.sql("ALTER ROLE ada PASSWORD 't@o'")
        postgres.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'ada'")
        store_folder(ada.format(":t%40o"))
        daemon.remember("bee")
    postgres.sql("ALTER ROLE ada PASSWORD 'three'")
    (home / ".pgpass").touch(0o600)
    (home / ".pgpass").write_text("*:*:*:ada:three\n")
    with perdure.open(ada.format("")) as store:
        assert store.count() == 1


def test_every_connection_failure_gives_a_one_line_error(postgres, url, monkeypatch):
    with (
        postgres.login("guest"),
        socket.create_server(("127.0.0.1", 0)) as silent,
        socket.socket() as closed,
        postgres.database("template1") as bare,
    ):
        closed.bind(("127.0.0.1", 0))
        assert "CREATE EXTENSION vector" in refusal(bare)
        postgres.sql("CREATE EXTENSION vector", bare)
        with pytest.raises(perdure.NotFound, match="no store"):
            perdure.check(bare)
        for location, cause in {
            url.replace("team:", "guest:"): "has no role",
            bare.replace("team:", "guest:"): "lacks rights",
            postgres.url("nowhere"): "does not exist. Correct its name",
            postgres.url("a", port=closed.getsockname()[1]): "Cannot reach",
            postgres.url("a", port=silent.getsockname()[1]): "timeout",
            f"{url}?sslmode=require": "does not support SSL",
            f"{url}?colour=blue": "option",
            url.replace(PASSWORD, "a@Horse"): "%40 for @",
            url.replace(PASSWORD, "a/Horse"): "%2F for /",
            url.replace("postgresql", "postgresql+psycopg"): "starts with postgresql://",
            Path(url): "starts with postgresql://",
            f"host=127.0.0.1 password={PASSWORD}": "starts with postgresql://",
        }.items():
            assert cause in refusal(location)
    postgres.sql("UPDATE perdure.state SET format = 99", url)
    assert "Upgrade perdure" in refusal(url)
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    assert "the extra `postgres`" in refusal(url)


def test_a_refusal_is_reported_even_if_the_hosts_next_address_is_closed(postgres, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        both = url.replace(f":{postgres.port}/", f":{postgres.port},127.0.0.1:{closed.getsockname()[1]}/")
        assert "Give the right password" in refusal(both.replace(PASSWORD, "wrong-Horse"))


def test_a_name_that_does_not_resolve_is_a_server_that_is_unreachable(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "Cannot reach" in refusal("postgresql://ana@localhost:1/perdure")


def test_words_are_scored_as_in_a_folder(store, tmp_path):
    chance = random.Random(0)
    vocabulary = [
        "running",
        "runs",
        "bee",
        "bees",
        "loadUserPrefs",
        "user_prefs",
        "東京都",
        "naïve",
        "src/io.py",
    ]
    vocabulary += ["a\0b", *(f"w{number}" for number in range(30))]

    def text(most):
        return " ".join(chance.choices(vocabulary, k=chance.randint(1, most)))

    records = [
        Record(
            str(n),
            "\n\n".join(f"# {text(2)}\n{text(150)}" for _ in range(n % 4 + 1)),
            title=text(3),
            metadata={"n": n},
        )
        for n in range(40)
    ] + [Record("long", "x" * 5000), Record("halved by the stemmer", "aჃing")]
    queries = ["run bee", '"w1 w2" w3 absent', "load_user_prefs 東京", "naive src/io.py a b", "x" * 5000]
    with perdure.open(tmp_path / "folder") as folder:
        answers = []
        for one in (folder, store):
            one.put(records)
            one.forget("7")
            answers.append([])
            with one._storage.read() as reader:
                first = min(reader.keyword_scores(["bee"], Filter(), 500))  # Keys may start anywhere.
                for terms in map(words.extract_terms, queries):
                    for selection in (Filter(), Filter(where=Field("n", "<", (9,)))):
                        matches, plain = (
                            reader.matches(terms, selection),
                            reader.keyword_scores(terms, selection, 500),
                        )
                        best = sorted(matches.best(8))
                        own, whole = matches.of(sorted(plain))
                        answers[-1] += [*own, *whole, *(key - first for key in best + sorted(plain))]
                    answers[-1] += reader.frequencies(terms, 50).values()
    assert len(answers[0]) > 1000 and answers[1] == pytest.approx(answers[0], rel=1e-4)


def test_names_longer_than_an_index_key_stay_apart(store):
    long = "".join(chr(0x4E00 + n * 7919 % 20000) for n in range(4000))
    names = [f"{long}{end}" for end in "ab"]
    store.put(Record(one, "bee", one, tags=[one], metadata={one: one}, source=f"/{one}") for one in names)
    for one in names:
        for filters in ({"tags": [one]}, {"where": {one: one}}, {"collection": one}):
            assert [record.id for record in store.records(**filters)] == [one]
        with store._storage.write() as writer:
            writer.set_state("test", {one: 1})
            assert list(writer.list_state("test", one)) == [one]
            assert len(writer.find(long, None, prefix=True, earlier=False)) == 2
            assert writer.count(Filter(paths=(f"/{one}",))) == 1
    assert store.forget(*names) == 2 and store.undo(names[0]) == 1


def index_names(postgres, url):
    sql = "SELECT indexrelname FROM pg_stat_user_indexes WHERE indexrelname LIKE 'graph%'"
    return [name for (name,) in postgres.sql(sql, url)]


@pytest.mark.parametrize(
    ("distance", "width", "count"), [("cosine", 16, 600), ("l2", 16, 600), ("ip", 2100, 110)]
)
def test_an_hnsw_index_is_built_after_a_load_and_no_vector_is_missed_meanwhile(
    store, postgres, url, monkeypatch, distance, width, count
):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    vectors = np.random.default_rng(0).normal(size=(count + 30, width)).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def load(numbers):
        store.put(Record(str(n), None, "c", metadata={"n": n}, vector=vectors[n]) for n in numbers)

    def recall(passing, where=None):
        found = 0
        for query in vectors[-30::3]:
            exact = np.argsort(-vectors[passing] @ query)[:10]
            hits = store.nearest(query, 10, "c", where=where)
            found += len({int(hit.id) for hit in hits} & {passing[n] for n in exact})
        return found / (10 * min(10, len(passing)))

    store.create_collection("c", distance=distance)
    load(range(count))
    assert index_names(postgres, url) == []
    assert recall(range(count)) >= 0.98
    assert index_names(postgres, url) == [] and store._storage._indexing is None  # A read starts no build.
    store.compact()
    assert len(index_names(postgres, url)) == 1
    load(range(count, count + 29))
    load([count + 29])
    for _ in ("with a tail", "without"):
        store._storage.client.cache.clear()
        assert recall(range(count + 30)) >= 0.98
        for passing in (3, 50, count // 2):
            assert recall(range(passing), {"n": {"$lt": passing}}) >= 0.98
        assert recall([0, 1], {"n": {"$nin": list(range(2, count + 30))}}) == 1
        store.compact()
    assert postgres.sql("SELECT count(*) FROM perdure.vectors WHERE lot = 0", url) == [(30,)]
    with store._storage.read() as reader:
        # The planner would rather sort so few vectors. It still sorts if the query does not fit the HNSW
        # index.
        reader.session.script("SET LOCAL enable_sort = off; DISCARD PLANS")
        scans = f"SELECT pg_stat_get_xact_numscans('{index_names(postgres, url)[0]}'::regclass)"
        earlier = reader.session.value(scans)  # It includes past transactions that are not yet reported.
        reader.nearest(vectors[0], Filter("c"), 10)
        assert reader.session.value(scans) == earlier + 1
    huge = vectors[0] * np.float32(1e30)
    store.put([Record("huge", None, "c", vector=huge), Record("zero", None, "c", vector=0 * huge)])
    assert len(store.nearest(huge, 2, "c")) == 2 and len(store.nearest(vectors[0], 9999, "c")) == count + 32
    store.drop_collection("c")
    store.compact()
    assert index_names(postgres, url) == []


def test_a_bulk_load_gets_its_index_without_a_daemon(store, postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 20)
    monkeypatch.setattr("perdure._ext.postgres.storage._QUIET_SECONDS", 0)
    store.put(Record(str(n), None, "c", vector=[1, n]) for n in range(30))
    store._storage._after_load.join()
    assert len(index_names(postgres, url)) == 1


def test_a_purge_locks_nobody_out_to_build_an_hnsw_index_again(store, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 20)
    store.put(Record(str(n), None, "c", vector=[1, n]) for n in range(30))
    store.compact()
    assert "vacuumdb" in store.purge("1").remaining[1]


def test_a_semantic_search_goes_through_the_hnsw_index_under_any_filter(store, postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    chance = random.Random(0)
    texts = [" ".join(chance.choices(["bee", "honey", "tax", "fern", "key"], k=12)) for _ in range(400)]
    store.put(Record(str(n), text, metadata={"n": n}) for n, text in enumerate(texts + texts[:9]))
    store.embed()

    def scores():
        filters = (None, {"n": {"$lt": 20}}, {"n": {"$gte": 20}}, {"n": {"$ne": 1}})
        with store._storage.read() as reader:
            [vector] = reader.vectors(list(reader.keyword_scores(["bee"], Filter(), 1))).values()
        found = [store.search(texts[0], 5, mode="semantic", where=where) for where in filters]
        return len(vector), *(hit.cosine for hits in found for hit in hits)

    with monkeypatch.context() as exactly:
        exactly.setattr(vector_indexes, "MIN_VECTORS", 10**6)
        expected = scores()
    store._storage.maintain()
    assert store._storage._indexing is None  # More may be on their way.
    postgres.sql("UPDATE perdure.state SET loaded = now() - interval '1 hour'", url)
    store._storage.maintain()
    store._storage._indexing.join()
    store._storage.client.cache.clear()
    assert (
        index_names(postgres, url) and len(expected) == 21 and scores() == pytest.approx(expected, abs=1e-5)
    )


def test_clients_share_out_the_backlog_and_take_over_what_another_left(store, location, postgres, url):
    store.put(Record(str(n), f"bee {n}") for n in range(30))
    with perdure.open(location) as other, perdure.open(location) as killed:
        claims = [one._storage.claim(Filter(), 10) for one in (other, killed)]
        assert len({item.passage for claim in claims for item in claim}) == 20
        assert store.search("bee").pending == 20
        other.close()
        assert store.search("bee").pending == 10
        postgres.sql("UPDATE perdure.backlog SET until = now()", url)
        assert store.embed() == 10


def test_the_stores_model_decides_and_only_a_rebuild_changes_it(store, location, tmp_path, monkeypatch):
    store.remember("bee")
    store.embed()
    first, second = os.environ["PERDURE_MODEL"], write_model(tmp_path / "second", tiny_model(1, width=12))
    monkeypatch.delenv("PERDURE_MODEL")
    with perdure.open(location) as follower:
        assert follower.search("bee")[0].cosine and follower.status().model == first
        Path(location, "config.toml").write_text(f'model = "{second}"')
        with perdure.open(location) as rebel:
            rebel.remember("tax")
            with pytest.raises(perdure.ModelUnavailable, match="--rebuild"):
                rebel.embed()
            assert follower.embed() == 1
            rebel.index(rebuild=True, embed=False)
        assert follower.embed() == 2
        assert follower.search("bee")[0].cosine and follower.status().model == second


def test_the_usual_calls_wait_for_the_server_only_a_few_times(url, location):
    with closing(Relay(url)) as relay, perdure.open(relay.url) as store:
        store.put([Record("a", "bee", "c", vector=[1, 2])])

        def answers(call):
            """In the quietest of six calls. Nobody waits for the one that ends a read."""
            counts = []
            for number in range(6):
                before = relay.answers
                call(number)
                counts.append(relay.answers - before)
            return min(counts)

        assert answers(lambda n: store.nearest([1, n], 10, "c")) <= 3
        assert answers(lambda n: store.put([Record(str(n), "bee", "c", vector=[1, n])])) <= 3
        many = "honey bees gather nectar from clover, thyme, heather and lavender all summer"
        assert answers(lambda n: store.remember(f"{many} {n}")) <= 12  # However many words it has.
        assert answers(lambda _: store.search(many)) <= 12
