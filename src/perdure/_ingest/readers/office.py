"""Chooses the reader of an office document by its content, since such files often have the wrong suffix."""

import io
import re
import zipfile
import zlib
from xml.parsers import expat

from perdure._base.decoding import decode
from perdure._ingest.formats import get_suffix
from perdure._ingest.readers import dispatch, docx, epub, html, opendocument, package, pptx
from perdure._ingest.readers.document import Document, Unreadable

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_OLD_SUFFIXES = ("doc", "dot", "xls", "rtf")


def read(path: str, data: bytes) -> Document:
    suffix = get_suffix(path)
    damaged = Unreadable(f"a damaged .{suffix} file, or not a .{suffix} file")
    if data.startswith(_OLE_SIGNATURE) and _ENCRYPTED_STREAM in data:
        raise Unreadable("encrypted; save a copy without the password")
    if data.startswith(_OLE_SIGNATURE) or re.match(rb"(?:\xef\xbb\xbf)?\s*\{\\rtf", data):
        from perdure._ingest.readers import converted

        document = converted.read(data.removeprefix(b"\xef\xbb\xbf").lstrip())
    elif suffix in _OLD_SUFFIXES and not data.startswith(b"PK"):
        document = _read_export(data)
    else:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                document = _read_package(data, archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            expat.ExpatError,
            EOFError,
            ValueError,
            LookupError,
            RuntimeError,
        ):
            raise damaged from None
    return document


def _read_export(data: bytes) -> Document:
    """The "export to Word" and "export to Excel" of many sites give HTML or text under an Office suffix."""
    if re.match(rb"(?i)(?:MIME-Version|Message-ID):", data):
        warnings: list[str] = []
        return Document(dispatch.read_embedded("page.mht", data, warnings), warnings=warnings)
    text, warnings = decode(data)
    return Document(html.to_blocks(text) if text.lstrip().startswith("<") else text, warnings=warnings)


def _read_package(data: bytes, archive: zipfile.ZipFile) -> Document:
    if epub.CONTAINER in archive.NameToInfo:
        return epub.read(archive)
    if "content.xml" in archive.NameToInfo:
        return opendocument.read(archive)
    if not (main := package.find_main_part(archive)):
        raise zipfile.BadZipFile
    if "presentation" in main:
        return pptx.read(archive, main)
    if "workbook" in main:
        from perdure._ingest.readers import converted

        return converted.read_workbook(data, archive, main)
    return docx.read(archive, main)
