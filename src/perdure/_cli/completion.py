"""`perdure completion`."""

from argparse import ArgumentParser, Namespace

from perdure._agents.clients import list_clients
from perdure._base import trust
from perdure._cli import output, parsing
from perdure._core.privacy import SUBJECTS

# An argument with one of these in its placeholder is completed with the names of files.
_PATHS = {"PATH", "FILE", "DIR", "DEST", "SOURCE", "SNAPSHOT", "PROJECT"}


def completion_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")
    parser.epilog = """\
Save the script where your shell loads it, and again after an upgrade.

examples:
  perdure completion bash > ~/.perdure.bash   # in ~/.bashrc: source ~/.perdure.bash
  perdure completion zsh > ~/.zfunc/_perdure  # in ~/.zshrc, before compinit: fpath+=~/.zfunc
  perdure completion fish > ~/.config/fish/completions/perdure.fish"""


def completion_command(arguments: Namespace) -> None:
    import shtab

    top, commands = parsing.build_all_parsers()
    # The shell suggests these values, although the parser accepts others too.
    usual = {
        "clients": [client.name for client in list_clients()],
        "subjects": list(SUBJECTS.values()),
        "type": list(trust.TYPES),
    }
    for parser in (top, *commands.values()):
        for action in parser._actions:
            action.choices = usual.get(action.dest, action.choices)
            if _PATHS.intersection(str(action.metavar).split("|")):
                vars(action)["complete"] = shtab.FILE
    script = shtab.complete(top, arguments.shell)
    if arguments.json:
        output.json({"script": script})
    else:
        print(script)
