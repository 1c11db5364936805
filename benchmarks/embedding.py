"""The default model's speed, memory and steadiness at several batch sizes, each in its own process."""

import argparse
import json
import pydoc_data.topics
import sys

import numpy as np

from benchmarks import harness
from perdure._search import embedder, model_files

BATCH_TOKENS = (1, 256, 1024, 4096)  # With 1, every text runs alone.
TEXTS = 300


def measure(batch_tokens: int) -> dict[str, object]:
    prose = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    lengths = (40, 80, 200, 800)
    texts = [prose[n * 800 :][: lengths[n % len(lengths)]] for n in range(TEXTS)]
    embedder._BATCH_TOKENS = batch_tokens
    model = embedder.Embedder(model_files.DEFAULT_MODEL)
    seconds, vectors = harness.timed(model.embed, texts)
    return {"seconds": seconds, "vectors": vectors.tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", type=int, metavar="BATCH_TOKENS", help="one size, to profile")
    if size := parser.parse_args().worker:
        print(json.dumps(measure(size)))
        return
    model_files.locate(model_files.DEFAULT_MODEL)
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
