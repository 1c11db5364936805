"""The private half of a team's store: one view of both, nothing of it on the server, and no need for one."""

import io
import os
import select
import socket
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure import Record
from perdure._agents import capture
from perdure._agents.context import build_context
from perdure._base.location import locate_private_half, store_folder
from perdure._core import recalls
from perdure._core.retrieval import search_stored
from perdure._ext.rescue.merge import Merge
from perdure._storage.backends import open_storage
from perdure._store import Store
from tests.support import leaks, life
from tests.support.agents import Session, forbid_daemons, repository
from tests.support.daemon import Daemon, eventually
from tests.support.hub import tiny_model, write_model
from tests.support.postgres import Relay


@pytest.fixture
def ana(url, location, monkeypatch):
    """This machine, which shares no subject. Commands and hooks use it too."""
    with Store(url) as store:
        monkeypatch.setenv("PERDURE_STORE", store.folder)
        forbid_daemons(store.folder)
        yield store


@pytest.fixture
def bo(url, location, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        store = Store(url)
    with store:
        yield store


def talk(store, session):
    capture.spool.add(store.folder, str(session.path), session.cwd)
    capture.drain(store)


def put_by_half(store, records):
    for is_private in (False, True):
        store.put([one for one in records if one.private == is_private])


def found(store, query, **options):
    return [(hit.id, hit.private) for hit in store.search(query, **options)]


def test_nothing_private_reaches_the_server(postgres, url, location, notes, home, cli, agent, monkeypatch):
    leaks.log_statements(postgres, url)
    with Store(url) as ana:
        monkeypatch.setenv("PERDURE_STORE", ana.folder)
        forbid_daemons(ana.folder)
        app = repository(home / "app", "git@example.com:acme/app.git")
        paused = repository(home / "zqpaused", "git@example.com:acme/zqpaused.git")
        (home / "zqsearched").mkdir()
        (home / "zqsearched/zqfile.py").write_text("def zqcode():\n    return 'honey'\n")
        cli("capture", "off", paused)
        ana.remember("The team keeps zqshared honey.", id="ours", project=str(app))
        session = Session(home / ".claude/projects/zqslug", app, "zqsession")
        talk(ana, session.exchange("From now on, always use zqrule for honey.", "I will, zqanswer."))
        guest = life.guest("Ada Zqsurname", "zqemail@example.com")
        files = {
            "zqcalendar.ics": life.calendar(life.event("Honey zqtitle", life.day(0), guest, uid="zquid")),
            "zqcards.vcf": life.card("Ada Zqsurname", "EMAIL:zqemail@example.com"),
            "zqletter.eml": "From: a@example.com\nSubject: honey\n\nzqmail\n",
            "a.md": "Ada likes honey.",
        }
        life.index(ana, notes, files)
        ana.index(session.path.parent)
        cli.json("remember", "My honey is zqmemory.", "--private", "--id", "zqid", "--collection", "zqdrawer")
        mine = cli.json("remember", "My honey is in zqjar.", "--private", "--project", paused)["id"]
        ana.put([Record("zqput", "honey zqrecord", private=True)])
        ana.relate("ours", "relates_to", mine)
        ana.feedback("zqid", success=True)
        ana.ask("Where is the honey?", conversation="zqchat")
        ana.embed()

        assert {hit.private for hit in ana.search("honey", limit=50)} == {True, False}
        assert found(ana, "honey", paths=home / "zqsearched") == [(str(home / "zqsearched/zqfile.py"), True)]
        assert ana.symbol("zqcode", home / "zqsearched").definitions
        assert ana.agenda(attendee="Ada").events and ana.brief("Ada") and ana.sessions()
        ana.ask("When do I meet Ada this week?")
        ana.similar(ana.get(mine))
        for folder in (app, paused):
            for event, prompt in (("start", None), ("compact", None), ("prompt", "Where is the honey kept?")):
                build_context(ana, prompt=prompt, event=event, folder=str(folder), session="zqsession")
        client = agent(cwd=paused).greet()
        assert "private" in client.use("search", query="honey") and "zqjar" in client.use("get", id=mine[:8])
        for words in (["status"], ["list"], ["get", "zqid"], ["roots"], ["export"], ["backup"], ["check"]):
            assert cli(*words).code == 0
        for name in ("zqid", "zqsession", notes / "zqletter.eml", home / "zqsearched"):
            for words in (["forget"], ["undo"]):
                assert cli(*words, name).code == 0, name
            assert cli("forget", "--purge", name).code == 0
        assert not leaks.find("zqmemory", leaks.read_files(ana.folder))

    server = leaks.read_server(postgres, url)
    assert {"log"} < set(leaks.find("zqshared", server))
    words = "paused searched file slug session rule answer surname email calendar title uid cards letter mail"
    words += " memory id drawer jar put record chat"
    assert {
        word: at
        for word in [*(f"zq{one}" for one in words.split()), mine]
        if (at := leaks.find(word, server))
    } == {}
    counts = "SELECT (SELECT count(*) FROM perdure.vectors), array_agg(DISTINCT topic) FROM perdure.marks"
    assert postgres.sql(counts, url) == [(2, [b"file"])]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("most_are_private", [False, True])
def test_a_small_half_ranks_as_it_would_in_one_store(ana, store, most_are_private, plain):
    many = [f"honey jar {'shelf ' * (n % 5)}number{n}" for n in range(60)] + [
        "fern and honey on a long shelf"
    ]
    few = ["fern pot", "honey", "fern honey"]
    records = [Record(text, text, private=(text in many) == most_are_private) for text in many + few]
    scores = []
    for one in (store, ana):
        put_by_half(one, records)
        hits = search_stored(
            one._storage,
            None if plain else one.embeddings,
            "fern honey",
            one.build_filter(),
            limit=3,
            mode="keyword",
        )
        scores.append({hit.id: hit.score for hit in hits})
    assert list(scores[1]) == list(scores[0])
    assert scores[1] == pytest.approx(scores[0], rel=0.15 if plain else 1e-4)


def test_given_vectors_are_compared_across_the_halves(ana):
    ana.create_collection("points", distance="l2")
    put_by_half(ana, [Record(str(n), None, "points", vector=[n, 0], private=n == 2) for n in (1, 2, 5)])
    hits = ana.nearest([3, 0], collection="points")
    assert [(hit.id, hit.distance, hit.private) for hit in hits[:1]] == [("2", 1.0, True)] and len(hits) == 3


def test_lists_page_through_both_halves(ana):
    put_by_half(
        ana, [Record(str(n), "bee", created=f"2026-01-{n:02}", private=n % 3 == 0) for n in range(1, 11)]
    )
    for newest_first, wanted in ((True, range(10, 0, -1)), (False, [1, 2, 4, 5, 7, 8, 10, 3, 6, 9])):
        pages = (ana.records(limit=2, offset=n, newest_first=newest_first) for n in range(0, 12, 2))
        assert [int(record.id) for page in pages for record in page] == list(wanted)


def test_one_command_shares_a_record_and_takes_it_back(ana, bo, cli):
    old = ana.remember("Bees make tax.", private=True)
    id = cli.json("remember", "Bees make honey.", "--private", "--supersedes", old.id)["id"]
    assert (bo.count(), found(ana, "bees")) == (0, [(id, True)])
    assert "private" in cli("search", "bees").out and "private" in cli("list").out
    with pytest.warns(perdure.Notice, match="stays so"):
        assert ana.remember("Bees make honey.").private

    assert "is shared" in cli("share", id[:6]).out
    assert found(ana, "bees") == found(bo, "bees") == [(id, False)]
    assert (bo.get(id).relations, ana.get(id).relations) == ([], [("supersedes", old.id)])
    with pytest.raises(perdure.NotAllowed, match="person"):
        ana.for_agent(None).share_records(old.id)

    ana.remember("Bees make fern honey.", id=id)
    assert cli.json("share", id, "--stop")["records"][0]["private"]
    assert (bo.count(), bo.undo(id), found(ana, "bees")) == (0, 0, [(id, True)])


def test_a_shared_conversation_goes_on_in_private_and_one_taken_back_stays_so(ana, bo, tmp_path):
    session = Session(tmp_path / "talk", tmp_path).exchange("From now on, always use tabs.", "I will.")
    talk(ana, session)
    assert [(one.kind, one.private) for one in ana.records()] == [("session", True), ("memory", True)]
    ana.share_records(session.id)
    talk(ana, session.exchange("Where is the key?", "Under the fern."))
    assert [("tabs" in one.text, "fern" in one.text) for one in bo.records()] == [(True, False)]
    assert {is_private for _, is_private in found(ana, "fern", mode="keyword")} == {True}

    ana.share("conversations")
    talk(ana, session.exchange("And the safe?", "Behind the bees."))
    ana.share_records(session.id, stop=True)
    talk(ana, session.exchange("And the tax?", "In the drawer."))
    text = "".join(one.text for one in ana.records(kind="session"))
    assert [text.count(word) for word in ("always use", "fern", "bees", "drawer")] == [1, 1, 1, 1]
    assert bo.count() == 0


def test_a_file_moves_with_its_state(ana, bo, notes):
    file = notes / "a.md"
    file.write_text("honey")
    assert found(ana, "honey", paths=notes) == [(str(file), True)]
    ana.index(notes)
    assert [one.private for one in ana.records()] == [False] and bo.count() == 1
    ana.share_records(str(file), stop=True)
    file.write_text("more honey")
    ana.index()
    assert ([one.text for one in ana.records()], bo.count()) == (["more honey"], 0)
    ana.share_records(str(file))
    assert (ana.index().unchanged, ana.count(), bo.count()) == (1, 1, 1)


@pytest.mark.parametrize("stop", [False, True])
def test_a_move_that_is_killed_shows_once_and_is_finished_later(url, ana, bo, spawn, stop):
    id = ana.remember("Bees make honey.", private=not stop).id
    program = f"""
        import os, perdure
        from perdure._core import sharing
        sharing._remove_sent = sharing._remove_from_team = lambda *_, **__: os.kill(os.getpid(), 9)
        perdure.open().share_records({id!r}, stop={stop})
    """
    assert spawn(program).wait() == -9
    assert (found(ana, "honey"), len(ana.records()), bo.count()) == ([(id, True)], 1, 1)
    Store(url).close()
    assert (found(ana, "honey"), ana.count(), bo.count()) == ([(id, stop)], 1, 0 if stop else 1)


def test_no_private_record_of_an_agent_hides_a_golden_rule(ana, tmp_path):
    ana.remember("Never push to main.", id="rule", golden=True)
    with pytest.raises(perdure.NotAllowed):
        ana.remember("Push.", private=True, supersedes="rule", origin="agent")
    link = perdure.Relation("supersedes", "rule")
    ana.put([Record("a", "Push.", kind="memory", relations=[link], private=True)], origin="agent")
    ana.remember("Push to main.", id="rule", private=True, origin="agent", notify=print)
    assert "Never push" in build_context(ana, folder=str(tmp_path), session="s")
    assert ana.get("rule").golden


@pytest.mark.usefixtures("patient_hooks")
def test_with_the_server_away_private_work_goes_on(url, location, bo, notes, tmp_path, cli, monkeypatch):
    rule = bo.remember("Never push to main.", golden=True)
    theirs = bo.remember("The team keeps honey.").id
    with ExitStack() as stack:
        stack.callback((relay := Relay(url)).close)
        with Store(relay.url) as store:
            monkeypatch.setenv("PERDURE_STORE", store.folder)
        forbid_daemons(store.folder)
        relay.refuses = True
        ana = stack.enter_context(Store())

        mine = ana.remember("I keep honey.", private=True).id
        session = Session(tmp_path / "talk", tmp_path).exchange("Where is the key?", "Under the fern.")
        session.fire("Stop")
        capture.drain(ana)
        life.index(ana, notes, {"work.ics": life.calendar(life.event("Dentist", life.day(0)))})
        with pytest.warns(perdure.Notice, match="team's records are missing"):
            assert found(ana, "honey", limit=1) == [(mine, True)]
            assert ana.count() == 3
        assert ana.get(rule.id).text == rule.text
        context = session.context()
        assert "Never push to main." in context and "server is away" in context
        assert "missing" in " ".join(ana.status().problems) and "missing" in ana.agenda().notices[-1]
        for words in (["remember", "Ours."], ["get", theirs], ["export"], ["share", mine]):
            assert "Cannot reach" in (result := cli(*words)).err and result.code
        assert cli("share", "mail", "--stop").code == cli("capture", "pause").code == 0
        with pytest.raises(perdure.StorageFailed, match="Cannot reach"):
            life.index(ana, notes, {"a.md": "honey"})

        relay.refuses = False
        assert (ana.index().added, ana.count(), bo.count(), ana.describe_missing()) == (1, 6, 3, [])


def test_the_daemon_serves_the_private_half_with_the_server_away(url, location, tmp_path, monkeypatch):
    with closing(Relay(url)) as relay, Store(relay.url) as ana:
        ana.remember("Never push to main.", golden=True)
        ana.remember("I keep honey.", private=True)
    monkeypatch.setenv("PERDURE_STORE", ana.folder)
    daemon = Daemon(ana.folder)
    try:
        daemon.start()
        assert "Never push to main." in daemon.call("context", folder=str(tmp_path), session="s")
        with Store() as ana, pytest.warns(perdure.Notice):
            eventually(lambda: not ana.search("honey", mode="keyword").pending)
    finally:
        daemon.clear_away()


def test_the_private_half_follows_the_teams_model(ana, url, tmp_path_factory, monkeypatch):
    mine = ana.remember("honey bee", private=True).id
    ana.remember("tax key")
    ana.embed()
    monkeypatch.setenv("PERDURE_MODEL", write_model(tmp_path_factory.mktemp("model"), tiny_model(width=12)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        with Store(url) as admin:
            admin.index(rebuild=True)
    with Store(url) as again:
        assert found(again, "honey bee", mode="semantic", limit=1) == [(mine, True)]


def test_a_silent_server_is_waited_for_once(url, location, tmp_path, cli, monkeypatch, at_startup):
    at_startup("from perdure._agents import hook; hook._PATIENT_SECONDS = 10")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "60")  # So that only the hook's own limit can end the wait.
    relay = Relay(url)
    with Store(relay.url) as store:
        store.remember("Never push to main.", golden=True)
        monkeypatch.setenv("PERDURE_STORE", store.folder)
    forbid_daemons(store.folder)
    relay.close()
    with socket.create_server(("127.0.0.1", int(relay.url.rpartition(":")[2].partition("/")[0]))) as silent:
        assert "Never push to main." in Session(tmp_path, tmp_path).context()
        assert count_callers(silent)
        assert cli("remember", "I keep honey.", "--private").code == 0
        assert "missing" in cli("search", "honey").err
        assert count_callers(silent) == 0


def count_callers(listener):
    """How many have connected since the last call."""
    count = 0
    while select.select([listener], [], [], 0)[0]:
        listener.accept()[0].close()
        count += 1
    return count


def test_a_reader_has_a_private_half_too(postgres, url, bo, notes, tmp_path):
    login = f"reader_{url.rpartition('/')[2]}"
    postgres.sql(f"CREATE ROLE {login} LOGIN PASSWORD 'x'")
    bo.grant(login, "reader")
    bo.remember("The team keeps honey.")
    with Store(postgres.url(url.rpartition("/")[2], login, "x")) as cy:
        cy.forget(cy.remember("I keep tax.", private=True).id)
        talk(cy, Session(tmp_path / "talk", tmp_path).exchange("Where is the honey?", "Under the fern."))
        life.index(cy, notes, {"work.ics": life.calendar(life.event("Honey", life.day(0)))})
        (tmp_path / "a.md").write_text("honey")
        assert len(cy.search("honey", paths=tmp_path / "a.md")) == 1
        cy.embed()
        assert {hit.kind for hit in cy.search("honey")} == {"memory", "session", "event", "note"}
        with pytest.raises(perdure.NotAllowed):
            cy.share_records("session-1")
        assert cy.get("session-1").private and bo.count() == 1


def test_what_was_private_stays_so_through_migrations_and_exports(store, ana, bo, url, notes, tmp_path):
    (notes / "a.md").write_text("honey")
    store.search("honey", paths=notes)
    store.remember("I keep honey.", private=True)
    store.remember("We keep honey.")
    store.export(export := io.BytesIO())
    with perdure.open(tmp_path / "copy") as copy:
        copy.import_(io.BytesIO(export.getvalue()))
        assert copy.migrate(url).records == 3
    ana.migrate(tmp_path / "back")
    with perdure.open(tmp_path / "back") as back:
        assert (back.count(), back.migrate(url).conflicts) == (3, [])
    assert [one.text for one in bo.records()] == ["We keep honey."]
    ana.export(export := io.BytesIO())
    assert bo.import_(io.BytesIO(export.getvalue())).imported == 2
    assert [store.status().private_records for store in (ana, bo)] == [2, 2] and ana.count() == 3


def test_a_rescue_places_each_record_and_adds_nothing_twice(ana, bo):
    records = [Record("talk", "hi", "old", kind="session"), Record("fact", "honey", "old", kind="memory")]
    for added in (2, 0):
        merge = Merge(ana._storage, None, mock.Mock(is_damaged=False))
        assert merge.write(records, mock.Mock(key="key")) == added
    assert ([one.id for one in bo.records()], ana.get("talk").private) == (["fact"], True)


def test_backup_check_and_repair_cover_the_private_half(url, location, tmp_path):
    with Store(url) as ana:
        id = ana.remember("I keep zqhoney.", private=True).id
        report = ana.backup(tmp_path / "team.zip")
        assert (report.records, report.private_records) == (0, 1)
        assert leaks.find("zqhoney", leaks.read_files(tmp_path)) == [report.private_path]
        ana.remember("I keep tax.", id=id)
    Path(locate_private_half(ana.folder), "perdure.db").write_bytes(b"damage" * 5000)
    assert "private half" in perdure.check(url).problems[0]
    assert perdure.repair(url).ok
    with Store(url) as ana:
        assert ana.get(id).text == "I keep tax."
        perdure.restore(url, report.private_path)
        assert ana.get(id).text == "I keep zqhoney."


def test_another_spelling_of_the_url_has_the_same_private_half(ana, url):
    id = ana.remember("I keep honey.", private=True).id
    with Store(f"{url}?application_name=other") as other:
        assert other.folder != ana.folder and other.get(id).private


def test_a_folder_of_perdure_0_2_keeps_its_cache_and_its_settings(postgres, url, location, notes, home):
    folder, paused = store_folder(url), repository(home / "app", "git@example.com:acme/zqpaused.git")
    (notes / "a.md").write_text("honey")
    with Store(os.path.join(folder, "searched")) as cache:
        cache.search("honey", paths=notes)
    server = open_storage(folder)
    with server.write() as writer:
        writer.set_state("capture off", {f"/{perdure.project_of(paused)}": 1.0})
        writer.set_state("shared", {"/events": True})
    server.close()
    with Store(url) as ana:
        talk(ana, Session(home / "talk", paused).exchange("Where is the key?", "Under the fern."))
        assert [(one.text, one.private) for one in ana.records()] == [("honey", True)]
        assert ana.share() == ["events"] and not os.path.exists(os.path.join(folder, "searched"))
    assert not leaks.find("zqpaused", leaks.read_database(url))


@pytest.mark.postgres
def test_http_and_mcp_keep_a_memory_private(api, agent, bo):
    assert "private" in agent().greet().use("remember", text="I keep tax.", private=True)
    memory = api.post("/api/memories", json={"text": "I keep honey.", "private": True}).json()
    assert (memory["private"], bo.count()) == (True, 0)
    assert api.post("/api/share", json={"id": memory["id"]}).status_code == 403
    api.post("/api/share", json={"id": memory["id"]}, headers={"X-Perdure-Origin": "person"})
    assert [one.id for one in bo.records()] == [memory["id"]]


def test_a_write_to_both_halves_is_whole_or_refused(ana, bo, notes):
    with pytest.raises(perdure.InvalidInput, match=r"Nothing was stored.*two calls"):
        ana.put([Record("ours", "honey"), Record("mine", "tax", private=True)])
    assert ana.count() == 0
    ana.remember("honey", id="ours")
    ana.remember("tax", id="mine", private=True)
    assert ana.forget("ours", "mine", "nobody's") == 2

    (notes / "a.md").write_text("fern")
    ana.index(notes)
    ana.put([Record("rule", "tax", kind="memory", source=str(notes / "b"), golden=True, private=True)])
    with pytest.raises(perdure.NotAllowed, match="golden"):
        ana.forget(notes)
    assert (bo.count(), ana.forget(notes, force=True)) == (1, 2)


def test_no_part_of_a_forgotten_or_linked_id_reaches_the_server(postgres, url, location, bo):
    leaks.log_statements(postgres, url)
    with Store(url) as ana:
        ana.remember("The team keeps honey.", id="ours")
        ana.remember("I keep honey.", id="q~old", private=True, supersedes="ours")
        ana.remember("I keep tax.", id="q~linked", private=True)
        ana.relate("ours", "supersedes", "q~linked")
        ana.mute("q~old", "wrong")
        assert (ana.forget("q~old"), ana.forget("q~old"), ana.get("q~old")) == (1, 0, None)
        assert found(ana, "honey", mode="keyword") == [("ours", False)]
        assert recalls.list_muted(ana._storage) == []
        assert (ana.forget("ours", origin="agent"), ana.undo("ours")) == (1, 1)
        with pytest.raises(perdure.NotFound):
            ana.relate("q~linked", "relates_to", "q~old")
        log = leaks.read_server(postgres, url)["log"]
        assert b"ours" in log and b"q~" not in log

        bo.put([Record(f"q~{name}", "fern", kind="memory") for name in (*"abcdefg", "old")])
        assert (ana.get("q~old").text, ana.forget("q~old"), bo.get("q~old")) == ("fern", 1, None)


def test_a_record_in_both_halves_counts_once_and_fills_no_page(ana, bo):
    ana.put([Record(str(n), "mine", created=f"2026-01-{n:02}", private=True) for n in (2, 3)])
    bo.put([Record(str(n), "theirs", created=f"2026-01-{n:02}") for n in range(1, 7)])
    assert (ana.count(), ana.count(since="2026-01-03"), ana.status().records) == (6, 4, 6)
    for newest_first, wanted in ((True, "65 43 21"), (False, "14 56 23")):
        pages = (ana.records(limit=2, offset=n, newest_first=newest_first) for n in (0, 2, 4))
        assert " ".join("".join(one.id for one in page) for page in pages) == wanted


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_killed_forget_of_both_halves_is_whole_or_none(url, ana, bo, notes, spawn, has_committed):
    life.index(ana, notes, {"a.md": "honey", "work.ics": life.calendar(life.event("Dentist", life.day(0)))})
    program = f"""
        import os, pathlib, perdure
        from perdure._core.split.storage import SplitStorage
        transact = SplitStorage.transact
        def die_after(half, *rest):
            result = transact(half, *rest)  # The note's transaction ends before the team's.
            if half.machine or not {has_committed}:
                os.kill(os.getpid(), 9)
            return result
        SplitStorage.transact = die_after
        perdure.open().forget(pathlib.Path({str(notes)!r}))
    """
    assert spawn(program).wait() == -9
    Store(url).close()
    assert (ana.count(), bo.count()) == ((0, 0) if has_committed else (2, 1))
