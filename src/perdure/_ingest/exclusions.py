"""Decides from its name whether a file or folder is skipped. Names are compared in lower case.

Recognises the paths where programs keep credentials, history and raw tool output.
"""

import os
import re

from perdure._base import limits
from perdure._ingest import mailboxes
from perdure._ingest.formats import FORMATS, get_suffix


def _split_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These are skipped without a report, because nobody expects to find them in a search.
CLUTTER_FOLDERS = _split_words("""
    .git .hg .svn .bzr .jj _darcs node_modules bower_components __pycache__ .venv .tox .nox .cache .mypy_cache
    .pytest_cache .ruff_cache .hypothesis .ipynb_checkpoints .gradle .next .nuxt .terraform .obsidian .trash
    __macosx .stversions .stfolder .recycle .trashes .trashed $recycle.bin #recycle @recycle #snapshot
    .snapshot .snapshots .zfs @eadir .history .dropbox.cache .synologyworkingdirectory .tmp.drivedownload
    _gsdata_ .smart-env .notmuch .virtual_documents .debris .logseq .dendron.backup .seafile-data
    .syncarchive .appledouble .temporaryitems @recently-snapshot files_trashbin files_versions
""")
# Folders of old copies whose names alone are ordinary. Logseq, Resilio Sync, Scrivener and Linux make them.
_OLD_COPIES = re.compile(
    r"/(?:logseq/(?:bak|version-files)|\.sync/archive|\.trash-\d+|[^/]*\.scriv/snapshots)$"
)
_CONFLICT_COPY = re.compile(
    r"\.sync-conflict-\d{8}-|[( ]conflicted copy[ )]|_conflict-\d{8}-\d{6}"
    r"|\(sfconflict |\.conflict\d+(?:\.|$)"
)
_CLUTTER_FILES = _split_words(".git .gitignore .perdureignore .gitkeep .ds_store thumbs.db desktop.ini 4913")
_CLUTTER_PREFIXES = (".#", "~$", ".~", "._", ".goutputstream-", ".trashed-", "autorecovery save of ",
                     "dovecot.index", "dovecot.list.", "dovecot-uid", ".mbsyncstate",
                     ".uidvalidity")  # fmt: skip
_CLUTTER_SUFFIXES = ("~", "___jb_tmp___", "___jb_old___", ".swp", ".swo", ".swn", ".swx", ".kate-swp",
                     ".tmp", ".temp", ".bak", ".orig", ".rej", ".crswap", ".crdownload", ".part",
                     ".pyc", ".msf", ".wbk", ".asd", ".xlk", ".save")  # fmt: skip

SECRET_REASON = "may hold keys or passwords"
SECRET_FOLDERS = _split_words(".ssh .gnupg .aws .kube .password-store .perdure-teams")
_SECRET_FILES = _split_words("""
    .env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials .my.cnf .s3cfg .dockercfg
    .vault-token .dev.vars credentials credentials.json .credentials.json credentials.toml secrets.json
    secrets.yaml secrets.yml secrets.toml server.url .bash_history .zsh_history .sh_history fish_history
    .python_history .psql_history .mysql_history .sqlite_history .node_repl_history
""")
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_SECRET_EXTENSIONS = _split_words("env pem key p8 p12 pfx ppk jks keystore kdbx gpg tfstate tfvars")

_LOCK_FILES = _split_words("package-lock.json npm-shrinkwrap.json pnpm-lock.yaml packages.lock.json go.sum")
_GENERATED_SUFFIXES = tuple(
    _split_words(""".min.js .min.mjs .min.css .bundle.js .js.map .mjs.map .css.map
    .ts.map _pb2.py _pb2.pyi _pb2_grpc.py .pb.go .pb.cc .pb.h .g.cs .g.dart .designer.cs""")
)
_BINARY_EXTENSIONS = _split_words("""png jpg jpeg gif bmp ico icns webp tif tiff heic avif psd svg eps
    mp3 wav flac ogg m4a aac opus mp4 m4v mov avi mkv webm ttf otf woff woff2 eot
    zip gz tgz bz2 xz zst lz4 7z rar tar jar war whl egg deb rpm apk dmg iso img
    exe dll so dylib o a lib obj class pyo pyd wasm rlib node bin mo
    db db-wal db-shm db-journal sqlite sqlite3 sqlite-wal sqlite-shm sqlite3-wal sqlite3-shm duckdb
    parquet arrow feather npy npz pkl pickle h5 hdf5 onnx pt pth safetensors gguf""")
_UNSUPPORTED_EXTENSIONS = _split_words("pages numbers odg mobi azw3 one wpd")
_OUTLOOK_EXTENSIONS = _split_words("pst ost olm")
# Their reader applies the limit for text, once it has dropped the inline pictures.
_WITH_PICTURES = _split_words("txt text json rst adoc asciidoc textile wiki enex excalidraw canvas tid")
_CONTACT_WORDS = ("contact", "google", "outlook", "address")


def is_clutter(name: str) -> bool:
    name = name.lower()
    return (
        name in _CLUTTER_FILES
        or name.startswith(_CLUTTER_PREFIXES)
        or name.endswith(_CLUTTER_SUFFIXES)
        or name[0] == name[-1] == "#"
    )


def is_clutter_folder(path: str) -> bool:
    parent, name = os.path.split(path)
    return (
        name.lower() in CLUTTER_FOLDERS
        or bool(_OLD_COPIES.search(path.lower()))
        or (name == "tmp" and mailboxes.is_maildir(parent))  # It holds messages that are still arriving.
    )


# VS Code names a chat by its UUID, and opencode names a session `ses_ID`.
_CONVERSATION_FILE = re.compile(
    r"(?:(?:conversations|session-|ses_).*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.json|opencode.*\.db"
)


def is_conversation_file_name(name: str) -> bool:
    """Whether the name fits a transcript or a chat export. Those are streamed, so they have no size limit."""
    name = name.lower()
    return name.endswith((".jsonl", ".jsonl.zst", ".zip")) or bool(_CONVERSATION_FILE.fullmatch(name))


def find_file_skip_reason(path: str, size: int) -> str | None:
    """Like `find_skip_reason`, but it knows the mail that a name alone does not show."""
    name = os.path.basename(path)
    if mailboxes.is_in_maildir(path):
        return "a deleted message" if mailboxes.is_trashed(path) else find_skip_reason("message.eml", size)
    reason = find_skip_reason(name, size)
    return None if reason and not find_skip_reason(name, 0) and mailboxes.is_mbox(path) else reason


def find_skip_reason(name: str, size: int) -> str | None:
    """Return the reason to skip a file with this name and size, or None if it should be read."""
    name = name.lower()
    suffix = get_suffix(name)
    if (
        name in _SECRET_FILES
        or suffix in _SECRET_EXTENSIONS
        or name.startswith((".env.", ".env-", ".env_"))
        or (not suffix and name.startswith(_SSH_KEYS))
    ):
        return SECRET_REASON
    if suffix in ("gz", "bz2", "xz", "zst"):
        return "compressed; unpack it to have it read"
    format = FORMATS.get(suffix)
    if not format and suffix in _BINARY_EXTENSIONS:
        return "not a text file"
    if not format and suffix in _UNSUPPORTED_EXTENSIONS:
        return f".{suffix} files are not read; save it as PDF, .docx or text"
    if suffix in _OUTLOOK_EXTENSIONS:
        return f".{suffix} files are not read; export the mail as mbox or .eml"
    if _CONFLICT_COPY.search(name):
        return "a sync tool's conflict copy; merge it or rename it to have it read"
    if suffix == "lock" or name in _LOCK_FILES:
        return "a lock file"
    if name.endswith(_GENERATED_SUFFIXES):
        return "minified or generated"
    max_bytes = format.max_bytes if format else limits.TEXT_FILE_BYTES
    if suffix in _WITH_PICTURES:
        max_bytes = 8 * limits.TEXT_FILE_BYTES
    elif suffix == "csv" and any(word in name for word in _CONTACT_WORDS):
        max_bytes = limits.DOCUMENT_FILE_BYTES
    return f"larger than {max_bytes // limits.MB} MB" if size > max_bytes else None


_CLIENT_HOMES = (".claude", ".codex", ".copilot", ".cursor", ".gemini")
_CLIENT_HOME_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")
# Files that people write or check out themselves inside a client's home folder.
_USER_FILES = re.compile(r"(?:agents|commands|prompts|rules|skills|worktrees)/.*|[^/]*\.md", re.IGNORECASE)
# These patterns also match in a copy of such a folder. The group captures the project's slug.
_PROJECT_STATE = re.compile(r"/(?:\.claude/projects/|\.cursor/projects/|projects/(?=-))([^/]+)/")
_OTHER_STATE = re.compile(
    r"/(?:\.codex/(?:archived_)?sessions|\.gemini/tmp|\.copilot/session-state|GitHub\.copilot-chat|chatSessions"
    r"|opencode/storage/(?:message|part|project|session|session_diff|todo)|share/opencode/(?:log|tool-output)"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/tool-results)/"
)

CLIENT_STATE_REASON = "an agent's working file, which may hold raw tool output"


def find_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def is_hidden(path: str, below: str = "/") -> bool:
    """Whether a part of the path under `below` is hidden. macOS hides ~/Library although it has no dot."""
    library = f"{find_home()}/Library/"
    is_in_library = f"{path}/".startswith(library) and not f"{below}/".startswith(library)
    return is_in_library or "/." in path.removeprefix(below.rstrip("/"))


def is_client_state(path: str) -> bool:
    """Whether this is a coding agent's internal file. Of those, only transcripts and memories are read."""
    if _PROJECT_STATE.search(path) or _OTHER_STATE.search(path):
        return True
    home = find_home()
    folders = [f"{home}/{name}" for name in _CLIENT_HOMES]
    folders += [os.path.realpath(os.environ[name]) for name in _CLIENT_HOME_VARIABLES if os.environ.get(name)]
    return any(
        path.startswith(f"{folder}/") and not _USER_FILES.fullmatch(path[len(folder) + 1 :])
        for folder in folders
    )


def is_client_memory(path: str) -> bool:
    found = _PROJECT_STATE.search(path)
    return bool(found and re.fullmatch(r"memory/.*\.md", path[found.end() :], re.IGNORECASE))


def is_raw_client_state(path: str) -> bool:
    """Whether this is a coding agent's internal file, and not one of its memory files."""
    return is_client_state(path) and not is_client_memory(path)


def find_project_slug(path: str) -> str | None:
    """Return the slug, such as -home-ana-app, of the client's project folder that contains the path."""
    found = _PROJECT_STATE.search(path)
    return found[1] if found else None
