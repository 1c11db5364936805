"""Fetching verified files from the model hub."""

import contextlib
import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import httpx2
import socksio

from perdure._base.errors import ModelUnavailable

# How long the hub may stay silent. A search waits this long before it goes on by keyword alone.
_SILENCE_SECONDS = 5.0


class Hub:
    """One repository, through huggingface_hub's endpoint, token, offline switch and HTTP library.

    Its `hf_hub_download` is not used: that retries a dead server for minutes, logs to stderr as it does,
    and does not verify what it fetched.
    """

    def __init__(self, name: str, repository: str, *, anonymous: bool) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants

        self._name = name
        self._repository = repository
        self._anonymous = anonymous
        self._endpoint = constants.ENDPOINT
        self.timeout_seconds: float = _SILENCE_SECONDS
        if os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT"):
            self.timeout_seconds = constants.HF_HUB_DOWNLOAD_TIMEOUT
        if constants.is_offline_mode():
            raise self._failure("HF_HUB_OFFLINE is set", "Unset it for one run")

    def describe(self, revision: str) -> tuple[str, list[str]]:
        """The commit that `revision` names, and its files."""
        path = f"api/models/{self._repository}/revision/{revision.replace('/', '%2F')}"
        with self._request("GET", path) as response:
            body = response.read()
        try:
            listing = json.loads(body)
            return listing["sha"], [entry["rfilename"] for entry in listing["siblings"]]
        except (ValueError, TypeError, KeyError) as error:
            raise self._failure("the reply is not a list of files") from error

    def fetch(self, file: str, commit: str, sha256: str, target: Path) -> None:
        """Write `file` to `target` and verify it: by `sha256`, or failing that by the hub's checksum."""
        path = f"{self._repository}/resolve/{commit}/{file}"
        with self._request("GET", path) as response, target.open("wb") as out:
            out.writelines(self._body(response))
        expected = sha256 or _stated_checksum(response)
        if not expected:
            with self._request("HEAD", path) as response:  # Some mirrors state it here alone.
                expected = _stated_checksum(response)
        if not expected:
            raise self._failure(f"the server gives no checksum for {file}", "Use another HF_ENDPOINT")
        # The hub names a small file as git does, and a large one by its SHA-256.
        is_git_name = len(expected) == 40
        digest = hashlib.sha1(b"blob %d\0" % target.stat().st_size) if is_git_name else hashlib.sha256()
        with target.open("rb") as written:
            if hashlib.file_digest(written, lambda: digest).hexdigest() != expected:
                raise self._failure(f"{file} does not match its checksum")

    def _body(self, response: httpx2.Response) -> Iterator[bytes]:
        """With a bar if a person is watching, since a first search waits for this."""
        if not (sys.stderr and sys.stderr.isatty()):
            yield from response.iter_bytes()
            return
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[type-arg]
            """tqdm's own lock is a semaphore, which Python reports as leaked when a server ends."""

        Bar.set_lock(threading.RLock())
        size = int(response.headers.get("Content-Length", 0)) or None
        with Bar(desc=f"fetching {self._name}", total=size, unit="B", unit_scale=True, leave=False) as bar:
            for chunk in response.iter_bytes():
                yield chunk
                bar.update(response.num_bytes_downloaded - bar.n)

    @contextlib.contextmanager
    def _request(self, method: str, path: str) -> Iterator[httpx2.Response]:
        from huggingface_hub.utils import get_token_to_send  # type: ignore[attr-defined]

        token = None if self._anonymous else get_token_to_send(None)
        headers = {"User-Agent": "perdure"} | ({"Authorization": f"Bearer {token}"} if token else {})
        url = f"{self._endpoint}/{path}"
        try:
            # Not huggingface_hub's shared client, whose sockets and lock would pass to a forked child.
            with (
                httpx2.Client(follow_redirects=True) as client,
                client.stream(method, url, headers=headers, timeout=self.timeout_seconds) as response,
            ):
                if response.status_code in (401, 403, 404):
                    raise self._failure(
                        f"it is unknown there, or private (HTTP {response.status_code})",
                        "Check its name and revision, set HF_TOKEN if it is private",
                    )
                if response.status_code != 200:
                    raise self._failure(f"the server answered HTTP {response.status_code}")
                yield response
        except httpx2.TimeoutException as error:
            raise self._failure(f"no answer for {self.timeout_seconds:g} s") from error
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, socksio.ProtocolError) as error:
            # The last two come from a proxy variable that is malformed or names the wrong kind of proxy.
            raise self._failure(str(error).rstrip(".") or type(error).__name__) from error

    def _failure(self, cause: str, step: str = "Check the connection and try again") -> ModelUnavailable:
        return ModelUnavailable(
            f"Cannot download the model {self._name} from {self._endpoint}: {cause}. "
            f"{step}, or set PERDURE_MODEL to a folder that holds the model."
        )


def _stated_checksum(response: httpx2.Response) -> str:
    """A large file's is on the redirect to its storage host, whose own ETag means something else."""
    linked = [step.headers.get("X-Linked-Etag") for step in (*response.history, response)]
    etag: str = next(filter(None, linked), response.headers.get("ETag", ""))
    return etag.removeprefix("W/").strip('"')
