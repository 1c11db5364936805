"""How right `symbol` is, how much an agent reads, and what symbols cost.

    python -m benchmarks.symbols python|go|typescript FOLDER...
    python -m benchmarks.symbols reading FOLDER
    python -m benchmarks.symbols ranking FOLDER STORE
    python -m benchmarks.symbols indexing FOLDER OTHER_SRC

The truth comes from Python's `ast`, from go/types (`go` must be on PATH), and from TypeScript's checker
(the npm package must be installed above the folder). Each folder gives a sample of its defined names.

| Figure | Share of |
|---|---|
| definitions | functions, methods and types that `symbol` lists |
| callers | calls that it lists; with a compiler, of those that resolve to one of these definitions |
| real | listed references where the code uses that name, and not as a local variable |
| same | listed references that the compiler resolves to one of the listed definitions |
| sure, right | listed references that are no guess; and of those, the ones with the compiler's definition |

`ranking` asks code_questions.json about the folder that it names, and keeps its index in STORE.
`reading` needs `rg`. `indexing` compares CPU time with the `src` folder of another version.
"""

import ast
import json
import math
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import perdure
from perdure._server.mcp.symbol_tool import Symbol
from perdure._server.mcp.tool import Caller

_ORACLES = Path(__file__).parent / "symbol_oracles"
_COMMANDS = {
    "go": ["go", "run", f"{_ORACLES}/oracle.go", "--"],
    "typescript": ["node", f"{_ORACLES}/oracle.js"],
}
_NAMES = 200
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def _list_python_uses(node: ast.AST, hidden: frozenset[str]) -> Iterator[tuple[str, int, bool]]:
    inner = hidden
    if isinstance(node, _FUNCTIONS):
        names = [one for one in ast.walk(node.args) if isinstance(one, ast.arg)]
        inner = hidden.union([one.arg for one in names], _list_assigned(node))
    for child in ast.iter_child_nodes(node):
        is_call = isinstance(node, ast.Call) and node.func is child
        if isinstance(child, ast.Attribute):
            yield child.attr, child.end_lineno or 0, is_call
        elif isinstance(child, ast.Name) and child.id not in inner:
            yield child.id, child.lineno, is_call
        yield from _list_python_uses(child, hidden if isinstance(child, ast.arguments) else inner)


def _list_assigned(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, (*_FUNCTIONS, ast.ClassDef)):
            yield from _list_assigned(child)


def read_truth(language: str, folder: Path) -> Any:
    """Files, definitions (name, file, line), and uses (those, whether it is a call, and the target)."""
    if language != "python":
        return json.loads(subprocess.check_output([*_COMMANDS[language], str(folder)]))
    paths, definitions, uses = sorted(map(str, folder.rglob("*.py"))), [], []
    for path in paths:
        tree = ast.parse(Path(path).read_bytes())
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        definitions += [(one.name, path, one.lineno) for one in ast.walk(tree) if isinstance(one, kinds)]
        uses += [(name, path, *rest, "", 0) for name, *rest in _list_python_uses(tree, frozenset())]
    return paths, definitions, uses


def _sample(names: Any, count: int) -> list[str]:
    return random.Random(0).sample(sorted(names), min(count, len(names)))


def measure_accuracy(language: str, folder: Path, store: perdure.Store) -> None:
    paths, all_definitions, all_uses = read_truth(language, folder)
    store.index(*paths, embed=False)
    definitions, uses = defaultdict(list), defaultdict(list)
    for name, *place in all_definitions:
        definitions[name].append(tuple(place))
    for name, *rest in all_uses:
        uses[name].append(rest)
    marks: defaultdict[str, list[bool]] = defaultdict(list)

    def mark(what: str, is_right: bool, *where: object) -> None:
        marks[what].append(is_right)
        if not is_right and os.environ.get("VERBOSE"):
            print(what, *where, file=sys.stderr)

    def holds(one: Any, path: str, line: int) -> bool:
        return bool(one.source == path and one.lines[0] <= line <= one.lines[1])

    for name in _sample(definitions, _NAMES):
        found = store.symbol(name)
        listed = {(one.source, one.line) for one in found.references}
        targets = defaultdict(list)
        for path, line in definitions[name]:
            mark("definitions", any(holds(one, path, line) for one in found.definitions), name, path, line)
        for path, line, is_call, *target in uses[name]:
            targets[path, line].append(target)
            if is_call and (language == "python" or tuple(target) in definitions[name]):
                mark("callers", (path, line) in listed, name, path, line)
        for one in found.references:
            meant, where = targets[one.source, one.line], (name, one.source, one.line)
            mark("real", bool(meant), *where)
            if language != "python":
                mark("same", any(holds(each, *at) for each in found.definitions for at in meant), *where)
                marks["sure"].append(not one.guess)
                if not one.guess and one.definition is not None:
                    mark("right", any(holds(found.definitions[one.definition], *at) for at in meant), *where)
    print(folder.name, *(f"| {what} {statistics.mean(all):.3f} of {len(all)}" for what, all in marks.items()))


def measure_reading(folder: Path, store: perdure.Store) -> None:
    """The characters that an agent reads to get one definition's text, when it knows its qualified name."""
    store.index(folder, embed=False)
    service: Any = SimpleNamespace(store=store)
    caller, sizes = Caller(service, str(folder)), defaultdict(list)
    for name in _sample({name for name, _, _ in read_truth("python", folder)[1]}, 40):
        wanted = random.Random(0).choice(store.symbol(name).definitions)
        reply = Symbol.from_arguments({"name": ".".join(filter(None, [wanted.within, name]))}).run(caller)
        text = Path(wanted.source).read_text()
        body = len("\n".join(text.split("\n")[wanted.lines[0] - 1 : wanted.lines[1]]))
        any_use, declared = (
            len(subprocess.run(["rg", "-nw", "-tpy", pattern, "."], cwd=folder, capture_output=True).stdout)
            for pattern in (name, f"(def|class) {name}")
        )
        sizes["symbol"].append(len(reply))
        sizes["rg NAME"].append(any_use)
        sizes["rg 'def NAME', which gives no uses"].append(declared)
        sizes["symbol, then the definition's lines"].append(len(reply) + body)
        sizes["rg NAME, then the file"].append(any_use + len(text))
        sizes["rg 'def NAME', then the file"].append(declared + len(text))
    for what, values in sizes.items():
        print(f"{what}: median {statistics.median(values):,.0f}, mean {statistics.mean(values):,.0f}")


def measure_ranking(folder: Path, location: str) -> None:
    _, questions = json.loads(Path(__file__).with_name("code_questions.json").read_text()).values()
    gains = []
    with perdure.open(location) as store:
        store.index(*folder.rglob("*.swift"))
        for question, answer in questions.items():
            files = list(dict.fromkeys(hit.source or "" for hit in store.search(question, 50)))[:10]
            gains.append(sum(file.endswith(answer) / math.log2(rank + 2) for rank, file in enumerate(files)))
    print(
        f"NDCG@10: even questions {statistics.mean(gains[::2]):.3f}, odd {statistics.mean(gains[1::2]):.3f}"
    )


def measure_indexing(folder: Path, other: str) -> None:
    for label, source in [("other", other), ("this", str(Path(perdure.__file__).parents[1]))] * 2:
        with tempfile.TemporaryDirectory() as store:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, "-m", "perdure", "--store", store, "index", "--no-embed", str(folder)]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": source}, check=True, capture_output=True)
            print(f"{label}: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s of CPU")


def main(job: str, *folders: str) -> None:
    if job in ("indexing", "ranking"):
        (measure_indexing if job == "indexing" else measure_ranking)(Path(folders[0]).resolve(), folders[1])
        return
    for folder in folders:
        with tempfile.TemporaryDirectory() as location, perdure.open(location) as store:
            if job == "reading":
                measure_reading(Path(folder).resolve(), store)
            else:
                measure_accuracy(job, Path(folder).resolve(), store)


if __name__ == "__main__":
    main(*sys.argv[1:])
