"""Run Chroma's own tests and popular clients against `perdure serve`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import chroma_suite
from tests.support.server import perdure_server

JAVASCRIPT = Path(chroma_suite.__file__).parent / "chroma_js"


@pytest.fixture
def server(location):
    with perdure_server(location, "--no-auth", "--allow-reset") as running:
        yield running


def test_chromas_own_api_tests_pass_as_on_its_own_server(server, tmp_path):
    pytest.importorskip("opentelemetry.instrumentation.fastapi", reason="Chroma's tests import it")
    counts, report = chroma_suite.run(server, tmp_path, *chroma_suite.API)
    assert counts == {"passed": 232, "skipped": 10}, report


def test_the_javascript_client_works_with_the_token(location):
    if not shutil.which("node") or not (JAVASCRIPT / "node_modules").exists():
        pytest.skip("It needs node, and `npm install --prefix tests/support/chroma_js`.")
    with perdure_server(location) as server:
        command = ["node", JAVASCRIPT / "client.js", str(server.port), server.token]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    assert json.loads(printed) == [
        2,
        [["a"]],
        [[{"n": 1, "green": True}]],
        [[[4, 0.1]]],
        "ChromaNotFoundError",
    ]


def test_langchains_store_works(server):
    chroma = pytest.importorskip("langchain_chroma", reason="It needs langchain-chroma.")
    from langchain_core.documents import Document
    from langchain_core.embeddings import DeterministicFakeEmbedding

    store = chroma.Chroma("notes", DeterministicFakeEmbedding(size=16), client=server.chroma())
    store.add_texts(
        ["fern", "stone", "moss"], [{"green": True}, {"green": False}, {"n": 1}], ids=["a", "b", "c"]
    )
    [(found, distance)] = store.similarity_search_with_score("stone", k=1)
    assert (found.id, distance) == ("b", 0)
    assert [one.id for one in store.similarity_search("stone", filter={"green": True})] == ["a"]
    assert "c" in [one.id for one in store.max_marginal_relevance_search("moss", k=2)]
    store.update_document("a", Document("bracken", metadata={"green": False}))
    store.delete(["b"])
    assert [one.page_content for one in store.get_by_ids(["a", "b", "c"])] == ["bracken", "moss"]
    store.reset_collection()
    assert store.get()["ids"] == []


def test_llamaindexs_store_works(server):
    chroma = pytest.importorskip("llama_index.vector_stores.chroma", reason="It needs LlamaIndex's store.")
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery

    store = chroma.ChromaVectorStore(server.chroma().create_collection("nodes", embedding_function=None))
    store.add(
        [TextNode(id_=f"n{n}", text=f"page {n}", embedding=[n, 1], metadata={"n": n}) for n in range(4)]
    )
    late = MetadataFilters(filters=[MetadataFilter(key="n", value=2, operator=">=")])
    found = store.query(VectorStoreQuery(query_embedding=[0.0, 1.0], similarity_top_k=3, filters=late))
    assert [node.text for node in found.nodes] == ["page 2", "page 3"]
    store.delete_nodes(["n2"])
    assert [node.node_id for node in store.get_nodes(["n2", "n3"])] == ["n3"]
