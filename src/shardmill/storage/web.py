"""Files on an HTTP server. fsspec's own client reports every failure as a missing file, and trusts any range."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urldefrag, urljoin

import httpx
from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from shardmill.errors import InputError, OutageError, RunError
from shardmill.storage.threads import with_retries

_PATIENCE_SECONDS = 60
_LONGEST_WAIT_SECONDS = 900
# For each host that has asked for a pause, the time when it ends. Every thread keeps to it.
_paused_until: dict[str, float] = {}


class WebFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Read-only. It takes `headers` and `client_kwargs` from fsspec's settings for HTTP."""

    protocol = ("http", "https")

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        chosen = settings.get("client_kwargs", {}) | settings
        self._client = httpx.Client(
            headers={**chosen.get("headers", {}), "Accept-Encoding": "identity"},
            verify=ssl.create_default_context(),
            trust_env=chosen.get("trust_env", False),
            follow_redirects=True,
            timeout=_PATIENCE_SECONDS,
        )

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def info(self, path: str) -> dict[str, Any]:
        """Asks for one byte, which shows whether ranges work. A signed URL would refuse a HEAD request."""
        with self._get(path, Range="bytes=0-0") as response:
            headers = response.headers
            if response.url.path.endswith("/") and "html" in headers.get("Content-Type", ""):
                return {"name": path, "type": "directory", "size": 0}
            if response.status_code == httpx.codes.PARTIAL_CONTENT:
                size = headers.get("Content-Range", "").rpartition("/")[2]
                # A response that is read to its end leaves the connection open for the next.
                list(response.iter_raw())
            elif response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                size = "0"
            else:
                size = headers.get("Content-Length", "")
        return {
            "name": path,
            "type": "file",
            "size": int(size) if size.isdigit() else None,
            "ranges": response.status_code != httpx.codes.OK,
            **{field: headers[field] for field in ("ETag", "Last-Modified") if field in headers},
        }

    def ls(self, path: str, detail: bool = True) -> list[dict[str, Any]]:
        """What the folder's index page links to, directly below itself."""
        folder, page = path.rstrip("/") + "/", _Links()
        try:
            with self._get(folder) as response:
                page.feed(response.read().decode(errors="replace"))
        except FileNotFoundError:
            raise InputError(f"{folder}: the server has no index of this folder. Name each file.") from None
        # The page's links start from where any redirect ended.
        base = str(response.url)
        links = {urldefrag(urljoin(base, target)).url for target in page.targets if "?" not in target}
        names = sorted(link.removeprefix(base) for link in links if link.startswith(base))
        return [
            {"name": folder + name.rstrip("/"), "type": "directory" if name.endswith("/") else "file", "size": None}
            for name in names
            if name and "/" not in name.rstrip("/")
        ]

    def cat_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if end is None:
            with self._get(path) as response:
                return response.read()[start:]
        return self.range_and_etag(path, start, end)[0]

    def range_and_etag(self, path: str, start: int, end: int) -> tuple[bytes, str]:
        with self._get(path, Range=f"bytes={start}-{end - 1}") as response:
            if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b"", ""
            is_range = response.status_code == httpx.codes.PARTIAL_CONTENT
            if is_range and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise OutageError(f"{path}: the server sent another range than the one asked for.")
            position, data = start if is_range else 0, bytearray()
            for block in response.iter_raw():
                data += block[max(0, start - position) : max(0, end - position)]
                position += len(block)
                if position > end:
                    break
            return bytes(data), response.headers.get("ETag", "")

    def _open(self, path: str, mode: str = "rb", **settings: Any) -> AbstractBufferedFile:
        if mode != "rb":
            raise InputError(f"{path}: an HTTP server can be read from, but not written to.")
        return AbstractBufferedFile(self, path, **settings)

    def blocks(self, path: str) -> Iterator[bytes]:
        """The whole file, by one request."""
        with self._get(path) as response:
            yield from response.iter_raw()

    @contextmanager
    def _get(self, url: str, **headers: str) -> Iterator[httpx.Response]:
        try:
            with closing(with_retries(lambda: self._send(url, headers))) as response:
                yield response
        except httpx.HTTPError as error:
            raise OutageError(f"{url} could not be fetched: {str(error) or type(error).__name__}") from None

    def _send(self, url: str, headers: dict[str, str]) -> httpx.Response:
        host = url.split("/")[2]
        if (pause := _paused_until.get(host, 0) - time.monotonic()) > 0:
            time.sleep(pause)
        try:
            response = self._client.send(self._client.build_request("GET", url, headers=headers), stream=True)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise InputError(f"{url} is not a valid URL: {error}") from None
        status = response.status_code
        if response.is_success or status == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return response
        response.close()
        if status in (httpx.codes.NOT_FOUND, httpx.codes.GONE):
            raise FileNotFoundError(url)
        answer = f"The server answered {status} {response.reason_phrase} for {url}"
        if response.is_server_error or status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
            if (pause := _seconds_to_wait(response.headers.get("Retry-After", ""))) > _LONGEST_WAIT_SECONDS:
                raise RunError(f"{answer} and asks for a pause of {pause / 60:,.0f} minutes. Run again after that.")
            _paused_until[host] = max(_paused_until.get(host, 0), time.monotonic() + pause)
            raise OutageError(answer)
        raise InputError(answer)


def _seconds_to_wait(retry_after: str) -> float:
    """The header holds either seconds or a date."""
    try:
        return (
            float(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except ValueError:
        return 0


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)
