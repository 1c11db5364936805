"""Ways to damage a file, and a store with a history to damage."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import perdure

PAGE = 8192


def overwrite(path, offset, data):
    """Through another process: closing a database here would drop this one's locks on it."""
    program = "import os, sys; os.pwrite(os.open(sys.argv[1], 1), sys.stdin.buffer.read(), int(sys.argv[2]))"
    subprocess.run([sys.executable, "-S", "-c", program, path, str(offset)], input=data, check=True)


def _rewrite(change):
    def harm(path, chance):
        data = bytearray(Path(path).read_bytes())
        change(data, chance)
        Path(path).write_bytes(data)

    return harm


def _one_letter(data, chance):
    places = [at for at in range(len(data)) if data.startswith(b"balance", at)] or range(len(data))
    data[chance.choice(places)] ^= 1


def _garbage(data, chance):
    start = chance.randrange(len(data))
    data[start : start + 3000] = chance.randbytes(len(data[start : start + 3000]))


def _wiped_page(data, chance):
    start = chance.choice([at for at in range(0, len(data), PAGE) if any(data[at : at + PAGE])])
    data[start : start + PAGE] = bytes(len(data[start : start + PAGE]))


HARMS = {
    "deleted": lambda path, chance: os.unlink(path),
    "emptied": lambda path, chance: os.truncate(path, 0),
    "cut": lambda path, chance: os.truncate(path, chance.randrange(os.path.getsize(path))),
    "header": _rewrite(lambda data, chance: data.__setitem__(slice(0, 100), chance.randbytes(100))),
    "garbage": _rewrite(_garbage),
    "wiped page": _rewrite(_wiped_page),
    "one letter": _rewrite(_one_letter),
}


def live(store, era, count=20):
    """Writes of every sort, with values long enough to spill over pages."""
    store.put(
        perdure.Record(
            f"{era}-{n}",
            f"The balance is {n}. " * (1 + 900 * (n == 3)),
            "bank",
            vector=[n, 1],
            metadata={"n": n},
        )
        for n in range(count)
    )
    store.put([perdure.Record(f"{era}-wide", collection="wide", vector=[0.5] * 3000)])
    store.remember(f"The balance of {era} was wrong.", id=f"{era}-memory", tags=["money"])
    store.remember(f"The balance of {era} is right.", id=f"{era}-memory")
    store.forget(f"{era}-1")


def exported(store):
    file = io.BytesIO()
    store.export(file)
    header, _, records = file.getvalue().partition(b"\n")
    return json.dumps(json.loads(header)["collections"]).encode() + b"\n" + records


def answers(folder):
    with perdure.open(folder) as store:
        found = store.search("balance", 1000, "keyword")
        near = store.nearest([1, 2], 1000, "bank", where={"n": {"$gte": 2}})
        return exported(store), sorted((hit.id, hit.text) for hit in found), sorted(hit.id for hit in near)


def crash(store):
    """Close a store as a killed process does, without a checkpoint."""
    store._storage._pool.close()
