"""How much `Store.search` finds, beside Chroma, LanceDB, BM25 and rank fusion, or without each rule.

`python -m benchmarks.quality DATA`, where DATA holds the public sets as the docs describe them.
"""

import argparse
import contextlib
import functools
import json
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import perdure
from benchmarks import harness, quality_sets, search_peers
from benchmarks.quality_sets import Corpus, Question
from benchmarks.search_peers import HOME
from perdure._base import words
from perdure._base.filters import Filter
from perdure._embed.model_files import DEFAULT_MODEL
from perdure._embed.onnx import LocalEmbedder
from perdure._search import candidates, ranking

SYSTEMS = ("perdure", "Chroma", "LanceDB hybrid", "BM25", "rank fusion")
LIMIT = 10
_WORKER = "benchmarks.quality_worker"
_GAINS = 1 / np.log2(np.arange(2, 12))

Scores = dict[str, list[float]]


def score_answers(answers: Iterable[tuple[Question, list[str]]]) -> Scores:
    """Several hits from one record count once, at the first."""
    scores: Scores = defaultdict(list)
    for question, ids in answers:
        right = np.array([id in question.relevant for id in dict.fromkeys(ids)][:10])
        if question.set == "locomo":
            for count in (5, 10):
                scores[f"locomo @{count}"].append(right[:count].sum() / len(question.relevant))
        else:
            scores[question.set].append(right @ _GAINS[: len(right)] / _GAINS[: len(question.relevant)].sum())
    return scores


class Indexing(NamedTuple):
    """Seconds of processor time, and the largest process."""

    seconds: float
    embedding_seconds: float
    peak_bytes: int


def build(corpus: Corpus, *, reuse: bool) -> Indexing:
    """Make the corpus's store as a user would, in a process of its own."""
    folder = HOME / "stores" / corpus.name
    cost = folder.parent / f"{corpus.name}.json"
    if not (reuse and cost.exists()):
        harness.progress(f"Indexing {corpus.name}")
        cost.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with harness.scratch() as scratch:
            (records := scratch / "records.jsonl").write_text("\n".join(map(json.dumps, corpus.records)))
            run = harness.run(sys.executable, "-m", _WORKER, "index", folder, corpus.folder or records)
        cost.write_text(json.dumps([*json.loads(run.output), run.peak_bytes]))
    return Indexing(*json.loads(cost.read_text()))


def _export_collections(
    corpora: list[Corpus], scratch: Path
) -> Iterator[tuple[list[Question], dict[str, Any]]]:
    """Each collection as the peers get it: perdure's own passages, with their titles and their vectors."""
    embedder = LocalEmbedder(DEFAULT_MODEL)
    for corpus in corpora:
        location = HOME / "stores" / corpus.name
        for collection in dict.fromkeys(question.collection for question in corpus.questions):
            with perdure.open(location) as store, store._storage.read() as reader:
                keys = np.flatnonzero(reader._filtered_set(Filter(collection)).passes).tolist()
                hits, vectors = ranking.load_hits(reader, keys).values(), reader.vectors(keys)
            questions = [question for question in corpus.questions if question.collection == collection]
            texts = [question.text for question in questions]
            stem = scratch / f"{corpus.name}-{collection}"
            passages = {
                "ids": [hit.id.removeprefix(f"{corpus.folder}/") for hit in hits],
                "texts": [words.format_for_model(hit.title, hit.heading, hit.text or "") for hit in hits],
            }
            Path(f"{stem}.json").write_text(json.dumps(passages))
            np.savez(f"{stem}.npz", passages=[vectors[key] for key in keys], questions=embedder.embed(texts))
            part = {
                "store": str(location),
                "folder": corpus.folder,
                "collection": collection,
                "language": questions[0].language,
                "questions": texts,
                "size": len(keys),
            }
            files = {"passages": f"{stem}.json", "vectors": f"{stem}.npz"}
            yield questions, part | files


def compare(corpora: list[Corpus], systems: list[str], built: dict[str, Indexing], limit: int) -> None:
    answers: dict[str, list[tuple[Question, list[str]]]] = {}
    costs = []
    with harness.scratch() as scratch:
        questions, parts = zip(*_export_collections(corpora, scratch), strict=True)
        (job := scratch / "job").write_text(json.dumps({"parts": parts, "limit": limit}))
        for system in systems:
            harness.progress(f"Asking {system}")
            python = sys.executable if system == "perdure" else search_peers.python()
            try:
                run = harness.run(python, "-m", _WORKER, system, job)
            except SystemExit as error:
                print(f"{system} cannot run here: {str(error).strip().splitlines()[-1]}\n")
                continue
            results = json.loads(run.output)
            answers[system] = [
                pair for one in results for pair in zip(questions[one["part"]], one["found"], strict=True)
            ]
            costs.append(
                [
                    system,
                    *_format_costs(results, run.peak_bytes, built.values() if system == "perdure" else ()),
                ]
            )
    for caption, halves in (("All questions", (True, False)), ("Held-out questions", (True,))):
        rows = {
            name: score_answers(one for one in pairs if one[0].kept_aside in halves)
            for name, pairs in answers.items()
        }
        _print(f"{caption}, with 95% intervals.", rows, intervals=True)
    embedding = sum(one.embedding_seconds for one in built.values())
    caption = (
        f"Processor time for {sum(part['size'] for part in parts):,} passages. Embedding them took "
        f"{embedding:.0f} s more, for perdure and for the peers that are given its vectors, and only perdure "
        "embeds the query."
    )
    header = ["system", "a query", "indexing", "peak memory", "peak memory, embedding"]
    harness.print_table(caption, header, costs)


def _format_costs(results: list[dict[str, Any]], peak_bytes: int, built: Collection[Indexing]) -> list[str]:
    """A peer indexes and searches in one process. perdure's stores were `built` before."""
    seconds = sum(one.seconds for one in built) if built else sum(one["indexing"] for one in results)
    return [
        harness.spread([each for one in results for each in one["seconds"]]),
        harness.duration(seconds),
        harness.megabytes(peak_bytes),
        harness.megabytes(max(one.peak_bytes for one in built)) if built else "",
    ]


def ablate(corpora: list[Corpus], limit: int) -> None:
    without = {name: mock.patch.dict(ranking.WEIGHTS, {name: 0}) for name in ranking.WEIGHTS}
    without["spelling"] = mock.patch.object(candidates, "correct_spelling", lambda _, terms: terms)
    without["repeat"] = mock.patch.object(ranking, "REPEAT_SHARE", 1)
    variants = {"all rules": contextlib.nullcontext()} | {
        f"without {name}": one for name, one in without.items()
    }
    answers = defaultdict(list)
    for corpus in corpora:
        with perdure.open(HOME / "stores" / corpus.name) as store:
            embedder = store.embeddings.embedder()
            embedder.embed_query = functools.cache(embedder.embed_query)
            for name, change in variants.items():
                with change:
                    for question in (one for one in corpus.questions if one.kept_aside):
                        hits = store.search(question.text, limit, collection=question.collection)
                        answers[name].append(
                            (question, [hit.id.removeprefix(f"{corpus.folder}/") for hit in hits])
                        )
    _print(
        "Held-out questions.",
        {name: score_answers(pairs) for name, pairs in answers.items()},
        intervals=False,
    )


def _print(caption: str, rows: dict[str, Scores], *, intervals: bool) -> None:
    counts = {name: len(values) for name, values in next(iter(rows.values())).items()}

    def cell(values: list[float] | None) -> str:
        if not values:
            return ""
        margin = 1.96 * statistics.stdev(values) / len(values) ** 0.5
        return f"{statistics.fmean(values):.3f}" + (f" ±{margin:.3f}" if intervals else "")

    cells = [
        [f"{name} ({count})", *(cell(one.get(name)) for one in rows.values())]
        for name, count in counts.items()
    ]
    harness.print_table(caption, ["set (questions)", *rows], cells)
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="without it, only the model-labelled sets run")
    parser.add_argument("--reuse", action="store_true", help="keep the stores of the last run")
    parser.add_argument(
        "--ablate", action="store_true", help="leave out each rule in turn, instead of comparing"
    )
    parser.add_argument("--limit", type=int, default=LIMIT, help="how many hits each system is asked for")
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--only", nargs="+", metavar="CORPUS", help="these public corpora, such as xquad")
    arguments = parser.parse_args()
    corpora = list(quality_sets.public(arguments.data, arguments.only)) if arguments.data else []
    corpora += () if arguments.only else quality_sets.labelled()
    built = {corpus.name: build(corpus, reuse=arguments.reuse) for corpus in corpora}
    if arguments.ablate:
        ablate(corpora, arguments.limit)
    elif arguments.systems:
        compare(corpora, arguments.systems, built, arguments.limit)


if __name__ == "__main__":
    main()
