"""The server's life cycle. The holder of the daemon lock also owns the socket and runs maintenance."""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NoReturn

import perdure
from perdure._base import failures
from perdure._base.config import read_config
from perdure._base.errors import Error, StorageFailed
from perdure._base.platform import FileLock, share_one_heap
from perdure._daemon import lifecycle, network, paths
from perdure._daemon.network import Options
from perdure._server import auth, http
from perdure._server.background.warming import schedule_warming
from perdure._server.log import describe_error, log, write_to
from perdure._server.maintenance import schedule_maintenance
from perdure._server.service import Activity, Service
from perdure._server.unix_socket import Listener

IDLE_SECONDS = 30 * 60.0
_TICK_SECONDS = 2.0
# To stop, it waits this long for requests, and then this long for each kind of background work.
_REQUEST_SECONDS, _BACKGROUND_SECONDS = 5, 1.5
_CALL_THREADS = 16
# A search gives up the interpreter's lock for each row it reads. While a scan is parsing files, getting it
# back takes this long each time, and Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002
_STARTING = "starting the daemon"


def run_in_background(folder: str, on_ready: Callable[[], None]) -> int:
    write_to(paths.log(folder))
    try:
        _Process(folder, None, Options()).run(on_ready)
    except Exception as error:  # noqa: BLE001
        message = describe_error(error, "The daemon")
        log.error("The daemon cannot run: %s", message)
        failures.record(folder, _STARTING, message)
        return 1
    return 0


def run_in_foreground(
    folder: str, options: Options, log_file: str | None, on_ready: Callable[[str], None]
) -> NoReturn:
    """Run the server, and exit the process as soon as the store is closed.

    A thread may still be inside the model. A normal exit would wait for it or abort, and a service manager
    treats an abort as a crash.
    """
    write_to(log_file)
    with network.listen(options.host, options.port) as listening:
        url = network.format_url(listening)
        _Process(folder, listening, options).run(lambda: on_ready(url))
    os._exit(0)


class _Process:
    def __init__(self, folder: str, port: socket.socket | None, options: Options) -> None:
        """A foreground server comes with its port. A background one listens once it is the daemon."""
        self._folder = folder
        self._port = port
        self._options = options
        self._foreground = port is not None
        self._clients, self._work = Activity(), Activity()
        self._listener: Listener | None = None

    def run(self, on_ready: Callable[[], None]) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        share_one_heap()
        self._service = Service(self._folder)
        try:
            paths.make_run(self._folder)
            self._token = auth.load_token(self._folder)
            self._lock = FileLock(paths.lock(self._folder))
        except OSError as error:
            self._service.close(_BACKGROUND_SECONDS)
            raise StorageFailed(f"A server must write to {paths.run(self._folder)} ({error}).") from None
        # Release the lock last, so that the next holder finds the store closed. A stuck request may
        # hold a thread, and asyncio.run would wait for that.
        with self._lock, closing(asyncio.new_event_loop()) as loop:
            loop.set_default_executor(ThreadPoolExecutor(_CALL_THREADS))
            try:
                loop.run_until_complete(self._serve(on_ready))
            finally:
                self._service.close(_BACKGROUND_SECONDS)

    async def _serve(self, on_ready: Callable[[], None]) -> None:
        self._stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._end, number.name)
        if not await self._become_daemon() and not self._foreground:
            on_ready()  # Another has become the daemon meanwhile.
            return
        assert self._port
        app = http.build_app(self._service, self._token, self._options, self._clients)
        web = asyncio.create_task(http.WebServer(app, self._stop, _REQUEST_SECONDS).serve([self._port]))
        if self._foreground:  # Chroma clients need a fixed port, so they never use a background daemon.
            schedule_warming(self._service.scheduler, self._service.store, self._service.stopping)
        log.info(
            "perdure %s serves %s at %s", perdure.__version__, self._folder, network.format_url(self._port)
        )
        on_ready()
        while not self._stop.is_set() and not web.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), _TICK_SECONDS)
            if not self._stop.is_set():
                await self._tick()
        self._service.stop()
        if self._listener:
            self._listener.stop_accepting()
            await self._work.settle(_REQUEST_SECONDS)
            self._listener.close_connections()
            await self._clients.settle(0.2)
        await web

    def _end(self, reason: str) -> None:
        log.info("Stopping: %s", reason)
        self._stop.set()

    async def _tick(self) -> None:
        if not self._is_store_in_place():
            self._end("the store's folder was removed")
        elif self._listener is None:
            await self._become_daemon()
        elif not self._listener.is_in_place():
            self._listener.stop_accepting()
            await self._listener.open()
        elif not self._foreground and (reason := self._find_exit_reason()):
            self._end(reason)

    def _is_store_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(paths.lock(self._folder)), os.fstat(self._lock.descriptor))
        except OSError:
            return False

    def _find_exit_reason(self) -> str | None:
        with suppress(Error):  # Ignore a config file that does not parse: it may be half edited.
            if read_config(self._folder) != self._service.store.config:
                return "the settings have changed"
        is_working = self._service.embedding.is_working or self._service.scans.describe_progress()
        return "idle" if self._clients.idle_seconds() > IDLE_SECONDS and not is_working else None

    async def _become_daemon(self) -> bool:
        """Try to take the daemon lock. A newer daemon or a foreground server replaces a background daemon."""
        other = lifecycle.find_daemon(self._folder)
        if other and not other["foreground"] and (self._foreground or not lifecycle.is_acceptable(other)):
            await asyncio.to_thread(lifecycle.terminate, self._folder, other["pid"])
        elif other:
            return False
        if not self._lock.acquire(wait=0.2):  # A process that inspects the lock holds it briefly.
            return False
        self._port = self._port or network.listen_again(paths.port(self._folder))
        signature = {
            "pid": os.getpid(),
            "version": perdure.__version__,
            "url": network.format_url(self._port),
            "foreground": self._foreground,
        }
        os.ftruncate(self._lock.descriptor, 0)
        os.pwrite(self._lock.descriptor, json.dumps(signature).encode(), 0)
        self._listener = Listener(self._service, self._token, self._clients, self._work)
        await self._listener.open()
        schedule_maintenance(self._service)
        failures.clear(self._folder, _STARTING)
        return True
