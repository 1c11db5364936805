"""Where a name is defined and who uses it."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure._base.errors import InvalidInput
from perdure._base.outlines import Tag
from perdure._base.paths import real_path
from perdure._base.redaction import redact
from perdure._base.validation import abbreviate, validate_name
from perdure._core import agent_view
from perdure._core.code import resolution
from perdure._core.code.code_files import CodeFile, open_files
from perdure._core.code.code_map import CodeMap, build_map
from perdure._core.code.resolution import Scope, Target
from perdure._core.lookup import Path
from perdure._storage.protocol import Storage

__all__ = ["CodeMap", "Definition", "Import", "Reference", "Symbol", "build_map", "find_symbol"]

_SEPARATOR = re.compile(r"::|->|[.:#\\]")
_NAME_CHARACTERS = 500
# Each use is compared with each definition. With more of them, only with those of its own file.
_MAX_COMPARED = 2_000_000


@dataclass(slots=True)
class Definition:
    name: str
    kind: str
    source: str
    lines: tuple[int, int]
    within: str | None
    """The class or function that it belongs to."""
    signature: str


@dataclass(slots=True)
class Reference:
    source: str
    line: int
    within: str | None
    """The enclosing definition, as in `Store.search`."""
    definition: int | None
    """The position in `definitions` of the one that it means, or None if none stands out."""
    guess: bool
    """Whether scope and imports leave open which definition it means."""


@dataclass(slots=True)
class Import:
    source: str
    line: int


@dataclass(slots=True)
class Symbol:
    definitions: list[Definition] = field(default_factory=list)
    """The most used first."""
    references: list[Reference] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Use:
    file: CodeFile
    line: int
    within: Tag | None
    target: Target | None
    guess: bool


def find_symbol(storage: Storage, name: str, path: Path | None) -> Symbol:
    """A qualified name, such as `Store.search`, leaves out the uses that clearly mean another definition."""
    *qualifiers, last = _split_name(name)
    found = Symbol()
    with open_files(storage, None if path is None else real_path(path), last, found.notices) as files:
        files.sort(key=lambda file: file.source)
        targets = [
            Target(file, tag) for file in files for tag in file.outline.definitions if tag.name == last
        ]
        targets = [one for one in targets if one.tag.kind != "extension"]
        wanted = [one for one in targets if one.is_named_by(qualifiers)]
        uses = list(_find_uses(files, last, qualifiers, targets, set(wanted)))
        counts = dict.fromkeys(wanted, 0)
        for use in uses:
            if use.target:
                counts[use.target] += 1
        wanted.sort(key=lambda one: -counts[one])
        found.definitions = [_describe(one) for one in wanted]
        places: dict[Target | None, int] = {one: place for place, one in enumerate(wanted)}
        found.references = [
            Reference(
                use.file.source,
                use.line,
                use.within and use.within.full_name,
                places.get(use.target),
                use.guess,
            )
            for use in uses
        ]
        word = re.compile(rf"(?<!\w){re.escape(last)}(?!\w)")
        found.imports = [
            Import(file.source, line + text.count("\n", 0, match.start()))
            for file in ([] if qualifiers else files)
            for line, text in file.outline.imports
            if (match := word.search(text))
        ]
    if targets and not wanted:
        others = ", ".join(list(dict.fromkeys(one.tag.full_name for one in targets))[:5])
        found.notices.append(f"{name} is not defined, but these are: {others}.")
    elif not (wanted or uses):
        found.notices.append(
            f"No parsed code defines or uses {name}. Names match exactly; a search also finds similar names, "
            "comments, and files that are not parsed."
        )
    if agent_view.get_access(storage):
        _mask_names(found)
    return found


def _split_name(name: str) -> list[str]:
    parts = _SEPARATOR.split(validate_name(name, "The name").strip().removesuffix("()"))
    if len(name) > _NAME_CHARACTERS or not parts[-1] or len(name.split()) > 1:
        raise InvalidInput(f"{abbreviate(name)} is not a name. Write one such as save or Store.save.")
    is_private = name.strip().rpartition(".")[2].startswith("#")  # As in JavaScript's `this.#cache`.
    return [*filter(None, parts[:-1]), "#" * is_private + parts[-1]]


def _find_uses(
    files: list[CodeFile], name: str, qualifiers: list[str], targets: list[Target], wanted: set[Target]
) -> Iterator[_Use]:
    total = sum(len(lines) for file in files for lines in file.outline.uses.get(name, {}).values())
    for file in files:
        scope = Scope(file)
        is_complete = total * len(targets) <= _MAX_COMPARED
        candidates = (
            targets if is_complete else [one for one in targets if one.file is file or one in wanted][:100]
        )
        by_line: dict[int, _Use] = {}
        for qualifier, lines in file.outline.uses.get(name, {}).items():
            for line in lines:
                within = scope.find_enclosing(line)
                rates = {one: scope.rate(one, qualifier, within) for one in candidates}
                top = max(rates.values(), default=resolution.NONE)
                best = [one for one, rate in rates.items() if rate == top != resolution.NONE]
                # Overloads, and the clauses of a function, count as one definition.
                is_single = len({(one.file, one.tag.owner) for one in best}) == 1
                is_sure = is_single and top >= (resolution.NEAR if len(targets) == 1 else resolution.LIKELY)
                if qualifiers and not wanted:
                    is_kept = qualifier == qualifiers[-1]
                elif qualifiers:
                    is_kept = any(
                        rates.get(one) for one in (wanted.intersection(best) if is_sure else wanted)
                    )
                else:
                    is_kept = bool(best) or not scope.rules_out(candidates, qualifier)
                if is_kept and (line not in by_line or is_sure):
                    target = best[0] if is_single and best[0] in wanted else None
                    by_line[line] = _Use(file, line, within, target, bool(wanted) and not is_sure)
        yield from (by_line[line] for line in sorted(by_line))


def _describe(target: Target) -> Definition:
    file, tag = target.file, target.tag
    lines = (tag.first_line, tag.last_line)
    return Definition(tag.name, tag.kind, file.source, lines, tag.owner or None, file.read_signature(tag))


def _mask_names(found: Symbol) -> None:
    """Signatures come from masked text, but names come from the outline."""
    mask = functools.cache(redact)
    for reference in found.references:
        reference.within = mask(reference.within)
    for definition in found.definitions:
        definition.within = mask(definition.within)
    found.notices = redact(found.notices)
