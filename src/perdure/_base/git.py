"""Finds a folder's repository and project name by reading git's files. Running git is too slow for a hook."""

import os
import re

_SECTION = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\](.*)')
_SETTING = re.compile(r'\s*([\w-]+)\s*=((?:"(?:[^"\\]|\\.)*"|[^"#;\\]|\\.)*+)')
_PERSONAL_SETTINGS = ("~/.gitconfig", "~/.config/git/config")


def find_worktree(folder: str) -> str | None:
    """The top folder of the checkout that holds this one."""
    if not folder or "\0" in folder:
        return None
    folder = os.path.realpath(folder)
    while not resolve_repository(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def find_repository(folder: str) -> str | None:
    top = find_worktree(folder)
    return resolve_repository(os.path.join(top, ".git")) if top else None


def resolve_repository(path: str) -> str | None:
    """The folder that a repository's worktrees share, given a `.git` folder or a file that points to one."""
    path = _follow_pointer(path)
    if not os.path.isfile(os.path.join(path, "HEAD")):
        return None
    return os.path.realpath(os.path.join(path, _read(os.path.join(path, "commondir")).strip()))


def _follow_pointer(path: str) -> str:
    if (pointer := _read(path)).startswith("gitdir:"):
        return os.path.join(os.path.dirname(path), pointer.removeprefix("gitdir:").strip())
    return path


def find_git_folder(top: str) -> str:
    """The folder that holds the checkout's own HEAD."""
    return os.path.realpath(_follow_pointer(os.path.join(top, ".git")))


def is_linked_worktree(top: str) -> bool:
    """Whether `git worktree add` made this checkout."""
    return os.path.isfile(os.path.join(find_git_folder(top), "commondir"))


def is_nested_worktree(top: str) -> bool:
    """Whether this is a linked worktree inside another checkout."""
    return is_linked_worktree(top) and find_checkout(os.path.dirname(top)) is not None


def find_checkout(folder: str) -> str | None:
    """Like `find_worktree`, but a home folder in git, or a bare repository around its worktrees, is none."""
    top = find_worktree(folder)
    if top is None or f"{os.path.realpath(os.path.expanduser('~'))}/".startswith(f"{top.rstrip('/')}/"):
        return None
    # A linked worktree's git folder has no configuration.
    settings = dict(_read_settings(f"{find_git_folder(top)}/config"))
    return None if settings.get(("core", "", "bare")) == "true" else top


def list_worktrees(top: str) -> list[str]:
    """The top folders of the repository's checkouts, as git last saw them."""
    repository = find_repository(top) or top
    names = os.listdir(f"{repository}/worktrees") if os.path.isdir(f"{repository}/worktrees") else []
    folders = [f"{repository}/worktrees/{name}" for name in names]
    pointers = [os.path.join(one, text) for one in folders if (text := _read(f"{one}/gitdir").strip())]
    return [main_worktree(repository), *(os.path.dirname(os.path.realpath(one)) for one in pointers)]


def read_extensions(repository: str) -> dict[str, str]:
    """The settings that say how the repository is stored, such as `objectformat`."""
    settings = _read_settings(f"{repository}/config")
    return {key: value for (section, _, key), value in settings if section == "extensions"}


def read_user(repository: str) -> set[str]:
    """The names and emails, in lower case, that are set for this machine's user."""
    files = (f"{repository}/config", *map(os.path.expanduser, _PERSONAL_SETTINGS))
    wanted = (("user", "", "name"), ("user", "", "email"))
    return {value.lower() for file in files for key, value in _read_settings(file) if key in wanted}


def main_worktree(repository: str) -> str:
    if worktree := dict(_read_settings(f"{repository}/config")).get(("core", "", "worktree")):
        return os.path.realpath(os.path.join(repository, worktree))
    return repository.removesuffix("/.git")


def remote_url(repository: str) -> str | None:
    """The URL of `origin`, or else of the first remote, with the user's `insteadOf` shorthands expanded."""
    settings = _read_settings(f"{repository}/config")
    remotes = [(name, url) for (section, name, key), url in settings if (section, key) == ("remote", "url")]
    if not remotes:
        return None
    _, url = min(remotes, key=lambda remote: remote[0] != "origin")
    for personal in _PERSONAL_SETTINGS:
        settings += _read_settings(os.path.expanduser(personal))
    shorthands = [(short, full) for (_, full, key), short in settings if key == "insteadof"]
    for short, full in sorted(shorthands, key=lambda shorthand: -len(shorthand[0])):
        # A full URL that is redirected to a mirror keeps its own name, which colleagues share.
        if url.startswith(short) and "." not in short:
            return full + url.removeprefix(short)
    return url


def _read_settings(path: str) -> list[tuple[tuple[str, str, str], str]]:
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
    """Return a file's text, or nothing if it is missing or unreadable, as git does."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return file.read().decode(errors="replace").removeprefix("\ufeff").replace("\0", "")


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

    A repository with no remote is named by its main worktree's path. Outside a repository it is None.
    """
    repository = find_repository(os.path.expanduser(folder))
    return _name_repository(repository) if repository else None


def project_or_folder(folder: str) -> str:
    """The project that work in a folder belongs to. Outside a repository, that is the folder itself."""
    return project_of(folder) or os.path.realpath(folder)


def _name_repository(repository: str) -> str:
    """Follow clones of local paths back to a repository that has a real remote, or none."""
    followed: list[str] = []
    while repository not in followed:
        followed.append(repository)
        url = remote_url(repository)
        if not url:
            return main_worktree(repository)
        if not url.startswith("file://") and (remote := _REMOTE.fullmatch(url)):
            return _name_remote(remote[1] or remote[3], remote[2] or remote[4] or "")
        path = os.path.expanduser(url.removeprefix("file://"))
        path = os.path.realpath(os.path.join(main_worktree(repository), path))
        origin = (
            resolve_repository(f"{path}/.git")
            or resolve_repository(path)
            or resolve_repository(f"{path}.git")
        )
        if not origin:
            return path.removesuffix("/.git")
        repository = origin
    # Repositories that are each other's remotes must agree on one of their names.
    return main_worktree(min(followed[followed.index(repository) :]))


def _name_remote(host: str, path: str) -> str:
    host = _HOSTS.get(host.lower(), host.lower())
    path = path.partition("?")[0].lower().strip("/").removesuffix(".git").rstrip("/")
    if host == "dev.azure.com":
        path = path.removeprefix("v3/").replace("/_git/", "/")
    return f"{host}/{path}"
