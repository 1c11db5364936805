"""Reads the text layer of a PDF. A form feed ends each page."""

import os
import threading
from contextlib import closing

import pypdfium2

from perdure._base import limits
from perdure._ingest.readers.document import Document, Unreadable

# PDFium is not thread-safe, even across documents. A fork waits, or its child would inherit a held lock.
_PDFIUM = threading.Lock()
os.register_at_fork(before=_PDFIUM.acquire, after_in_parent=_PDFIUM.release, after_in_child=_PDFIUM.release)

# PDFium joins a word that was hyphenated at the end of a line, and leaves a marker in place of the hyphen.
_REPLACEMENTS = str.maketrans({"\ufffe": "", "\x02": "", "\r": "", "\0": "", "\f": "\n"} | dict(
    zip("ﬀﬁﬂﬃﬄ", ("ff", "fi", "fl", "ffi", "ffl"), strict=True)
))  # fmt: skip


def read(path: str, data: bytes) -> Document:
    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(data)) as pdf:
            return _extract_text(pdf)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Unreadable("an encrypted PDF; save a copy without the password") from None
        raise Unreadable("a damaged PDF, or not a PDF") from None


def _extract_text(pdf: pypdfium2.PdfDocument) -> Document:
    pages, damaged = [], []
    characters = 0
    for number in range(len(pdf)):
        try:
            with closing(pdf[number]) as page, closing(page.get_textpage()) as layer:
                pages.append(layer.get_text_range().translate(_REPLACEMENTS).rstrip())
        except pypdfium2.PdfiumError:
            pages.append("")
            damaged.append(number + 1)
        characters += len(pages[-1]) + 2
        if characters > limits.TEXT_CHARACTERS:
            raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    if not any(pages):
        raise Unreadable("a damaged PDF" if damaged else "a PDF with no text layer; run it through OCR")
    document = Document("\f\n".join(pages), metadata={"pages": len(pages)})
    if damaged:
        document.warnings.append(f"{len(damaged)} of its pages could not be read, first page {damaged[0]}")
    try:
        document.title = pdf.get_metadata_value("Title")
    except UnicodeDecodeError:
        document.warnings.append("its title could not be read")
    return document
