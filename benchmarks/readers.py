"""Measures how many of a document's words perdure's readers keep, against another extractor.

    python benchmarks/readers.py FOLDER...

Give it folders of real documents, such as the tests in the source archives of python-docx, python-pptx and
odfpy. The reference is anydoc, or PDFium's plain text for a PDF. Formats that perdure itself reads with
anydoc are left out.
"""

import re
import sys
import unicodedata
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import anydoc
import pypdfium2

from perdure._base.escapes import reveal_words
from perdure._ingest.readers.registry import Unreadable, read

SUFFIXES = (".docx", ".pptx", ".odt", ".odp", ".ods", ".epub", ".pdf")


def list_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", unicodedata.normalize("NFKC", text).casefold()))


def read_reference(path: Path) -> str:
    if path.suffix == ".pdf":
        pages = (page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path))
        return "\n".join(pages).replace("\ufffe", "")
    return re.sub(r"\]\([^)]*\)|<[^>]*>|[*~]", "", anydoc.to_markdown(path))


def main() -> None:
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for path in sorted(one for top in sys.argv[1:] for one in Path(top).rglob("*") if one.suffix in SUFFIXES):
        try:
            expected = list_words(read_reference(path))
        except (anydoc.ConvertError, pypdfium2.PdfiumError):
            continue
        try:
            found = list_words(reveal_words(read(str(path)).records[0].text or ""))
        except Unreadable:
            found = set()
        half = "held-out" if zlib.crc32(path.name.encode()) % 2 else "tuning"
        totals[half, path.suffix].update(
            files=1, words=len(expected), kept=len(expected & found), more=len(found - expected)
        )
        if half == "tuning" and expected - found:
            print(f"{path.name} lacks {sorted(expected - found)[:10]}")
    for (half, suffix), counts in sorted(totals.items()):
        print(half, suffix, dict(counts))


if __name__ == "__main__":
    main()
