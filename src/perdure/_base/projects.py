"""The name of the project that a folder belongs to."""

import os
import re

from perdure._base import git

_REMOTE = re.compile(r"[\w+.-]+://(?:[^/]*@)?([^/]+?)(?::\d*)?/(.*)|(?:[^/:]*@)?([^/:]+):(.*)")
# Hosts that serve one repository under a second name.
_HOSTS = {
    "altssh.bitbucket.org": "bitbucket.org",
    "altssh.gitlab.com": "gitlab.com",
    "ssh.dev.azure.com": "dev.azure.com",
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
}


def project_of(folder: str | os.PathLike[str]) -> str | None:
    """Give every worktree and clone of a repository one name, such as `github.com/acme/widgets`.

    A repository with no remote goes by the path of its main worktree. Outside a repository there is no name.
    """
    repository = git.repository_around(os.path.expanduser(folder))
    return _name(repository) if repository else None


def workplace(folder: str) -> str:
    """The project that work in a folder belongs to. Outside a repository, that is the folder itself."""
    return project_of(folder) or os.path.realpath(folder)


def _name(repository: str) -> str:
    """Follow clones of local paths back to a repository that has a real remote, or none."""
    followed: list[str] = []
    while repository not in followed:
        followed.append(repository)
        url = git.remote_url(repository)
        if not url:
            return git.main_worktree(repository)
        if not url.startswith("file://") and (remote := _REMOTE.fullmatch(url)):
            return _hosted_name(remote[1] or remote[3], remote[2] or remote[4] or "")
        path = os.path.expanduser(url.removeprefix("file://"))
        path = os.path.realpath(os.path.join(git.main_worktree(repository), path))
        origin = (
            git.repository_at(f"{path}/.git") or git.repository_at(path) or git.repository_at(f"{path}.git")
        )
        if not origin:
            return path.removesuffix("/.git")
        repository = origin
    # Repositories that are each other's remotes must agree on one of their names.
    return git.main_worktree(min(followed[followed.index(repository) :]))


def _hosted_name(host: str, path: str) -> str:
    host = _HOSTS.get(host.lower(), host.lower())
    path = path.partition("?")[0].lower().strip("/").removesuffix(".git").rstrip("/")
    if host == "dev.azure.com":
        path = path.removeprefix("v3/").replace("/_git/", "/")
    return f"{host}/{path}"
