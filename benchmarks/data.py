"""Real texts, their vectors and real files, taken from the Python installation that runs the benchmark.

`python -m benchmarks.data [CORPUS.jsonl.gz ...]` makes the vectors afresh, adding the sentences of each
corpus (JSON Lines with a `text` field). Otherwise the first benchmark that needs them makes them.
"""

import argparse
import gzip
import json
import random
import re
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import CACHE, progress

RECORDS = 100_000
QUERIES = 500
SUFFIXES = (".c", ".go", ".h", ".html", ".js", ".md", ".py", ".pyi", ".rb", ".rs", ".rst", ".ts", ".txt")

TEXTS = CACHE / "texts.txt"
VECTORS = CACHE / "vectors.npy"
QUERY_VECTORS = CACHE / "queries.npy"


def installed_files(suffixes: Sequence[str], more_roots: Sequence[Path] = ()) -> list[Path]:
    roots = {Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib")), *more_roots}
    paths = {path for root in roots for path in root.rglob("*") if path.suffix in suffixes}
    return sorted(filter(Path.is_file, paths))


def small_files(count: int, more_roots: Sequence[Path] = ()) -> list[Path]:
    """The smallest source and text files that hold at least a line. No two have the same content."""
    paths = installed_files(SUFFIXES, more_roots)
    distinct: dict[bytes, Path] = {}
    for path in sorted(paths, key=lambda path: path.stat().st_size):
        if len(content := path.read_bytes().strip()) >= 40:
            distinct.setdefault(content, path)
        if len(distinct) == count:
            return sorted(distinct.values())
    raise SystemExit(f"Found only {len(distinct):,} files. Lower --files, or add a folder with --source.")


def ensure_vectors() -> None:
    if not QUERY_VECTORS.exists():
        make_vectors([])


def make_vectors(corpora: Sequence[Path]) -> None:
    from perdure._embed.model_files import DEFAULT_MODEL
    from perdure._embed.onnx import LocalEmbedder

    texts = _collect_sentences(corpora, RECORDS + QUERIES)
    embedder = LocalEmbedder(DEFAULT_MODEL)
    parts = []
    for start in range(0, len(texts), 5000):
        progress(f"Embedding {len(texts):,} texts, once: {start:,} done")
        parts.append(embedder.embed(texts[start : start + 5000]))
    vectors = np.vstack(parts)
    CACHE.mkdir(parents=True, exist_ok=True)
    QUERY_VECTORS.unlink(missing_ok=True)  # Written last, so it marks a whole set.
    TEXTS.write_text("".join(f"{text}\n" for text in texts[:RECORDS]), encoding="utf-8")
    np.save(VECTORS, vectors[:RECORDS])
    np.save(QUERY_VECTORS, vectors[RECORDS:])


def _collect_sentences(corpora: Sequence[Path], count: int) -> list[str]:
    """The shortest sentences and clauses of four words or more. No two have the same words."""
    distinct: dict[str, str] = {}
    for prose in _read_prose(corpora):
        for piece in re.split(r"[.?!:;,]\s+|\n\s*\n", prose):
            words = re.findall(r"[a-z]+", piece.lower())
            text = " ".join(piece.split())
            if len(words) >= 4 and re.fullmatch(r"[A-Za-z][A-Za-z '-]+[.?!]?", text):
                distinct.setdefault(" ".join(words), text)
    if len(distinct) < count:
        raise SystemExit(
            f"This installation holds {len(distinct):,} of the {count:,} sentences needed. "
            "Add more with `python -m benchmarks.data CORPUS.jsonl.gz`."
        )
    texts = sorted(distinct.values(), key=len)[:count]
    random.Random(0).shuffle(texts)
    return texts


def _read_prose(corpora: Sequence[Path]) -> Iterator[str]:
    for corpus in corpora:
        with gzip.open(corpus) as lines:
            yield from (json.loads(line)["text"] for line in lines)
    for path in installed_files([".py", ".pyi"]):
        source = path.read_text(encoding="utf-8", errors="replace")
        yield from source.split('"""')[1::2]
        yield from (block.replace("#", " ") for block in re.findall(r"(?:# .*\n *)+", source))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    make_vectors(parser.parse_args().corpora)
