"""The durable job queue: cursors, leases and retries."""

import pytest

from perdure._core import jobs

QUEUE = jobs.JobQueue("test", lease_seconds=10, retry_seconds=100)


@pytest.fixture
def writer(store):
    with store._storage.write() as transaction:
        yield transaction


def test_a_completed_job_is_due_again_when_its_input_grows(writer):
    QUEUE.complete(writer, "a", [1, 5])
    assert not QUEUE.claim(writer, "a", [1, 5], now=0)
    assert QUEUE.claim(writer, "a", [1, 6], now=0)


def test_a_claimed_job_is_due_again_when_the_lease_ends(writer):
    assert [QUEUE.claim(writer, "a", [1], now) for now in (0, 9, 10)] == [True, False, True]


def test_the_retry_delay_doubles_until_a_success(writer):
    for delay in (100, 200, 400):
        QUEUE.fail(writer, "a", now=0)
        assert [QUEUE.is_due(writer, "a", [1], now) for now in (delay - 1, delay)] == [False, True]
    QUEUE.complete(writer, "a", [1])
    QUEUE.fail(writer, "a", now=0)
    assert QUEUE.is_due(writer, "a", [2], now=100)


def test_the_distilling_state_of_released_stores_is_read(writer):
    writer.set_state("distilled", {"done": [[1, 700], 0, 0.0], "failed": [None, 1, 50.0]})
    assert not jobs.DISTIL.is_due(writer, "done", [1, 700], now=0)
    assert [jobs.DISTIL.is_due(writer, "failed", [1, 700], now) for now in (49, 50)] == [False, True]
