"""How many passages `Store.embed` embeds a second, beside fastembed and sentence-transformers.

All run all-MiniLM-L6-v2 on the same passages, with default settings, one after another. The peers get the
passages as a list, while perdure also reads them from its store and commits their vectors.
"""

import argparse
import json
import os
import pydoc_data.topics
import shutil
import statistics
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path

import perdure
from benchmarks import harness, search_peers
from perdure._base.filters import Filter
from perdure._embed import model_files

QUERIES = [f"how does the {topic} statement treat a name that is not bound" for topic in range(40)]

_START = """
import json, sys, time
one_core = sys.argv[2] == "True"
clock = time.process_time if one_core else time.perf_counter
"""
# Each system defines `embed`. Its model is loaded and has run before the clock starts on the passages.
_FASTEMBED = """
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
name = "{name}"
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/{weights}")
model = TextEmbedding(name, "{cache}", threads=1 if one_core else None)
model.model.tokenizer.enable_truncation(256)  # As fastembed describes its own export. This one says 512.
embed = lambda texts: list(model.embed(texts))
"""
_SENTENCE_TRANSFORMERS = """
from sentence_transformers import SentenceTransformer
embed = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", cache_folder="{cache}").encode
"""
_PERDURE = """
import perdure, shutil
shutil.rmtree("{folder}/store", ignore_errors=True)
store = perdure.open(shutil.copytree("{folder}/waiting", "{folder}/store"))
model = store.embeddings.embedder()
embed = lambda texts: model.embed_query(texts[0]) if len(texts) == 1 else store.embed()
"""
_CLOCK = """
def seconds(texts):
    start = clock()
    embed(texts)
    return clock() - start
passages, queries = json.load(open(sys.argv[1]))
queries = [seconds([query]) for query in queries]
print(json.dumps([seconds(passages), queries]))
"""


def prepare(folder: Path) -> list[str]:
    """A store in which Python's reference and some of its source await their vectors. Return the passages."""
    (files := folder / "files").mkdir()
    for topic in sorted(pydoc_data.topics.topics)[:25]:
        (files / f"{topic}.txt").write_text(pydoc_data.topics.topics[topic], encoding="utf-8")
    for package in ("json", "tomllib", "wsgiref"):
        source = Path(sysconfig.get_path("stdlib")) / package
        shutil.copytree(source, files / package, ignore=shutil.ignore_patterns("__pycache__"))
    with perdure.open(folder / "waiting") as store:
        store.index(files, embed=False)
        with store._storage.read() as reader:
            return [item.text for item in reader.backlog(Filter(), reader.pending())]


def compare(python: Path, rounds: int, *, one_core: bool) -> None:
    """fastembed ships this model in 32-bit floats. It is also given the int8 file that perdure runs."""
    name, cache = model_files.DEFAULT_MODEL, search_peers.HOME / "embedding"
    peers = {
        "sentence-transformers": _SENTENCE_TRANSFORMERS.format(cache=cache),
        "fastembed": _FASTEMBED.format(name=name, weights="model.onnx", cache=cache / "float"),
        "fastembed, int8": _FASTEMBED.format(name=name, weights="model_quantized.onnx", cache=cache / "int8"),
    }
    runs = defaultdict(list)
    with harness.scratch() as folder:
        passages = prepare(folder)
        (folder / "texts").write_text(json.dumps([passages, QUERIES]))
        for system, code in [("perdure", _PERDURE.format(folder=folder)), *peers.items()] * rounds:
            harness.progress(f"Running {system}")
            program = sys.executable if system == "perdure" else python
            run = harness.run(program, "-c", _START + code + _CLOCK, folder / "texts", str(one_core))
            seconds, queries = json.loads(run.output)
            runs[system].append((len(passages) / seconds, statistics.median(queries), run.peak_bytes))
    medians = {system: list(map(statistics.median, zip(*each, strict=True))) for system, each in runs.items()}
    rows = [
        [
            system,
            f"{rate:.0f}",
            f"{medians['perdure'][0] / rate:.1f}×",
            harness.duration(query),
            harness.megabytes(peak),
        ]
        for system, (rate, query, peak) in medians.items()
    ]
    caption = f"{len(passages)} passages of {statistics.fmean(map(len, passages)):.0f} characters on average."
    harness.print_table(caption, ["", "passages a second", "perdure's lead", "a query", "peak memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "python", type=Path, help="an interpreter that has fastembed and sentence-transformers"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--one-core", action="store_true", help="one thread each, by processor time: for a busy Linux machine"
    )
    arguments = parser.parse_args()
    if arguments.one_core:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ["OMP_NUM_THREADS"] = "1"
    compare(arguments.python, arguments.rounds, one_core=arguments.one_core)


if __name__ == "__main__":
    main()
