"""Write a sample store, backups and export in today's formats: `python -m tests.formats.make NAME`.

Run it once for each release that changes a format. A released sample is never made again. The team's
backup needs PostgreSQL with pgvector on PATH.
"""

import gzip
import os
import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

import perdure
from perdure import Record
from tests.support import life
from tests.support.agents import Session
from tests.support.postgres import Postgres

# Its files' ids are their paths, so it is built in a place that says nothing about anybody's machine.
WORK = Path("/tmp/perdure-sample")
MACHINE = "laptop"
FILES = {
    "bees.md": "---\ntags: [garden]\n---\n# Bees\n\nThey make honey.\n",
    "hive.py": "def count_frames(hive):\n    return len(hive)\n",
    "old.md": "A file that was forgotten.\n",
    "work.ics": life.calendar(life.event("Inspection", "20260314T090000Z", "RRULE:FREQ=WEEKLY;COUNT=3")),
    "people.vcf": life.card("Ada Keeper", "EMAIL:ada@example.com"),
}


def before_the_snapshot(store, files):
    for name, text in FILES.items():
        (files / name).write_text(text)
    session = Session(files, WORK).exchange("Where is the key?", "Under the fern.")
    store.index(files, embed=False)
    store.remember("The hive is inspected on Mondays.", id="inspection", tags=["garden"], type="decision")
    store.remember("Never open the hive in the rain.", id="rule", golden=True)
    store.create_collection("papers", distance="l2", metadata={"owner": "Ada"}, chroma=True)
    metadata = {"int": 1, "float": 1.0, "bool": True, "list": ["a", 2], "nested": {"null": None}}
    store.put([Record("a", "Ünïcode 🐝 蜜", "papers", metadata=metadata, vector=[0.1, -0.0, 3e38])])
    store.put([Record("no text", None, "papers", vector=[1, 2, 3], written_by="ada@laptop")])
    return session


def only_in_the_journal(store, files, session):
    """One of each step that the journal has."""
    session.exchange("And the smoker?", "In the shed.")
    store.index(embed=False)
    store.remember("The hive is inspected on Saturdays.", id="inspection")
    store.remember("Feed syrup in autumn.", supersedes=store.remember("Feed syrup in summer.").id)
    store.forget(store.remember("A memory that was forgotten.", id="forgotten").id, files / "old.md")
    store.forget(store.remember("A memory that came back.", id="back").id)
    store.undo("back")
    store.put([Record("b", "dropped", "scratch")])
    store.drop_collection("scratch")


def of_a_folder(target, files):
    with perdure.open(WORK / "store") as store:
        session = before_the_snapshot(store, files)
        store.backup()
        only_in_the_journal(store, files, session)
        store.export(target / "export.jsonl")
    with tarfile.open(target / "store.tar.gz", "w:gz") as archive:
        archive.add(WORK / "store", "store", filter=anonymous)
    with perdure.open(WORK / "store") as store:
        backup = Path(store.backup(WORK / "backup.db").path)
    (target / "backup.db.gz").write_bytes(gzip.compress(backup.read_bytes(), mtime=0))


def of_a_team(target, files):
    """The same history, with an export of its own, since files' ids and authors differ there."""
    with (
        mock.patch.dict(os.environ, HOME=str(WORK), LOGNAME="ada", PERDURE_MACHINE=MACHINE),
        Postgres() as server,
        perdure.open(server.url("with_store")) as store,
    ):
        store.share("conversations", "events", "people")
        only_in_the_journal(store, files, before_the_snapshot(store, files))
        store.purge(store.remember("A memory that was purged.", id="purged").id)
        store.export(target / "team-export.jsonl")
        store.backup(target / "team-backup.zip")
    private = target / "team-backup.private.db"
    (target / f"{private.name}.gz").write_bytes(gzip.compress(private.read_bytes(), mtime=0))
    private.unlink()


def make(target):
    target.mkdir()
    for write in (of_a_folder, of_a_team):
        (files := WORK / "files").mkdir(parents=True)
        try:
            write(target, files)
        finally:
            shutil.rmtree(WORK)


def anonymous(entry):
    return (
        None
        if entry.name.startswith("store/run")
        else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
    )


if __name__ == "__main__":
    make(Path(__file__).parent / sys.argv[1])
