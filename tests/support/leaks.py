"""Looking for a word in every byte of a store, its backups and a team's database."""

import re
import subprocess
import zipfile
from pathlib import Path

from perdure._base.location import is_team_folder, list_servers


def read_files(folder):
    """The bytes of each file below a folder, with archives unpacked.

    A child process reads them, because closing a database's file would drop this process's locks on it.
    """
    found = {}
    for path in Path(folder).rglob("*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                found[str(path)] = b"".join(map(archive.read, archive.namelist()))
        elif path.is_file() and path.stat().st_size:
            found[str(path)] = subprocess.run(["cat", path], capture_output=True).stdout
    return found


def read_database(url):
    """The bytes of each of a team's tables."""
    import psycopg

    found = {}
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'perdure'").fetchall()
        for (table,) in tables:
            with connection.cursor().copy(f"COPY perdure.{table} TO STDOUT (FORMAT binary)") as rows:
                found[f"table {table}"] = b"".join(map(bytes, rows))
    return found


def log_statements(postgres, url):
    """From now on the server's log gets each statement in this database, with its parameters."""
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET log_statement = 'all'")


def read_server(postgres, url):
    """A server's log, its WAL and the files of one database. The log shows binary parameters in hex."""
    postgres.sql("CHECKPOINT")
    [(oid,)] = postgres.sql("SELECT oid FROM pg_database WHERE datname = current_database()", url)
    data, log = postgres.folder / "data", (postgres.folder / "log").read_bytes()
    paths = [*(data / "base" / str(oid)).iterdir(), *(data / "pg_wal").glob("0*")]
    decoded = b" ".join(bytes.fromhex(one.decode()) for one in re.findall(rb"\\x((?:[0-9a-f]{2})+)", log))
    return {"log": log + decoded} | {str(path): path.read_bytes() for path in paths}


def read_store(location):
    return read_files(location) | (
        read_database(list_servers(location)[0].url) if is_team_folder(location) else {}
    )


def find(word, contents):
    """The names of the files and tables that hold the word."""
    return sorted(name for name, data in contents.items() if word.encode() in data)
