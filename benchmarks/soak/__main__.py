"""Everything at once on one large store, with random kills. It exits 1 if anything is lost or keeps growing.

MCP clients, hooks, HTTP and Chroma clients, library writers, a watched folder and backups run together, with
the real model. The passages that are there from the start have perturbed cached vectors. Clients are killed
all along. The daemon is killed near the start and the end, and left alone between, so that a leak can show.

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
from benchmarks.soak import base, gauges, ledger, proof, report
from benchmarks.soak.crowd import PAUSES, Crowd
from benchmarks.soak.ledger import Attempt
from benchmarks.soak.site import Site

# The share of the run in which the daemon is left alone.
_CALM = (0.2, 0.85)
_SAMPLE_SECONDS = 2
_SETTLING_SECONDS = 180  # A daemon looks for late turns once a minute.
_WRITES = ("MCP write", "library write", "HTTP write", "Chroma write", "capture hook", "backup to a file")
_SHOWN_FAULTS = 30
_DISK_BYTES_A_PASSAGE = 25_000  # With the snapshots, the backup and the store that is restored from it.


def prepare(site: Site, passages: int, kept: Path | None) -> None:
    data.ensure_vectors()
    if shutil.disk_usage(site.folder).free < (needed := passages * _DISK_BYTES_A_PASSAGE):
        raise SystemExit(f"This needs {harness.megabytes(needed)} free in {harness.CACHE}.")
    built = kept or site.store
    if not built.exists():
        progress(f"Building a store of {passages:,} passages")
        seconds, _ = harness.timed(base.build, draft := built.with_name(f"{built.name}.draft"), passages)
        draft.rename(built)
        progress(f"That took {seconds:.0f} s")
    if kept:
        shutil.copytree(kept, site.store)
    for folder in (site.ledgers, site.transcripts, site.watched):
        folder.mkdir()
    subprocess.run(["git", "init", "-q", site.project], check=True)
    site.sentences.write_text("\n".join(base.sentences()[::5]), encoding="utf-8")
    (site.watched / "first.md").write_text("The first note.\n")
    with perdure.open(site.store) as store:
        store.index(site.watched, collection=proof.WATCHED)


def run(site: Site, crowd: Crowd, seconds: float) -> list[gauges.Sample]:
    """The gaps between kills shrink with the run, so that a short one still kills each kind of client."""
    victims = itertools.cycle(name for name in PAUSES if name != "folder")
    client_gap, daemon_gap = min(30, seconds / 20), min(120, seconds / 10)
    start, samples = time.monotonic(), []
    next_client, next_daemon, next_backup, next_word = client_gap, daemon_gap, 0.3 * seconds, 0.0
    while (now := time.monotonic() - start) < seconds:
        crowd.keep_running()
        samples.append(gauges.sample(site, crowd.daemon()))
        if now >= next_word:
            progress(
                f"Minute {now / 60:.0f}: {samples[-1].memory:,.0f} MB. Kills: {report.tally(crowd.kills)}"
            )
            next_word += 300
        if now >= next_daemon and not _CALM[0] < now / seconds < _CALM[1]:
            crowd.kill_daemon()
            next_daemon = now + daemon_gap * random.uniform(0.3, 1.7)
        elif now >= next_backup and crowd.is_at_work("backups"):
            crowd.kill("backups")
            next_backup = now + 0.4 * seconds
        elif now >= next_client:
            crowd.kill(next(victims))
            next_client = now + client_gap * random.uniform(0.5, 1.5)
        else:
            time.sleep(_SAMPLE_SECONDS)
    return samples


def settle(site: Site) -> list[str]:
    progress("Waiting for the daemon to catch up")
    site.run("daemon", "start")
    deadline = time.monotonic() + _SETTLING_SECONDS
    with perdure.open(site.store) as store:
        while (faults := list(proof.background_work(store, site))) and time.monotonic() < deadline:
            time.sleep(5)
        for problem in store.status().problems:
            print(f"Status says: {problem}")
    return faults


def prove(site: Site, attempts: Sequence[Attempt], passages: int) -> Iterator[str]:
    done = [one for one in attempts if one.was_acknowledged()]
    yield from (f"No {name} succeeded." for name in set(_WRITES) - {one.operation for one in done})
    broken = (one for one in attempts if re.match("Unseen|.*The store is busy", str(one.error)))
    yield from (f"{one.operation}: {one.error}" for one in broken)

    progress("Checking the store")
    yield from perdure.check(site.store, deep=True).problems
    with perdure.open(site.store) as store:
        yield from proof.writes(store, attempts)
        yield from proof.base_notes(store, passages)

    progress("Restoring the last backup")
    for backup in [one for one in done if one.operation == "backup to a file"][-1:]:
        perdure.restore(restored := site.folder / "restored", site.backup)
        with perdure.open(restored) as store:
            faults = [
                *proof.writes(store, attempts, by=backup.started),
                *proof.base_notes(store, passages),
                *proof.transcripts(store, site, whole=False),
            ]
        yield from (f"In the backup: {fault}" for fault in faults)


def soak(site: Site, arguments: argparse.Namespace) -> list[str]:
    prepare(site, arguments.passages, arguments.base)
    if arguments.drop_a_write:
        with ledger.Ledger(site.ledgers / "dropped").attempt("library write", {"keydropped": "Never sent."}):
            pass
    seconds, cpu_before = arguments.minutes * 60, _children_cpu()
    with closing(Crowd(site, backup_seconds=max(seconds / 15, arguments.passages / 10_000))) as crowd:
        samples = run(site, crowd, seconds)
        crowd.finish()
        cpu = _children_cpu() - cpu_before + sum({one.pid: one.cpu_seconds for one in samples}.values())
        attempts = ledger.read_all(site.ledgers)
        report.print_all(samples, attempts, arguments.minutes)
        faults = [*crowd.deaths, *gauges.growth(samples), *settle(site)]
    written = Counter(
        one.operation.split()[0] for one in attempts if one.was_acknowledged() for _ in one.writes
    )
    print(f"Records written or forgotten: {report.tally(written)}.\nKills: {report.tally(crowd.kills)}.")
    print(f"Cores in use, without the children of killed clients: {cpu / seconds:.2f}.", flush=True)
    return [*faults, *prove(site, attempts, arguments.passages)]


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
        "--drop-a-write", action="store_true", help="note one that is never made, to see it fail"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    site = Site(harness.CACHE.resolve() / f"soak-{time.strftime('%Y%m%d-%H%M%S')}")
    site.folder.mkdir(parents=True)
    progress(f"Working in {site.folder}, which is removed only if all goes well")
    if faults := soak(site, arguments):
        print(f"\nFaults: {len(faults):,}", *(f"- {fault}" for fault in faults[:_SHOWN_FAULTS]), sep="\n")
        return 1
    shutil.rmtree(site.folder)
    print(f"\nOn {arguments.passages:,} passages, nothing was lost or doubled, and nothing kept growing.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
