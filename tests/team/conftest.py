"""A team whose owner `team` has granted each role: the admin amy, the members eva and bob, the reader rex."""

from contextlib import ExitStack

import pytest

import perdure
from tests.support.postgres import PASSWORD

ROLES = {"amy": "admin", "bob": "member", "eva": "member", "rex": "reader"}


class Team:
    def __init__(self, postgres, url, stack, monkeypatch):
        self.postgres, self._url, self._stack, self._monkeypatch = postgres, url, stack, monkeypatch

    def url(self, login):
        return self._url.replace("//team:", f"//{login}:")

    def open(self, login, machine=None):
        """Later processes and stores are on that login's machine too."""
        self._monkeypatch.setenv("PERDURE_MACHINE", machine or f"{login}-laptop")
        return self._stack.enter_context(perdure.open(self.url(login)))

    def sql(self, login, statements):
        """Run them in one transaction, and return the rows of the last, or how many it changed."""
        import psycopg

        with psycopg.connect(self.url(login)) as connection:
            connection.execute("SET LOCAL search_path = perdure, public")
            cursor = connection.execute(statements)
            while cursor.nextset():
                pass
            return cursor.rowcount if cursor.description is None else cursor.fetchall()


@pytest.fixture(scope="module")
def logins(postgres):
    for login in (*ROLES, "visitor"):
        postgres.sql(f"CREATE ROLE {login} LOGIN PASSWORD '{PASSWORD}'")
    yield
    postgres.sql(f"DROP ROLE visitor, {', '.join(ROLES)}")


@pytest.fixture
def make_team(postgres, logins, location, monkeypatch):
    with ExitStack() as stack:

        def make(roles=ROLES, template="with_store"):
            team = Team(postgres, stack.enter_context(postgres.database(template)), stack, monkeypatch)
            if roles:
                owner = team.open("team")
                for login, role in roles.items():
                    owner.grant(login, role)
            return team

        yield make


@pytest.fixture
def team(make_team):
    return make_team()
