"""The retrieval sets: five public ones from a folder, and model-labelled ones for what those lack."""

import gzip
import json
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.search_peers import HOME

_HERE = Path(__file__).parent


class Question(NamedTuple):
    set: str
    text: str
    relevant: list[str]
    kept_aside: bool
    """Whether it is in the half on which nothing was tuned."""
    collection: str | None = None
    language: str = "en"


class Corpus(NamedTuple):
    """Records to import, or a folder to index. A file's id is its path in the folder."""

    name: str
    questions: list[Question]
    records: list[dict[str, Any]] = []  # noqa: RUF012
    folder: str | None = None


def public(data: Path, only: list[str] | None = None) -> Iterator[Corpus]:
    readers = {
        "locomo": _read_locomo,
        "cranfield": _read_abstracts,
        "scifact": _read_abstracts,
        "xquad": _read_xquad,
        "code": _read_code,
    }
    if unknown := set(only or ()) - readers.keys():
        raise SystemExit(f"There is no corpus {min(unknown)}. Use {', '.join(readers)}.")
    for name in only or readers:
        yield from readers[name](data / name, _read_jsonl(data / name / "queries.jsonl.gz"))


def _read_locomo(folder: Path, asked: list[dict[str, Any]]) -> Iterator[Corpus]:
    """It is split by conversation, so that the held-out half is new text. The others by question."""
    aside = sorted({one["collection"] for one in asked})[::2]
    questions = [
        Question("locomo", one["text"], one["relevant"], one["collection"] in aside, one["collection"])
        for one in asked
    ]
    yield Corpus("locomo", questions, _read_jsonl(folder / "corpus.jsonl.gz"))


def _read_abstracts(folder: Path, asked: list[dict[str, Any]]) -> Iterator[Corpus]:
    questions = _split_held_out(folder.name, [(one["text"], one["relevant"]) for one in asked])
    yield Corpus(folder.name, questions, _read_jsonl(folder / "corpus.jsonl.gz"))


def _read_xquad(folder: Path, asked: list[dict[str, Any]]) -> Iterator[Corpus]:
    """One store holds all languages, each in a collection such as xquad-de."""
    questions = [
        question._replace(collection=name, language=name.rpartition("-")[2])
        for name in dict.fromkeys(one["collection"] for one in asked)
        for question in _split_held_out(
            name, [(one["text"], one["relevant"]) for one in asked if one["collection"] == name]
        )
    ]
    yield Corpus("xquad", questions, _read_jsonl(folder / "corpus.jsonl.gz"))


def _read_code(_: Path, asked: list[dict[str, Any]]) -> Iterator[Corpus]:
    for package in dict.fromkeys(one["package"] for one in asked):
        pairs = [(one["text"], one["relevant"]) for one in asked if one["package"] == package]
        yield Corpus(package, _split_held_out("code", pairs), folder=tree("pypi", package, "", "*.py"))


def labelled() -> Iterator[Corpus]:
    labels = json.loads((_HERE / "quality.json").read_text(encoding="utf-8"))
    for one in labels["trees"]:
        questions = _split_held_out(one["set"], one["queries"])
        folder = tree(one["registry"], one["package"], one["folder"], one["files"])
        yield Corpus(one["package"], questions + _add_typos(questions), folder=folder)
    memories = short_memories("memories", json.loads((_HERE / "memories.json").read_text()))
    yield memories._replace(questions=memories.questions + _add_typos(memories.questions))
    german = short_memories("german", labels["german"])
    yield german._replace(questions=[one._replace(language="de") for one in german.questions])


def short_memories(name: str, pairs: list[list[str]]) -> Corpus:
    records = [{"id": str(n), "text": text, "kind": "memory"} for n, (text, _) in enumerate(pairs)]
    return Corpus(
        name, _split_held_out(name, [(asked, [str(n)]) for n, (_, asked) in enumerate(pairs)]), records
    )


def _split_held_out(name: str, pairs: list[Any]) -> list[Question]:
    return [Question(name, text, relevant, n % 2 == 1) for n, (text, relevant) in enumerate(pairs)]


def _add_typos(questions: list[Question]) -> list[Question]:
    """The same questions, with a letter of the longest word dropped, doubled, swapped or replaced."""
    mistyped = []
    for question in questions:
        word = max(re.findall(r"[A-Za-z]+", question.text), key=len)
        if len(word) >= 6:
            chance = random.Random(question.text)
            at = chance.randrange(1, len(word) - 2)
            a, b = word[at : at + 2]
            wrong = word[:at] + chance.choice([b, a + a + b, b + a, chance.choice("aeinrst") + b])
            text = question.text.replace(word, wrong + word[at + 2 :])
            mistyped.append(question._replace(set="typos", text=text))
    return mistyped


def _read_jsonl(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def tree(registry: str, package: str, within: str, pattern: str) -> str:
    """A folder that holds a published package's files of one type. It is fetched once."""
    kept, fetched = HOME / "trees" / package, HOME / "packages" / package
    if not kept.exists():
        if not fetched.exists():
            _fetch(registry, package, fetched)
        for path in (fetched / within).rglob(pattern):
            copy = kept / path.relative_to(fetched / within)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return str(kept.resolve())


def _fetch(registry: str, package: str, folder: Path) -> None:
    if registry == "pypi":
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*install, folder, package], check=True)
    else:
        HOME.mkdir(parents=True, exist_ok=True)
        packed = subprocess.check_output(["npm", "pack", "--silent", package], cwd=HOME, text=True).strip()
        shutil.unpack_archive(HOME / packed, folder)
        (HOME / packed).unlink()
