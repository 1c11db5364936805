"""Reads Markdown: front matter, Logseq's properties, #tags and [[links]]."""

import json
import re
import tomllib
from datetime import date, time
from itertools import takewhile
from typing import Any

import yaml

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._base.note_dates import find_date_field
from perdure._base.times import parse_stated_date
from perdure._ingest.readers.document import Document
from perdure._ingest.split import headings

_FRONT_MATTER_BYTES = 64 * 1024
_MAX_VALUES = 20_000  # Counted after expanding aliases, which can turn a few lines into billions.
_MAX_DEPTH = limits.METADATA_DEPTH // 2
_CODE = re.compile(r"``[^`]*+(?:`[^`]++)?``|`[^`]*+`|<[a-zA-Z][^<>]*+>")
# Beside letters, a tag may have emoji, and the marks that many scripts put on letters.
_TAG_CHARACTER = r"[\w\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e\u200d\u2190-\u2bff\ufe0f\U0001f000-\U0001faff]"
_TAG = re.compile(rf"(?<!\S)#(?:({_TAG_CHARACTER}(?:{_TAG_CHARACTER}|[/-])*+)|\[\[([^\[\]\n]++)\]\])")
_PROPERTY = re.compile(r"[ \t]*+(?:- )?([\w-]++):: ++(\S.*)")
_COLOUR = re.compile(r"(?=.*\d)(?:[0-9a-f]{6}|[0-9a-f]{8})", re.I)
_LINK = re.compile(r"\[\[([^\[\]|#\n]++)[^\[\]\n]*+\]\]")
_MAX_LINKS = 1000
_LITERAL = re.compile(r"|~|null|true|false|-?(?:0|[1-9]\d{0,17})(?:\.\d*[1-9]|\.0)?", re.I | re.ASCII)
_DEEP_BRACKETS = re.compile(r"(?:[\[{]\s*+){50}")  # PyYAML is slow to reject deep nesting.


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `12:30`, `007` and dates as text, which is what their writer means."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if node.style or not _LITERAL.fullmatch(node.value):
            return node.value
        return None if node.value in ("", "~") else json.loads(node.value.lower())

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Treat `<<` as a plain key. Merging copies values, which takes exponential time with aliases."""


def read_file(path: str, data: bytes) -> Document:
    text, warnings = decode(data)
    document = read(text)
    document.warnings += warnings
    return document


def read(text: str) -> Document:
    document = Document(text, body=text)
    data = text.encode()
    if matter := headings.match_front_matter(data):
        try:
            document.front_matter = _parse_front_matter(matter[2], is_yaml=bool(matter[1]))
            document.body = data[matter.end() :].decode()
            _apply_front_matter(document.front_matter, document)
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            document.warnings.append(f"its front matter could not be read ({_describe_error(error)})")
    elif re.match(rb"---[ \t]*+\n\s*+[\w-]++:", data):
        document.warnings.append("its front matter could not be read (no closing ---)")
    else:
        _apply_front_matter(_parse_properties(text), document)

    links: list[str] = []
    for _, line in headings.iter_prose_lines(data):
        if b"#" in line or b"[[" in line:
            prose = _CODE.sub("`", line.decode())
            is_indented_code = prose.startswith(("    ", "\t")) and not re.match(
                r"\s*+(?:[-*+]|\d+\.) ", prose
            )
            if not is_indented_code:
                links += (link.strip(" \\") for link in _LINK.findall(prose))
                document.tags += filter(_is_tag, map("".join, _TAG.findall(prose)))
        if b"tags:: " in line and (found := _PROPERTY.match(line.decode())) and found[1] == "tags":
            document.tags += _parse_tags(found[2] + ",")
    if links := [link for link in dict.fromkeys(links) if 0 < len(link) < 256][:_MAX_LINKS]:
        written = document.metadata.get("links") or []
        written = written if isinstance(written, list) else [written]
        document.metadata["links"] = written + [link for link in links if link not in written]
    return document


def _parse_properties(text: str) -> dict[str, str]:
    """Logseq writes a page's properties as `name:: value` lines at its start. Tags are read with the text."""
    found = takewhile(bool, map(_PROPERTY.match, text[:_FRONT_MATTER_BYTES].lstrip("\n").split("\n")))
    return {one[1]: one[2].strip() for one in found if one and one[1] != "tags"}


def _is_tag(word: str) -> bool:
    return not (word.replace("-", "").replace("/", "").isdigit() or _COLOUR.fullmatch(word))


def _parse_front_matter(written: bytes, is_yaml: bool) -> dict[str, Any]:
    if len(written) > _FRONT_MATTER_BYTES:
        raise ValueError(f"longer than {_FRONT_MATTER_BYTES // 1024} KB")
    text = written.decode()
    if _DEEP_BRACKETS.search(text):
        raise ValueError("too deeply nested")
    fields = yaml.load(text, _Loader) if is_yaml else tomllib.loads(text)
    if not isinstance(fields, dict | None):
        raise ValueError("not a list of `name: value` lines")
    values, characters = 0, 0

    def to_json_value(value: object, depth: int) -> Any:
        nonlocal values, characters
        values += 1
        characters += len(value) if isinstance(value, str) else 0
        if values > _MAX_VALUES or characters > _FRONT_MATTER_BYTES or depth > _MAX_DEPTH:
            raise ValueError("too large or too deeply nested")
        if isinstance(value, dict):
            return {
                str(to_json_value(key, depth)): to_json_value(each, depth + 1) for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [to_json_value(each, depth + 1) for each in value]
        if isinstance(value, set):
            return sorted(str(to_json_value(each, depth)) for each in value)
        if isinstance(value, date | time):
            return value.isoformat()
        # This also excludes NaN.
        if value is None or (isinstance(value, int | float) and abs(value) < 2**63):
            return value
        # YAML escapes can produce NUL or half of a surrogate pair.
        return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", " ")

    return dict(to_json_value(fields or {}, 0))


def _apply_front_matter(fields: dict[str, Any], document: Document) -> None:
    for key, value in fields.items():
        name = key.lower()
        if name == "title" and isinstance(value, str | int | float):
            document.title = str(value)
        elif name in ("tags", "tag"):
            document.tags += _parse_tags(value)
        else:
            document.metadata[key] = value
    if written := find_date_field(fields):
        document.created = parse_stated_date(written)
        if not document.created:
            document.warnings.append(
                f"its date {str(written)[:60]!r} cannot be parsed, or is ambiguous. Write it like 2026-03-14."
            )


def _parse_tags(value: object) -> list[str]:
    if isinstance(value, str):
        value = value.split("," if "," in value else None)
    values = value if isinstance(value, list) else [value]
    written = (str(each).strip().removeprefix("#") for each in values if isinstance(each, str | int | float))
    return [tag for one in written for tag in _LINK.findall(one) or [one]]


def _describe_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 2}: {error.problem}"[:200]
    return "too deeply nested" if isinstance(error, RecursionError) else str(error).partition("\n")[0][:200]
