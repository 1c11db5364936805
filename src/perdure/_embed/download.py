"""Downloads a model's files from the Hugging Face hub, and verifies their checksums."""

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import httpx2
import socksio

from perdure._base.errors import ModelUnavailable

# How long the hub may stay silent. A search waits this long before it goes on by keyword alone.
_TIMEOUT_SECONDS = 5.0


class Hub:
    """One repository, reached through huggingface_hub.

    A file is streamed from the library's session. Its `hf_hub_download` has no deadline: it retries a
    stalled server for a minute or more, and logs each attempt to stderr.
    """

    def __init__(self, name: str, repository: str, *, anonymous: bool) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants

        self._name = name
        self._repository = repository
        self._token = False if anonymous else None  # None means the user's token.
        self._endpoint = constants.ENDPOINT
        self.timeout_seconds: float = _TIMEOUT_SECONDS
        if os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT"):
            self.timeout_seconds = constants.HF_HUB_DOWNLOAD_TIMEOUT
        if constants.is_offline_mode():
            raise self._make_error("HF_HUB_OFFLINE is set", "Unset it for one run")

    def list_files(self, revision: str) -> tuple[str, list[str]]:
        """Return the commit that `revision` names, and its files."""
        from huggingface_hub import model_info

        with self._translate_errors():
            info = model_info(
                self._repository, revision=revision, timeout=self.timeout_seconds, token=self._token
            )
        if not info.sha or not info.siblings:
            raise self._make_error("the reply is not a list of files")
        return info.sha, [file.rfilename for file in info.siblings]

    def fetch(self, file: str, commit: str, sha256: str, target: Path) -> None:
        """Write `file` to `target`. Verify it by `sha256` if that is given, else by the hub's checksum."""
        with self._request("GET", file, commit) as response, target.open("wb") as out:
            out.writelines(self._stream_body(response))
        expected = sha256 or _read_checksum(response)
        if not expected:
            with self._request("HEAD", file, commit) as response:  # Some mirrors give it only for HEAD.
                expected = _read_checksum(response)
        if not expected:
            raise self._make_error(f"the server gives no checksum for {file}", "Use another HF_ENDPOINT")
        # The hub names a small file as git does, and a large one by its SHA-256.
        is_git_name = len(expected) == 40
        digest = hashlib.sha1(b"blob %d\0" % target.stat().st_size) if is_git_name else hashlib.sha256()
        with target.open("rb") as written:
            if hashlib.file_digest(written, lambda: digest).hexdigest() != expected:
                raise self._make_error(f"{file} does not match its checksum")

    def _stream_body(self, response: httpx2.Response) -> Iterator[bytes]:
        """Show a progress bar on a terminal, since a first search waits for this."""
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
    def _request(self, method: str, file: str, commit: str) -> Iterator[httpx2.Response]:
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        with self._translate_errors():
            url, headers = (
                hf_hub_url(self._repository, file, revision=commit),
                build_hf_headers(token=self._token),
            )
            with get_session().stream(method, url, headers=headers, timeout=self.timeout_seconds) as response:
                yield response.raise_for_status()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from huggingface_hub.errors import HfHubHTTPError

        try:
            yield
        except (HfHubHTTPError, httpx2.HTTPStatusError) as error:
            if (status := error.response.status_code) in (401, 403, 404):
                raise self._make_error(
                    f"it is unknown there, or private (HTTP {status})",
                    "Check its name and revision, set HF_TOKEN if it is private",
                ) from error
            raise self._make_error(f"the server answered HTTP {status}") from error
        except (KeyError, TypeError) as error:
            raise self._make_error("the reply is not a list of files") from error
        except httpx2.TimeoutException as error:
            raise self._make_error(f"no answer for {self.timeout_seconds:g} s") from error
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, socksio.ProtocolError) as error:
            # The last two come from a proxy variable that is malformed or names the wrong kind of proxy.
            raise self._make_error(str(error).rstrip(".") or type(error).__name__) from error

    def _make_error(self, cause: str, step: str = "Check the connection and try again") -> ModelUnavailable:
        return ModelUnavailable(
            f"Cannot download the model {self._name} from {self._endpoint}: {cause}. "
            f"{step}, or set PERDURE_MODEL to a folder that holds the model."
        )


def _read_checksum(response: httpx2.Response) -> str:
    """For a large file it is on the redirect. The storage host's own ETag is not a checksum."""
    linked = [step.headers.get("X-Linked-Etag") for step in (*response.history, response)]
    etag: str = next(filter(None, linked), response.headers.get("ETag", ""))
    return etag.removeprefix("W/").strip('"')
