import os
import shutil
import subprocess
import sys
import threading
import time
from unittest import mock

import pytest

from perdure._agents import spool
from perdure._base import failures
from perdure._base.errors import StorageFailed
from perdure._server import maintenance
from perdure._server.background import watching
from perdure._server.background.scheduler import Scheduler, record_failures
from perdure._server.maintenance import schedule_maintenance
from perdure._server.service import Service
from tests.support.agents import Session
from tests.support.daemon import eventually


@pytest.fixture
def service(location, monkeypatch):
    """A service that runs maintenance in this process and polls often. Its periodic scan is minutes away."""
    monkeypatch.setattr(maintenance, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(watching, "_QUIET_MILLISECONDS", 100)
    service = Service(location)
    schedule_maintenance(service)
    yield service
    service.close(10)


def files(store):
    return {os.path.basename(record.id): record.text for record in store.records()}


def watched(store, root, probe):
    """Index a root, and return once a change below it has been noticed."""
    store.index(root, embed=False)
    probe.write_text("noticed")
    eventually(lambda: files(store).get(probe.name) == "noticed")
    time.sleep(0.3)  # Wait out the watch's initial scan, so that only events reveal later changes.


def test_saved_new_moved_and_deleted_files_are_followed(service, store, notes):
    note = notes / "note.md"
    note.write_text("first")
    (notes / ".gitignore").write_text("private/\n")
    watched(store, notes, note)

    note.rename(notes / "note.md~")
    (notes / ".note.md.swp").write_text("swap")
    note.write_text("noticed")
    (notes / "note.md~").unlink()
    (notes / "note.md.4711").write_text("honey")
    (notes / "note.md.4711").rename(note)
    eventually(lambda: files(store) == {"note.md": "honey"})
    eventually(lambda: store.status().pending == 0)

    for folder in ("private", "node_modules", "deep/down"):
        (notes / folder).mkdir(parents=True)
        (notes / folder / f"{folder[:4]}.md").write_text(folder)
    note.unlink()
    eventually(lambda: files(store) == {"deep.md": "deep/down"})

    shutil.move(notes / "deep", notes.parent)
    (notes / ".gitignore").unlink()
    eventually(lambda: files(store) == {"priv.md": "private"})


def test_a_root_that_is_one_file_is_followed_without_its_neighbours(service, store, notes):
    note = notes / "note.md"
    note.write_text("first")
    watched(store, note, note)
    for text in ("second", "third"):
        (notes / "neighbour.md").write_text("not asked for")
        (notes / "draft").write_text(text)
        (notes / "draft").rename(note)
        eventually(lambda text=text: files(store) == {"note.md": text})


def test_a_root_that_goes_away_keeps_its_files_and_one_that_is_removed_stays_removed(service, store, notes):
    watched(store, notes, notes / "note.md")
    notes.rename(notes.parent / "unplugged")
    time.sleep(0.5)
    assert files(store) == {"note.md": "noticed"}
    (notes.parent / "unplugged" / "note.md").write_text("edited elsewhere")
    (notes.parent / "unplugged").rename(notes)
    eventually(lambda: files(store) == {"note.md": "edited elsewhere"})

    eventually(lambda: not service.scans.describe_progress())
    store.remove_root(notes)
    (notes / "other.md").write_text("too late")
    time.sleep(0.5)
    assert files(store) == {} and store.roots() == []


def test_a_watch_that_fails_is_reported_and_tried_again(service, store, notes, location, monkeypatch):
    monkeypatch.setattr(watching, "_RETRY_SECONDS", 0.5)
    with monkeypatch.context() as patch:
        patch.setattr("watchfiles.watch", mock.Mock(side_effect=OSError("OS file watch limit reached")))
        store.index(notes)
        eventually(lambda: "watch limit reached" in str(failures.list_recent(location)))
    (notes / "note.md").write_text("honey")
    eventually(lambda: files(store) == {"note.md": "honey"} and not failures.list_recent(location))


def test_an_outage_of_the_storage_is_logged_once_and_what_changed_meanwhile_is_read(
    service, store, notes, location, monkeypatch, caplog
):
    watched(store, notes, notes / "note.md")
    refusal = mock.Mock(side_effect=StorageFailed("The server is restarting."))
    with monkeypatch.context() as outage:
        for method in ("read", "write"):
            outage.setattr(service.store._storage, method, refusal)
        (notes / "note.md").write_text("edited")
        store.remember("Written on another machine.")
        service.embedding.wake()
        eventually(lambda: refusal.call_count > 30)
        assert "restarting" in str(failures.list_recent(location))
    assert 0 < len(caplog.records) == len({record.getMessage() for record in caplog.records})
    monkeypatch.setattr("tests.support.daemon.PATIENCE_SECONDS", 20)  # Less than a watch's retry.
    eventually(lambda: files(store)["note.md"] == "edited" and store.status().pending == 0)
    eventually(lambda: not failures.list_recent(location))


def test_a_spooled_conversation_is_captured_when_a_hook_asks(daemon, store, tmp_path):
    daemon.start()
    session = Session(tmp_path / "transcripts", tmp_path).exchange("Find the key.", "Under the fern.")
    spool.add(daemon.folder, str(session.path), str(tmp_path))
    daemon.call("drain")
    eventually(lambda: store.count(kind="session") == 1 and store.status().pending == 0)
    assert "Under the fern" in daemon.call("context", prompt=None, folder=str(tmp_path), session="next")


def test_a_job_that_fails_shows_in_status_until_it_works(store, location):
    with record_failures(location, "dusting"):
        raise ZeroDivisionError("no duster")
    assert "no duster" in str(store.status().problems)
    with record_failures(location, "dusting"):
        pass
    assert store.status().problems == []


def test_a_slow_job_delays_no_other_job_and_runs_again_if_triggered_meanwhile(store, location):
    stopping, release, slow, fast = threading.Event(), threading.Event(), [], []
    scheduler = Scheduler(location, stopping)
    scheduler.add("slow", 3600, lambda: (slow.append(1), release.wait()))
    scheduler.add("fast", 0.01, lambda: fast.append(1))
    try:
        eventually(lambda: slow)
        scheduler.trigger("slow")
        fast.clear()
        eventually(lambda: len(fast) > 3)
        assert len(slow) == 1
        release.set()
        eventually(lambda: len(slow) == 2)
    finally:
        release.set()
        stopping.set()
        scheduler.close(10)


def test_the_log_rotates_and_redirects_stray_output(tmp_path):
    code = (
        "import os, sys\nfrom perdure._server.log import log, write_to\nwrite_to(sys.argv[1])\n"
        "for _ in range(6000): log.info('x' * 1000)\nos.write(2, b'stray')"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "log"], check=True)
    assert sorted(os.listdir(tmp_path)) == ["log", "log.1", "log.2"]
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= 2**20
    assert (tmp_path / "log").read_text().endswith("stray")
