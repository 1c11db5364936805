"""Runs a command, and turns errors into messages and exit codes."""

import functools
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
    signal.signal(signal.SIGTERM, _on_sigterm)
    warnings.simplefilter("always", perdure.Notice)
    note_once = functools.lru_cache(maxsize=1)(output.note)  # Several calls may give the same notice.
    warnings.showwarning = lambda message, *_, **__: note_once(str(message))
    wants_json = "--json" in argv[: argv.index("--") if "--" in argv else None]
    try:
        command, arguments = parsing.parse(argv)
        code = command(arguments) or 0
        sys.stdout.flush()
        return code
    except perdure.Error as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return _silence_stdout()
        return _report_error(str(error), 2 if isinstance(error, perdure.InvalidInput) else 1, wants_json)
    except KeyboardInterrupt as interrupt:
        number = signal.SIGTERM if interrupt.args else signal.SIGINT
        return _report_error(
            "Interrupted. Finished work is saved. Run the command again to continue.",
            128 + number,
            wants_json,
        )
    except BrokenPipeError:
        return _silence_stdout()
    except OSError as error:  # The store translates its own, so this is from the output or a file.
        _silence_stdout()
        return _report_error(f"{error.filename or 'The output'} cannot be used: {error.strerror}.", 1, False)


def _on_sigterm(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def _report_error(message: str, code: int, wants_json: bool) -> int:
    output.note(message)
    if wants_json:
        output.json({"error": message})
    return code


def _silence_stdout() -> int:
    """Exit quietly, as in `perdure list | head`. Otherwise Python reports an error when it flushes."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 128 + signal.SIGPIPE
