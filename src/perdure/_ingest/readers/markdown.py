"""Reads Markdown: front matter, #tags and [[links]]."""

import json
import re
import tomllib
from datetime import date, time
from typing import Any

import yaml

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._base.errors import InvalidInput
from perdure._base.times import parse_time
from perdure._ingest.readers.document import Document
from perdure._ingest.split import headings

_FRONT_MATTER_BYTES = 64 * 1024
_MAX_VALUES = 20_000  # Counted after expanding aliases, which can turn a few lines into billions.
_MAX_DEPTH = limits.METADATA_DEPTH // 2
_CODE = re.compile(r"``[^`]*+(?:`[^`]++)?``|`[^`]*+`|<[a-zA-Z][^<>]*+>")
_TAG = re.compile(r"(?<!\S)#(\w[\w/-]*+)")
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

    links: list[str] = []
    for _, line in headings.iter_prose_lines(data):
        if b"#" in line or b"[[" in line:
            prose = _CODE.sub("`", line.decode())
            is_indented_code = prose.startswith(("    ", "\t")) and not re.match(
                r"\s*+(?:[-*+]|\d+\.) ", prose
            )
            if not is_indented_code:
                links += (link.strip(" \\") for link in _LINK.findall(prose))
                document.tags += filter(_is_tag, _TAG.findall(prose))
    if links := [link for link in dict.fromkeys(links) if 0 < len(link) < 256][:_MAX_LINKS]:
        written = document.metadata.get("links") or []
        written = written if isinstance(written, list) else [written]
        document.metadata["links"] = written + [link for link in links if link not in written]
    return document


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
    dates = {}
    for key, value in fields.items():
        name = key.lower()
        if name == "title" and isinstance(value, str | int | float):
            document.title = str(value)
        elif name in ("tags", "tag"):
            document.tags += _parse_tags(value)
        else:
            document.metadata[key] = value
            if name in ("created", "date") and value:
                dates[name] = value
    if written := dates.get("created") or dates.get("date"):
        try:
            is_epoch = isinstance(written, int | float) and written > 99_999_999
            document.created = parse_time(written if is_epoch else str(written), "its date")
        except InvalidInput as error:
            document.warnings.append(str(error))


def _parse_tags(value: object) -> list[str]:
    if isinstance(value, str):
        value = value.split("," if "," in value else None)
    values = value if isinstance(value, list) else [value]
    return [str(each).strip().removeprefix("#") for each in values if isinstance(each, str | int | float)]


def _describe_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 2}: {error.problem}"[:200]
    return "too deeply nested" if isinstance(error, RecursionError) else str(error).partition("\n")[0][:200]
