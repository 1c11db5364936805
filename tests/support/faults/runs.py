"""The three kinds of run. Each takes a seed and an empty folder, and counts its faults by step."""

import collections
import errno
import itertools
import mmap
import os
import random
import shutil
import signal
import time
import traceback
from contextlib import closing, contextmanager, suppress

import perdure
from tests.support.faults import seam, workload
from tests.support.faults.disk import Disk, write_image


@contextmanager
def _replayable(kind, seed, step, point):
    try:
        with workload.program_of(step):
            yield
    except (AssertionError, perdure.Error) as error:
        raise AssertionError(
            f"{kind}, in {step.name}, at {point}: {error}\n"
            f"Replay: python -m benchmarks.faults {kind} --seed {seed}"
        ) from error


def power(seed, scratch, share=1.0):
    """Cut the power before every write, sync and rename (or a share of them), and after every step."""
    counts = collections.Counter()
    images = []

    def chosen(point):
        """The same point gets the same image, whatever the share."""
        chance.seed(f"{seed} {point}")
        return chance.random() < share * (4 if point[-1] in ("sync", "rename") else 1)

    def at_event(event):
        if chosen(point := (number, next(events), event.kind)):
            images.append((point, disk.image(), list(possible)))

    os.mkdir(root := f"{scratch}/disk")
    chance = random.Random()
    with closing(Disk(root, chance, at_event)) as disk:
        for number, step in enumerate(workload.plan(seed)):
            events, possible = itertools.count(), [step.after, step.before]
            if step.name == "repair":
                workload.prepare(step, f"{root}/store")
                disk.settle()
            with _replayable("power", seed, step, "no fault"), seam.watched(disk):
                step.run(f"{root}/store", possible.pop)
            chosen(point := (number, "the end"))
            images.append((point, disk.image(), [step.after]))
            while images:
                point, image, allowed = images.pop(0)
                write_image(image, after := f"{scratch}/after")
                with _replayable("power", seed, step, point), _unsynced():
                    _recover(f"{after}/store", step, allowed, random.Random(str(point)))
                shutil.rmtree(after)
                counts[step.name] += 1
    return counts


@contextmanager
def _unsynced():
    with seam.watched(seam.Watcher()):
        yield


def _recover(folder, step, allowed, chance):
    held = workload.verify(folder, step, allowed)
    if held is None:
        step.run(folder)
        held = workload.verify(folder, step, [step.after])
    if chance.random() < 0.1:
        workload.verify_second_copy(folder, held)


def _rehearse(seed, folder):
    """Yield each step with the store as it is before it, and how many events and seconds the step takes."""
    for step in workload.plan(seed):
        workload.prepare(step, folder)
        _copy(folder, rehearsal := f"{folder}-rehearsal")
        start = time.perf_counter()
        with _replayable("kills", seed, step, "no fault"), seam.watched(seam.Counter()) as counter:
            step.run(rehearsal)
        yield step, counter.count, time.perf_counter() - start, rehearsal


def _copy(folder, copy):
    shutil.rmtree(copy, ignore_errors=True)
    if os.path.exists(folder):
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*-shm"))


def errors(seed, scratch, share=1.0):
    """At every point, fail one call with an I/O error; and fill the disk, so that nothing can grow."""

    def broken(_, first):
        if first:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def full(event, first):
        if event.grows or (first and event.kind == "sync"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    counts = collections.Counter()
    folder, trial = f"{scratch}/store", f"{scratch}/trial"
    for number, (step, events, _, done) in enumerate(_rehearse(seed, folder)):
        for first, fault in [(first, fault) for first in range(1, events + 1) for fault in (broken, full)]:
            point = (number, first, fault.__name__)
            if random.Random(f"{seed} {point}").random() >= share:
                continue
            _copy(folder, trial)
            with _replayable("errors", seed, step, point):
                try:
                    with seam.watched(seam.Counter(first, fault)):
                        step.run(trial)
                    allowed = [step.after]
                except perdure.StorageFailed as error:
                    assert step.name == "repair" or not isinstance(error, perdure.Damaged), error
                    open_ended = step.name == "repair" or "has begun" in str(error) or "may yet" in str(error)
                    allowed = [step.before, step.after] if open_ended else [step.before]
                with _unsynced():
                    if workload.verify(trial, step, allowed) != step.after or step.before == step.after:
                        step.run(trial)
                        workload.verify(trial, step, [step.after])
            counts[step.name] += 1
        _copy(done, folder)
    return counts


def kills(seed, scratch, tries=5):
    """SIGKILL each step several times over, on one store: at a chosen call, or after a random time."""
    counts = collections.Counter()
    chance = random.Random(seed)
    folder = f"{scratch}/store"
    for step, events, seconds, _ in _rehearse(seed, folder):
        _copy(folder, f"{folder}-before")
        finished = False
        for _ in range(tries):
            if finished:
                _copy(f"{folder}-before", folder)
            at_a_call = chance.random() < 0.75 and events  # With no vectors, the index step writes nothing.
            point = chance.randint(1, events) if at_a_call else chance.uniform(0, seconds)
            watching = chance.random() < 0.5 and step.name not in ("repair", "migration") and step.before
            with _replayable("kills", seed, step, point):
                killed, allowed = _run_and_kill(step, folder, point, watching)
                with _unsynced():
                    held = workload.verify(folder, step, allowed)
            counts[step.name] += killed
            finished = not killed or (held == step.after and (held != step.before or step.name == "repair"))
        with _replayable("kills", seed, step, "the retry"), _unsynced():
            if not finished:
                step.run(folder)
            workload.verify(folder, step, [step.after])
            if chance.random() < 0.15:
                workload.verify_second_copy(folder, step.after)
    return counts


def _run_and_kill(step, folder, point, watching):
    """Run the step in a forked process, perhaps while this one has the store open.

    Return whether it was killed, and what the store may hold now.
    """
    reading, writing = os.pipe()
    acknowledged = mmap.mmap(-1, 1)
    if not (pid := os.fork()):
        try:
            os.read(reading, 1)
            first = point if isinstance(point, int) else None
            with seam.watched(seam.Counter(first, lambda *_: os.kill(os.getpid(), signal.SIGKILL))):
                step.run(folder, lambda: acknowledged.write(b"!"))
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    try:
        bystander = perdure.open(folder) if watching else None
    finally:
        os.write(writing, b"!")
        os.close(reading)
        os.close(writing)
        if isinstance(point, float):
            time.sleep(point)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), "The step failed by itself."
    allowed = [step.before, step.after] if code and not acknowledged[0] else [step.after]
    if bystander:
        with bystander:
            assert workload.contents(bystander) in allowed, "An open store is wrong."
    return bool(code), allowed
