"""`perdure mcp`, `perdure daemon` and `perdure serve`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import perdure
from perdure._base.location import store_folder
from perdure._cli import output
from perdure._daemon import lifecycle, places

if TYPE_CHECKING:
    from socket import socket

    from perdure._daemon.options import Options

_PORT = 8001


def mcp_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "An agent runs this, not a person. `perdure setup` adds it to your agents' settings."


def mcp_command(arguments: Namespace) -> None:
    from perdure._daemon.relay import Relay

    folder, place = store_folder(arguments.store), None
    with suppress(FileNotFoundError):  # The working folder was deleted.
        place = os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
    with ExitStack() as stack:

        def serve_here() -> "socket":
            from perdure._server import log, mcp_server

            log.write_to(None)
            server = mcp_server.InProcess(folder, place)
            stack.callback(server.close)
            return server.connection

        Relay(folder, place, serve_here).run()


def daemon_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("start", "stop", "restart", "status"))
    parser.epilog = "Agents start it when they need it, and it exits when idle. Nothing is lost if it dies."


def daemon_command(arguments: Namespace) -> int:
    folder = store_folder(arguments.store)
    stopped = lifecycle.stop(folder) if arguments.action in ("stop", "restart") else None
    if arguments.action in ("start", "restart"):
        perdure.open(folder).close()  # What is wrong with the store is better said here than in the log.
        lifecycle.start(folder, wait=True, insist=True)
    state = _state(folder)
    if arguments.json:
        output.json(state)
    elif arguments.action == "stop" and stopped:
        output.say(f"Stopped the daemon, process {stopped}.")
    elif not state["running"]:
        output.say("The daemon is not running.")
    else:
        output.say(f"The daemon is running: process {state['pid']}, version {state['version']}.")
        for name, key in (("url", "url"), ("token", "token_file"), ("log", "log")):
            if state[key]:
                print(output.styled(f"{name:<6}", "faint"), output.one_line(state[key]))
    if state["running"] and not state["answers"]:
        output.note("It does not answer. `perdure daemon restart` replaces it.")
        return 1
    if state["running"] and state["version"] != perdure.__version__:
        output.note(f"This is version {perdure.__version__}. `perdure daemon restart` replaces it.")
    return 0


def _state(folder: str) -> dict[str, Any]:
    daemon = lifecycle.holder(folder) or {}
    return {
        "running": bool(daemon),
        "answers": bool(daemon) and lifecycle.answers(folder, timeout=2.0),
        **{name: daemon.get(name) for name in ("pid", "url", "version", "foreground")},
        "token_file": places.token(folder),
        "log": None if daemon.get("foreground") else places.log(folder),
    }


def _add_server_options(parser: ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--host", default="127.0.0.1", metavar="H", help="the address (default: 127.0.0.1)")
    add("--port", type=int, default=_PORT, help=f"default: {_PORT}")
    add("--allow-host", action="append", default=[], metavar="NAME", help="a name that clients reach it by")
    add("--no-auth", action="store_true", help="let Chroma's clients in without the token (loopback only)")
    add("--allow-reset", action="store_true", help="let Chroma's `reset` delete all of its collections")


def _options(arguments: Namespace) -> "Options":
    from perdure._daemon.options import Options

    given = Options(*(getattr(arguments, name) for name in Options._fields))
    return given._replace(allow_host=tuple(given.allow_host)).checked()


def serve_arguments(parser: ArgumentParser) -> None:
    _add_server_options(parser, "the server")
    parser.add_argument("--log", action="store_true", help="log to the store's run/daemon.log, not to stderr")
    parser.epilog = "It takes the place of the daemon, and runs until it is interrupted."


def serve_command(arguments: Namespace) -> None:
    folder, options = store_folder(arguments.store), _options(arguments)
    from perdure._server.process import run_in_foreground

    def announce(url: str) -> None:
        if arguments.json:
            output.json({"pid": os.getpid(), "url": url, "token_file": places.token(folder)})
        else:
            output.say(f"Serving at {url}. The token is in {places.token(folder)}.")
        sys.stdout.flush()

    if arguments.log:
        places.make_run(folder)
    run_in_foreground(folder, options, places.log(folder) if arguments.log else None, announce)
