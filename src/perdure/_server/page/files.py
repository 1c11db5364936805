"""The web page's files. The auth middleware uses this on the event loop, so it imports nothing heavy."""

from pathlib import Path

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC = Path(__file__).parent / "static"
# Only these are served, so no path that a request names is ever looked up on the disk.
FILES = {"/": _STATIC / "index.html"} | {
    f"/static/{file.relative_to(_STATIC)}": file for file in _STATIC.rglob("*") if file.suffix in TYPES
}
