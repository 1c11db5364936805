"""`perdure setup`, `perdure capture`, and the help for `perdure hook`."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from perdure._base.errors import InvalidInput
from perdure._base.location import is_team_folder, store_folder
from perdure._cli import options, output

if TYPE_CHECKING:
    from perdure._agents.past import History
    from perdure._agents.setup import Change


def setup_arguments(parser: ArgumentParser) -> None:
    from perdure._agents.clients import list_clients

    names = ", ".join(client.name for client in list_clients())
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"{names} (default: those installed)")
    parser.add_argument("--dry-run", action="store_true", help="show what would change, without changing it")
    parser.add_argument("--remove", action="store_true", help="remove perdure from their settings")
    past = parser.add_mutually_exclusive_group()
    past.add_argument("--history", action="store_true", help="read their past conversations without asking")
    past.add_argument("--no-history", action="store_true", help="do not look for past conversations")
    parser.epilog = """\
examples:
  perdure setup --dry-run
  perdure setup
  perdure setup codex cursor
  perdure setup --history
  perdure setup --remove"""


def setup_command(arguments: Namespace) -> int:
    from perdure._agents.setup import setup
    from perdure._cli.past import offer_histories

    if arguments.remove and arguments.history:
        raise InvalidInput("--history reads past conversations, so it does not go with --remove.")
    store = store_folder(arguments.store)
    with warnings.catch_warnings(record=True) as notices:  # They say what to do next, so they come last.
        changes = setup(arguments.clients, store=store, dry_run=arguments.dry_run, remove=arguments.remove)
    _show_changes(changes, store, arguments)
    histories: list[History] = []
    report = None
    if not (arguments.remove or arguments.no_history):
        named = {change.client for change in changes} if arguments.clients else set()
        histories, report = offer_histories(named, store, arguments)
    if arguments.json:
        output.json(
            {"changes": changes, "dry_run": arguments.dry_run, "histories": histories, "indexed": report}
        )
    sys.stdout.flush()
    for notice in notices:
        output.note(str(notice.message))
    return int(any(change.action == "refused" for change in changes))


def _show_changes(changes: "list[Change]", store: str, arguments: Namespace) -> None:
    for change in changes:
        would = "would be " if arguments.dry_run and change.action not in ("unchanged", "refused") else ""
        if not arguments.json:
            print(
                f"{change.client}: {change.part} {would}{change.action}",
                output.colorize(change.path, "faint"),
                sep="  ",
            )
        if change.action == "refused":
            output.note(change.message)
        elif change.message and not arguments.json and not arguments.dry_run:
            output.say(f"  {change.message}")
    if not changes and not arguments.json:
        output.say("No agent has perdure in its settings.")
    elif is_team_folder(store) and not (arguments.json or arguments.remove):
        output.say("Your conversations stay private, unless you run `perdure share conversations`.")


def hook_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
Claude Code, Codex, Cursor, Gemini CLI and opencode run this, with an event as JSON on standard input;
`perdure setup` tells them to. It always exits 0, and `perdure status` shows its failures.

examples:
  perdure hook < event.json"""


def hook_command(arguments: Namespace) -> None:
    from perdure._agents import hook

    hook.run([] if arguments.store is None else ["--store", arguments.store])


def capture_arguments(parser: ArgumentParser) -> None:
    actions = ("status", "pause", "resume", "off", "on")
    help = "status (the default); pause or resume, for every project; off or on, for one"
    parser.add_argument("action", nargs="?", choices=actions, default="status", metavar="ACTION", help=help)
    parser.add_argument("project", nargs="?", metavar="PROJECT", help="its folder or name (default: .)")
    parser.epilog = """\
Messages sent while capture is paused or off are never captured, even later.

examples:
  perdure capture
  perdure capture pause
  perdure capture off ~/src/secret"""


def capture_command(arguments: Namespace) -> None:
    from perdure._agents import capture
    from perdure._store import Store

    for_project = arguments.action in ("on", "off")
    if arguments.project and not for_project:
        raise InvalidInput(
            f"`capture {arguments.action}` applies to all projects. For one, use `off` or `on`."
        )
    with Store(arguments.store) as store:
        if arguments.action != "status":
            project = options.resolve_project(arguments.project or ".") if for_project else None
            capture.switch(store, arguments.action in ("on", "resume"), project)
        settings = store.capture.read_settings()
    if arguments.json:
        output.json(settings)
        return
    if settings.paused:
        output.say("Capture is paused. `perdure capture resume` resumes it.")
    elif not settings.shared:
        output.say("Capture is on. Conversations stay private until `perdure share conversations`.")
    else:
        output.say("Capture is on.")
    for project in settings.off:
        output.say(f"It is off for {output.escape_line(project)}")
