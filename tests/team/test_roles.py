"""What each role can do through perdure."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest

import perdure
from perdure import NotAllowed, Record
from perdure._base import limits
from perdure._base.times import now
from perdure._server.service import Service
from tests.formats.make import MACHINE
from tests.support.agents import Session, forbid_daemons, repository
from tests.support.daemon import Agent, Daemon
from tests.support.postgres import PASSWORD, Pooler, pooler_program
from tests.team.conftest import ROLES

FORMATS = Path(__file__).parent.parent / "formats"


def ids(found):
    return [one.id for one in found]


def test_the_author_is_the_login(team, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ceo")
    for login in ("eva", "amy"):
        store = team.open(login)
        store.put([Record(id=login, text="A bee.", written_by="ceo@office")])
        assert store.get(login).written_by == store.remember(login).written_by == f"{login}@{login}-laptop"


def test_a_member_changes_only_their_own(team, notes):
    eva, bob = team.open("eva"), team.open("bob")
    for store, id in ((eva, "evas"), (bob, "bobs")):
        store.remember("Ferns like light.", id=id)
        store.remember("Ferns like shade.", id=id)
    for attempt in (
        lambda: bob.remember("Ferns like rain.", id="evas"),
        lambda: bob.put([Record(id="evas", text="x")]),
        lambda: bob.forget("evas"),
        lambda: bob.undo("evas"),
        lambda: bob.approve("evas"),
        lambda: bob.relate("evas", "supersedes", "bobs"),
    ):
        with pytest.raises(NotAllowed, match=r"eva@eva-laptop wrote 'evas'.*Supersede it"):
            attempt()
    for attempt in (
        lambda: bob.drop_collection("default"),
        lambda: bob.purge("bobs"),
        lambda: bob.index(notes, rebuild=True),
        lambda: bob.grant("bob", "admin"),
        lambda: bob.revoke("eva"),
        lambda: perdure.restore(team.url("bob"), bob.backup().path),
    ):
        with pytest.raises(NotAllowed, match="an admin"):
            attempt()
    assert bob.undo("bobs") == bob.redo("bobs") == bob.forget("bobs") == bob.undo("bobs") == 1
    assert eva.forget("evas") == 1
    with pytest.raises(NotAllowed):
        bob.undo("evas")
    bob.put([Record(id="paper", vector=[1, 2], collection="papers")])
    bob.drop_collection("papers")
    with pytest.warns(perdure.Notice, match="not compacted.*login of the role team"):
        bob.compact()
    assert perdure.check(team.url("bob"), deep=True).problems == []


def test_anybody_supersedes_or_rates_a_colleagues_memory(team):
    eva, bob = team.open("eva"), team.open("bob")
    old = eva.remember("We deploy on Fridays.")
    eva.put([Record(id="bare", kind="memory", text="A bee.")])
    assert bob.feedback(old.id, success=False).confidence == eva.get(old.id).confidence == 0.15
    assert bob.feedback("bare", success=True).confidence == eva.get("bare").confidence == 0.4
    assert eva.get(old.id).written_by == "eva@eva-laptop"
    new = bob.remember("We deploy on Mondays.", supersedes=old.id)
    assert ids(eva.search("deploy", mode="keyword")) == [new.id]


def test_only_an_admin_makes_or_mutes_a_golden_rule(team):
    eva, amy = team.open("eva"), team.open("amy")
    rule, other = eva.remember("Always use tabs."), eva.remember("A bee.")
    amy.approve(rule.id, golden=True)
    for attempt in (
        lambda: eva.remember("Use spaces.", golden=True),
        lambda: eva.approve(other.id, golden=True),
        lambda: eva.approve(rule.id, golden=False),
        lambda: eva.forget(rule.id, force=True),
        lambda: eva.feedback(rule.id, success=False),
        lambda: eva.remember("Use spaces.", supersedes=rule.id),
        lambda: eva.relate(other.id, "contradicts", rule.id),
    ):
        with pytest.raises(NotAllowed, match=r"Only an admin may .*golden.*eva is a member"):
            attempt()
    assert eva.feedback(rule.id, success=True) == amy.get(rule.id)
    assert eva.remember("Never use tabs.").relations == []
    assert amy.forget(rule.id, force=True) == 1


def test_a_relation_that_waits_for_a_golden_rule_does_not_hide_it_unseen(team):
    eva, amy = team.open("eva"), team.open("amy")
    early = eva.remember("Never push to main.")
    eva.remember("Push where you like.", supersedes=early.id)
    eva.forget(early.id)
    with pytest.raises(perdure.InvalidInput, match="would stay hidden"):
        amy.remember("Never push to main.", golden=True)
    assert amy.get(early.id) is None


def test_two_members_remember_and_forget_the_same_text(team):
    eva, bob = team.open("eva"), team.open("bob")
    first = eva.remember("Always use tabs.", tags=["style"])
    assert bob.remember("Always use tabs.") == first
    tagged = bob.remember("Always use tabs.", tags=["editor"])
    assert (tagged.tags, tagged.written_by, eva.get(first.id)) == (["editor"], "bob@bob-laptop", first)
    assert bob.remember("Always use tabs.", tags=["editor"]) == tagged
    opposite = bob.remember("Never use tabs.")
    assert eva.remember("Always use tabs.", importance=0.9).id == first.id
    assert eva.get(opposite.id) == opposite
    eva.forget(first.id)
    assert bob.remember("Always use tabs.").id == first.id
    assert bob.forget(first.id) == bob.undo(first.id) == 1


def test_a_member_embeds_for_everybody_and_splits_only_their_own(team, notes):
    eva, bob, amy = map(team.open, ("eva", "bob", "amy"))
    (notes / "bees.md").write_text("A bee makes honey.")
    eva.index(notes, embed=False)
    amy.remember("Pay the tax.", golden=True)
    assert (bob.embed(), bob.status().pending) == (2, 0)
    team.sql("amy", "INSERT INTO stale SELECT key FROM records")
    for login, pending in (("bob", 2), ("eva", 1), ("amy", 0)):
        store = team.open(login)
        store.embed()
        assert store.status().pending == pending
    (notes / "bees.md").unlink()
    assert eva.index().removed == 1
    assert perdure.check(team.url("eva"), deep=True).problems == []


def test_members_capture_and_learn_from_their_own_sessions(team, tmp_path):
    stores = {login: team.open(login) for login in ("eva", "bob")}
    for login, store in stores.items():
        store.share("conversations")
        session = Session(tmp_path / "transcripts", tmp_path, id=login)
        for request in ("Hello.", f"From now on, always run the {login} linter before committing."):
            store.capture.read(str(session.exchange(request, "Yes.").path), str(tmp_path), None)
    assert [store.learn() for store in stores.values()] == [1, 1]
    assert stores["eva"].forget("eva") == stores["eva"].undo("eva") == 2


@pytest.mark.filterwarnings("ignore::perdure.Notice")
@pytest.mark.usefixtures("patient_hooks")
def test_every_read_works_for_a_reader(team, notes, tmp_path, monkeypatch):
    project = repository(tmp_path / "web", "https://example.com/us/web")
    (notes / "bees.py").write_text("def count_bees(): pass\n")
    rex = team.open("rex")
    team.open("amy").grant("rex", "member")
    rex.index(notes)
    amy = team.open("amy")
    amy.grant("rex", "reader")
    (notes / "ferns.py").write_text("def count_ferns(): pass\n")
    amy.remember("Never push to main.", golden=True, project="web")
    amy.put([Record(id="old", kind="memory", text="Pay the tax.", updated=now() - timedelta(days=40))])
    team.sql("amy", "INSERT INTO stale SELECT key FROM records")
    before = team.sql("rex", "SELECT * FROM records ORDER BY key")

    hits = rex.search("tax")
    assert hits[0].id == "old" and hits.pending
    rex.record_use(hits)
    assert "only reads" in rex.search("bees", paths=[notes]).notices[0]
    assert rex.symbol("count_bees", notes).definitions
    assert "main" in rex.for_agent(str(project)).search("push", project=str(project))[0].text
    assert "tax" in rex.ask("What about tax?").answer
    assert (rex.embed(), rex.learn(), rex.maintain(), rex.status().problems) == (0, 0, None, [])
    assert rex.export(io.BytesIO()) == rex.backup().records == 3
    assert perdure.check(team.url("rex"), deep=True).ok
    monkeypatch.setenv("PERDURE_STORE", rex.folder)
    monkeypatch.setenv("PERDURE_MACHINE", rex.machine)
    forbid_daemons(rex.folder)
    session = Session(tmp_path / "transcripts", project).exchange("Hello.", "Yes.")
    assert "Never push to main." in session.context()
    session.fire("Stop")
    assert rex.status().problems == []
    for attempt in (
        lambda: rex.remember("A bee."),
        lambda: rex.remember("Pay the tax.", id="old"),
        lambda: rex.feedback("old", success=True),
    ):
        with pytest.raises(NotAllowed, match="Ask an admin"):
            attempt()
    assert team.sql("rex", "SELECT * FROM records ORDER BY key") == before
    team.open("eva").record_use(hits)
    assert rex.get("old").used


def test_a_readers_agent_searches_and_is_told_why_it_cannot_save(team):
    memory = team.open("eva").remember("Pay the tax.")
    daemon = Daemon(team.open("rex").folder)
    agent = Agent("--store", daemon.folder)
    try:
        assert "Pay the tax." in agent.greet().use("search", query="tax")
        assert "Pay the tax." in agent.use("get", id=memory.id)
        refusal = agent.use("remember", text="A bee.", fails=True)
        assert "Ask an admin" in refusal and "as private" in refusal
        team.open("amy").grant("rex", "member")
        agent.use("remember", text="A bee.")
    finally:
        agent.leave()
        daemon.clear_away()


def test_logins_on_one_machine_keep_their_state_apart(team, notes):
    (notes / "bees.md").write_text("A bee makes honey.")
    eva, bob = team.open("eva", "server"), team.open("bob", "server")
    assert (eva.machine, bob.machine, team.open("amy", "server").machine) == (
        "server",
        "server.bob",
        "server.amy",
    )
    eva.index(notes)
    assert bob.roots() == [] and bob.index(notes).added == 1
    team.open("amy").grant("eva", "admin")
    team.open("amy").grant("bob", "admin")
    assert team.open("bob", "server").machine == "server.bob"


def test_the_commands(team, cli):
    def run(login, *words):
        return cli("--store", team.url(login), "team", *words)

    members = cli.json("--store", team.url("rex"), "team", "members")["members"]
    assert members == [{"login": login, "role": role} for login, role in (ROLES | {"team": "admin"}).items()]
    assert "perdure team grant visitor member" in run("visitor").err
    assert run("amy", "grant", "visitor", "reader").out == "visitor is now a reader.\n"
    assert "reader  visitor\n" in run("visitor").out
    assert run("amy", "revoke", "visitor").code == run("amy", "revoke", "amy").code == 0
    assert "visitor" not in run("rex").out
    assert "no login 'ev\"a'" in run("team", "grant", 'ev"a', "member").err
    assert "team grant LOGIN reader|member|admin" in run("team", "grant", "eva").err
    assert "cannot limit it" in run("team", "revoke", "team").err
    assert "has no members" in cli("team").err


def test_the_routes(team):
    from fastapi.testclient import TestClient

    from perdure._server.app import build_api

    service = Service(team.open("amy").folder)
    try:
        api, person = TestClient(build_api(service)), {"X-Perdure-Origin": "person"}
        visitor = {"login": "visitor", "role": "member"}
        assert api.post("/api/team/members", json=visitor).status_code == 403
        assert api.delete("/api/team/members?login=eva").status_code == 403
        assert visitor in api.post("/api/team/members", json=visitor, headers=person).json()["members"]
        left = api.delete("/api/team/members?login=visitor", headers=person).json()
        assert left == api.get("/api/team/members").json() and visitor not in left["members"]
    finally:
        service.stop()
        service.close(10)


def test_a_login_of_the_owning_role_stays_an_admin_until_the_stated_sql_is_run(team, postgres):
    postgres.sql(f"CREATE ROLE old LOGIN PASSWORD '{PASSWORD}' IN ROLE team; ALTER ROLE old SET role = team")
    try:
        amy = team.open("amy")
        with perdure.open(team.url("old")) as old:
            assert old.remember("Never push to main.", golden=True).written_by.startswith("old@")
        with pytest.raises(NotAllowed, match="can act as the role team") as refusal:
            amy.grant("old", "member")
        assert ("old", "admin") in amy.members()
        postgres.sql(str(refusal.value).partition("again: ")[2])
        assert ("old", "member") in amy.grant("old", "member")
        with pytest.raises(Exception, match="permission denied to set role"):
            team.sql("old", "SET ROLE team")
        with pytest.raises(NotAllowed):
            team.open("old").remember("Use spaces.", golden=True)
        postgres.sql("GRANT pg_write_all_data TO old")
        with pytest.raises(NotAllowed, match=r"would keep other privileges.*pg_write_all_data"):
            amy.grant("old", "reader")
        assert ("old", "member") in amy.members()
    finally:
        postgres.sql("DROP OWNED BY old; DROP ROLE old", team.url("team"))


@pytest.mark.skipif(not pooler_program(), reason="PgBouncer is not installed")
def test_roles_hold_behind_a_pooler_while_members_race(team, postgres):
    with Pooler(postgres, *ROLES) as pooler, ExitStack() as stack:
        stores = {one: stack.enter_context(perdure.open(pooler.route(team.url(one)))) for one in ROLES}
        amy, eva, bob = stores["amy"], stores["eva"], stores["bob"]
        with ThreadPoolExecutor(2) as threads:
            saved = threads.map(lambda one: ids(one.remember(f"Hive {n}.") for n in range(8)), (eva, bob))
            assert next(saved) == next(saved) and amy.count() == 8
        memory = eva.remember("Pay the tax.")
        assert memory.written_by.startswith("eva@")
        for login in ("bob", "rex"):
            with pytest.raises(NotAllowed):
                stores[login].forget(memory.id)
        backup = amy.backup().path
        amy.grant("bob", "admin")
        assert bob.purge(memory.id).forgotten == 1
        assert perdure.restore(amy.folder, backup).records == 8
        amy.revoke("eva")
        with pytest.raises(NotAllowed, match="no role"):
            eva.remember("A bee.")


def test_the_last_admin_stays(team, postgres):
    amy = team.open("amy")
    postgres.sql("ALTER ROLE team NOLOGIN")
    try:
        for attempt in (lambda: amy.revoke("amy"), lambda: amy.grant("amy", "member")):
            with pytest.raises(NotAllowed, match="amy is the last admin"):
                attempt()
        amy.grant("eva", "admin")
        assert ("amy", "member") in amy.grant("amy", "member")
    finally:
        postgres.sql("ALTER ROLE team LOGIN")


def test_an_admin_purges_and_restores_and_roles_stay(team, make_team):
    eva, amy = team.open("eva"), team.open("amy")
    kept, secret = eva.remember("A bee."), eva.remember("The key is under the mat.")
    backup = amy.backup().path
    assert amy.purge(secret.id).forgotten == 1
    amy.revoke("bob")
    eva.remember("Pay the tax.")
    assert perdure.restore(team.url("amy"), backup).records == 1
    assert eva.records() == [kept] and "bob" not in dict(amy.members())
    assert eva.forget(kept.id) == 1

    moved = make_team(roles={})
    perdure.restore(moved.url("team"), backup)
    assert dict(moved.open("rex").members()) == ROLES | {"team": "admin"}
    assert moved.open("bob", "eva-laptop").machine == "eva-laptop.bob"
    assert moved.open("eva").forget(kept.id) == 1


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_older_records_go_with_their_machine(team, release, monkeypatch):
    monkeypatch.setattr(limits, "UNDO_DAYS", 36_500)
    perdure.restore(team.url("amy"), FORMATS / release / "team-backup.zip")
    amy, eva = team.open("amy"), team.open("eva", MACHINE)
    assert eva.machine == f"{MACHINE}.eva" and eva.roots() == []
    with pytest.raises(NotAllowed):
        eva.forget("inspection")
    amy.grant("eva", "member", machine=MACHINE)
    eva = team.open("eva", MACHINE)
    assert [root.files for root in eva.roots()] == [5]
    assert eva.undo("forgotten") == eva.forget("inspection") == 1
    assert perdure.check(team.url("eva"), deep=True).problems == []


def test_a_member_migrates_and_imports_what_they_may(team, store, notes):
    (notes / "bees.md").write_text("A bee makes honey.")
    team.open("bob").remember("Ferns like shade.", id="ferns")
    store.index(notes)
    store.remember("Ferns like light.", id="ferns")
    store.remember("Never push to main.", id="rule", golden=True)
    store.put([Record(id="claimed", text="Pay the tax.", written_by="bob@bob-laptop")])
    store.forget(store.remember("The key is under the mat.").id)
    eva = team.open("eva")
    for copied in (3, 0):
        report = store.migrate(team.url("eva"))
        assert (report.copied, ids(report.conflicts)) == (copied, ["ferns"])
        assert "plain memories" in report.warnings[0]
    assert (eva.get("claimed").written_by, eva.get("rule").golden) == ("eva@eva-laptop", False)
    store.remember("A new one.")
    store.export(file := io.BytesIO())
    report = eva.import_(io.BytesIO(file.getvalue()))
    assert report.imported == 1
    reasons = " ".join(one.reason for one in report.rejected)
    assert re.search("bob@bob-laptop wrote 'ferns'.*Only an admin may make a rule golden", reasons)
    store.remember("A reader's stays private.")
    count = eva.count()
    assert store.migrate(team.url("rex")).copied and eva.count() == count


def test_a_member_rescues_around_a_colleagues_records(team, tmp_path):
    source, added = tmp_path / "graph.jsonl", []
    for login, facts in (("eva", {"hive": "full"}), ("bob", {"hive": "empty", "shed": "locked"})):
        rows = [
            {"type": "entity", "name": n, "entityType": "place", "observations": [o]}
            for n, o in facts.items()
        ]
        source.write_text("\n".join(map(json.dumps, rows)))
        report = team.open(login).rescue(source, embed=False)
        added.append(sum(one.added for one in report.collections))
    assert all(added) and "a colleague rescued them" in " ".join(report.warnings)


def test_privileges_that_were_given_by_hand_become_roles(make_team):
    from perdure._ext.postgres.permissions import RULES

    team = make_team(roles={})
    grants = """GRANT USAGE ON SCHEMA perdure TO eva, rex; GRANT ALL ON records TO eva;
        GRANT SELECT ON records TO rex;"""
    team.sql("team", grants + RULES)
    assert team.open("rex").members() == [("eva", "admin"), ("rex", "reader"), ("team", "admin")]
    assert team.open("eva").remember("Never push to main.", golden=True)
