"""Finding the memories that a new one may repeat or replace.

What is put before an agent unasked: a few trusted records that bear on its work.
"""

import os
from typing import TYPE_CHECKING, NamedTuple

from perdure._base import limits, trust, words
from perdure._base.filters import Filter
from perdure._base.git import project_of, project_or_folder
from perdure._base.paths import is_within
from perdure._base.records import Hit, Record
from perdure._core import agent_view, lookup, memories, projects, search_cache
from perdure._core.browse import is_current
from perdure._search.search import search
from perdure._storage.protocol import RecordKey, Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService


_SAME_MEANING = 0.72
_SAME_WORDS = 0.5
_SIMILAR = 3


def similar(storage: Storage, meaning: "EmbeddingService | None", memory: Record) -> list[Hit]:
    """The memories in reach of this one that say nearly the same, or the opposite in the same words."""
    text = (memory.text or "")[: limits.QUERY_CHARACTERS]
    own = content_words(text)
    selection = Filter(memory.collection, kinds=("memory",), projects=(memory.project, None))
    close: dict[str, Hit] = {}
    for hit in search(storage, meaning, text, selection, limit=2 * _SIMILAR, embed_seconds=0):
        other = content_words(hit.text or "")
        if len(own & other) >= _SAME_WORDS * len(own | other) or (hit.cosine or 0) >= _SAME_MEANING:
            close.setdefault(hit.id, hit)
    close.pop(memory.id, None)
    hits = list(close.values())[:_SIMILAR]
    agent_view.redact_hits(storage, hits)
    return hits


def content_words(text: str) -> set[str]:
    return {words.stem(term) for term in words.terms(text) if " " not in term or not term.isascii()}


# A memory is offered from this cosine on, or from the lower one if it shares a word with the prompt.
# docs/hooks.md shows how often that is.
_CLOSE = 0.43
_FAIRLY_CLOSE = 0.31
# Passages of files and sessions are many, and some are always near by chance. They need more of both.
_FURTHER_FOR_PASSAGES = 0.06
_MOST_WORDS = 0.5
_PROMPT_CHARACTERS = 2000

_RECENT_SESSIONS = 5
# More than the start of a session has room for.
_DECISIONS = 40


class Orientation(NamedTuple):
    rules: list[Record]
    decisions: list[Record]
    last_session: Record | None


class Recall:
    """What hooks put before an agent."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def orient(self, folder: str, session: str | None) -> Orientation:
        """What a session should know at its start. Decisions include preferences, the weightiest first.

        It has every golden rule, and only the first decisions.
        """
        names = projects.resolve(self._storage, os.path.realpath(folder))
        trusted = _trusted_memories(names)
        with self._storage.read() as reader:
            rules = [one for one in reader.records(trusted._replace(golden=True)) if is_current(reader, one)]
            wanted = trusted._replace(golden=False, types=("decision", "preference"))
            decisions = reader.top_memories(wanted, _DECISIONS)
            sessions = reader.addresses(Filter(kinds=("session",), projects=names, trusted=True))
            latest = [address for address in sessions if _is_other(address.id, session)][-_RECENT_SESSIONS:]
            earlier = [lookup.load(reader, address) for address in latest]
            last = max(earlier, key=lambda one: one.updated.timestamp() if one.updated else 0, default=None)
        rules.reverse()
        rules.sort(key=lambda one: (one.project is None, -trust.importance(one) - trust.confidence(one)))
        return Orientation(rules, decisions, last)

    def find_relevant(
        self,
        meaning: "EmbeddingService | None",
        prompt: str,
        folder: str,
        session: str | None,
        limit: int,
    ) -> list[Hit]:
        """The hits that really bear on a prompt, which are usually none. Without a model, by words alone."""
        prompt = prompt.strip()[:_PROMPT_CHARACTERS]
        asked = content_words(prompt)
        if len(asked) < 2:
            return []
        hits: list[Hit] = []
        for selection in _scopes(folder, projects.resolve(self._storage, os.path.realpath(folder))):
            hits += _bearing_on(self._storage, meaning, prompt, asked, selection, limit)
        with self._storage.read() as reader:
            outdated = search_cache.find_outdated(reader, hits)
        hits = [hit for hit in hits if hit.source not in outdated]
        best: dict[RecordKey, Hit] = {}
        for hit in sorted(hits, key=lambda hit: (hit.kind != "memory", -hit.score)):
            if not (session and hit.id.startswith(session)) and not _is_planted(hit, folder):
                best.setdefault(RecordKey(hit.collection, hit.id), hit)
        chosen = list(best)[:limit]
        memories.note_use(self._storage, [address for address in chosen if best[address].kind == "memory"])
        hits = [best[address] for address in chosen]
        agent_view.redact_hits(self._storage, hits)
        return hits


def _is_other(id: str, session: str | None) -> bool:
    """A subagent's conversation is filed under its session's id, and is not where the person stopped."""
    return id != session and "/agent-" not in id


def _is_planted(hit: Hit, folder: str) -> bool:
    """Whether it is a session from a Markdown file that claims this project but lies outside it."""
    if hit.kind != "session" or not hit.source or not hit.source.lower().endswith((".md", ".markdown")):
        return False
    if not os.path.isabs(hit.source):  # It is on a colleague's machine, where its place cannot be checked.
        return True
    return project_of(hit.source) != project_or_folder(folder) and not is_within(
        hit.source, os.path.realpath(folder)
    )


def _bearing_on(
    storage: Storage,
    meaning: "EmbeddingService | None",
    prompt: str,
    asked: set[str],
    selection: Filter,
    limit: int,
) -> list[Hit]:
    found = search(storage, meaning, prompt, selection, limit=2 * limit, embed_seconds=0)
    return [hit for hit in found if _bears(hit, asked) and not _is_muted(hit)]


def _is_muted(hit: Hit) -> bool:
    return hit.memory is not None and hit.memory.confidence <= 0 and not hit.memory.golden


def _bears(hit: Hit, asked: set[str]) -> bool:
    held = content_words(f"{hit.title or ''} {hit.heading} {hit.text}")
    shared = len(asked & held)
    has_most_words = shared >= 2 and shared >= _MOST_WORDS * min(len(asked), len(held))
    if hit.cosine is None:
        return has_most_words
    cosine, needed = (hit.cosine, 1) if hit.kind == "memory" else (hit.cosine - _FURTHER_FOR_PASSAGES, 2)
    return cosine >= _CLOSE or (cosine >= _FAIRLY_CLOSE and shared >= needed)


def _trusted_memories(names: tuple[str, ...]) -> Filter:
    return Filter(kinds=("memory",), projects=(*names, None), trusted=True)


def _scopes(folder: str, names: tuple[str, ...]) -> list[Filter]:
    here = project_or_folder(folder)
    scopes = [
        _trusted_memories(names),
        Filter(kinds=("note", "code", "session"), projects=names),
    ]
    # Files outside a repository have no project. A home folder holds too much to count as one.
    if not project_of(folder) and not os.path.expanduser("~/").startswith(here.rstrip("/") + "/"):
        scopes.append(Filter(kinds=("note", "code"), paths=(here,), projects=(None,)))
    return scopes
