"""`perdure mcp`, `perdure daemon` and `perdure serve`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import perdure
from perdure._base.location import store_folder
from perdure._cli import output
from perdure._daemon import lifecycle, paths

if TYPE_CHECKING:
    from socket import socket

    from perdure._daemon.login import Service
    from perdure._daemon.network import Options

_PORT = 8001
_SHOWN = {"health": "health", "url": "url", "token": "token_file", "log": "log", "service": "service"}


def mcp_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
An agent runs this, not a person. `perdure setup` adds it to your agents' settings.

examples:
  perdure mcp --store ~/.perdure"""


def mcp_command(arguments: Namespace) -> None:
    from perdure._daemon.relay import Relay

    if sys.stdin.isatty():
        output.note("Waiting for an agent. `perdure setup` has your agents run this. Ctrl-D ends it.")
    folder, working_folder = store_folder(arguments.store), None
    with suppress(FileNotFoundError):  # The working folder was deleted.
        working_folder = os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
    with ExitStack() as stack:

        def serve_here() -> "socket":
            from perdure._server import log
            from perdure._server.mcp import server as mcp_server

            log.write_to(None)
            server = mcp_server.InProcess(folder, working_folder)
            stack.callback(server.close)
            return server.connection

        Relay(folder, working_folder, serve_here).run()


def daemon_arguments(parser: ArgumentParser) -> None:
    actions = ("start", "stop", "restart", "status", "install", "uninstall")
    help = f"{', '.join(actions)} (default: status)"
    parser.add_argument("action", nargs="?", choices=actions, default="status", metavar="ACTION", help=help)
    _add_server_options(parser, "for install, which runs `serve` at every login")
    parser.epilog = """\
Agents start it when they need it, and it exits when idle. Nothing is lost if it dies.

examples:
  perdure daemon status
  perdure daemon restart
  perdure daemon install --port 8001"""


def daemon_command(arguments: Namespace) -> int:
    from perdure._daemon.login import make_service
    from perdure._daemon.network import Options

    service, options = make_service(store_folder(arguments.store)), _parse_options(arguments)
    if arguments.action != "install" and options != Options(port=_PORT):
        raise perdure.InvalidInput("These flags are for `perdure daemon install` and `perdure serve`.")
    done = _run_action(arguments.action, service, options)
    state = _read_state(service)
    if arguments.json:
        output.json(state)
    elif done:
        output.say(done)
    elif not state["running"]:
        hint = " It is installed: `perdure daemon start` starts it." if state["service"] else ""
        output.say(f"The daemon is not running.{hint}")
    else:
        output.say(f"The daemon is running: process {state['pid']}, version {state['version']}.")
        for name, key in _SHOWN.items():
            if state[key]:
                print(output.colorize(f"{name:<8}", "faint"), output.escape_line(state[key]))
    if state["running"] and not state["answers"]:
        output.note("It does not answer. `perdure daemon restart` replaces it.")
        return 1
    if state["health"] == "unhealthy":
        output.note("It cannot read the store. `perdure check` says why.")
        return 1
    if state["running"] and state["version"] != perdure.__version__:
        output.note(f"This is version {perdure.__version__}. `perdure daemon restart` replaces it.")
    return 0


def _run_action(action: str, service: "Service", options: "Options") -> str | None:
    """Return a message, or None to show the daemon's state. An installed service acts as the daemon."""
    folder = service.folder
    if action == "uninstall":
        return (
            f"Removed {service.path}." if service.uninstall() else "No service is installed for this store."
        )
    if action in ("stop", "restart"):
        daemon = lifecycle.find_daemon(folder)
        if action == "restart" and daemon and daemon["foreground"] and not service.is_installed:
            raise perdure.NotAllowed(
                f"Process {daemon['pid']} is a `perdure serve` with its own port and flags. "
                "Restart it where it was started."
            )
        if service.is_installed:
            service.stop()
        pid = lifecycle.stop(folder) or (daemon and daemon["pid"])
        if action == "stop" and pid:
            return f"Stopped the daemon, process {pid}."
    if action in ("start", "restart", "install"):
        perdure.open(folder).close()  # Report a problem with the store here, and not only in the log.
        if action == "install":
            from perdure._agents.clients import make_launcher

            launcher = make_launcher(folder)
            service.install(launcher.program, options)
            if launcher.is_temporary():
                output.note(f"{launcher.program[0]} is in a temporary folder. Install it elsewhere.")
        elif service.is_installed:
            service.start()
        else:
            lifecycle.start(folder, wait=True, force=True)
    return None


def _read_state(service: "Service") -> dict[str, Any]:
    from perdure._daemon import network

    folder = service.folder
    daemon = lifecycle.find_daemon(folder) or {}
    answers = bool(daemon) and lifecycle.is_responding(folder, timeout=2.0)
    return {
        "running": bool(daemon),
        "answers": answers,
        "health": network.check_health(daemon["url"]) if answers else None,
        **{name: daemon.get(name) for name in ("pid", "url", "version", "foreground")},
        "token_file": paths.token(folder),
        "log": None if daemon.get("foreground") and not service.is_installed else paths.log(folder),
        "service": service.path if service.is_installed else None,
    }


def _add_server_options(parser: ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--host", default="127.0.0.1", metavar="H", help="the address (default: 127.0.0.1)")
    add("--port", type=int, default=_PORT, metavar="N", help=f"the port (default: {_PORT})")
    add("--allow-host", action="append", default=[], metavar="NAME", help="also accept this Host header")
    add("--no-auth", action="store_true", help="accept Chroma clients without the token (loopback only)")
    add("--allow-reset", action="store_true", help="let Chroma's `reset` delete all of its collections")


def _parse_options(arguments: Namespace) -> "Options":
    from perdure._daemon.network import Options

    given = Options(*(getattr(arguments, name) for name in Options._fields))
    return given._replace(allow_host=tuple(given.allow_host)).validate()


def serve_arguments(parser: ArgumentParser) -> None:
    _add_server_options(parser, "the server")
    parser.add_argument("--log", action="store_true", help="log to the store's run/daemon.log, not to stderr")
    parser.epilog = """\
It replaces the daemon, and runs until it is interrupted.

examples:
  perdure serve
  perdure serve --port 8000 --no-auth"""


def serve_command(arguments: Namespace) -> None:
    folder, options = store_folder(arguments.store), _parse_options(arguments)
    from perdure._server.process import run_in_foreground

    def announce(url: str) -> None:
        if arguments.json:
            output.json({"pid": os.getpid(), "url": url, "token_file": paths.token(folder)})
        else:
            output.say(f"Serving at {url}. The token is in {paths.token(folder)}.")
        sys.stdout.flush()

    if arguments.log:
        paths.make_run(folder)
    run_in_foreground(folder, options, paths.log(folder) if arguments.log else None, announce)
