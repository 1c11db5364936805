"""A streaming replica of a throwaway PostgreSQL server."""

import subprocess
import time
from contextlib import contextmanager

from tests.support.postgres import Postgres, programs


class Standby(Postgres):
    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def __enter__(self):
        source = ["-h", self._primary.folder, "-p", str(self._primary.port), "-U", "postgres"]
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D", self.folder / "data"]
        subprocess.run([programs() / "pg_basebackup", *source, *options], check=True, **self._as_user)
        return super().__enter__()

    def catch_up(self):
        written = "SELECT pg_current_wal_flush_lsn()"
        while not self.sql(f"SELECT pg_last_wal_replay_lsn() >= '{self._primary.sql(written)[0][0]}'")[0][0]:
            time.sleep(0.01)

    @contextmanager
    def paused(self):
        self.sql("SELECT pg_wal_replay_pause()")
        while self.sql("SELECT pg_get_wal_replay_pause_state()") != [("paused",)]:
            time.sleep(0.01)
        try:
            yield
        finally:
            self.sql("SELECT pg_wal_replay_resume()")
