"""Recall without a query: the context that hooks give an agent."""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from perdure._base import git, limits, trust, words
from perdure._base.errors import ModelUnavailable
from perdure._base.filters import Filter
from perdure._base.git import project_of, project_or_folder
from perdure._base.paths import is_within
from perdure._base.records import Hit, Record
from perdure._base.redaction import redact
from perdure._base.session_parts import is_subagent
from perdure._base.validation import validate_text
from perdure._core import (
    agent_view,
    checkouts,
    memories,
    muting,
    placement,
    projects,
    recall_log,
    search_cache,
)
from perdure._core.browse import is_current
from perdure._core.context import fixes, handoff
from perdure._core.context.code_drift import list_paths
from perdure._core.context.relevance import Prompt
from perdure._core.recall_log import Recalled
from perdure._core.retrieval import embed_query, search_stored
from perdure._ingest.transcripts.exchanges import Exchange
from perdure._search import changes, outdated, ranking, subjects
from perdure._search.conversations import Found, Sessions
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage, Unreachable

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

__all__ = ["Orientation", "Recall", "Recalled"]

_PROMPT_CHARACTERS = 2000
_SEARCHED_HITS = 12
# A hit far below the best one of its kind is there by chance.
_SHARE_OF_BEST = 0.7
_FAILURE_PASSAGES, _FILE_MEMORIES = 30, 30
_OWN_CONCLUSIONS = 8
# More than the start of a session has room for.
_MAX_DECISIONS = 40


class Orientation(NamedTuple):
    rules: list[Record]
    decisions: list[Record]
    outdated_by: dict[str, str]
    """The newer memory that contradicts a decision, by the decision's id."""


class Recall:
    """Selects the context that hooks give an agent, and keeps the list of what they gave."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def orient(self, folder: str) -> Orientation:
        """Return every golden rule, and the most important decisions and preferences."""
        trusted = _build_memory_filter(self._resolve(folder))
        with self._storage.read() as reader:
            rules = [one for one in reader.records(trusted._replace(golden=True)) if is_current(reader, one)]
            wanted = trusted._replace(golden=False, types=("decision", "preference"))
            mutes = muting.Mutes(reader)
            decisions = [one for one in reader.top_memories(wanted, _MAX_DECISIONS) if not mutes.find(one)]
            newer = {
                one.id: found[0].id
                for one in decisions
                if (
                    found := [new for new in outdated.find_newer(reader, one, trusted) if not mutes.find(new)]
                )
            }
        if refresh_rules := getattr(self._storage, "refresh_rules", None):
            refresh_rules()
        rules.reverse()
        rules.sort(key=lambda one: (one.project is None, -trust.importance(one) - trust.confidence(one)))
        return Orientation(rules, sorted(decisions, key=lambda one: one.id in newer), newer)

    def find_last_work(self, folder: str, session: str) -> handoff.Handoff | None:
        """The last substantial work in this project, on this branch if it has any. Never a subagent's."""

        def is_wanted(one: Record) -> bool:
            return not (
                _is_part_of(one.id, session) or is_subagent(one.id) or _has_false_project(one, folder)
            )

        selection = Filter(kinds=("session",), projects=self._resolve(folder), trusted=True)
        storage = agent_view.unwrap(self._storage)
        # One's own work comes first. The server hears the branch's name only if conversations are shared.
        searches = [(storage, _read_branch(folder))]
        if "conversations" in placement.Placement(storage).withheld:
            searches = [(halves.private(storage), _read_branch(folder)), (storage, "")]
        for half, branch in searches:
            with half.read() as reader:
                if work := handoff.find_last_work(reader, selection, branch, is_wanted):
                    return self._mask_work(work)
        return None

    def find_own_work(self, session: str) -> handoff.Handoff | None:
        for half in placement.list_conversation_halves(agent_view.unwrap(self._storage)):
            with suppress(Unreachable), half.read() as reader:
                if work := handoff.find_own_work(reader, session, _OWN_CONCLUSIONS):
                    return self._mask_work(work)
        return None

    def find_relevant(
        self, embeddings: "EmbeddingService | None", prompt: str, folder: str, session: str, limit: int
    ) -> list[Found]:
        """Return what is likely to help with a prompt, often nothing. Without a model, it uses words."""
        asked = Prompt(prompt.strip()[:_PROMPT_CHARACTERS])
        if asked.is_steering:
            return self._find_rules(asked, folder)
        try:
            vector = embed_query(self._storage, embeddings, asked.text) if embeddings else None
        except ModelUnavailable:
            embeddings, vector = None, None
        compacted = self.read_seen(session).compacted
        groups = []
        for selection in _build_filters(folder, self._resolve(folder)):
            hits = search_stored(
                self._storage, embeddings, asked.text, selection, limit=_SEARCHED_HITS, vector=vector
            )
            with self._storage.read() as reader:
                located = map(Sessions(reader).locate, _keep_usable(reader, hits, folder))
                found = [one for one in located if one.part != "steps"]
            found = [one for one in found if not _is_in_context(one, session, compacted)]
            groups.append(_keep_helpful(found, asked))
        remembered, others = groups[0], sorted((one for group in groups[1:] for one in group), key=_by_score)
        others = [one for one in others if not _only_repeats(one, remembered)]
        # Memories come first, but leave room for the rest. One that a later exchange changes comes after it.
        chosen = [*remembered[: limit - min(len(others), limit // 2)], *others][:limit]
        with self._storage.read() as reader:
            return self._mask(changes.put_after_later(reader, chosen, asked.text))

    def find_fixes(self, error: str, folder: str, limit: int) -> tuple[list[Found], fixes.Fix | None]:
        """What is known about an error: the memories that name it, then the session that fixed it last.

        The fix is that session's, if it kept the outcomes of its commands.
        """
        failure = fixes.Failure(error)
        if not failure.query:
            return [], None
        names = self._resolve(folder)
        known = [
            Found(hit)
            for hit in self._search_words(failure.query, _build_memory_filter(names), _SEARCHED_HITS)
            if failure.is_named_in(hit.text or "")
        ]
        with self._storage.read() as reader:
            terms = words.extract_terms(failure.query)
            selection = Filter(kinds=("session",), projects=names, trusted=True)
            hits = ranking.find_by_bm25(reader, terms, selection, _FAILURE_PASSAGES, set())
            sessions = Sessions(reader)
            seen = [one for one in map(sessions.locate, _keep_usable(reader, hits, folder)) if one.exchange]
            seen.sort(key=lambda one: (one.time, one.hit.lines), reverse=True)
            mutes = muting.Mutes(reader)
            for one in seen:
                fix = failure.find_fix(sessions.list_from(one, fixes.EXCHANGES))
                if fix and not _is_muted(mutes, Found(one.hit, fix.exchange)):
                    return self._mask([*known[: limit - 1], Found(one.hit, fix.exchange)]), redact(fix)
        told = [one for one in seen if one.part != "steps" and one.exchange and one.exchange.conclusion]
        told = [one for one in told if failure.is_named_in(one.hit.text or "")]
        return self._mask([*known, *told[:1]][:limit]), None

    def find_about_file(self, path: str, folder: str) -> list[Found]:
        """The memories that name a file, or a path that ends like it. Gotchas and decisions come first."""
        path = os.path.normpath(os.path.join(folder, path))
        if not (name := " ".join(words.split(os.path.basename(path).casefold()))):
            return []
        selection = _build_memory_filter(self._resolve(folder))
        hits = self._search_words(f'"{name}"', selection, _FILE_MEMORIES)
        tied = [hit for hit in hits if any(path.endswith(f"/{one.lstrip('/')}") for one in _list_files(hit))]
        tied.sort(key=lambda hit: hit.memory is None or hit.memory.type not in ("gotcha", "decision"))
        return self._mask([Found(hit) for hit in tied])

    def read_seen(self, session: str) -> recall_log.Seen:
        return recall_log.read_seen(self._storage.folder, session)

    def note_recalled(
        self, session: str, event: str, items: Iterable[tuple[str, str]], used: list[Hit]
    ) -> None:
        """Note what a hook handed over. The `used` memories were asked for, so they do not decay."""
        recall_log.add(self._storage.folder, session, event, items)
        for half, keys in placement.group_by_half(self._storage, [hit for hit in used if hit.memory]):
            memories.record_use(half, keys)

    def list_recalled(self, session: str | None = None) -> list[Recalled]:
        if session is not None:
            validate_text(session, "The session", limits.QUERY_CHARACTERS)
        return recall_log.list_recalled(self._storage.folder, session)

    def _resolve(self, folder: str) -> tuple[str, ...]:
        return projects.resolve(self._storage, os.path.realpath(folder))

    def _find_rules(self, asked: Prompt, folder: str) -> list[Found]:
        """The golden rules that have every word of a steering prompt, such as "push to main"."""
        if len(asked.stems) < 2:
            return []
        rules = self._search_words(
            asked.text, _build_memory_filter(self._resolve(folder))._replace(golden=True), 3
        )
        return self._mask(
            [Found(hit) for hit in rules if asked.stems <= subjects.extract_stems(hit.text or "")]
        )

    def _search_words(self, query: str, selection: Filter, limit: int) -> list[Hit]:
        hits = search_stored(self._storage, None, query, selection, limit=limit)
        return [hit for hit in hits if hit.memory and (hit.memory.confidence > 0 or hit.memory.golden)]

    def _mask(self, found: list[Found]) -> list[Found]:
        """Mask the hits, and leave out those that an agent may not see."""
        with self._storage.read() as reader:
            mutes = muting.Mutes(reader)
            found = [one for one in found if not _is_muted(mutes, one)]
        masked = []
        for hit, exchange in found:
            hits = [hit]
            agent_view.redact_hits(self._storage, hits)
            masked += [Found(one, exchange and _mask_exchange(exchange)) for one in hits]
        return masked

    def _mask_work(self, work: handoff.Handoff | None) -> handoff.Handoff | None:
        """Only what may be shown is masked, because a whole session can take a second."""
        return work and work._replace(
            session=redact(dataclasses.replace(work.session, text=None)),
            goal=redact(work.goal[:_MASKED_CHARACTERS]),
            exchanges=list(map(_mask_exchange, work.exchanges)),
            files=redact(work.files),
            branch=redact(work.branch),
        )


# Far more than is ever shown, so that no secret that is shown was cut.
_MASKED_CHARACTERS = 20_000


def _mask_exchange(exchange: Exchange) -> Exchange:
    request, conclusion = exchange.request[:_MASKED_CHARACTERS], exchange.conclusion[:_MASKED_CHARACTERS]
    return redact(exchange._replace(request=request, conclusion=conclusion, actions=exchange.actions[-1:]))


def _is_muted(mutes: muting.Mutes, found: Found) -> bool:
    hit, exchange = found
    return bool(mutes.find(hit, (exchange.first_line, exchange.last_line) if exchange else hit.lines))


def _by_score(found: Found) -> float:
    return -found.hit.score


def _keep_usable(reader: Reader, hits: list[Hit], folder: str) -> list[Hit]:
    changed = search_cache.find_outdated(reader, hits)
    current = [hit for hit in hits if hit.source not in changed and not _has_false_project(hit, folder)]
    return checkouts.keep_own_checkout(reader, current, folder)


def _keep_helpful(found: list[Found], prompt: Prompt) -> list[Found]:
    """Keep one hit of each memory, file or exchange. What changes a helpful hit is helpful too."""
    helps = [prompt.is_helped_by(one) for one in found]
    helpful = [one.hit for one, is_helpful in zip(found, helps, strict=True) if is_helpful]
    newer = {id for hit in helpful for id in (hit.later, *(hit.memory.outdated_by if hit.memory else ()))}
    best: dict[tuple[str, str, int], Found] = {}
    for one, is_helpful in zip(found, helps, strict=True):
        hit = one.hit
        was_raised = hit.id in newer and (hit.memory or "later" in hit.reasons)
        is_near_best = is_helpful and (
            hit.memory or hit.later or hit.score >= _SHARE_OF_BEST * helpful[0].score
        )
        if was_raised or is_near_best:
            best.setdefault((hit.collection, hit.id, one.exchange.first_line if one.exchange else 0), one)
    return list(best.values())


def _only_repeats(found: Found, remembered: list[Found]) -> bool:
    """Whether it is the exchange in which the user stated one of these memories, and nothing else."""
    exchange = found.exchange
    return bool(
        exchange and not exchange.actions and any(one.hit.text == exchange.request for one in remembered)
    )


def _is_part_of(id: str, session: str) -> bool:
    """A long session's further parts and its subagents are stored under its id."""
    return bool(session) and (id == session or id.startswith((f"{session}#", f"{session}/")))


def _is_in_context(found: Found, session: str, compacted: datetime | None) -> bool:
    """An agent knows its own conversation, but only since the last compaction."""
    if found.hit.kind != "session" or not _is_part_of(found.hit.id, session):
        return False
    said = found.exchange and found.exchange.time
    return compacted is None or (said is not None and said > compacted)


def _list_files(memory: Hit) -> list[str]:
    return list_paths(f"{memory.title or ''} {' '.join(memory.tags)} {memory.text}")


def _read_branch(folder: str) -> str:
    """Empty outside a repository, and where no branch is checked out."""
    if not (top := git.find_worktree(folder)):
        return ""
    try:
        with open(os.path.join(git.find_git_folder(top), "HEAD"), errors="replace") as file:
            return file.read(1000).strip().partition("ref: refs/heads/")[2]
    except OSError:
        return ""


def _has_false_project(hit: Hit | Record, folder: str) -> bool:
    """Whether it is a session from a Markdown file that claims this project but lies outside it."""
    if hit.kind != "session" or not hit.source or not hit.source.lower().endswith((".md", ".markdown")):
        return False
    if not os.path.isabs(hit.source):  # It is on a colleague's machine, where its path cannot be checked.
        return True
    return project_of(hit.source) != project_or_folder(folder) and not is_within(
        hit.source, os.path.realpath(folder)
    )


def _build_memory_filter(names: tuple[str, ...]) -> Filter:
    return Filter(kinds=("memory",), projects=(*names, None), trusted=True)


def _build_filters(folder: str, names: tuple[str, ...]) -> list[Filter]:
    here = project_or_folder(folder)
    scopes = [
        _build_memory_filter(names),
        Filter(kinds=("note", "code", "session"), projects=names),
    ]
    # Files outside a repository have no project. A home folder is too large to count as a project.
    if not project_of(folder) and not os.path.expanduser("~/").startswith(here.rstrip("/") + "/"):
        scopes.append(Filter(kinds=("note", "code"), paths=(here,), projects=(None,)))
    return scopes
