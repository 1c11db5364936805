"""What `Store.search` finds with each of several models, and what a cross-encoder would add to the first.

`python -m benchmarks.models DATA MODEL... [--reranker FOLDER]`. DATA is as for benchmarks.quality, and
benchmarks/export_model.py makes an int8 folder from a model that has no ONNX file, as a reranker needs.
"""

import argparse
import io
import itertools
import json
import math
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perdure
from benchmarks import harness, quality_sets
from benchmarks.quality import score_answers
from benchmarks.quality_sets import Corpus, Question
from benchmarks.search_peers import HOME
from perdure._base import words
from perdure._embed import model_files
from perdure._search.search import Mode

SETS = ("locomo", "code", "memories", "german")
RERANKED = 20
# What one of the cross-encoder's logits adds to a score, in units of cosine.
BLENDS = (0.01, 0.02, 0.04)

Answers = list[tuple[Question, list[str]]]


def select_corpora(data: Path, sets: list[str], most: int) -> Iterator[Corpus]:
    """Of LoCoMo, only the conversations on which ranking was tuned."""
    for corpus in (*quality_sets.public(data), *quality_sets.labelled()):
        questions = [
            q for q in corpus.questions if q.set in sets and not (q.set == "locomo" and q.kept_aside)
        ]
        asked = {question.collection for question in questions}
        records = [record for record in corpus.records if record.get("collection") in asked]
        if questions:
            step = math.ceil(len(questions) / most)
            yield corpus._replace(questions=questions[::step], records=records)


def run_searches(
    model: str, corpus: Corpus, limit: int, mode: Mode = "hybrid"
) -> Iterator[tuple[Question, list[perdure.Hit]]]:
    """A store is built once for each model, and kept."""
    folder = HOME / "models" / Path(model).name / corpus.name
    if is_new := not (folder / "ready").exists():
        harness.progress(f"Indexing {corpus.name} with {model}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    os.environ["PERDURE_MODEL"] = model
    with perdure.open(folder / "store") as store:
        if is_new and corpus.folder:
            store.index(corpus.folder)
        elif is_new:
            store.import_(io.BytesIO("\n".join(map(json.dumps, corpus.records)).encode()))
        assert not store.status().pending
        (folder / "ready").touch()
        for question in corpus.questions:
            yield question, store.search(question.text, limit, mode=mode, collection=question.collection)


def _get_ids(corpus: Corpus, hits: list[perdure.Hit]) -> list[str]:
    folder = os.path.realpath(corpus.folder) if corpus.folder else None
    return [hit.id.removeprefix(f"{folder}/") for hit in hits]


def compare(models: list[str], chosen: list[Corpus]) -> None:
    """Ranking was tuned with the default model. Search by meaning alone favours none."""
    for mode in ("hybrid", "semantic"):
        answers: dict[str, Answers] = defaultdict(list)
        for model, corpus in itertools.product(models, chosen):
            for question, hits in run_searches(model, corpus, 10, mode):
                answers[Path(model).name].append((question, _get_ids(corpus, hits)))
        _print(f"Mode {mode}. The default model, then differences from it, with 95% intervals.", answers)


class CrossEncoder:
    def __init__(self, name: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        files = model_files.locate(name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(files.folder / files.weights, options)
        self._tokenizer = Tokenizer.from_file(str(files.folder / model_files.TOKENIZER)).compile()

    def logit(self, query: str, hit: perdure.Hit) -> float:
        texts = query, words.format_for_model(hit.title, hit.heading, hit.text or "")
        first, second = (self._tokenizer.encode(text, truncation=None, padding=None).ids for text in texts)
        ids = np.array([first + second[1:-1][: 511 - len(first)] + second[-1:]])
        kinds = (np.arange(ids.size) >= len(first)).astype(np.int64)[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": kinds}
        return float(self._session.run(None, inputs)[0].item())


def rerank(model: str, reranker: str, chosen: list[Corpus]) -> None:
    encoder = CrossEncoder(reranker)
    answers: dict[str, Answers] = defaultdict(list)
    seconds = defaultdict(list)
    for corpus in chosen:
        harness.progress(f"Reranking {corpus.name}")
        for question, hits in run_searches(model, corpus, RERANKED):
            start = time.process_time()
            logits = np.array([encoder.logit(question.text, hit) for hit in hits])
            seconds[question.set].append(time.process_time() - start)
            own = np.array([hit.score for hit in hits])
            orders = {"not reranked": own, "reranker alone": logits}
            for name, scores in (orders | {f"+ {w} × logit": own + w * logits for w in BLENDS}).items():
                ranked = [hits[place] for place in np.argsort(-scores, kind="stable")]
                answers[name].append((question, _get_ids(corpus, ranked)))
    _print(f"The first {RERANKED} hits reranked. Differences, with 95% intervals.", answers)
    rows = [[name, harness.spread(each)] for name, each in seconds.items()]
    harness.print_table("Processor time that reranking adds.", ["set", "a query"], rows)


def _print(caption: str, answers: dict[str, Answers]) -> None:
    """Differences are paired by question, which makes their intervals narrower than those of the scores."""
    (name, first), *others = ((name, score_answers(pairs)) for name, pairs in answers.items())
    rows = [[name, *(f"{statistics.fmean(values):.3f}" for values in first.values())]]
    for name, scores in others:
        gains = [np.subtract(scores[key], first[key]) for key in first]
        rows.append([name, *(f"{g.mean():+.3f} ±{1.96 * g.std(ddof=1) / len(g) ** 0.5:.3f}" for g in gains)])
    harness.print_table(caption, ["", *(f"{key} ({len(values)})" for key, values in first.items())], rows)
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", help="to compare with the default model")
    parser.add_argument("--reranker", help="a cross-encoder of the BERT family")
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    parser.add_argument("--most", type=int, default=1000, help="questions a corpus, evenly spaced")
    arguments = parser.parse_args()
    chosen = list(select_corpora(arguments.data, arguments.sets, arguments.most))
    if arguments.reranker:
        rerank(model_files.DEFAULT_MODEL, arguments.reranker, chosen)
    else:
        compare([model_files.DEFAULT_MODEL, *arguments.models], chosen)


if __name__ == "__main__":
    main()
