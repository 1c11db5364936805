"""The same seeded operations on real Chroma and on perdure give the same replies."""

import random

import numpy as np
import pytest

from tests.support.server import chroma_server, perdure_server

IDS = [f"id{n}" for n in range(20)] + ["é/ü", " "]
WORDS = ["fern", "Fern", "stone", "moss", "100%", "a_b", "日本語"]
VALUES = {
    "n": [0, 1, 2, 3],
    "f": [0.5, 1.0, 2.5],
    "s": WORDS,
    "b": [True, False],
    "l": [["fern"], ["moss", "a_b"]],
}
PARTS = ["documents", "metadatas", "embeddings", "uris"]


class Operations(random.Random):
    def some(self, options, least=1):
        return self.sample(options, self.randint(least, min(5, len(options))))

    def vector(self):
        return [self.uniform(-1, 1) for _ in range(4)]

    def where(self):
        if self.random() < 0.25:
            return {self.choice(["$and", "$or"]): [self.where(), self.where()]}
        key = self.choice(list(VALUES))
        if key == "l":
            return {key: {self.choice(["$contains", "$not_contains"]): self.choice(WORDS)}}
        operator = self.choice(["$eq", "$ne", "$in", "$nin"] + ["$gt", "$gte", "$lt", "$lte"] * (key in "nf"))
        return {key: {operator: self.some(VALUES[key]) if "in" in operator else self.choice(VALUES[key])}}

    def where_document(self):
        if self.random() < 0.2:
            return {self.choice(["$and", "$or"]): [self.where_document(), self.where_document()]}
        if self.random() < 0.3:
            return {self.choice(["$regex", "$not_regex"]): self.choice(["^fern", "(?i)fern$", r"\d+"])}
        return {self.choice(["$contains", "$not_contains"]): self.choice(WORDS)}

    def maybe(self, **makers):
        return {name: make() for name, make in makers.items() if self.random() < 0.6}

    def metadata(self, removing):
        return {
            k: None if removing and self.random() < 0.2 else self.choice(VALUES[k])
            for k in self.some(list(VALUES))
        }

    def next(self):
        name = self.choice(
            ["add", "add", "upsert", "update", "delete", "get", "get", "query", "query", "count"]
        )
        ids, filters = self.some(IDS), self.maybe(where=self.where, where_document=self.where_document)
        if name in ("add", "upsert", "update"):
            return name, {"ids": ids, "embeddings": [self.vector() for _ in ids]} | self.maybe(
                documents=lambda: [" ".join(self.some(WORDS)) for _ in ids],
                metadatas=lambda: [self.metadata(removing=name != "add") for _ in ids],
                uris=lambda: [f"file:///{self.choice(WORDS)}" for _ in ids],
            )
        if name == "get":
            paging = self.maybe(limit=lambda: self.randint(0, 9), offset=lambda: self.randint(0, 2))
            return name, filters | paging | self.maybe(ids=lambda: ids, include=lambda: self.some(PARTS, 0))
        if name == "query":
            asked = {"query_embeddings": [self.vector(), self.vector()], "n_results": self.randint(1, 30)}
            return name, asked | filters | self.maybe(include=lambda: self.some([*PARTS, "distances"], 0))
        return name, {"ids": ids, **filters} if name == "delete" else {}


def comparable(value):
    """Compare floats with 32-bit precision. In metadata, 1, 1.0 and True are different."""
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    if isinstance(value, list | np.ndarray):
        return [comparable(inner) for inner in value]
    return ("float", pytest.approx(value, abs=1e-5)) if isinstance(value, float) else (type(value), value)


def test_random_operations_get_equal_replies(location, tmp_path):
    with perdure_server(location, "--no-auth") as ours, chroma_server(tmp_path) as theirs:
        for space in ("l2", "cosine", "ip"):
            settings = {"metadata": {"hnsw:space": space, "hnsw:M": 32}, "embedding_function": None}
            both = [one.chroma().create_collection(f"in-{space}", **settings) for one in (ours, theirs)]
            assert both[0].configuration_json == both[1].configuration_json
            operations = Operations(space)
            for step in range(150):
                name, arguments = operations.next()
                got, wanted = (getattr(one, name)(**arguments) for one in both)
                if name == "delete":  # Chroma counts ids that did not exist, so compare what is left.
                    got, wanted = (one.get(include=PARTS) for one in both)
                assert comparable(got) == comparable(wanted), (space, step, name, arguments)
