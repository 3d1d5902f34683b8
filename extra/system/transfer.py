"""One HTTP request, whose answer is added to a partial file."""

import contextlib
import functools
import http.client
import json
import re
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import certifi

from extra.system.progress import progress
from extra.system.version import VERSION

SLOW_RATE, SLOW_SECONDS = 200_000, 10.0  # bytes a second, over so long: a mirror that is worth leaving
SILENT_SECONDS = 30.0  # how long the last mirror may send nothing


class MirrorError(Exception):
    """What a mirror did. `lasting` means that asking it again is pointless."""

    def __init__(self, reason: str, *, lasting: bool = False, rate: float = 0) -> None:
        super().__init__(reason)
        self.lasting, self.rate = lasting, rate


@dataclass
class Partial:
    """The bytes that have arrived so far. A note beside them says where they came from."""

    path: Path
    name: str
    size: int | None  # as published
    has_hash: bool  # then bytes from any mirror may be joined, since the hash will tell
    resumed: bool = False
    encoded: bool = False  # the last answer had Content-Encoding: gzip
    last_url: str | None = None

    @property
    def length(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def _note(self) -> Path:
        return self.path.with_suffix(".from")

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)

    def begin(self, url: str, validator: str | None) -> None:
        self.discard()
        self.last_url = url
        self._note.write_text(json.dumps({url: validator}))

    def range_headers(self, url: str) -> dict[str, str]:
        """With no hash, bytes are joined only within one call, or if the server vouches that the file is unchanged."""
        headers = {"Range": f"bytes={self.length}-"} if self.length else {}
        if self.has_hash or not headers:
            return headers
        with contextlib.suppress(OSError, ValueError):
            if validator := json.loads(self._note.read_text()).get(url):
                return headers | {"If-Range": validator}
        return headers if url == self.last_url else {}


@functools.cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some Pythons come with no certificates
    return context


@contextlib.contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        error.close()
        lasting = error.code < 500 and error.code not in (408, 429)
        raise MirrorError(f"HTTP {error.code} {error.reason}".splitlines()[0], lasting=lasting) from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise MirrorError(f"bad certificate: {cause.verify_message}", lasting=True) from error
        reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        raise MirrorError(reason, lasting=isinstance(error, ValueError)) from error


def _request(url: str, headers: dict[str, str], timeout: float) -> http.client.HTTPResponse | None:
    """None if the server has nothing from the position that was asked for."""
    headers = {"User-Agent": f"tinyfeed/{VERSION}", "Accept-Encoding": "identity", **headers}
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=_tls()))  # reads the proxy variables
    with _network():
        if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
            raise MirrorError("not an http or https URL", lasting=True)
        request = urllib.request.Request(urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
        try:
            response: http.client.HTTPResponse = opener.open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            if error.code == 416 and "Range" in headers:
                return None
            raise
    return response


def _extent(response: http.client.HTTPResponse) -> tuple[int, int | None]:
    """Where in the file the answer starts, and the length of the whole file if it is stated."""
    if response.status != 206:
        return 0, response.length
    if not (found := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", "").strip())):
        raise MirrorError("a partial answer with no range", lasting=True)
    return int(found[1]), int(found[2]) if found[2] != "*" else None


def _blocks(response: http.client.HTTPResponse, impatient: bool) -> Iterator[bytes]:
    marks, received = deque([(time.monotonic(), 0)]), 0
    while True:
        with _network():
            block = response.read1(1 << 18)
        if not block:
            return
        yield block
        now, received = time.monotonic(), received + len(block)
        marks.append((now, received))
        while now - marks[1][0] >= SLOW_SECONDS:
            marks.popleft()
        then, before = marks[0]
        if impatient and now - then >= SLOW_SECONDS and (rate := (received - before) / (now - then)) < SLOW_RATE:
            raise MirrorError(f"slow, {rate / 1000:.0f} kB/s", rate=rate)


def transfer(url: str, partial: Partial, *, impatient: bool) -> None:
    """Completes `partial` from `url`, or raises `MirrorError` and keeps what came. An OSError is the disk's."""
    timeout = SLOW_SECONDS if impatient else SILENT_SECONDS
    response = _request(url, partial.range_headers(url), timeout) or _request(url, {}, timeout)
    assert response is not None
    with response:
        start, total = _extent(response)
        if start not in (0, partial.length):
            partial.discard()
            raise MirrorError(f"answered from byte {start}, which was not asked for")
        with _network():
            head = response.peek(64)[:256] if response.length != 0 else b""
        is_page = re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", head, re.IGNORECASE)
        if is_page and not partial.name.endswith((".html", ".htm")):
            raise MirrorError("an HTML page in place of the file", lasting=True)
        partial.resumed, partial.encoded = start > 0, "gzip" in response.headers.get("Content-Encoding", "")
        if not start:
            tag = response.headers.get("ETag", "W/")  # a weak tag cannot be used with a range
            partial.begin(url, response.headers.get("Last-Modified") if tag.startswith("W/") else tag)
        with open(partial.path, "ab", buffering=0) as file, progress(partial.name, total, "B", initial=start) as bar:
            for block in _blocks(response, impatient):
                while block:  # unbuffered, so that a kill loses nothing; such a write may be short
                    written = file.write(block)
                    block = block[written:]
                    bar.update(written)
                if partial.size is not None and file.tell() > 2 * partial.size + 1000:
                    partial.discard()
                    raise MirrorError(f"far more than the published {partial.size} bytes", lasting=True)
    if total is not None and partial.length < total:
        raise MirrorError(f"cut off after {partial.length} of {total} bytes")
