"""LanceDB's side of `benchmarks.search`: it reads a query a line, and answers with each table's seconds."""

import json
import sys
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
from lancedb.index import Bitmap, IvfSq

from benchmarks import harness, search_peers


def table(folder: Path, index: str) -> Any:
    if not (folder / f"{index}.ready").exists():
        texts, projects = json.loads((folder / "texts.json").read_text())
        ids = list(map(str, range(len(texts))))
        made = search_peers.lance_table(
            folder / index, texts, np.load(folder / "vectors.npy"), id=ids, project=projects
        )
        made.create_index("project", config=Bitmap())
        if index == "IVF_SQ":
            made.create_index("vector", config=IvfSq())
        (folder / f"{index}.ready").touch()
    return lancedb.connect(folder / index).open_table("passages")


if __name__ == "__main__":
    tables = [table(Path(sys.argv[1]), index) for index in sys.argv[2:]]
    for query, vector, project in map(json.loads, sys.stdin):
        where = project and f"project = '{project}'"
        seconds = [
            harness.timed(search_peers.lance_hybrid, one, query, vector, 10, where)[0] for one in tables
        ]
        print(json.dumps(seconds), flush=True)
