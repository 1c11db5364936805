"""Real git repositories, with commits at chosen times."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 14, 9, tzinfo=UTC)


def at(minutes):
    return START + timedelta(minutes=minutes)


class Repository:
    def __init__(self, path):
        self.path = Path(path).resolve()

    @classmethod
    def create(cls, path, *options, remote="git@example.com:acme/app.git"):
        Path(path).mkdir(parents=True)
        made = cls(path)
        made.git("init", "-b", "main", *options)
        if remote:
            made.git("remote", "add", "origin", remote)
        return made

    def git(self, *words, minute=0, author="Ana", stdin=None):
        person = {"NAME": author, "EMAIL": f"{author.lower()}@example.com", "DATE": at(minute).isoformat()}
        people = {f"GIT_{role}_{key}": one for role in ("AUTHOR", "COMMITTER") for key, one in person.items()}
        environment = {key: one for key, one in os.environ.items() if not key.startswith("GIT_")} | people
        done = subprocess.run(
            ["git", *map(str, words)],
            cwd=self.path,
            env=environment,
            input=stdin,
            capture_output=True,
            errors="replace",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def commit(self, message, files, **options):
        for name, text in files.items():
            self.write(name, text)
        self.git("--literal-pathspecs", "add", "--force", "--", *files)
        self.git("commit", "-m", message, **options)
        return self.git("rev-parse", "HEAD")

    def add_worktree(self, path):
        self.git("worktree", "add", path)
        return Repository(self.path / path)

    def clone(self, path, *options):
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("clone", *options, self.path.as_uri(), path)
        return Repository(path)
