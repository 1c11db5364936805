"""`/health`, and the runner for health checks. It has its own threads, so slow requests cannot delay it."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.responses import JSONResponse

import perdure
from perdure._server.log import describe_error, log
from perdure._store import Store

Check = Callable[[Store], object]
Result = dict[str, Any]

# Less than the 5 s for which `daemon status` and many monitors wait.
CHECK_SECONDS = 4


class Checks:
    """Use it only from the event loop. Callers share a running check, so a hung one costs one thread."""

    def __init__(self, checks: Mapping[str, Check]) -> None:
        self._checks = checks
        self._threads = ThreadPoolExecutor(len(checks), "health")
        self._running: dict[str, asyncio.Future[Result]] = {}

    async def results(self, store: Store) -> dict[str, Result]:
        for name in self._checks:
            if name not in self._running or self._running[name].done():
                self._running[name] = asyncio.wrap_future(self._threads.submit(self._run, name, store))
        running = dict(self._running)
        await asyncio.wait(running.values(), timeout=CHECK_SECONDS)
        late = {
            "status": "error",
            "error": f"No answer in {CHECK_SECONDS} s.",
            "latency_ms": CHECK_SECONDS * 1000,
        }
        return {name: one.result() if one.done() else late for name, one in running.items()}

    def _run(self, name: str, store: Store) -> Result:
        start = time.perf_counter()
        try:
            result = {"status": "ok", "detail": self._checks[name](store)}
        except Exception as error:  # noqa: BLE001
            result = {"status": "error", "error": describe_error(error, name)}
        return {**result, "latency_ms": round((time.perf_counter() - start) * 1000)}


class HealthEndpoint:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._checks = Checks({"store": Store.collections})

    async def answer(self, _: object) -> JSONResponse:
        """This route needs no token, so the reply contains no path. LifeOS reads `api_key_configured`."""
        if error := (await self._checks.results(self._store))["store"].get("error"):
            log.warning("The health check failed: %s", error)
        answer = {
            "status": "unhealthy" if error else "healthy",
            "service": "perdure",
            "version": perdure.__version__,
            "checks": {"store": not error, "api_key_configured": self._store.config.llm_url is not None},
        }
        return JSONResponse(answer, 503 if error else 200)
