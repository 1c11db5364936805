"""Reads a PDF: its text layer, form values and comments. A form feed ends each page.

PDFium is not thread-safe. It runs only in the process that `isolation` starts.
"""

import ctypes
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing

import pypdfium2
from pypdfium2 import raw

from perdure._base import limits
from perdure._base.escapes import DOUBTFUL_HYPHEN
from perdure._ingest.readers import dispatch, pdf_text
from perdure._ingest.readers.document import Document, Unreadable, join_pages

_DAMAGED = "could not be read"
_SCANNED = "pictures with no text layer were not read; run it through OCR"
_UNMAPPED = "characters in a font with no Unicode map were left out; run it through OCR"
_STAMP_CHARACTERS = 100  # A scanner may add a page number or its own name as text.
_SCAN_SHARE = 0.5
_BROKEN_WORD = re.compile(rf"(?<!\w)(\w*+){pdf_text.LINE_END_HYPHEN}(?=(\w*))")
_MAX_LISTED_PAGES = 10


def read(path: str, data: bytes) -> Document:
    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            return _extract_text(pdf)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("an encrypted PDF; save a copy without the password") from None
        raise Unreadable("a damaged PDF, or not a PDF") from None


def _extract_text(pdf: pypdfium2.PdfDocument) -> Document:
    pages: list[str] = []
    problems: defaultdict[str, list[int]] = defaultdict(list)
    warnings: list[str] = []
    characters = 0
    if pdf.get_formtype() in (raw.FORMTYPE_XFA_FULL, raw.FORMTYPE_XFA_FOREGROUND):
        warnings.append("values that only its XFA form holds were not read; print it to a new PDF")
    elif pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        pdf.init_forms()
    for number in range(len(pdf)):
        try:
            with closing(pdf[number]) as page:
                text, problem = _read_page(pdf, page)
        except pypdfium2.PdfiumError:
            text, problem = "", _DAMAGED
        pages.append(text)
        if problem:
            problems[problem].append(number + 1)
        characters += len(text) + 2
        if characters > limits.TEXT_CHARACTERS:
            raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    text = _resolve_hyphens(join_pages(pages))
    if attached := "\n\n".join(filter(None, _read_attachments(pdf, warnings))):
        text += f"\n\n{attached}"
    if not text.strip():
        if _UNMAPPED in problems:
            raise Unreadable("a PDF whose fonts have no Unicode map; run it through OCR")
        raise Unreadable(
            "a damaged PDF" if _DAMAGED in problems else "a PDF with no text layer; run it through OCR"
        )
    warnings += [f"{_format_pages(numbers)}: {problem}" for problem, numbers in problems.items()]
    document = Document(text, metadata={"pages": len(pages)}, warnings=warnings)
    try:
        document.title = pdf.get_metadata_value("Title")
    except UnicodeDecodeError:
        document.warnings.append("its title could not be read")
    return document


def _read_page(pdf: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> tuple[str, str | None]:
    with closing(page.get_textpage()) as layer:
        text, is_whole = pdf_text.extract(layer)
    problem = None if is_whole else _UNMAPPED
    if is_whole and len(text) < _STAMP_CHARACTERS and _is_scan(page, has_text=bool(text)):
        problem = _SCANNED
    return "\n".join(filter(None, [text, *dict.fromkeys(_read_annotations(pdf, page))])), problem


def _is_scan(page: pypdfium2.PdfPage, has_text: bool) -> bool:
    if not has_text:  # Letters may also be drawn as outlines.
        return any(one.type != raw.FPDF_PAGEOBJ_TEXT for one in page.get_objects())
    boxes = (one.get_bounds() for one in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > _SCAN_SHARE * page.get_width() * page.get_height())


def _read_annotations(pdf: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        try:
            if raw.FPDFAnnot_GetSubtype(annotation) != raw.FPDF_ANNOT_WIDGET:
                yield _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
                continue
            name = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"T")
            value = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
            if pdf.formenv:  # A field's value may be on its parent.
                name = _read_string(raw.FPDFAnnot_GetFormFieldName, pdf.formenv, annotation) or name
                value = _read_string(raw.FPDFAnnot_GetFormFieldValue, pdf.formenv, annotation) or value
            if value not in ("", "Off"):
                yield f"{name}: {value}" if name else value
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _read_string(function: Callable[..., int], *arguments: object) -> str:
    size = function(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size + 2)
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").replace("\0", " ").split())


def _read_attachments(pdf: pypdfium2.PdfDocument, warnings: list[str]) -> Iterator[str]:
    for number in range(pdf.count_attachments()):
        try:
            attachment = pdf.get_attachment(number)
            yield dispatch.read_embedded(attachment.get_name(), bytes(attachment.get_data()), warnings)
        except (pypdfium2.PdfiumError, UnicodeDecodeError):
            warnings.append(f"its attachment {number + 1} could not be read")


def _resolve_hyphens(text: str) -> str:
    """Join a word that was broken at a line's end if the document has it whole. Else keep the hyphen."""
    if pdf_text.LINE_END_HYPHEN not in text:
        return text
    words = set(re.findall(r"\w+", text.lower()))

    def resolve(broken: re.Match[str]) -> str:
        head, tail = broken[1], broken[2]
        return head if (head + tail).lower() in words else head + DOUBTFUL_HYPHEN

    return _BROKEN_WORD.sub(resolve, text).replace(pdf_text.LINE_END_HYPHEN, DOUBTFUL_HYPHEN)


def _format_pages(numbers: list[int]) -> str:
    rest = len(numbers) - _MAX_LISTED_PAGES
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_PAGES])) + (f" and {rest:,} more" if rest > 0 else "")
    return f"pages {listed}" if len(numbers) > 1 else f"page {listed}"
