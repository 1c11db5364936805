"""The outer edge, where errors become sentences and exit codes."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import perdure
from perdure._cli import output, parsing


def run(argv: Sequence[str]) -> int:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminated)
    warnings.simplefilter("always", perdure.Notice)
    warnings.showwarning = lambda message, *_, **__: output.note(str(message))
    wants_json = "--json" in argv[: argv.index("--") if "--" in argv else None]
    try:
        command, arguments = parsing.parse(argv)
        code = command(arguments) or 0
        sys.stdout.flush()
        return code
    except perdure.Error as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return _reader_left()
        return _failed(str(error), 2 if isinstance(error, perdure.InvalidInput) else 1, wants_json)
    except KeyboardInterrupt as interrupt:
        number = signal.SIGTERM if interrupt.args else signal.SIGINT
        return _failed(
            "Interrupted. What was finished is kept; run it again to go on.", 128 + number, wants_json
        )
    except BrokenPipeError:
        return _reader_left()
    except OSError as error:  # The store explains its own, so this one is from the output or a named file.
        _reader_left()
        return _failed(f"{error.filename or 'The output'} cannot be used: {error.strerror}.", 1, False)


def _terminated(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def _failed(message: str, code: int, wants_json: bool) -> int:
    output.note(message)
    if wants_json:
        output.json({"error": message})
    return code


def _reader_left() -> int:
    """End quietly, as in `perdure list | head`. Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 128 + signal.SIGPIPE
