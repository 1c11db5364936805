"""Verifying a long WAL takes a while, so it is done only when there is cause, and once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import perdure
from perdure._storage.sqlite import checksums


@pytest.fixture
def verifications(monkeypatch):
    """Each lingers, to give other threads time to start their own."""
    started, verify = [], checksums.verify_all

    def lingering(*arguments):
        started.append(threading.get_ident())
        threading.Event().wait(0.2)
        verify(*arguments)

    monkeypatch.setattr(checksums, "verify_all", lingering)
    return started


def test_after_a_writer_dies_one_thread_verifies_the_wal_for_all(store, location, verifications):
    with perdure.open(location) as other:
        other.remember("The last write.")
        Path(location, "run", "wal").write_bytes(b"")
        verifications.clear()
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(lambda _: store.count(), range(8))) == [1] * 8
        assert len(verifications) == 1


def test_a_write_that_overtakes_a_look_is_not_taken_for_a_strangers(
    store, location, verifications, monkeypatch
):
    watch = store._storage._wal
    stamp = watch._stamp
    with perdure.open(location) as other:

        def overtaken():
            before = stamp()
            other.remember(f"Written after {before}.")
            return before

        other.remember("The first write.")
        verifications.clear()
        monkeypatch.setattr(watch, "_stamp", overtaken)
        assert store.count() > 1
        monkeypatch.undo()
    assert verifications == []


@pytest.mark.parametrize("place", [0.01, 0.5, 0.999])
def test_a_changed_bit_is_found_anywhere_in_a_long_wal(store, location, place):
    store.put(perdure.Record(str(n), vector=[n] * 2000, collection="wide") for n in range(700))
    wal = Path(location, "perdure.db-wal")
    assert wal.stat().st_size > 2 * checksums._FRAMES_AT_ONCE * checksums._FRAME_BYTES
    with wal.open("r+b") as file:
        file.seek(offset := int(wal.stat().st_size * place))
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
    with pytest.raises(perdure.Damaged, match="does not match its checksum"):
        store.count()
