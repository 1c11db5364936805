"""What git's own files say about a repository. Running git would take a hook too long."""

import os
import re

_SECTION = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\](.*)')
_SETTING = re.compile(r'\s*([\w-]+)\s*=((?:"(?:[^"\\]|\\.)*"|[^"#;\\]|\\.)*+)')


def worktree_around(folder: str) -> str | None:
    """The top folder of the checkout that holds this one."""
    if not folder or "\0" in folder:
        return None
    folder = os.path.realpath(folder)
    while not repository_at(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def repository_around(folder: str) -> str | None:
    top = worktree_around(folder)
    return repository_at(os.path.join(top, ".git")) if top else None


def repository_at(path: str) -> str | None:
    """The folder that a repository's worktrees share, given a `.git` folder or a file that points to one."""
    if (pointer := _read(path)).startswith("gitdir:"):
        path = os.path.join(os.path.dirname(path), pointer.removeprefix("gitdir:").strip())
    if not os.path.isfile(os.path.join(path, "HEAD")):
        return None
    return os.path.realpath(os.path.join(path, _read(os.path.join(path, "commondir")).strip()))


def main_worktree(repository: str) -> str:
    if worktree := dict(_settings(f"{repository}/config")).get(("core", "", "worktree")):
        return os.path.realpath(os.path.join(repository, worktree))
    return repository.removesuffix("/.git")


def remote_url(repository: str) -> str | None:
    """The address of `origin`, or else of the first remote, with the user's `insteadOf` shorthands undone."""
    settings = _settings(f"{repository}/config")
    remotes = [(name, url) for (section, name, key), url in settings if (section, key) == ("remote", "url")]
    if not remotes:
        return None
    _, url = min(remotes, key=lambda remote: remote[0] != "origin")
    for personal in ("~/.gitconfig", "~/.config/git/config"):
        settings += _settings(os.path.expanduser(personal))
    shorthands = [(short, full) for (_, full, key), short in settings if key == "insteadof"]
    for short, full in sorted(shorthands, key=lambda shorthand: -len(shorthand[0])):
        # A whole address that is sent to a mirror keeps its name, which colleagues share.
        if url.startswith(short) and "." not in short:
            return full + url.removeprefix(short)
    return url


def _settings(path: str) -> list[tuple[tuple[str, str, str], str]]:
    """Each setting of a git configuration file, as ((section, subsection, key), value)."""
    settings = []
    section = subsection = ""
    for line in _read(path).splitlines():
        if header := _SECTION.match(line):
            section, subsection, line = header[1].lower(), header[2] or "", header[3]
        if setting := _SETTING.match(line):
            value = re.sub(r'\\(.)|"', r"\1", setting[2].strip())
            settings.append(((section, subsection, setting[1].lower()), value))
    return settings


def _read(path: str) -> str:
    """A file's text. One that is missing or closed to this user says nothing, as it does to git."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return file.read().decode(errors="replace").removeprefix("\ufeff").replace("\0", "")
