"""The registry of file formats: which reader takes a file, and which language its text is in.

To add a format, write a module with a reader and add a line to `_FORMATS`. Every write loads this module, so
readers are named by strings and imported on first use. That also keeps the core from importing an extension.
"""

from typing import NamedTuple

from perdure._base.limits import DOCUMENT_FILE_BYTES, MESSAGE_BYTES, TEXT_FILE_BYTES
from perdure._ingest.languages import BY_INTERPRETER, BY_NAME, GRAMMARS, OTHER_LANGUAGES


class Format(NamedTuple):
    reader: str
    """`module:function`. It takes a path and the file's bytes, and returns a `Document` for one text, a
    `ReadResult` for several records, or None to have the file read as plain text."""
    language: str = ""
    """Decides how the text is split into passages."""
    max_bytes: int = DOCUMENT_FILE_BYTES
    text_bytes: int = 0
    """Set for a text format. Its inline pictures are removed, and then it may be this large."""
    is_isolated: bool = False
    """Whether it is read in a child process, which limits its time and memory."""


_READERS = "perdure._ingest.readers"
_OFFICE = f"{_READERS}.office:read"
MAIL = Format(f"{_READERS}.mail:read_file", max_bytes=MESSAGE_BYTES)
_FORMATS = {
    "md markdown mdx mdc mdown mkd qmd rmd": Format(
        f"{_READERS}.markdown:read_file", "markdown", text_bytes=TEXT_FILE_BYTES
    ),
    "org": Format(f"{_READERS}.org:read", "org", text_bytes=TEXT_FILE_BYTES),
    # Most of a saved page or a notebook is scripts, styles and the data of plots.
    "html htm xhtml": Format(f"{_READERS}.html:read", "html", text_bytes=4 * TEXT_FILE_BYTES),
    "ipynb": Format(f"{_READERS}.notebook:read", "notebook", text_bytes=16 * TEXT_FILE_BYTES),
    "json jsonl ndjson geojson": Format(f"{_READERS}.json_text:read", "", TEXT_FILE_BYTES, TEXT_FILE_BYTES),
    "pdf": Format(f"{_READERS}.pdf:read", "pdf", is_isolated=True),
    "docx docm dotx doc odt ott rtf epub ppt pps": Format(_OFFICE, "document", is_isolated=True),
    "xlsx xlsm xltx xlsb xls ods ots": Format(_OFFICE, "sheets", is_isolated=True),
    "pptx pptm ppsx potx odp otp": Format(_OFFICE, "slides", is_isolated=True),
    "eml emlx": MAIL,
    "mht mhtml": Format(f"{_READERS}.mail:read_web_archive", "document", MESSAGE_BYTES),
    "ics ical": Format("perdure._ext.personal.ics:read"),
    "vcf vcard": Format("perdure._ext.personal.contacts:read_vcards"),
    "csv tsv": Format("perdure._ext.personal.contacts:read_table", max_bytes=TEXT_FILE_BYTES),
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
