"""The registry of file formats: which reader takes a file, and which language its text is in.

To add a format, write a module with a reader and add a line to `_FORMATS`. Every write loads this module, so
readers are named by strings and imported on first use. That also keeps the core from importing an extension.
"""

from typing import NamedTuple

from perdure._base.limits import DOCUMENT_FILE_BYTES, TEXT_FILE_BYTES
from perdure._ingest.languages import BY_INTERPRETER, BY_NAME, GRAMMARS, OTHER_LANGUAGES


class Format(NamedTuple):
    reader: str
    """`module:function`. It takes a path and the file's bytes, and returns a `Document` for one text, a
    `ReadResult` for several records, or None to have the file read as plain text."""
    language: str = ""
    """Decides how the text is split into passages."""
    max_bytes: int = TEXT_FILE_BYTES


_FORMATS = {
    "md markdown mdx mdc mdown mkd qmd rmd": Format("perdure._ingest.readers.markdown:read_file", "markdown"),
    "html htm xhtml": Format("perdure._ingest.readers.html:read", "html"),
    "pdf": Format("perdure._ingest.readers.pdf:read", "pdf", DOCUMENT_FILE_BYTES),
    "docx": Format("perdure._ingest.readers.docx:read", "docx", DOCUMENT_FILE_BYTES),
    # Calendars and address books can cover decades and contain pictures.
    "ics ical": Format("perdure._ext.personal.ics:read", max_bytes=DOCUMENT_FILE_BYTES),
    "vcf vcard": Format("perdure._ext.personal.contacts:read_vcards", max_bytes=DOCUMENT_FILE_BYTES),
    "csv tsv": Format("perdure._ext.personal.contacts:read_table"),
}
FORMATS = {suffix: format for suffixes, format in _FORMATS.items() for suffix in suffixes.split()}

_BY_SUFFIX = {
    **{
        suffix: name for name, suffixes in (GRAMMARS | OTHER_LANGUAGES).items() for suffix in suffixes.split()
    },
    **{suffix: format.language for suffix, format in FORMATS.items() if format.language},
}


def get_suffix(path: str) -> str:
    """Return the last suffix, in lower case and without its dot."""
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def detect_language(path: str, text: str = "") -> str:
    """Return a key of GRAMMARS, "code" for other code, the name of a document format, or "text"."""
    if known := BY_NAME.get(path.rpartition("/")[2].lower()) or _BY_SUFFIX.get(get_suffix(path)):
        return known
    if not text.startswith("#!"):
        return "text"
    for word in text[2:200].partition("\n")[0].split():
        if known := BY_INTERPRETER.get(word.rpartition("/")[2].rstrip("0123456789.")):
            return known
    return "code"


def is_code(name: str) -> bool:
    return name == "code" or name in GRAMMARS
