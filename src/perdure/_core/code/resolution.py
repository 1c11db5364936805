"""Chooses among the definitions that share a name, by scope and imports. No types are inferred."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from perdure._base.outlines import Tag
from perdure._core.code.code_files import CodeFile

# How well a definition fits a use. From LIKELY up, a single best fit is no guess.
NONE, REMOTE, POSSIBLE, NEAR, SIMILAR, LIKELY, NAMED, IN_SCOPE = range(8)

_SELF = ("self", "this", "cls", "Self", "static")
_FAMILIES = {"tsx": "javascript", "typescript": "javascript", "cpp": "c", "kotlin": "java", "scala": "java"}
# In these a method needs a receiver, even inside its class.
_EXPLICIT_RECEIVER = ("python", "javascript", "go", "rust", "php", "lua")
# In these a file sees the names of another only by importing them.
_EXPLICIT_IMPORTS = ("python", "javascript", "rust")
_PACKAGE_FILES = ("__init__", "index", "mod", "lib", "init")
_SOURCE_FOLDERS = ("src", "lib")  # These are no part of a module's name.
_SHORTEST_WORD = 3  # A variable named `store` suggests the class `Store`, but `e` suggests nothing.
_WORD = re.compile(r"\w+")
_RELATIVE = re.compile(r"""from\s+(\.+)([\w.]*)\s+import|["'](\.\.?(?:/[^"']*)?)["']""")
_MODULE = re.compile(r"""^from\s+([\w.]+)|["']([^"']+)["']""")


def get_family(language: str) -> str:
    """Languages of one family can call each other."""
    return _FAMILIES.get(language, language)


def list_module_parts(source: str) -> list[str]:
    parts = os.path.splitext(source)[0].split("/")
    return parts[:-1] if parts[-1] in _PACKAGE_FILES and len(parts) > 1 else parts


class Target:
    """A definition, and the names by which other files may reach it."""

    def __init__(self, file: CodeFile, tag: Tag) -> None:
        self.file, self.tag = file, tag
        self.family = get_family(file.outline.language)
        self.folder = os.path.dirname(file.source)
        self.parts = list_module_parts(file.source)
        self.module = "/".join(self.parts)
        self.owner = tag.owner.rpartition(".")[2]

    @cached_property
    def namespace(self) -> list[str]:
        """The namespace that a PHP file declares above the definition. Its folders may have other names."""
        tags = self.file.outline.definitions if self.family == "php" else []
        above = [one for one in tags if one.kind == "module" and one.last_line <= self.tag.first_line]
        return above[-1].full_name.split(".") if above else []

    def is_named_by(self, qualifiers: list[str]) -> bool:
        """Whether the definition's module and owners end with these names. The file's may be left out."""
        owners = self.tag.owner.split(".") if self.tag.owner else []
        modules = [self.parts, self.parts[:-1], self.namespace]
        modules += [[part for part in module if part not in _SOURCE_FOLDERS] for module in modules]
        wanted = qualifiers[1:] if self.family == "rust" and qualifiers[:1] == ["crate"] else qualifiers
        return not wanted or any((module + owners)[-len(wanted) :] == wanted for module in modules)


class _Import(NamedTuple):
    module: str
    """A path without a suffix. It is absolute if the import is relative."""
    words: frozenset[str]


class Scope:
    """What one file can see."""

    def __init__(self, file: CodeFile) -> None:
        self._file = file
        self._folder = os.path.dirname(file.source)
        self._family = get_family(file.outline.language)
        self._tags = file.outline.definitions
        self._starts = [tag.first_line for tag in self._tags]
        self._parents: list[int] = []
        for place, tag in enumerate(self._tags):
            self._parents.append(self._climb(place - 1, tag.last_line))

    def _climb(self, place: int, line: int) -> int:
        while place >= 0 and self._tags[place].last_line < line:
            place = self._parents[place]
        return place

    def find_enclosing(self, line: int) -> Tag | None:
        place = self._climb(bisect_right(self._starts, line) - 1, line)
        return self._tags[place] if place >= 0 else None

    @cached_property
    def imports(self) -> dict[str, list[_Import]]:
        """The import statements by each of their words, and under `*` those that import everything."""
        found = defaultdict(list)
        for _, text in self._file.outline.imports:
            statement = _Import(self._find_module(text), frozenset(_WORD.findall(text)))
            bound = text.partition(" import ")[2] if text.startswith("from ") else text
            for word in {*_WORD.findall(bound), *"*" * ("*" in text and "* as" not in text)}:
                found[word].append(statement)
        return dict(found)

    def _find_module(self, text: str) -> str:
        if relative := _RELATIVE.search(text):
            dots, dotted, path = relative.groups()
            path = (
                re.sub(r"\.[cm]?[jt]sx?$", "", path)
                if path
                else "../" * (len(dots) - 1) + dotted.replace(".", "/")
            )
            return os.path.normpath(os.path.join(self._folder, path)).removesuffix("/index")
        if named := _MODULE.search(text):
            return named[2] or named[1].replace(".", "/")
        return "/".join(_WORD.findall(text.partition("{")[0].partition(" as ")[0])[1:])

    def _rate_import(self, word: str, target: Target) -> int:
        """How well the statements that import this word lead to the target's file."""
        best = NONE
        for module, words in self.imports.get(word, ()):
            own, wanted = f"/{target.module.lstrip('/')}", f"/{module.lstrip('/')}"
            if own.endswith((wanted, f"{wanted}/{word}")) or (
                target.namespace and module == "/".join([*target.namespace, word])
            ):
                return NAMED
            if f"{wanted}/" in own:  # A package may export what its files define.
                best = max(best, LIKELY)
            elif module.startswith("/"):
                best = max(best, POSSIBLE)
            elif self._family == "go":
                # A module's top folder may have any name. The standard library's paths have no host.
                other = REMOTE if "." in module else NONE
                best = max(best, LIKELY if wanted.endswith("/" + os.path.basename(target.folder)) else other)
            elif self._family != "python" and target.parts[-1] in words - {word}:
                best = max(best, LIKELY)
            elif self._family != "python" or module.partition("/")[0] in target.parts:
                best = max(best, POSSIBLE)
        return best

    def rules_out(self, targets: list[Target], qualifier: str) -> bool:
        """Whether a use that fits none of these is sure to mean something else, such as a built-in."""
        related = [one.tag for one in targets if one.family == self._family]
        if self._family == "javascript" and not qualifier:
            return bool(related) and all(tag.kind == "method" for tag in related)
        return bool(related) and self._family == "go"

    def rate(self, target: Target, qualifier: str, within: Tag | None) -> int:
        if target.family != self._family or target.tag.kind in ("extension", "constructor"):
            is_called = target.family == self._family and target.tag.name != target.owner and qualifier
            return POSSIBLE if is_called else NONE
        around = f".{within.full_name}." if within else ""
        if not qualifier:
            return self._rate_bare(target, around)
        is_here = target.file is self._file
        if target.owner and qualifier in _SELF and f".{target.owner}." in around:
            return IN_SCOPE if is_here else LIKELY if self._family not in _EXPLICIT_IMPORTS else NEAR
        if qualifier == target.owner:
            return IN_SCOPE if is_here else max(LIKELY, self._rate_import(qualifier, target))
        if target.owner:
            word = qualifier.lower().strip("_")
            if len(word) >= _SHORTEST_WORD and target.owner.lower().endswith(word):
                return SIMILAR
            return NEAR if is_here or self._rate_import(target.owner, target) >= LIKELY else POSSIBLE
        if qualifier in self.imports:
            return self._rate_import(qualifier, target)
        if qualifier in target.parts[-2:]:
            return SIMILAR
        if target.tag.kind == "method":  # That of an object literal has no owner.
            return POSSIBLE
        return NONE if qualifier in _SELF or self._family == "go" else REMOTE

    def _rate_bare(self, target: Target, around: str) -> int:
        tag, is_here = target.tag, target.file is self._file
        if tag.kind == "method" and self._family in _EXPLICIT_RECEIVER:
            return IN_SCOPE if is_here and around == f".{tag.owner}." else NONE
        if tag.owner:
            if around.startswith(f".{tag.owner}.") and (is_here or self._family not in _EXPLICIT_IMPORTS):
                return IN_SCOPE
            if self._family in _EXPLICIT_RECEIVER:
                return POSSIBLE if tag.name in self.imports else NONE
            return max(NEAR if is_here else POSSIBLE, min(LIKELY, self._rate_import(tag.name, target)))
        if is_here:
            return NAMED
        if tag.name in self.imports and self._family != "go":
            return self._rate_import(tag.name, target)
        if self._rate_import("*", target) >= LIKELY:
            return LIKELY
        if self._family in _EXPLICIT_IMPORTS:
            return POSSIBLE if "*" in self.imports or not self.imports else NONE
        if target.folder == self._folder:
            return LIKELY
        has_dot_import = any(text.startswith(".") for _, text in self._file.outline.imports)
        return NONE if self._family == "go" and not has_dot_import else POSSIBLE
