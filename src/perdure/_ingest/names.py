"""What a name alone says about a file or folder. Every comparison is in lower case."""

from perdure._base import limits


def _each(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Passed over in silence: nobody expects to find these.
CLUTTER_FOLDERS = _each(""".git .hg .svn .bzr .jj _darcs node_modules bower_components __pycache__ .venv .tox
    .nox .cache .mypy_cache .pytest_cache .ruff_cache .hypothesis .ipynb_checkpoints .gradle .next .nuxt
    .terraform .obsidian .trash __macosx""")
_CLUTTER_FILES = _each(".git .gitignore .perdureignore .gitkeep .ds_store thumbs.db desktop.ini 4913")
_CLUTTER_STARTS = (".#", "~$", ".~", "._", ".goutputstream-")
_CLUTTER_ENDS = ("~", "___jb_tmp___", "___jb_old___", ".swp", ".swo", ".swn", ".swx", ".kate-swp", ".tmp",
                 ".temp", ".bak", ".orig", ".rej", ".crswap", ".crdownload", ".part", ".pyc")  # fmt: skip

SECRET = "may hold keys or passwords"
SECRET_FOLDERS = _each(".ssh .gnupg .aws .kube .password-store .perdure-teams")
_SECRET_FILES = _each(""".env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials .my.cnf
    .s3cfg .dockercfg .vault-token .dev.vars credentials credentials.json .credentials.json credentials.toml
    secrets.json secrets.yaml secrets.yml secrets.toml server.url .bash_history .zsh_history .sh_history
    fish_history .python_history .psql_history .mysql_history .sqlite_history .node_repl_history""")
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_SECRET_EXTENSIONS = _each("env pem key p8 p12 pfx ppk jks keystore kdbx gpg tfstate tfvars")

_LOCK_FILES = _each("package-lock.json npm-shrinkwrap.json pnpm-lock.yaml packages.lock.json go.sum")
_GENERATED_ENDS = (".min.js", ".min.mjs", ".min.css", ".bundle.js", ".js.map", ".mjs.map", ".css.map",
                   ".ts.map", "_pb2.py", "_pb2.pyi", "_pb2_grpc.py", ".pb.go", ".pb.cc", ".pb.h", ".g.cs",
                   ".g.dart", ".designer.cs")  # fmt: skip
_BINARY_EXTENSIONS = _each("""png jpg jpeg gif bmp ico icns webp tif tiff heic avif psd svg eps
    mp3 wav flac ogg m4a aac opus mp4 m4v mov avi mkv webm ttf otf woff woff2 eot
    zip gz tgz bz2 xz zst lz4 7z rar tar jar war whl egg deb rpm apk dmg iso img
    exe dll so dylib o a lib obj class pyo pyd wasm rlib node bin mo
    db db-wal db-shm db-journal sqlite sqlite3 sqlite-wal sqlite-shm sqlite3-wal sqlite3-shm duckdb
    parquet arrow feather npy npz pkl pickle h5 hdf5 onnx pt pth safetensors gguf""")
_UNREAD_DOCUMENTS = _each("doc xls xlsx ppt pptx odt ods odp rtf epub pages numbers")
# Calendars and address books run to decades, and hold pictures too.
_DOCUMENTS = _each("pdf docx ics ical vcf vcard")
_CONTACT_WORDS = ("contact", "google", "outlook", "address")


def extension(path: str) -> str:
    """The last extension, in lower case and without its dot."""
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending.lower() if dot else ""


def is_clutter(name: str) -> bool:
    name = name.lower()
    return (
        name in _CLUTTER_FILES
        or name.startswith(_CLUTTER_STARTS)
        or name.endswith(_CLUTTER_ENDS)
        or name[0] == name[-1] == "#"
    )


def may_hold_conversations(name: str) -> bool:
    """Whether it is named like a transcript or a chat service's export. Those are streamed, at any size."""
    name = name.lower()
    return name.endswith((".jsonl", ".jsonl.zst", ".zip")) or (
        name.startswith(("conversations", "session-")) and name.endswith(".json")
    )


def refusal(name: str, size: int) -> str | None:
    """Why a file of this name and size is not worth opening, if it is not."""
    name = name.lower()
    ending = extension(name)
    if (
        name in _SECRET_FILES
        or ending in _SECRET_EXTENSIONS
        or name.startswith((".env.", ".env-", ".env_"))
        or (not ending and name.startswith(_SSH_KEYS))
    ):
        return SECRET
    if ending in ("gz", "bz2", "xz", "zst"):
        return "compressed; unpack it to have it read"
    if ending in _BINARY_EXTENSIONS:
        return "not a text file"
    if ending in _UNREAD_DOCUMENTS:
        return f".{ending} files are not read; save it as PDF, .docx or text"
    if ending == "lock" or name in _LOCK_FILES:
        return "a lock file"
    if name.endswith(_GENERATED_ENDS):
        return "minified or generated"
    is_large = ending in _DOCUMENTS or (ending == "csv" and any(word in name for word in _CONTACT_WORDS))
    most = limits.DOCUMENT_FILE_BYTES if is_large else limits.TEXT_FILE_BYTES
    return f"larger than {most // limits.MB} MB" if size > most else None
