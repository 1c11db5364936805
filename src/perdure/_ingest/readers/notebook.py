"""Reads a Jupyter notebook: each cell's source and text output. A form feed ends each cell."""

import json
import re
from collections.abc import Iterator
from typing import Any

from perdure._base.decoding import decode
from perdure._ingest.readers import html
from perdure._ingest.readers.document import Document, Unreadable, join_pages
from perdure._ingest.split import headings

_OUTPUT_CHARACTERS = 100_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x08]")
_PLACEHOLDER = re.compile(r"<[^\n]*>\s*")  # Such as <Figure size 640x480>.


def read(path: str, data: bytes) -> Document:
    source, warnings = decode(data)
    document = Document("", warnings=warnings)
    texts = []
    try:
        notebook = json.loads(source)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        for number, cell in enumerate(cells, 1):
            text = _join(cell.get("source") or cell.get("input"))
            if cell.get("cell_type") == "markdown" and not document.title:
                found = headings.find_headings(text.encode(), "markdown")
                document.title = next((one.title for one in found if one.level == 1), None)
            output = "\n".join(filter(None, _read_outputs(cell.get("outputs") or [])))
            if len(output) > _OUTPUT_CHARACTERS:
                warnings.append(
                    f"the output of cell {number} was cut after {_OUTPUT_CHARACTERS:,} characters"
                )
            texts.append(f"{text}\n\n{output[:_OUTPUT_CHARACTERS]}".strip("\n"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable("a damaged notebook, or not a notebook") from None
    document.text = join_pages(texts)
    document.metadata["cells"] = len(texts)
    return document


def _read_outputs(outputs: list[dict[str, Any]]) -> Iterator[str]:
    for output in outputs:
        data = output.get("data", {})
        plain = _join(output.get("text") or data.get("text/markdown") or data.get("text/plain"))
        if "ename" in output:
            yield _join(f"{output['ename']}: {output.get('evalue', '')}")
        elif plain and not (data and _PLACEHOLDER.fullmatch(plain)):
            yield plain.rstrip()
        elif "application/json" in data:
            yield _join(json.dumps(data["application/json"], ensure_ascii=False))
        else:
            yield html.to_blocks(_join(data.get("text/html"))) or _join(data.get("text/latex"))


def _join(lines: str | list[str] | None) -> str:
    """A progress bar redraws its line after a carriage return, so keep only the last state."""
    text = _TERMINAL_CODE.sub("", "".join(lines or ())).encode(errors="replace").decode()
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
