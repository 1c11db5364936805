"""`perdure team`."""

from argparse import ArgumentParser, Namespace

import perdure
from perdure._cli import output

_USAGES = {"members": "members", "grant": "grant LOGIN reader|member|admin", "revoke": "revoke LOGIN"}


def team_arguments(parser: ArgumentParser) -> None:
    help = "members, grant or revoke (default: members)"
    parser.add_argument("action", nargs="?", choices=_USAGES, default="members", metavar="ACTION", help=help)
    parser.add_argument("login", nargs="?", metavar="LOGIN", help="a login of the PostgreSQL server")
    roles = ("reader", "member", "admin")
    parser.add_argument("role", nargs="?", choices=roles, metavar="ROLE", help="reader, member or admin")
    parser.add_argument(
        "--machine",
        metavar="NAME",
        help="with grant: hand this machine's roots and older records to the login",
    )
    parser.epilog = """\
A reader searches. A member adds, and changes or forgets their own records.
An admin changes anything, makes golden rules, purges, restores and grants.

examples:
  perdure team members
  perdure team grant ana member
  perdure team revoke ana"""


def team_command(arguments: Namespace) -> None:
    action, login, role = arguments.action, arguments.login, arguments.role
    given = 1 + (login is not None) + (role is not None)
    if given != len(_USAGES[action].split()) or (arguments.machine and action != "grant"):
        raise perdure.InvalidInput(f"Give it as `perdure team {_USAGES[action]}`.")
    with perdure.open(arguments.store) as store:
        if action == "grant":
            members = store.grant(login, role, machine=arguments.machine)
        else:
            members = store.revoke(login) if action == "revoke" else store.members()
    if arguments.json:
        output.json({"members": members})
    elif action == "members":
        for member in members:
            print(f"{member.role:<7}", output.escape_line(member.login))
    elif action == "grant":
        output.say(f"{login} is now {'an' if role == 'admin' else 'a'} {role}.")
    else:
        output.say(f"{login} has no role now. What they wrote stays.")
