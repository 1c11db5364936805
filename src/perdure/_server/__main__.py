"""The background daemon, as `_daemon.lifecycle` spawns it: with the store's folder, and the start lock."""

import os
import sys

from perdure._daemon.lifecycle import START_LOCK_DESCRIPTOR


def main() -> int:
    # Close inherited pipes: their readers wait until every copy is closed.
    os.closerange(START_LOCK_DESCRIPTOR + 1, max(map(int, os.listdir("/dev/fd"))) + 1)
    os.set_inheritable(START_LOCK_DESCRIPTOR, False)
    from perdure._server.process import run_in_background

    if not os.fstat(START_LOCK_DESCRIPTOR).st_nlink:
        return 0  # The store was deleted meanwhile, and opening it would make a new one.
    return run_in_background(sys.argv[1], _report_ready)


def _report_ready() -> None:
    os.ftruncate(START_LOCK_DESCRIPTOR, 0)
    os.close(START_LOCK_DESCRIPTOR)


if __name__ == "__main__":
    os._exit(main())  # A thread may still be stuck in a download, and Python would wait for some.
