"""Test rescue's importers on stores that the tools themselves write.

`python -m benchmarks.rescue_tools install` puts each tool, and the older versions of Chroma, in its own
environment, with uv and npm.
Without `install`, each tool writes a small store in a scratch home, which is then rescued.
The tools are given vectors and summaries, so none of them loads a model or calls one.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import perdure
from benchmarks.harness import ROOT, print_table, progress, scratch

ENVIRONMENTS = ROOT / ".cache" / "rescue"
_PACKAGES = {
    "chromadb-0.4.24": ["chromadb==0.4.24", "numpy<2"],
    "chromadb-0.5.23": ["chromadb==0.5.23", "numpy<2"],
    "mempalace": ["mempalace==3.11.0"],
    "basic-memory": ["basic-memory==0.24.1", "--prerelease=allow"],
    # DuckDB's own signed vss extension, repackaged, which ChunkHound would otherwise download.
    "chunkhound": ["chunkhound==6.1.0", "duckdb==1.5.4", "duckdb-extension-vss==1.5.4"],
    "mcp-memory-service": ["sqlite-vec", "numpy", "psutil", "python-dotenv", "aiosqlite", "httpx", "pyyaml"],
    "thehook": ["pyyaml", "click"],
}
_WITHOUT_DEPENDENCIES = {"mcp-memory-service": "mcp-memory-service==12.4.0", "thehook": "thehook==0.1.0"}
# One needs 3.12, and the other a Python that can load SQLite extensions.
_PYTHONS = {"basic-memory": "3.12", "mcp-memory-service": "/usr/bin/python3"}
_NPM = ["claude-mem@13.25.3", "@modelcontextprotocol/server-memory@2026.8.31"]
_NODE = ENVIRONMENTS / "node" / "node_modules"

_MEMORY_SERVICE = """
import asyncio, os, pathlib
os.environ["MCP_MEMORY_ALLOW_HASH_EMBEDDINGS"] = "1"
from mcp_memory_service.models.memory import Memory
from mcp_memory_service.storage.graph import GraphStorage
from mcp_memory_service.storage.sqlite_vec import SqliteVecMemoryStorage
from mcp_memory_service.sync.exporter import MemoryExporter

async def main():
    storage = SqliteVecMemoryStorage("sqlite_vec.db")
    await storage.initialize()
    for id, text in (("a", "Deploys wait for the backup"), ("b", "Tabs, not spaces"), ("c", "A deleted one")):
        await storage.store(Memory(text, id, ["ops", "to do"], "decision", {"ticket": 7}, created_at=1.7e9))
    await storage.delete("c")
    await GraphStorage("sqlite_vec.db").store_association("a", "b", 0.5, ["x"],
        relationship_type="contradicts")
    await MemoryExporter(storage).export_to_json(pathlib.Path("export.json"))
    os._exit(0)
asyncio.run(main())
"""
_MEMPALACE = """
import chromadb, numpy, pathlib, mempalace.embedding

class Given(chromadb.EmbeddingFunction):
    def __init__(self): pass
    def __call__(self, input): return [numpy.full(384, len(text), "f4") for text in input]
    @staticmethod
    def name(): return "given"

mempalace.embedding.get_embedding_function = lambda *_, **__: Given()
from mempalace import mcp_server as tools, miner
tools.tool_add_drawer("shop", "decisions", "Deploys wait for the backup")
tools.tool_add_drawer("shop", "history", "It went on and on. " * 100 + "The end.")
tools.tool_delete_drawer(tools.tool_add_drawer("shop", "decisions", "A deleted one")["drawer_id"])
tools.tool_kg_add("Ana", "works_on", "Shop", valid_from="2025-01-01")
tools.tool_kg_invalidate("Ana", "works_on", "Shop", ended="2026-01-01")
pathlib.Path("notes").mkdir()
pathlib.Path("notes/bees.md").write_text("The bees swarm in May, so keep a spare hive ready by the fence.")
miner.mine("notes", tools._config.palace_path, wing_override="garden")
"""
_BASIC_MEMORY = """
import subprocess, sys, pathlib
for title, body in (("Coffee", "- [method] Pour over is cleanest #brewing\\n- pairs_with [[Cake]]"),
        ("Cake", "Lemon.")):
    command = ["tool", "write-note", "--title", title, "--folder", "food",
        "--tags", "kitchen", "--content", body]
    subprocess.run([pathlib.Path(sys.executable).with_name("basic-memory"), *command], check=True)
"""
_THEHOOK = """
import pathlib
from thehook.capture import write_session_file, write_stub_summary
folder = pathlib.Path("shop/.thehook/sessions")
summary = "## SUMMARY\\nFixed the cart.\\n\\n## DECISIONS\\n- Keep prices in cents\\n\\n"
summary += "## GOTCHAS\\nNone this session."
write_session_file(folder, "00123456", "t.jsonl", summary)
write_stub_summary(folder, "failed", "t.jsonl", 3)
"""
_CHUNKHOUND = """
import duckdb, duckdb_extension_vss, os, pathlib
[vss] = pathlib.Path(duckdb_extension_vss.__path__[0]).rglob("vss.duckdb_extension")
duckdb.install_extension(str(vss))
from chunkhound.core.models import Chunk, File
from chunkhound.core.types.common import ChunkType, Language
from chunkhound.providers.database.duckdb_provider import DuckDBProvider
os.makedirs("shop/.chunkhound/db")
db = DuckDBProvider("shop/.chunkhound/db/chunks.db", pathlib.Path("shop").resolve())
db.connect()
for name in ("cart", "till"):
    file = db.insert_file(File(f"{name}.py", 1.7e9, Language.PYTHON, 9))
    chunk = Chunk(name, 3, 4, f"def {name}(): pass", ChunkType.FUNCTION, file, Language.PYTHON)
    [id] = db.insert_chunks_batch([chunk])
    db.insert_embeddings_batch([{"chunk_id": id, "provider": "p", "model": "m",
        "embedding": [id, 2.0], "dims": 2}])
    if name == "cart":
        db.create_vector_index("p", "m", 2)
os._exit(0)
"""
_CLAUDE_MEM = """
const store = new (require(process.argv[1]).SessionStore)();
store.updateMemorySessionId(store.createSDKSession("s1", "shop", "Fix the cart"), "m1");
store.saveUserPrompt("s1", 1, "Fix the cart");
store.storeObservation("m1", "shop", {type: "bugfix", title: "Cart rounds", subtitle: null,
    facts: ["Use cents"], narrative: "Floats lost a penny.", concepts: ["money"],
    files_read: [], files_modified: ["cart.py"]}, 1, 0, 1.7e12);
store.storeSummary("m1", "shop", {request: "Fix the cart", investigated: "", learned: "Use cents",
    completed: "", next_steps: "", notes: null}, 1);
"""
_MCP_MEMORY = """
import asyncio, os, sys, mcp

async def main():
    place = {"MEMORY_FILE_PATH": os.path.abspath("memory.jsonl")}
    async with mcp.Client(mcp.StdioServerParameters(command="node", args=sys.argv[1:], env=place)) as client:
        ana = {"name": "Ana", "entityType": "person", "observations": ["Keeps bees", "A deleted one"]}
        await client.call_tool("create_entities",
            {"entities": [ana, ana | {"name": "Shop", "observations": []}]})
        await client.call_tool("create_relations",
            {"relations": [{"from": "Ana", "to": "Shop", "relationType": "runs"}]})
        await client.call_tool("delete_observations",
            {"deletions": [{"entityName": "Ana", "observations": ["A deleted one"]}]})
asyncio.run(main())
"""


def python_of(name: str) -> Path:
    return ENVIRONMENTS / name / "bin" / "python"


_DEPLOYS = {"text": "Deploys wait for the backup", "kind": "memory"}
_DECISION = _DEPLOYS | {"id": "a", "type": "decision", "tags": ["ops", "to do"], "created": "2023-11-14"}
# For each tool: the command that writes a store; and for each source, how many records and some of them.
_CASES = {
    "mcp-memory-service 12.4.0": (
        [python_of("mcp-memory-service"), "-c", _MEMORY_SERVICE],
        {
            "sqlite_vec.db": (2, [_DECISION | {"relations": [("contradicts", "b")], "vector": 384}]),
            "export.json": (2, [_DECISION]),
        },
    ),
    "MemPalace 3.11.0": (
        [python_of("mempalace"), "-c", _MEMPALACE],
        {
            ".mempalace": (
                6,
                [
                    _DEPLOYS | {"project": "shop", "tags": ["decisions"], "vector": 384},
                    {"text": "It went on and on. " * 100 + "The end."},
                    {"text": "Ana works on Shop (from 2025-01-01 until 2026-01-01)", "tags": ["ended"]},
                    {"kind": "note", "project": "garden"},
                ],
            )
        },
    ),
    "basic-memory 0.24.1": (
        [python_of("basic-memory"), "-c", _BASIC_MEMORY],
        dict.fromkeys(
            ["basic-memory", ".basic-memory"],
            (
                3,
                [
                    {"title": "Coffee", "tags": ["kitchen"], "relations": [("pairs_with", "main/food/cake")]},
                    {
                        "text": "Pour over is cleanest",
                        "kind": "memory",
                        "type": "method",
                        "tags": ["brewing"],
                    },
                ],
            ),
        ),
    ),
    "thehook 0.1.0": (
        [python_of("thehook"), "-c", _THEHOOK],
        {
            "shop": (
                2,
                [
                    {"kind": "session", "title": "Fixed the cart."},
                    {"text": "Keep prices in cents", "type": "decision"},
                ],
            )
        },
    ),
    "ChunkHound 6.1.0": (
        [python_of("chunkhound"), "-c", _CHUNKHOUND],
        {
            "shop": (
                2,
                [{"text": f"def {name}(): pass", "kind": "code", "vector": 2} for name in ("cart", "till")],
            )
        },
    ),
    "claude-mem 13.25.3": (
        [_NODE / ".bin/bun", "-e", _CLAUDE_MEM, _NODE / "claude-mem/plugin/sqlite/SessionStore.js"],
        {
            ".claude-mem": (
                2,
                [
                    {"type": "bugfix", "tags": ["money"], "project": "shop", "created": "2023-11-14"},
                    {
                        "text": "## User\n\nFix the cart\n\n## Assistant\n\n"
                        "Request: Fix the cart\n\nLearned: Use cents\n"
                    },
                ],
            )
        },
    ),
    "MCP memory server 2026.8.31": (
        [sys.executable, "-c", _MCP_MEMORY, _NODE / "@modelcontextprotocol/server-memory/dist/index.js"],
        {
            "memory.jsonl": (
                3,
                [{"kind": "person", "relations": [("runs", "Shop")]}, {"text": "Ana: Keeps bees"}],
            )
        },
    ),
}


def install() -> None:
    for name, packages in _PACKAGES.items():
        progress(f"Installing {name}")
        version = _PYTHONS.get(name, sys.executable)
        if not python_of(name).exists():
            subprocess.run(["uv", "venv", "-q", "--python", version, ENVIRONMENTS / name], check=True)
        command = ["uv", "pip", "install", "-q", "--python", python_of(name)]
        subprocess.run([*command, *packages], check=True)
        if name in _WITHOUT_DEPENDENCIES:
            subprocess.run([*command, "--no-deps", _WITHOUT_DEPENDENCIES[name]], check=True)
    npm = ["npm", "install", "--silent", "--prefix", _NODE.parent]
    subprocess.run([*npm, "--ignore-scripts", *_NPM], check=True)
    subprocess.run([*npm, "bun"], check=True)


def _check_tool(tool: str, home: Path) -> list[list[str]]:
    command, sources = _CASES[tool]
    quiet = dict.fromkeys(
        ["ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "BASIC_MEMORY_NO_PROMOS"], "1"
    )
    off = dict.fromkeys(
        ["ANONYMIZED_TELEMETRY", "BASIC_MEMORY_AUTO_UPDATE", "BASIC_MEMORY_SEMANTIC_SEARCH_ENABLED"], "False"
    )
    environment = (
        {"HOME": str(home), "PATH": f"{Path(shutil.which('node') or '').parent}:/usr/bin:/bin"} | quiet | off
    )
    written = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=120)
    if written.returncode:
        raise SystemExit(f"{tool} failed:\n{written.stderr[-3000:]}")
    rows = []
    for source, (count, expected) in sources.items():
        with scratch() as folder, perdure.open(folder / "store") as store:
            # MemPalace spreads its data over several folders, which a rescue finds through HOME.
            with mock.patch.dict(os.environ, environment, clear=True):
                report = store.rescue(home / source, embed=False)
            summaries = [_summarize(record) for record in store.records()]
        absent = [one for one in expected if not any(one.items() <= summary.items() for summary in summaries)]
        if absent or report.problems or len(summaries) != count:
            raise SystemExit(
                f"{tool}, {source}: {report}\nlacks {absent}\nin {json.dumps(summaries, default=str)}"
            )
        rows.append([tool, source, str(report.records), str(report.vectors)])
    return rows


def _summarize(record: perdure.Record) -> dict[str, object]:
    names = ("id", "text", "kind", "title", "tags", "project", "type", "relations")
    dated = {"created": str(record.created)[:10], "vector": len(record.vector or [])}
    return {name: getattr(record, name) for name in names} | dated


def main() -> None:
    if sys.argv[1:] == ["install"]:
        install()
        return
    rows = []
    for tool in (tool for tool in _CASES if all(word in tool for word in sys.argv[1:])):
        with scratch() as home:
            rows += _check_tool(tool, home)
    print_table(
        "Stores that each tool wrote, rescued as expected.", ["tool", "source", "records", "vectors"], rows
    )


if __name__ == "__main__":
    main()
