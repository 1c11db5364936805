"""What changes when several machines share a store. Each machine is a home folder of its own."""

import io
import json
import os
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import perdure
from perdure import Record
from perdure._agents import capture
from perdure._agents.context import build_context
from perdure._store import Store
from tests.support import life
from tests.support.agents import Session, forbid_daemons
from tests.support.cli import COMMAND
from tests.support.daemon import Daemon, eventually
from tests.support.postgres import PASSWORD, Postgres

MEETING = life.calendar(life.event("Dentist", "20260314T090000Z"))


@pytest.fixture
def machine(url, location, tmp_path_factory):
    """Open the team's store as from a new machine. `store` stays a folder."""
    with ExitStack() as stack:

        def join():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
                return stack.enter_context(Store(url))

        yield join


def texts(store, **filters):
    return sorted(record.text for record in store.records(**filters))


def test_a_scan_never_touches_another_machines_file_at_the_same_path(machine, notes):
    ana, bo, file = machine(), machine(), notes / "plan.md"
    for store, text in ((ana, "honey plan"), (bo, "tax plan")):
        file.write_text(text)
        assert store.index(notes).added == 1
    assert texts(ana) == ["honey plan", "tax plan"]
    mine, theirs = ana.records()
    assert (mine.id, mine.source) == (f"{ana._storage.machine}:{file}", str(file))
    assert theirs.id == theirs.source == f"{bo._storage.machine}:{file}"
    assert (ana.get(str(file)), texts(bo, paths=notes)) == (mine, ["tax plan"])

    file.unlink()
    assert bo.index().removed == 1
    assert bo.index(rebuild=True).removed == bo.remove_root(notes) == bo.forget(notes) == 0
    assert (texts(ana), len(ana.roots()), bo.roots()) == (["honey plan"], 1, [])


def test_a_file_that_a_colleague_forgot_stays_out_until_its_owner_undoes_that(machine, notes):
    ana, bo = machine(), machine()
    (notes / "plan.md").write_text("honey plan")
    ana.index(notes)
    assert bo.forget(bo.records()[0].id) == 1
    assert ana.index().added == 0
    assert ana.undo(notes / "plan.md") == bo.count() == 1


def test_an_event_belongs_to_its_machine_and_stays_out_once_a_colleague_forgot_it(machine, notes):
    ana, bo = machine(), machine()
    for store in (ana, bo):
        store.share("events")
        life.index(store, notes, {"work.ics": MEETING})
    anas, bos = ana.records()
    bo.forget(anas.id)
    life.index(ana, notes, {"work.ics": MEETING + "\r\n"})
    assert ana.records() == [bos]


def test_what_was_spooled_before_sharing_stays_out(url, cli, tmp_path):
    with Store(url) as store:
        session = Session(tmp_path, tmp_path).exchange("Where is the key?", "Under the fern.")
        capture.spool.add(store._storage.folder, str(session.path), session.cwd)
        cli("share", "conversations", "--store", url)
        capture.drain(store)
        assert [record.private for record in store.records()] == [True]


def test_conversations_events_and_people_stay_out_until_shared(machine, notes, tmp_path):
    ana, bo = machine(), machine()
    bo.share("conversations", "events", "people")
    session = Session(notes, tmp_path).exchange("Where is the key?", "Under the fern.")
    report = life.index(ana, notes, {"work.ics": MEETING, "ada.vcf": life.card("Ada"), "a.md": "honey"})
    assert (report.added, report.skipped) == (4, [])
    capture.spool.add(ana._storage.folder, str(session.path), session.cwd)
    capture.drain(ana)
    ana.ask("honey?", conversation="private")
    assert ana.status().kinds == {"note": 1, "event": 1, "person": 1, "session": 2}
    assert bo.status().kinds == {"note": 1}

    assert ana.share("events", "conversations") == ["conversations", "events"]
    ana.index()
    assert bo.status().kinds == {"note": 1, "event": 1, "session": 1}
    assert ana.share("conversations", stop=True) == ["events"]
    session.start = None
    session.exchange("And the safe?", "Behind the bees.")
    ana.index()
    assert "safe" not in bo.get(session.id).text and "safe" in ana.get(session.id).text
    ana.share("conversations")
    session.exchange("And the tax?", "In the drawer.")
    ana.index()
    assert [word in bo.get(session.id).text for word in ("fern", "safe", "drawer")] == [True, False, True]
    assert all(word in ana.get(session.id).text for word in ("fern", "safe", "drawer"))
    assert (ana.forget(session.id), ana.get(session.id), bo.get(session.id)) == (1, None, None)


def test_a_pause_applies_only_to_its_own_machine(machine):
    ana, bo = machine(), machine()
    capture.switch(ana, False, None)
    assert [store.capture.read_settings().paused for store in (ana, bo)] == [True, False]


def test_a_record_says_who_wrote_it_and_so_does_a_hook(machine, tmp_path):
    ana, bo = machine(), machine()
    assert ana.remember("Bees make honey.", id="bees", golden=True).written_by == ana._storage.author
    assert bo.feedback("bees", success=True).written_by == ana._storage.author != bo._storage.author
    assert f"saved by {ana._storage.author}" in build_context(
        bo, prompt=None, folder=str(tmp_path), session="s"
    )
    assert bo.remember("Bees make wax.", id="bees").written_by == bo._storage.author
    bo.put([Record("forged", "text", written_by=ana._storage.author)], origin="agent")
    assert ana.get("forged").written_by == bo._storage.author


def test_a_source_that_a_program_gave_reads_the_same_everywhere(machine):
    ana, bo = machine(), machine()
    ana.put([Record("a", None, "pictures", source="/pictures/a.png", vector=[1, 2])])
    assert [record.source for record in bo.records(paths="/pictures")] == ["/pictures/a.png"]


def test_migrating_to_a_team_and_back_loses_nothing(store, url, notes, tmp_path):
    Session(notes, tmp_path).exchange("Where is the key?", "Under the fern.")
    life.index(store, notes, {"work.ics": MEETING, "ada.vcf": life.card("Ada"), "a.md": "honey"})
    store.remember("Bees make honey.", supersedes=store.remember("Bees make tax.").id)
    store.put([Record("a", "\0", "papers", metadata={"b": 1.0, "a": True}, vector=np.float32([1e-42, -0.0]))])
    store.embed()
    store.export(before := io.BytesIO())

    report = store.migrate(url, share=["people"])
    assert (report.records, report.withheld, report.pending) == (7, {"conversations": 1, "events": 1}, 0)
    assert PASSWORD not in str(report) and "`--share events`" in " ".join(report.warnings)
    report = store.migrate(url, share=["conversations", "events"])
    assert (report.records, report.copied, report.withheld, report.conflicts) == (7, 0, {}, [])
    store.export(after := io.BytesIO())
    assert after.getvalue() == before.getvalue()

    with perdure.open(url) as team:
        scan = team.index()
        assert (scan.added, scan.updated, team.count()) == (0, 0, 7)
        assert team.status().private_records == 0
        assert team.migrate(tmp_path / "back").pending == 0
    with perdure.open(tmp_path / "back") as back:
        returned = {record.id: record for record in back.records()}
        assert back.index().added == 0
    for record in store.records():
        record.written_by = returned[record.id].written_by
        assert repr(returned[record.id]) == repr(record)


def test_migrating_or_importing_replaces_nothing_of_a_colleagues_and_leaks_nothing(store, url, machine):
    bo = machine()
    bo.put([Record("plan", "Bo's plan"), Record("same", "one sentence")])
    store.put(
        [Record("plan", "Ana's plan"), Record("same", "one sentence"), Record("chat", "hi", kind="session")]
    )
    store.forget(store.remember("A secret that was forgotten.", id="secret").id)
    report = store.migrate(url)
    assert ([one.id for one in report.conflicts], report.records) == (["plan"], 2)
    assert (texts(bo), bo.undo("secret")) == (["Bo's plan", "one sentence"], 0)

    store.export(export := io.BytesIO())
    cy = machine()
    assert cy.import_(io.BytesIO(export.getvalue())).rejected == []
    assert cy.get("chat").private and bo.get("chat") is None


def test_migrating_again_brings_back_no_file_event_or_conversation_that_was_forgotten(
    store, url, notes, tmp_path
):
    session = Session(notes, tmp_path).exchange("Where is the key?", "Under the fern.")
    life.index(store, notes, {"a.md": "honey", "work.ics": MEETING})
    store.migrate(url, share=["conversations", "events"])
    with perdure.open(url) as team:
        team.purge(session.id)
        team.forget(notes / "a.md", team.records(kind="event")[0].id)
        report = store.migrate(url)
        assert ["forgotten" in one.reason for one in report.conflicts] == [True] * 3
        assert team.index().added == team.count() == 0
        assert team.undo(notes / "a.md") == team.count() == 1


def test_a_hook_works_while_the_server_is_down_and_its_capture_is_stored_later(
    postgres, location, tmp_path, monkeypatch
):
    with Postgres() as server, server.database() as url:
        with Store(url) as store:
            store.share("conversations")
            monkeypatch.setenv("PERDURE_STORE", folder := store._storage.folder)
        forbid_daemons(folder)
        session = Session(tmp_path / "transcripts", tmp_path).exchange("Where is the key?", "Under the fern.")
        server.kill()
        assert session.fire("Stop") is None and session.context("Where is the key kept?") == ""
        server.start()
        daemon = Daemon(folder)
        os.unlink(f"{folder}/run/start.lock")
        try:
            daemon.start()
            with perdure.open(url) as store:
                assert "fern" in eventually(lambda: store.get(session.id)).text
        finally:
            daemon.clear_away()


def test_the_password_is_in_no_process_list_settings_file_or_log(url, location, cli, home):
    (home / ".claude").mkdir()
    said = cli.process("setup", "claude-code", "--store", url)
    assert said.code == 0 and PASSWORD not in said.out + said.err
    with subprocess.Popen([*COMMAND, "mcp", f"--store={url}"], stdin=-1, stdout=-1) as relay:
        with Store(url) as store:
            daemon = Daemon(store._storage.folder)
        try:
            call = {"name": "status", "arguments": {}}
            hello = {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "clientInfo": {"name": "t", "version": "1"},
            }
            for id, (method, params) in enumerate({"initialize": hello, "tools/call": call}.items()):
                message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
                relay.stdin.write(f"{json.dumps(message)}\n".encode())
                relay.stdin.flush()
                reply = relay.stdout.readline().decode()
            assert "Records: 0" in reply and PASSWORD not in reply
            for pid in (relay.pid, daemon.pid):
                assert PASSWORD not in " ".join(psutil.Process(pid).cmdline())
        finally:
            relay.send_signal(signal.SIGKILL)
            daemon.clear_away()
    holders = [path for path in home.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in holders] == [("server.url", 0o600)]
