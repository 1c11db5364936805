"""A throwaway PostgreSQL server on loopback, and the list of the tests that run on it as on a folder."""

import functools
import glob
import itertools
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

import perdure

PASSWORD = "s3cret-Horse"
_MEMORY = "/dev/shm"

# Each module's tests run on both back ends, but for those named. These look inside a folder store, expect
# a file's id to be its path or a record to have no author, or are slow and never reach the back end.
ON_BOTH = {
    "code/test_symbols": (
        "test_symbols_come_back_from_the_journal_and_go_with_a_purge",
        "test_the_commands_and_the_routes",
        "test_the_tool_keeps_its_budget",
    ),
    "files/test_mail": (),
    "core/test_sessions": (),
    "files/test_found_words": ("test_a_note_is_dated_by_its_name_or_folders",),
    "agents/test_hook": ("test_secrets_reach_no_file_of_the_store",),
    "chroma/test_routes": ("test_a_server_indexes_collections_before_they_are_queried",),
    "mcp/test_tools": ("test_get_says_who_wrote_a_record_where_that_is_known",),
    "page/test_routes": ("test_ui_opens_a_browser_or_prints_the_link_and_the_pulse_keeps_the_daemon",),
    "search/test_search": (
        "test_a_cut_download_costs_only_meaning_and_heals_by_itself",
        "test_a_question_that_shares_no_word_with_its_answer",
        "test_once_the_model_is_here_nothing_leaves_the_machine",
        "test_without_its_model_a_store_works_by_keyword_and_says_so",
    ),
    "code/test_checkouts": (
        "test_get_gives_the_own_file_as_it_is_now",
        "test_the_daemon_finishes_a_worktree_and_drops_it_when_it_is_removed",
    ),
    "code/test_commits": (
        "test_a_team_gets_no_commits_of_local_branches",
        "test_a_long_log_is_read_in_steps_up_to_a_stated_limit",
        "test_a_repository_does_not_get_to_run_programs",
        "test_the_daemon_notices_a_commit_that_changes_no_file",
    ),
    "search/test_words": (),
    "core/test_against_a_dict": (),
    "knowledge/test_agenda": (),
    "core/test_conversations": (),
    "files/test_indexing": (
        "test_a_file_that_was_only_searched_is_kept_up_to_date",
        "test_a_search_of_a_big_folder_starts_with_the_likeliest_file_and_counts_the_rest",
        "test_remember_does_not_overwrite_an_indexed_file",
    ),
    "core/test_nearest": (
        "test_a_large_index_follows_another_process_through_edits_and_mass_deletion",
        "test_vectors_unlike_the_first_ones_are_found",
    ),
    "knowledge/test_people": (),
    "core/test_records": (
        "test_a_bad_search_gives_a_clear_error",
        "test_one_bad_record_gives_a_clear_error_and_none_is_stored",
    ),
    "moving/test_transfer": ("test_an_export_imported_twice_exports_the_same_bytes",),
    "memory/test_contradictions": (),
    "memory/test_learning": (
        "test_a_purge_of_the_session_erases_it",
        "test_a_team_gets_it_only_with_conversations",
    ),
    "memory/test_trust": (),
    "privacy/test_agents": (
        "test_an_agent_does_not_get_a_hidden_file_that_a_person_searched",
        "test_a_hit_that_starts_inside_a_secret_is_masked",
    ),
    "privacy/test_capture": (),
    "privacy/test_forgotten": (),
    "privacy/test_projects": (),
    "privacy/test_random_use": (),
}


@functools.cache
def programs():
    """The folder of a PostgreSQL that has pgvector, if there is one."""
    folders = [*os.get_exec_path(), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    for folder in map(Path, folders):
        if (folder / "initdb").exists() and (folder / "pg_config").exists():
            asked = subprocess.run([folder / "pg_config", "--sharedir"], capture_output=True, text=True)
            if Path(asked.stdout.strip(), "extension", "vector.control").exists():
                return folder
    return None


class Postgres:
    """The role `team` owns each database and has no other rights, as docs/teams.md sets it up."""

    def __init__(self, kept=None, **settings):
        """`kept` is a folder for data that outlives the server."""
        self._settings = {"shared_buffers": "32MB", "listen_addresses": "127.0.0.1"} | settings
        self._names = (f"db{os.getpid()}_{number}" for number in itertools.count())
        # Dropping a database syncs everything, which costs nothing in memory.
        in_memory = os.path.isdir(_MEMORY) and shutil.disk_usage(_MEMORY).free > 2**30
        self.folder = Path(
            kept or tempfile.mkdtemp(prefix="perdure-postgres-", dir=_MEMORY if in_memory else None)
        )
        self.folder.mkdir(0o700, exist_ok=True)
        self._is_kept = bool(kept)
        self._as_user = {"cwd": "/"}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self._as_user |= {"user": "nobody", "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._process = None

    def __enter__(self):
        if (self.folder / "data").exists():
            self.start()
            return self
        options = ["-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "--auth-local=trust"]
        command = [programs() / "initdb", *options, "--auth-host=scram-sha-256", self.folder / "data"]
        try:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_user)
            self.start()
            self.sql(f"CREATE ROLE team LOGIN PASSWORD '{PASSWORD}'")
            self.sql("CREATE DATABASE with_store OWNER team")
            self.sql("CREATE EXTENSION vector", "with_store")
            with mock.patch.dict(os.environ, HOME=str(self.folder)):
                perdure.open(self.url("with_store")).close()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.send_signal(signal.SIGINT if self._is_kept else signal.SIGQUIT)
            self._process.wait()
        if not self._is_kept:
            shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [
            programs() / "postgres",
            "-D",
            self.folder / "data",
            "-k",
            self.folder,
            "-p",
            str(self.port),
        ]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen([*command, *settings], stdout=log, stderr=log, **self._as_user)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                self.sql("SELECT")
                return
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {(self.folder / 'log').read_text()}")

    def kill(self):
        """SIGKILL for the server and each of its processes, which leaves it to recover from its WAL."""
        self._process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self._process.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        self._process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def url(self, database, role="team", password=PASSWORD, port=None):
        return f"postgresql://{role}:{password}@127.0.0.1:{port or self.port}/{database}"

    def sql(self, statement, database="postgres"):
        """As the superuser, in a database or in that of a URL. Return the rows, if there are any."""
        import psycopg

        place = {"host": str(self.folder), "port": self.port, "dbname": database.rpartition("/")[2]}
        with psycopg.connect(user="postgres", autocommit=True, **place) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.rownumber is not None else None

    @contextmanager
    def login(self, name, options="", password=PASSWORD):
        """A role belongs to the whole server, so later tests would meet one that was left."""
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{password}' {options}")
        try:
            yield
        finally:
            self.sql(f"DROP ROLE {name}")

    @contextmanager
    def database(self, template="with_store"):
        name = next(self._names)
        self.sql(f"CREATE DATABASE {name} OWNER team TEMPLATE {template}")
        try:
            yield self.url(name)
        finally:
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")


class Pooler:
    """PgBouncer in transaction mode. It takes its server connections in turn, so none stays with a client."""

    def __init__(self, server, *logins, min_pool_size=3):
        self._server, self._process = server, None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._files = server.folder / f"pooler-{self.port}"
        self._files.with_suffix(".users").write_text(
            "".join(f'"{n}" "{PASSWORD}"\n' for n in ("team", *logins))
        )
        self._files.with_suffix(".ini").write_text(f"""[databases]
* = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {self._files.with_suffix(".users")}
pool_mode = transaction
default_pool_size = 6
min_pool_size = {min_pool_size}
server_round_robin = 1
""")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with open(self._files.with_suffix(".log"), "ab") as log:
            command = [pooler_program(), self._files.with_suffix(".ini")]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._server._as_user)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(f"PgBouncer did not start: {self._files.with_suffix('.log').read_text()}")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def route(self, url):
        return url.replace(f":{self._server.port}/", f":{self.port}/")


def pooler_program():
    return shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class Relay:
    """A loopback port that passes connections on to a server, and cuts them when told to."""

    def __init__(self, url, delay=0.0):
        """`delay` is the seconds that it adds to a round trip."""
        self._delay = delay
        port = re.search(r":(\d+)/", url)[1]
        self._server = ("127.0.0.1", int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self.cut_before = None
        """Bytes that are not passed on, from either side: the connection ends there instead, once."""
        self.refuses = False
        self.answers = 0
        self._ends = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refuses:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._server)
                except OSError:
                    client.close()
                    continue
                self._ends += [client, server]
                for ends in ((client, server, False), (server, client, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, is_reply):
        with suppress(OSError):
            for data in self._receive(source):
                if self.cut_before and self.cut_before in data:
                    self.cut_before = None
                    break
                self.answers += data.count(b"Z\0\0\0\5") if is_reply else 0
                target.sendall(data)
        _cut(source, target)

    def _receive(self, source):
        chunks = iter(lambda: source.recv(1 << 16), b"")
        if not self._delay:
            yield from chunks
            return
        on_the_way = queue.SimpleQueue()

        def read():
            with suppress(OSError):
                for data in chunks:
                    on_the_way.put((time.monotonic() + self._delay / 2, data))
            on_the_way.put(None)

        threading.Thread(target=read, daemon=True).start()
        for due, data in iter(on_the_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            yield data

    def cut(self):
        _cut(*self._ends)

    def close(self):
        _cut(self._listener, *self._ends)
        for end in (self._listener, *self._ends):
            end.close()


def _cut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
