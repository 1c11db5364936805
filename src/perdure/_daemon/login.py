"""The server as a service that starts at login: a launchd agent on macOS, a systemd user unit elsewhere."""

import hashlib
import os
import plistlib
import re
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from perdure._base.errors import Error, InvalidInput
from perdure._base.platform import IS_MACOS, atomic_write
from perdure._daemon import lifecycle, network, paths
from perdure._daemon.network import Options

_KEPT_VARIABLES = (
    "PERDURE_MODEL",
    "PERDURE_MODEL_CACHE",
    "PERDURE_MACHINE",
    "PERDURE_REPLICAS",
    "HF_HUB_OFFLINE",
)
_TIMEOUT_SECONDS = 30
_STOP_SECONDS = 20


class Service(ABC):
    """The login service of one store, whether or not it is installed."""

    path: str

    def __init__(self, folder: str) -> None:
        self.folder = folder
        is_default = folder == os.path.realpath(os.path.expanduser("~/.perdure"))
        self.name = (
            "perdure" if is_default else f"perdure-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"
        )

    @abstractmethod
    def definition(self, command: list[str], environment: dict[str, str]) -> bytes: ...

    @abstractmethod
    def stop(self) -> None:
        """Stop the service until the next login."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _enable(self) -> None: ...

    @abstractmethod
    def _delete(self) -> None:
        """Delete the definition, even if the service manager does not answer."""

    @property
    def is_installed(self) -> bool:
        return os.path.exists(self.path)

    def _find_server_url(self) -> str | None:
        """Return the URL of the foreground server. An on-demand daemon does not count."""
        daemon = lifecycle.find_daemon(self.folder)
        return daemon["url"] if daemon and daemon["foreground"] else None

    def install(self, program: list[str], options: Options) -> None:
        """Installing again changes the flags. A first attempt that fails leaves nothing behind."""
        if not options.port:
            raise InvalidInput("A service needs a fixed port. Choose one with --port.")
        command = [*program, "serve", f"--store={self.folder}", *options.flags(), "--log"]
        if not all(word.isprintable() for word in command):
            raise InvalidInput("A service's paths and names must be printable text. Move the store.")
        was_installed, url = self.is_installed, self._find_server_url()
        if url and not was_installed:
            raise Error(
                f"`perdure serve` is serving this store at {url}. Stop it first: `perdure daemon stop`."
            )
        if not (url and url.endswith(f":{options.port}")):
            network.listen(options.host, options.port).close()
        if was_installed:
            self.stop()
        inherited = lifecycle.build_environment()
        paths.make_run(self.folder)
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with atomic_write(self.path) as file:
            file.write(self.definition(command, {n: inherited[n] for n in _KEPT_VARIABLES if n in inherited}))
        try:
            self._enable()
            self.start()
        except Error:
            if not was_installed:
                self._remove()
            raise

    def start(self) -> None:
        if not self._find_server_url():
            self._start()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (self._find_server_url() and lifecycle.is_responding(self.folder, 1)):
            if time.monotonic() > deadline:
                raise Error(f"The service {self.name} did not start. Run `perdure serve` to see why.")
            time.sleep(0.05)

    def uninstall(self) -> bool:
        """Return whether a service was installed."""
        if not self.is_installed:
            return False
        self._remove()
        return True

    def _remove(self) -> None:
        with suppress(Error):  # Delete the definition even if the service manager does not answer.
            self.stop()
        self._delete()


class Systemd(Service):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self._unit = f"{self.name}.service"
        self.path = os.path.join(settings, "systemd", "user", self._unit)

    def definition(self, command: list[str], environment: dict[str, str]) -> bytes:
        program, *words = map(_quote, command)  # systemd expands variables in the arguments alone.
        lines = [
            "[Unit]",
            "Description=perdure, the memory and search engine",
            "StartLimitIntervalSec=0",
            "[Service]",
            "Type=exec",
            f"ExecStart={program} {' '.join(words).replace('$', '$$')}",
            *(f"Environment={_quote(f'{name}={value}')}" for name, value in environment.items()),
            "Restart=on-failure",
            "RestartSec=3",
            "RestartPreventExitStatus=2",  # A restart does not fix wrong flags.
            f"TimeoutStopSec={_STOP_SECONDS}",
            "UMask=0077",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    def stop(self) -> None:
        _run("systemctl", "--user", "stop", self._unit)

    def _start(self) -> None:
        _run("systemctl", "--user", "start", self._unit)

    def _enable(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self._unit)

    def _delete(self) -> None:
        """`systemctl disable` would remove the same link, but only where a manager answers."""
        units = Path(self.path).parent
        wanted = units / "default.target.wants"
        (wanted / self._unit).unlink(missing_ok=True)
        os.unlink(self.path)
        for folder in (wanted, units, units.parent):
            with suppress(OSError):  # It has other units.
                folder.rmdir()
        for command in (["daemon-reload"], ["reset-failed", self._unit]):
            with suppress(Error):
                _run("systemctl", "--user", *command)


def _quote(word: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("\n", r"\n"))


class Launchd(Service):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._label = f"local.{self.name}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self._label}"
        self.path = os.path.expanduser(f"~/Library/LaunchAgents/{self._label}.plist")

    def definition(self, command: list[str], environment: dict[str, str]) -> bytes:
        job = {
            "Label": self._label,
            "ProgramArguments": command,
            "EnvironmentVariables": environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # Any other kind has its processor and disk throttled.
            "ExitTimeOut": _STOP_SECONDS,
            "StandardOutPath": paths.log(self.folder),
            "StandardErrorPath": paths.log(self.folder),
            "Umask": 0o077,
        }
        return plistlib.dumps(job)

    def _is_loaded(self) -> bool:
        with suppress(Error):
            _run("launchctl", "print", self._target)
            return True
        return False

    def stop(self) -> None:
        """`bootout` may return before the job is gone, and `bootstrap` fails until it is."""
        with suppress(Error):  # It was not loaded.
            _run("launchctl", "bootout", self._target)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise Error(f"launchd did not unload the service. See `launchctl print {self._target}`.")
            time.sleep(0.1)

    def _start(self) -> None:
        self.stop()
        _run("launchctl", "bootstrap", self._domain, self.path)

    def _enable(self) -> None:
        _run("launchctl", "enable", self._target)

    def _delete(self) -> None:
        os.unlink(self.path)  # launchd loads what it finds in the folder.


def make_service(folder: str) -> Service:
    return Launchd(folder) if IS_MACOS else Systemd(folder)


def _run(*command: str) -> None:
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
        if not result.returncode:
            return
        reason = result.stderr.strip() or f"exit status {result.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    raise Error(
        f"`{' '.join(command)}` failed ({reason}). Containers and some remote sessions have no service "
        "manager for users. There, run `perdure serve` under a supervisor of your own."
    )
