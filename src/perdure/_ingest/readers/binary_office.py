"""Finds what anydoc does not report about .doc, .xls, .xlsb and .ppt files: sheet names, and omitted parts.

These formats keep their streams in sectors. A stream is found by its first bytes, and is taken to be in one
piece, which is how office programs save it.
"""

import re
import struct
from collections.abc import Iterator

_SECTOR_BYTES, _SMALL_SECTOR_BYTES = 512, 64
_WORD_SUPERSCRIPT = b"\x48\x2a\x01"
_WORKBOOK_START = re.compile(rb"\x09\x08[\x08\x10]\x00\x00[\x05\x06]\x05\x00")
_HEADER, _FOOTER, _NOTE, _FONT, _SHEET, _TEXT_BOX = 0x14, 0x15, 0x1C, 0x31, 0x85, 0x1B6
_XLSB_SHEET = re.compile(rb"r\0I\0d\0(?:\d\0)+([\x01-\x1f])\0\0\0")
_PPT_OBJECT = b"\x0f\x00\xcc\x0f"


def list_warnings(data: bytes, format: str) -> list[str]:
    if format == "ppt":
        found = {"embedded objects": _PPT_OBJECT in data}
    elif format == "doc":
        found = _inspect_document(data)
    else:
        found = _inspect_workbook(data)
    warnings = ["its hits cannot name their slide"] * (format == "ppt")
    if found.pop("superscripts", format == "ppt"):
        warnings.append("a superscript is read as plain text, so 10^6 becomes 106")
    if omitted := [name for name, is_there in found.items() if is_there]:
        warnings.append(f"its {' and '.join(omitted)} were not read")
    newer = {"doc": "docx", "ppt": "pptx"}.get(format, format)
    return [f"{'; '.join(warnings)}; save it as .{newer}"] if warnings else []


def list_xls_sheets(data: bytes) -> list[str]:
    names = []
    for kind, body in _read_records(data):
        if kind == _SHEET and len(body) > 7:
            # Excel 95 has no byte that tells the encoding.
            start, is_wide = 7 + (body[7] < 2), body[7] == 1
            names.append(body[start:].decode("utf-16-le" if is_wide else "latin-1", "replace"))
    return names


def list_xlsb_sheets(workbook: bytes) -> list[str]:
    return [
        workbook[one.end() : one.end() + 2 * ord(one[1])].decode("utf-16-le", "replace")
        for one in _XLSB_SHEET.finditer(workbook)
    ]


def _inspect_document(data: bytes) -> dict[str, bool]:
    found = {"embedded objects": "\x03ObjInfo".encode("utf-16-le") in data}
    for start in range(_SECTOR_BYTES, len(data) - _SECTOR_BYTES + 1, _SECTOR_BYTES):
        sector = data[start : start + _SECTOR_BYTES]
        if sector.startswith(b"\xec\xa5") and "comments" not in found:  # It counts each kind of text.
            margins, _, comments, _, boxes = struct.unpack_from("<5I", sector, 0x54)
            # Empty headers and footers still take a few paragraph marks.
            found |= {"headers, footers": margins > 16, "comments": comments > 0, "text boxes": boxes > 2}
        elif _WORD_SUPERSCRIPT in sector and 0 < sector[-1] <= 101:
            # A sector of character formats starts with its runs' positions, and ends with their count.
            positions = struct.unpack_from(f"<{sector[-1] + 1}I", sector)
            if list(positions) == sorted(positions) and positions[-1] < len(data):
                found["superscripts"] = True
    return found


def _inspect_workbook(data: bytes) -> dict[str, bool]:
    found = {"embedded objects": bool(re.search(rb"M\0B\0D\0(?:[0-9A-F]\0){8}", data))}
    for kind, body in _read_records(data):
        if kind in (_NOTE, _TEXT_BOX):
            found["comments or text boxes"] = True
        elif kind in (_HEADER, _FOOTER) and re.search(rb"[^\s&]{5}", body[3:]):  # More than "Page &P".
            found["headers, footers"] = True
        elif kind == _FONT and body[8:10] == b"\x01\x00":
            found["superscripts"] = True
    return found


def _read_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    starts = (one.start() for one in _WORKBOOK_START.finditer(data))
    at = next((start for start in starts if start % _SMALL_SECTOR_BYTES == 0), len(data))
    while at + 4 <= len(data):
        kind, size = struct.unpack_from("<HH", data, at)
        if not kind:
            return
        yield kind, data[at + 4 : at + 4 + size]
        at += 4 + size
