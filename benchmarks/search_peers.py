"""The other tools, each behind one function that indexes a corpus and returns its search.

They are installed in a virtualenv of their own, so this module imports none of them at the top, nor perdure.
"""

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, progress

HOME = ROOT / ".cache" / "search"

Search = Callable[[str, Any, int], list[str]]
"""From a query, its vector and a limit to the ids of the records found."""


def python() -> Path:
    """The peers' interpreter. They are installed on first use."""
    folder = HOME / "peers"
    if not (folder / "installed").exists():
        progress("Installing the peers, once.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        requirements = Path(__file__).with_name("requirements-search.txt")
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "-r", requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def chroma(folder: Path, ids: list[str], texts: list[str], vectors: Any) -> Search:
    import chromadb

    collection = chromadb.PersistentClient(folder).create_collection(
        "passages", embedding_function=None, metadata={"hnsw:space": "cosine"}
    )
    for start in range(0, len(ids), 5000):
        part = slice(start, start + 5000)
        collection.add(list(map(str, range(len(ids))[part])), vectors[part], documents=texts[part])
    return lambda _, vector, limit: [
        ids[int(n)] for n in collection.query([vector], n_results=limit)["ids"][0]
    ]


def lance_table(folder: Path, texts: list[str], vectors: Any, **columns: list[str]) -> Any:
    import lancedb
    import pyarrow as pa
    from lancedb.index import FTS

    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    data = pa.table({"text": texts, "vector": column, **columns})
    table = lancedb.connect(folder).create_table("passages", data, mode="overwrite")
    table.create_index("text", config=FTS())
    return table


def lance_hybrid(table: Any, query: str, vector: Any, limit: int, where: str | None = None) -> list[str]:
    search = table.search(query_type="hybrid").vector(vector).text(query.replace('"', " ")).limit(limit)
    found: list[str] = (search.where(where) if where else search).to_arrow()["id"].to_pylist()
    return found


def lance(folder: Path, ids: list[str], texts: list[str], vectors: Any) -> Search:
    return functools.partial(lance_hybrid, lance_table(folder, texts, vectors, id=ids))
