"""Compare what perdure, Chroma and DuckDB recover from damaged stores, and time the rescue of a large store.

`python -m benchmarks.rescue damage [--seed N] [VERSION ...]`, after `benchmarks.rescue_tools install`
`python -m benchmarks.rescue duckdb [--seed N]`
`python -m benchmarks.rescue speed`
"""

import argparse
import json
import pickle
import random
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

import perdure
from benchmarks import data, harness
from benchmarks.rescue_tools import python_of
from perdure._ext.rescue.chroma.reader import RESCALED
from tests.support import rescue, rescue_duck, rescue_workload

VERSIONS = ("1.5.9", "0.5.23", "0.4.24")
DOCUMENTS = 103_076
_HEADER = ["damage", "texts", "vectors", "wrong", "its own texts", "its own vectors", "its own wrong"]
_ASK_DUCKDB = """
import duckdb, pickle, sys
db = duckdb.connect(sys.argv[1], config={"autoinstall_known_extensions": False})
with open(sys.argv[1] + ".answers", "wb", buffering=0) as answers:
    for key, sql in [
        ("documents", "code, id FROM chunks"), ("embeddings", "embedding, id FROM embeddings_96")
    ]:
        try:
            rows = db.execute(f"SELECT {sql}").fetchall()
        except duckdb.Error:
            continue
        pickle.dump({"ids": [str(id) for _, id in rows], key: [value for value, _ in rows]}, answers)
"""


def _score_perdure(source: Path, states: list[dict]) -> rescue.Score:
    try:
        records, job = rescue.read(source)
    except perdure.Error:
        return rescue.score([], states)
    return rescue.score(rescue.answers(records), states, any(RESCALED in loss for loss in job.losses))


def _score_original(source: Path, states: list[dict]) -> rescue.Score:
    answers = []
    with suppress(FileNotFoundError, EOFError), open(f"{source}.answers", "rb") as file:
        while got := pickle.load(file):
            nothing = [None] * len(got["ids"])
            columns = (got.get(key) or nothing for key in ("documents", "metadatas", "embeddings"))
            answers += zip(got["ids"], *columns, strict=False)
    # Chroma 0.4 returns unit vectors under cosine, even from a valid store.
    return rescue.score(answers, states, rescaled=True)


def _format_share(found: set, surviving: set) -> str:
    return f"{len(found & surviving) * 1000 // len(surviving) / 10:g}%" if surviving else "–"


def _format_cells(score: rescue.Score, texts: set, vectors: set) -> list[str]:
    return [
        _format_share(score.texts, texts),
        _format_share(score.vectors, vectors),
        str(len({id for id, _ in score.wrong})),
    ]


def damage(versions: list[str], seed: int) -> None:
    table = defaultdict(list)
    for version in versions:
        lists = version == "1.5.9"
        python = sys.executable if lists else python_of(f"chromadb-{version}")
        with harness.scratch() as folder:
            states = rescue.write_store(folder / "valid", seed, python, lists)
            survivors, cases = rescue.Survivors(folder / "valid", states), {}
            for number, (name, apply_damage) in enumerate(rescue.DAMAGE.items()):
                copy = shutil.copytree(folder / "valid", folder / str(number))
                apply_damage(copy, random.Random(f"{seed}{name}"))
                cases[name] = copy, states, survivors.of(copy)
            for name, write in (
                ("killed in mid-write", rescue.write_and_kill),
                ("two writers at once", rescue.write_from_two_programs),
            ):
                states = write(folder / name, seed, python, lists)
                cases[name] = folder / name, states, rescue.Survivors(folder / name, states).of(folder / name)
            ours = {name: _score_perdure(copy, states) for name, (copy, states, _) in cases.items()}
            ask = [python, "-P", rescue_workload.__file__, "read", *(copy for copy, _, _ in cases.values())]
            subprocess.run(ask, stderr=subprocess.DEVNULL, check=True)
            for name, (copy, states, left) in cases.items():
                table[name].append(
                    _format_cells(ours[name], *left) + _format_cells(_score_original(copy, states), *left)
                )
        harness.progress(f"Chroma {version} done")
    rows = (
        [
            name,
            *(" / ".join(cells) if len(set(cells)) > 1 else cells[0] for cells in zip(*results, strict=True)),
        ]
        for name, results in table.items()
    )
    harness.print_table(
        f"Chroma {' / '.join(versions)}, seed {seed}: shares of what survives.", _HEADER, rows
    )


def duckdb(seed: int) -> None:
    states, rows = [{id: (*one[:2], np.array(one[2])) for id, one in rescue_duck.truth().items()}], []
    with harness.scratch() as folder:
        rescue_duck.write_store(folder / "valid" / "chunks.db")
        for number, (name, apply_damage) in enumerate(rescue_duck.DAMAGE.items()):
            copy = shutil.copytree(folder / "valid", folder / str(number)) / "chunks.db"
            apply_damage(copy, random.Random(f"{seed}{name}"))
            ours, every = _score_perdure(copy, states), set(states[0])
            subprocess.run([sys.executable, "-c", _ASK_DUCKDB, copy], stderr=subprocess.DEVNULL, timeout=60)
            rows.append(
                [
                    name,
                    *_format_cells(ours, every, every),
                    *_format_cells(_score_original(copy, states), every, every),
                ]
            )
    harness.print_table(f"DuckDB, seed {seed}: shares of all that was committed.", _HEADER, rows)


def load_chroma(folder: Path) -> float:
    """Memories as mcp-memory-service would store them: a sentence or three, tags and times."""
    import chromadb

    data.ensure_vectors()
    texts, vectors = data.TEXTS.read_text().splitlines(), np.load(data.VECTORS)
    client = chromadb.PersistentClient(str(folder), chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(
        "memories", metadata={"hnsw:space": "cosine"}, embedding_function=None
    )
    start = time.perf_counter()
    for first in range(0, DOCUMENTS, 5000):
        numbers = range(first, min(first + 5000, DOCUMENTS))
        collection.add(
            ids=[f"memory-{n}" for n in numbers],
            documents=[
                ". ".join(texts[n * k % len(texts)] for k in (1, 7, 11)[: 1 + n % 3]) for n in numbers
            ],
            embeddings=vectors[np.array(numbers) % len(vectors)],
            metadatas=[{"tags": f"tag{n % 50}", "timestamp": 1.7e9 + n} for n in numbers],
        )
    return time.perf_counter() - start


def speed(keep: Path | None) -> None:
    with harness.scratch() as folder:
        chroma, timed = (keep or folder) / "chroma", (keep or folder) / "seconds"
        if timed.exists():
            print(f"Chroma's time is from the earlier run that filled {keep}.")
        else:
            timed.write_text(str(load_chroma(chroma)))
        loaded = float(timed.read_text())
        command = [
            "-m",
            "perdure",
            "--store",
            folder / "store",
            "--json",
            "rescue",
            chroma,
            "--no-embed",
        ]
        run = harness.run(sys.executable, *command)
        report, size = json.loads(run.output), harness.disk_bytes(chroma)
    if (report["records"], report["vectors"]) != (DOCUMENTS, DOCUMENTS):
        raise SystemExit(f"Some records were not rescued: {report}")
    row = [harness.duration(loaded), harness.duration(run.seconds), f"{run.seconds / loaded:.2f}"]
    harness.print_table(
        f"{DOCUMENTS:,} documents with vectors, {harness.megabytes(size)} on disk.",
        ["Chroma's load", "rescue", "ratio", "rescue's peak memory"],
        [[*row, harness.megabytes(run.peak_bytes)]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["damage", "duckdb", "speed"])
    parser.add_argument("versions", nargs="*", default=VERSIONS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="speed: keep Chroma's store here, or use the one kept")
    given = parser.parse_intermixed_args()
    if given.what == "damage":
        damage(given.versions, given.seed)
    elif given.what == "duckdb":
        duckdb(given.seed)
    else:
        speed(given.keep)
