"""`perdure projects`."""

from argparse import ArgumentParser, Namespace

from perdure._cli import options, output
from perdure._store import Store


def projects_arguments(parser: ArgumentParser) -> None:
    change = parser.add_mutually_exclusive_group()
    change.add_argument(
        "--link", nargs=2, metavar=("NAME", "FOLDER"), help="count the records under NAME as that project's"
    )
    change.add_argument("--unlink", metavar="NAME", help="make a former name a project of its own again")
    parser.epilog = """\
A project keeps its records when its remote changes or its folder moves. Link a name if perdure could not see
that happen, as after a new clone, or if a short name could mean several projects.

examples:
  perdure projects
  perdure projects --link billing ~/src/billing
  perdure projects --unlink github.com/acme/template"""


def projects_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        if arguments.link:
            store.projects.link(arguments.link[0], options.project(arguments.link[1]) or "")
        elif arguments.unlink is not None:
            store.projects.unlink(arguments.unlink)
        found = store.projects.list()
    if arguments.json:
        output.json({"projects": found})
        return
    if not found:
        output.note("No record belongs to a project yet.")
    for name, aliases in found:
        also = output.styled(f"  also {', '.join(aliases)}", "faint") if aliases else ""
        print(output.styled(name, "place") + also)
