"""Run all clients on one large store and kill them at random. Exit 1 if data is lost or a resource leaks.

MCP clients, hooks, HTTP and Chroma clients, library writers, a watched folder and backups run together, with
the real model. The initial passages get perturbed cached vectors. Clients are killed throughout the run.
The daemon is killed only near the start and the end, so that a leak has time to show in between.

A million passages need 25 GB of disk, and a few minutes before and after the run. Linux and macOS.
"""

import argparse
import itertools
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import perdure
from benchmarks import data, harness
from benchmarks.harness import progress
from benchmarks.soak import initial_store, ledger, metrics, report, verify
from benchmarks.soak.ledger import Attempt
from benchmarks.soak.supervisor import PAUSES, Supervisor
from benchmarks.soak.workspace import Workspace

# The part of the run in which the daemon is not killed.
_NO_DAEMON_KILLS = (0.2, 0.85)
_SAMPLE_SECONDS = 2
_SETTLING_SECONDS = 180  # The daemon checks for new conversation turns once a minute.
_WRITES = ("MCP write", "library write", "HTTP write", "Chroma write", "capture hook", "backup to a file")
_SHOWN_PROBLEMS = 30
_DISK_BYTES_A_PASSAGE = 25_000  # With the snapshots, the backup and the store that is restored from it.


def prepare(workspace: Workspace, passages: int, kept: Path | None) -> None:
    data.ensure_vectors()
    if shutil.disk_usage(workspace.folder).free < (needed := passages * _DISK_BYTES_A_PASSAGE):
        raise SystemExit(f"This needs {harness.megabytes(needed)} free in {harness.CACHE}.")
    built = kept or workspace.store
    if not built.exists():
        progress(f"Building a store of {passages:,} passages")
        seconds, _ = harness.timed(
            initial_store.build, staging := built.with_name(f"{built.name}.staging"), passages
        )
        staging.rename(built)
        progress(f"That took {seconds:.0f} s")
    if kept:
        shutil.copytree(kept, workspace.store)
    for folder in (workspace.ledgers, workspace.transcripts, workspace.watched):
        folder.mkdir()
    subprocess.run(["git", "init", "-q", workspace.project], check=True)
    workspace.sentences.write_text("\n".join(initial_store.sentences()[::5]), encoding="utf-8")
    (workspace.watched / "first.md").write_text("The first note.\n")
    with perdure.open(workspace.store) as store:
        store.index(workspace.watched, collection=verify.WATCHED)


def run(workspace: Workspace, supervisor: Supervisor, seconds: float) -> list[metrics.Sample]:
    """A shorter run has shorter gaps between kills, so that each kind of client is still killed."""
    victims = itertools.cycle(name for name in PAUSES if name != "folder")
    client_gap, daemon_gap = min(30, seconds / 20), min(120, seconds / 10)
    start, samples = time.monotonic(), []
    next_client, next_daemon, next_backup, next_report = client_gap, daemon_gap, 0.3 * seconds, 0.0
    while (now := time.monotonic() - start) < seconds:
        supervisor.keep_running()
        samples.append(metrics.sample(workspace, supervisor.daemon()))
        if now >= next_report:
            kills = report.format_counts(supervisor.kills)
            progress(f"Minute {now / 60:.0f}: {samples[-1].memory:,.0f} MB. Kills: {kills}")
            next_report += 300
        if now >= next_daemon and not _NO_DAEMON_KILLS[0] < now / seconds < _NO_DAEMON_KILLS[1]:
            supervisor.kill_daemon()
            next_daemon = now + daemon_gap * random.uniform(0.3, 1.7)
        elif now >= next_backup and supervisor.is_busy("backups"):
            supervisor.kill("backups")
            next_backup = now + 0.4 * seconds
        elif now >= next_client:
            supervisor.kill(next(victims))
            next_client = now + client_gap * random.uniform(0.5, 1.5)
        else:
            time.sleep(_SAMPLE_SECONDS)
    return samples


def settle(workspace: Workspace) -> list[str]:
    progress("Waiting for the daemon to catch up")
    workspace.run("daemon", "start")
    deadline = time.monotonic() + _SETTLING_SECONDS
    with perdure.open(workspace.store) as store:
        while (
            problems := list(verify.check_background_work(store, workspace))
        ) and time.monotonic() < deadline:
            time.sleep(5)
        for problem in store.status().problems:
            print(f"Status says: {problem}")
    return problems


def verify_store(workspace: Workspace, attempts: Sequence[Attempt], passages: int) -> Iterator[str]:
    done = [one for one in attempts if one.was_acknowledged()]
    yield from (f"No {name} succeeded." for name in set(_WRITES) - {one.operation for one in done})
    broken = (one for one in attempts if re.match("WriteNotFound|.*The store is busy", str(one.error)))
    yield from (f"{one.operation}: {one.error}" for one in broken)

    progress("Checking the store")
    yield from perdure.check(workspace.store, deep=True).problems
    with perdure.open(workspace.store) as store:
        yield from verify.check_writes(store, attempts)
        yield from verify.check_base_notes(store, passages)

    progress("Restoring the last backup")
    for backup in [one for one in done if one.operation == "backup to a file"][-1:]:
        perdure.restore(restored := workspace.folder / "restored", workspace.backup)
        with perdure.open(restored) as store:
            problems = [
                *verify.check_writes(store, attempts, by=backup.started),
                *verify.check_base_notes(store, passages),
                *verify.check_transcripts(store, workspace, whole=False),
            ]
        yield from (f"In the backup: {problem}" for problem in problems)


def soak(workspace: Workspace, arguments: argparse.Namespace) -> list[str]:
    prepare(workspace, arguments.passages, arguments.base)
    if arguments.drop_a_write:
        with ledger.Ledger(workspace.ledgers / "dropped").attempt(
            "library write", {"keydropped": "Never sent."}
        ):
            pass
    seconds, cpu_before = arguments.minutes * 60, _children_cpu()
    with closing(
        Supervisor(workspace, backup_seconds=max(seconds / 15, arguments.passages / 10_000))
    ) as supervisor:
        samples = run(workspace, supervisor, seconds)
        supervisor.finish()
        cpu = _children_cpu() - cpu_before + sum({one.pid: one.cpu_seconds for one in samples}.values())
        attempts = ledger.read_all(workspace.ledgers)
        report.print_all(samples, attempts, arguments.minutes)
        problems = [*supervisor.unexpected_exits, *metrics.find_growth(samples), *settle(workspace)]
    written = Counter(
        one.operation.split()[0] for one in attempts if one.was_acknowledged() for _ in one.writes
    )
    print(f"Records written or forgotten: {report.format_counts(written)}.")
    print(f"Kills: {report.format_counts(supervisor.kills)}.")
    print(f"Cores in use, without the children of killed clients: {cpu / seconds:.2f}.", flush=True)
    return [*problems, *verify_store(workspace, attempts, arguments.passages)]


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--passages", type=int, default=1_000_000)
    parser.add_argument(
        "--base", type=Path, help="keep the starting store in this folder, or take it from there"
    )
    parser.add_argument(
        "--drop-a-write",
        action="store_true",
        help="log a write that is never made, to test that the check fails",
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workspace = Workspace(harness.CACHE.resolve() / f"soak-{time.strftime('%Y%m%d-%H%M%S')}")
    workspace.folder.mkdir(parents=True)
    progress(f"Working in {workspace.folder}, which is removed only if all goes well")
    if problems := soak(workspace, arguments):
        print(
            f"\nProblems: {len(problems):,}",
            *(f"- {problem}" for problem in problems[:_SHOWN_PROBLEMS]),
            sep="\n",
        )
        return 1
    shutil.rmtree(workspace.folder)
    print(f"\nOn {arguments.passages:,} passages, nothing was lost or duplicated, and nothing kept growing.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
