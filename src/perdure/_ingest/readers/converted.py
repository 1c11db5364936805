"""Reads Excel workbooks, RTF and Office's old binary formats with anydoc.

Only `to_document` is called. It has no way to reach anydoc's hosted OCR.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from html import unescape

import anydoc

from perdure._ingest.readers import binary_office, ooxml, package, superscripts
from perdure._ingest.readers.document import OTHER_TEXT, SHEET, Document, Unreadable

# anydoc skips these groups, and reads them once they are plain paragraphs.
_RTF_MARGIN = re.compile(rb"\{\s*\\(?:(?:header|footer)[lrf]?|\*\s*\\annotation)(?![a-z])")
_RTF_RAISED = re.compile(rb"(?<!\\)\\(?:super|up[1-9]\d*)(?![a-z]) ?")
_RTF_MARK = "\ue0a0"
_SHEET_MARGIN = re.compile(rb"<(?:odd|even|first)(?:Header|Footer)[^<>]*>([^<]+)")
_HIDDEN = re.compile(rb'(<(?:\w+:)?(?:row|col|sheet)\b[^<>]*?) (?:hidden|state)="\w+"')
_RAISED_RUN = re.compile(rb'(<vertAlign val="superscript" ?/>(?:<[^<>]*/>){0,20}</rPr><t\b[^<>/]*>)([^<]*)')
_MARGIN_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-F+-]{6}|\d+|[A-Z])')


def read(data: bytes) -> Document:
    if not (format := anydoc.format_from_bytes(data)):
        raise Unreadable("damaged, or in a format that is not read")
    if format == "rtf":
        data = _RTF_MARGIN.sub(rb"{\\par ", data)
        data = _RTF_RAISED.sub(rb"\\super{\\uc0\\u%d}" % ord(_RTF_MARK), data)
    lines = list(_convert(data, format))
    if format == "xlsx":  # Any of Excel's formats.
        lines = _name_sheets(lines, binary_office.list_xls_sheets(data))
    text = re.sub(
        rf"{_RTF_MARK}+([-+−]?\w*)", rf"{superscripts.RAISED}\1{superscripts.END}", "\n".join(lines)
    )
    warnings = [] if format == "rtf" else binary_office.list_warnings(data, format)
    return Document(superscripts.resolve(text), warnings=warnings)


def read_workbook(data: bytes, archive: zipfile.ZipFile, main: str) -> Document:
    """anydoc formats the cells. The comments, drawings, headers and footers that it omits are added."""
    if not main.endswith(".xml"):
        names = binary_office.list_xlsb_sheets(package.read_part(archive, main))
        has_more = any(re.match("xl/(comments|drawings|embeddings)", part) for part in archive.NameToInfo)
        return Document(
            "\n".join(_name_sheets(list(_convert(data, "xlsx")), names)),
            warnings=["its comments, drawings or embedded objects were not read; save it as .xlsx"]
            * has_more,
        )
    links = package.list_links(archive, main)
    sheets = [link.part for link in links if link.kind in ("worksheet", "chartsheet")]
    names = [one.get("name", "") for name, _, one in package.parse_events(archive, main) if name == "sheet"]
    lines = _name_sheets(list(_convert(_expose_text(archive, {main, *sheets}), "xlsx")), names)
    warnings: list[str] = []
    others = [
        line
        for part in sheets
        for line in (*ooxml.read_linked(archive, part, warnings), *_read_margins(archive, part))
    ]
    if others := list(filter(None, dict.fromkeys(others))):
        lines += [OTHER_TEXT, *others]
    return Document("\n".join(lines), title=package.read_title(archive), warnings=warnings)


def _expose_text(archive: zipfile.ZipFile, parts: set[str]) -> bytes:
    """Copy the workbook for anydoc, which omits hidden sheets and filtered rows, and loses superscripts."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for part in archive.NameToInfo:
            if part.endswith((".xml", ".rels")):
                data = package.read_part(archive, part)
                data = _RAISED_RUN.sub(
                    rb"\1%b\2%b" % (superscripts.RAISED.encode(), superscripts.END.encode()), data
                )
                target.writestr(part, _HIDDEN.sub(rb"\1", data) if part in parts else data)
    return copy.getvalue()


def _read_margins(archive: zipfile.ZipFile, part: str) -> Iterator[str]:
    for written in _SHEET_MARGIN.findall(package.read_part(archive, part)):
        yield ooxml.format_line(_MARGIN_CODE.sub(" ", unescape(written.decode(errors="replace"))))


def _name_sheets(lines: list[str], names: list[str]) -> list[str]:
    """anydoc gives each sheet a heading, unless there is only one."""
    if lines and not lines[0].startswith("#"):
        return [SHEET + next(iter(names), "1"), *lines]
    return [SHEET + line.lstrip("# ") if line.startswith("#") else line for line in lines]


def _convert(data: bytes, format: anydoc.Format) -> Iterator[str]:
    try:
        document = anydoc.to_document(data, format)
    except anydoc.EncryptedError:
        raise Unreadable("encrypted; save a copy without the password") from None
    except anydoc.ResourceLimitError as error:
        raise Unreadable(f"too large or too complex to read ({error.limit})") from None
    except anydoc.ConvertError as error:
        raise Unreadable(f"damaged, or in a version that is not read ({str(error)[:200]})") from None
    blocks = [*document.blocks, *(block for note in document.notes for block in note.blocks)]
    return filter(None, _format_blocks(blocks))


def _format_blocks(blocks: Iterable[anydoc.Block]) -> Iterator[str]:
    for block in blocks:
        if block.table:
            for row in block.table.grid:
                cells = (" ".join(_format_blocks(slot.cell.blocks)) for slot in row if slot.cell)
                yield ooxml.format_line(" | ".join(cells))
        elif block.list:
            yield from _format_blocks(inner for item in block.list.items for inner in item.blocks)
        elif block.blocks:
            yield from _format_blocks(block.blocks)
        else:
            yield ooxml.format_line(block.text or _join_inlines(block.content or ()), block.level or 0)


def _join_inlines(inlines: Iterable[anydoc.Inline]) -> str:
    return "".join(
        (one.text or _join_inlines(one.content or ()))
        if one.kind in ("text", "link", "anchor")
        else f" {one.text or one.alt or ''} "
        for one in inlines
    )
