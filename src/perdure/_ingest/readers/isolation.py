"""Runs parsers of binary formats in a child process, so that a crash or an endless loop costs one file.

One child serves the files of a scan in turn, and exits when it has been idle or its parent is gone.
"""

import atexit
import os
import pkgutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from perdure._base import limits
from perdure._ingest.readers.document import Document, Unreadable

_IDLE_SECONDS = 10
_WAIT_FACTOR = 10  # On a busy machine, a second of processor time takes several by the clock.


class _Child:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as this; this.serve({theirs.fileno()})"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def call(self, reader: str, path: str, data: bytes) -> Document | tuple[str, bool] | None:
        """Return the document, or the arguments of Unreadable, or None if the child has ended."""
        try:
            self._connection.send((reader, path, data, limits.PARSER_CPU_SECONDS))
            if not self._connection.poll(limits.PARSER_CPU_SECONDS * _WAIT_FACTOR + _IDLE_SECONDS):
                raise Unreadable("its parser did not answer; the next `perdure index` tries again", True)
            answer: Document | tuple[str, bool] = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.wait()
            return None
        return answer

    def stop(self) -> int:
        self._connection.close()
        self._process.kill()
        return self._process.wait()


_lock = threading.Lock()
_child: _Child | None = None
_is_child = False


def run(reader: str, path: str, data: bytes) -> Document:
    """Call a reader, given as `module:function`, within the limits of time and memory."""
    global _child
    if _is_child:  # A document inside a document shares its limits.
        document: Document = pkgutil.resolve_name(reader)(path, data)
        return document
    with _lock:
        while True:
            is_new = _child is None
            _child = _child or _Child()
            try:
                answer = _child.call(reader, path, data)
            except BaseException:
                stop()
                raise
            if isinstance(answer, Document):
                return answer
            if answer:
                raise Unreadable(*answer)
            status = stop()
            # An older child may have ended for being idle, or because of an earlier file.
            if is_new or status == -signal.SIGPROF:
                raise _explain(status)


def _explain(status: int) -> Unreadable:
    if status == -signal.SIGPROF:
        return Unreadable(f"takes more than {limits.PARSER_CPU_SECONDS:g} seconds to read")
    if -status in (
        signal.SIGSEGV,
        signal.SIGBUS,
        signal.SIGABRT,
        signal.SIGILL,
        signal.SIGTRAP,
        signal.SIGFPE,
    ):
        return Unreadable("its parser crashed: it is damaged, or needs too much memory")
    return Unreadable(f"its parser stopped with status {status}; the next `perdure index` tries again", True)


@atexit.register
def stop() -> int:
    global _child
    child, _child = _child, None
    return child.stop() if child else 0


def _forget_parents_child() -> None:
    global _child, _lock
    _child, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_child)


def serve(descriptor: int) -> None:
    """The child's main loop."""
    import resource

    global _is_child
    _is_child = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the document.
    with suppress(ValueError, OSError):  # A lower limit may be set already, and macOS has none.
        resource.setrlimit(resource.RLIMIT_DATA, (limits.PARSER_MEMORY_BYTES,) * 2)
    connection = Connection(descriptor)
    with suppress(EOFError):
        while connection.poll(_IDLE_SECONDS):
            connection.send(_answer(*connection.recv()))


def _answer(reader: str, path: str, data: bytes, seconds: float) -> Document | tuple[str, bool]:
    signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process, even inside native code.
    try:
        document = run(reader, path, data)
        if len(document.text) > limits.TEXT_CHARACTERS:
            raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    except Unreadable as problem:
        return str(problem), problem.temporary
    except MemoryError:
        return f"needs more than {limits.PARSER_MEMORY_BYTES // limits.MB:,} MB of memory to read", False
    except BaseException as error:  # noqa: BLE001 (A panic in Rust is not an Exception.)
        return f"cannot be read ({ascii(error)[:200]})", isinstance(error, ImportError | KeyboardInterrupt)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return document
