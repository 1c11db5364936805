"""Running the `perdure` command: inside the test's process, as a real process, or on a terminal."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple
from unittest import mock

from perdure._cli.main import run

COMMAND = [sys.executable, "-m", "perdure"]


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """Call it with a command's words to run it in this process, which takes milliseconds."""

    def __call__(self, *words, stdin=b""):
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        handler = signal.getsignal(signal.SIGTERM)
        with (
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(_encoded(stdin)), "utf-8")),
            redirect_stdout(out),
            redirect_stderr(err),
            warnings.catch_warnings(),
        ):
            try:
                code = run([str(word) for word in words])
            except SystemExit as exit:
                code = exit.code
            finally:
                signal.signal(signal.SIGTERM, handler)
        return Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    def json(self, *words, code=0, stdin=b""):
        """The one object that the command prints with --json."""
        result = self("--json", *words, stdin=stdin)
        assert result.code == code, result
        return json.loads(result.out)

    def process(self, *words, stdin=b"", **options):
        command = [*COMMAND, *map(str, words)]
        done = subprocess.run(command, input=_encoded(stdin), capture_output=True, timeout=120, **options)
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

    def terminal(self, *words, **variables):
        """Everything that a terminal receives from the command."""
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 100))
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
        shown = b""
        with subprocess.Popen([*COMMAND, *map(str, words)], stdout=device, stderr=device, env=environment):
            os.close(device)
            with open(screen, "rb", buffering=0) as file, suppress(OSError):  # Linux ends it with an error.
                while more := file.read(65536):
                    shown += more
        return shown.decode().replace("\r\n", "\n")


def _encoded(text):
    return text.encode() if isinstance(text, str) else text
