"""A client's side of the roles that `permissions.sql` enforces: who it is, granting, and backups."""

import functools
import warnings
from typing import Any, cast

from perdure._base.errors import InvalidInput, NotAllowed, NotFound, Notice
from perdure._base.validation import abbreviate
from perdure._core.team import ROLES, Member, Role
from perdure._ext.postgres.connections import Session

IS_OWNER = "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'perdure.state'::regclass)"
"""Whether this session may change the schema, build an index or vacuum. A granted admin may not."""

_LOGIN = "(SELECT rolname FROM pg_roles WHERE rolname = convert_from($1, 'UTF8'))"
# The roles that can drop the rules, or the store.
_OWNERS = """SELECT relowner FROM pg_class WHERE relnamespace = 'perdure'::regnamespace
    UNION SELECT proowner FROM pg_proc WHERE pronamespace = 'perdure'::regnamespace
    UNION SELECT nspowner FROM pg_namespace WHERE nspname = 'perdure'
    UNION SELECT datdba FROM pg_database WHERE datname = current_database()"""
_POWERFUL = f"""{_OWNERS} UNION SELECT oid FROM pg_roles WHERE rolsuper OR rolbypassrls
    OR rolname IN ('pg_execute_server_program', 'pg_write_server_files')
    OR rolcreaterole AND current_setting('server_version_num')::int < 160000"""
_EXCESS: dict[Role | None, str] = {
    None: "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER",
    "reader": "INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER",
    "member": "TRUNCATE, TRIGGER",
}


Team = dict[str, dict[str, Any]]
"""In a backup: the role of each of the `members`, and the login of each of the `machines`."""


def identify(session: Session, machine: str) -> tuple[str, str]:
    """Return the login and its machine's name, which gets a suffix if another login has that name."""
    sql = "SELECT session_user::text, perdure.choose_machine(convert_from($1, 'UTF8'))"
    login, chosen = session.rows(sql, machine)[0]
    return login, chosen


class Rights:
    """See `team.Rights`. The server is asked only when needed, and for each transaction: roles change."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._authors: dict[str | None, bool] = {}

    @functools.cached_property
    def role(self) -> Role:
        return cast(Role, self._session.value("SELECT coalesce(role_of(session_user), 'reader')"))

    def is_own(self, author: str | None) -> bool:
        if author not in self._authors:
            self._authors[author] = self._session.value("SELECT is_own($1::bytea)", author)
        return self._authors[author]

    def require(self, role: Role, action: str) -> None:
        if ROLES.index(self.role) < ROLES.index(role):
            login = self._session.value("SELECT session_user::text")
            who = "an admin" if role == "admin" else "a member or an admin"
            raise NotAllowed(
                f"Only {who} may {action}, and {login} is a {self.role} of this team. "
                "Ask an admin: `perdure team members` lists them."
            )


def require_owner(session: Session, action: str) -> None:
    if not session.value(f"SELECT {IS_OWNER}"):
        owner = session.value("SELECT relowner::regrole::text FROM pg_class WHERE oid = 'state'::regclass")
        raise NotAllowed(
            f"PostgreSQL lets only the owner of the tables {action}. "
            f"Run this with a login of the role {owner}."
        )


def list_members(session: Session) -> list[Member]:
    return [Member(*row) for row in session.rows("SELECT login::text, role FROM list_members()")]


def set_role(session: Session, login: str, role: Role | None, machine: str | None) -> None:
    """Run it in a transaction: it raises after the change if the server would not enforce the role."""
    Rights(session).require("admin", "grant or revoke a role")
    sql = f"""SELECT quote_ident(rolname), rolcanlogin,
        has_database_privilege(oid, current_database(), 'CONNECT'), quote_ident(current_database())
        FROM pg_roles WHERE rolname = {_LOGIN} AND length($1) < 64"""
    if not (found := session.rows(sql, login)):
        step = "Check its name, or create it on the server with `createuser --pwprompt`"
        raise NotFound(f"The server has no login {abbreviate(login)}. {step}.")
    [(quoted, can_log_in, can_connect, database)] = found
    if role and not can_log_in:
        raise InvalidInput(f"{login} is a group or cannot log in. Grant the role to each person's login.")
    if role and not can_connect:
        raise NotAllowed(
            f"{login} may not connect to the database. Have its owner run "
            f"`GRANT CONNECT ON DATABASE {database} TO {quoted}`, then run this again."
        )
    if role != "admin":
        _require_no_power(session, login, quoted)
    session.run(f"SELECT set_role({_LOGIN}, convert_from($2, 'UTF8'))", login, role)
    if role != "admin":
        _require_no_excess(session, login, _EXCESS[role])
    if machine:
        sql = f"UPDATE machines SET login = {_LOGIN} WHERE name = convert_from($2, 'UTF8') RETURNING true"
        if not session.value(sql, login, machine):
            raise NotFound(
                f"The store knows no machine {abbreviate(machine)}, so nothing was changed. "
                "Its name is what follows the @ in a record's author."
            )


def _require_no_power(session: Session, login: str, quoted: str) -> None:
    """perdure does not take a membership away itself: it holds for the whole server, and for pg_hba.conf."""
    found = session.rows(
        f"SELECT oid::regrole::text FROM ({_POWERFUL}) p (oid) WHERE can_act_as({_LOGIN}, oid)", login
    )
    if not found:
        return
    if (quoted,) in found:
        raise NotAllowed(
            f"{login} owns the store or administers the server, so the server cannot limit it. Nothing was "
            "changed. Give each person a login of their own, and change the password of this one."
        )
    sql = f"""SELECT roleid::regrole::text, grantor::regrole::text FROM pg_auth_members
        WHERE member = (SELECT oid FROM pg_roles WHERE rolname = {_LOGIN})
        AND EXISTS (SELECT FROM ({_POWERFUL}) p (oid) WHERE can_act_as(pg_get_userbyid(roleid), oid))
        ORDER BY 1, 2"""
    grants = session.rows(sql, login)
    if session.connection.info.server_version >= 160000:  # The membership stays, for `+role` in pg_hba.conf.
        steps = [
            f"REVOKE {option} OPTION FOR {group} FROM {quoted} GRANTED BY {grantor};"
            for group, grantor in grants
            for option in ("ADMIN", "INHERIT", "SET")
        ]
        note = ""
    else:
        steps = [f"REVOKE {group} FROM {quoted};" for group, _ in grants]
        note = " If pg_hba.conf admits logins by that role, first give this one a line of its own."
    name = session.value(f"SELECT quote_literal({_LOGIN})", login)
    steps += [
        f"ALTER ROLE {quoted} RESET role;",
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = {name};",
    ]
    raise NotAllowed(
        f"{login} can act as the role {(grants or found)[0][0]}, which the server does not limit, so nothing "
        f"was changed.{note} Have whoever created the login run this SQL, then run this command again: "
        + " ".join(steps)
    )


def _require_no_excess(session: Session, login: str, privileges: str) -> None:
    """It calls none of the store's functions, because the caller may have just revoked their own role."""
    modes = "USAGE, SET" if session.connection.info.server_version >= 160000 else "MEMBER"
    sql = f"""SELECT r.oid::regrole::text, c.relname::text FROM pg_roles r, pg_class c
        WHERE relnamespace = 'perdure'::regnamespace AND relkind IN ('r', 'p')
        AND pg_has_role({_LOGIN}, r.oid, '{modes}')
        AND has_table_privilege(r.oid, c.oid, '{privileges}') ORDER BY rolname = {_LOGIN}, 1, 2 LIMIT 1"""
    for group, table in session.rows(sql, login):
        raise NotAllowed(
            f"{login} would keep other privileges on perdure.{table}, as the role {group}, so nothing was "
            f"changed. `\\dp perdure.{table}` and `\\drg` in psql show their source. Revoke them, then run "
            "this again."
        )


def read_team(session: Session) -> Team:
    return {
        "members": dict(session.rows("SELECT login::text, role FROM members")),
        "machines": dict(session.rows("SELECT name, login::text FROM machines")),
    }


def restore_team(session: Session, team: Team, *, is_empty: bool) -> None:
    """The present roles stay, so that no revoked login comes back. Only a new store takes the backup's."""
    sql = f"""INSERT INTO machines VALUES (convert_from($1, 'UTF8'), convert_from($2, 'UTF8'))
        ON CONFLICT (name) DO UPDATE SET login = excluded.login WHERE {is_empty}"""
    for row in team.get("machines", {}).items():
        session.queue(sql, *row)
    session.run("INSERT INTO machines SELECT list_old_machines() ON CONFLICT DO NOTHING")
    if not is_empty or session.value("SELECT EXISTS (SELECT FROM members)"):
        return
    for login, role in team.get("members", {}).items():
        session.run("SAVEPOINT granting")
        try:
            set_role(session, login, role, None)
        except (InvalidInput, NotAllowed, NotFound) as error:
            session.run("ROLLBACK TO granting")
            warnings.warn(f"The {role} {login} did not get that role here. {error}", Notice, stacklevel=1)
