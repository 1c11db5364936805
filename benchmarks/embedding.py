"""The default model's speed, memory and steadiness at several batch sizes, or its speed beside fastembed."""

import argparse
import json
import pydoc_data.topics
import sys

import numpy as np

from benchmarks import harness, search_peers
from perdure._search import embedder, model_files

BATCH_TOKENS = (1, 256, 1024, 4096)  # With 1, every text runs alone.
TEXTS = 300

_FASTEMBED = """
import json, sys, time
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
name, weights, cache, texts = sys.argv[1:]
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, f"onnx/{weights}")
model, texts = TextEmbedding(name, cache), json.loads(texts)
start = time.perf_counter()
list(model.embed(texts))
print(json.dumps({"seconds": time.perf_counter() - start}))
"""


def passages() -> list[str]:
    prose = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    lengths = (40, 80, 200, 800)
    return [prose[n * 800 :][: lengths[n % len(lengths)]] for n in range(TEXTS)]


def beside_fastembed() -> None:
    """fastembed ships this model in 32-bit floats. It is also given the int8 file that perdure runs."""
    runs = {"perdure": harness.run(sys.executable, "-m", "benchmarks.embedding", "--worker=256")}
    for weights in ("model.onnx", "model_quantized.onnx"):
        given = model_files.DEFAULT_MODEL, weights, search_peers.HOME / weights, json.dumps(passages())
        runs[f"fastembed, {weights}"] = harness.run(search_peers.python(), "-c", _FASTEMBED, *given)
    rows = [
        [name, f"{TEXTS / json.loads(run.output)['seconds']:.0f}", harness.megabytes(run.peak_bytes)]
        for name, run in runs.items()
    ]
    harness.print_table(f"{TEXTS} passages, default settings.", ["", "texts a second", "peak memory"], rows)


def measure(batch_tokens: int) -> dict[str, object]:
    embedder._BATCH_TOKENS = batch_tokens
    model = embedder.Embedder(model_files.DEFAULT_MODEL)
    seconds, vectors = harness.timed(model.embed, passages())
    return {"seconds": seconds, "vectors": vectors.tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", type=int, metavar="BATCH_TOKENS", help="one size, to profile")
    parser.add_argument("--peer", action="store_true", help="compare with fastembed instead")
    arguments = parser.parse_args()
    if size := arguments.worker:
        print(json.dumps(measure(size)))
        return
    model_files.locate(model_files.DEFAULT_MODEL)
    if arguments.peer:
        beside_fastembed()
        return
    runs = [harness.run(sys.executable, "-m", "benchmarks.embedding", f"--worker={n}") for n in BATCH_TOKENS]
    results = [json.loads(run.output) for run in runs]
    rows = []
    for size, run, result in zip(BATCH_TOKENS, runs, results, strict=True):
        cosines = (np.array(result["vectors"]) * results[0]["vectors"]).sum(axis=1)
        speed, steadiness = TEXTS / result["seconds"], f"{cosines.mean():.3f} (least {cosines.min():.3f})"
        rows.append([str(size), f"{speed:.0f}", harness.megabytes(run.peak_bytes), steadiness])
    header = ["tokens a batch", "texts a second", "peak memory", "cosine to the text embedded alone"]
    harness.print_table(f"{TEXTS} passages of Python's reference, 40 to 800 characters long.", header, rows)


if __name__ == "__main__":
    main()
