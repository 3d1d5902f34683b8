"""One HTTP request, whose answer is added to a partial file."""

import contextlib
import functools
import itertools
import json
import re
import ssl
import time
import urllib.parse
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3

from extra.system.progress import progress
from extra.system.version import VERSION

SLOW_RATE, SLOW_SECONDS = 200_000, 10.0  # bytes a second, over so long: a mirror that is worth leaving
LONGEST_WAIT = 300.0  # seconds of Retry-After beyond which a mirror is given up
SILENT_SECONDS = 30.0  # how long the last mirror may send nothing
MOST_REDIRECTS = 10


class MirrorError(Exception):
    """What a mirror did. `lasting` means that asking it again is pointless."""

    def __init__(self, reason: str, *, lasting: bool = False, rate: float = 0, wait: float = 0) -> None:
        super().__init__(reason)
        self.lasting, self.rate, self.not_before = lasting, rate, time.monotonic() + wait


def _is_weak(tag: str) -> bool:
    """A weak tag does not vouch for the bytes, so a range cannot depend on it."""
    return tag.strip().upper().startswith("W/")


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
        self._note.write_text(json.dumps({url: validator, "encoded": self.encoded}))

    def noted(self, key: str) -> Any:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self._note.read_text()).get(key)

    def range_headers(self, url: str) -> dict[str, str]:
        """With no hash, bytes are joined only within one call, or if the server vouches that the file is unchanged."""
        headers = {"Range": f"bytes={self.length}-"} if self.length else {}
        if self.has_hash or not headers:
            return headers
        if (validator := self.noted(url)) and not _is_weak(validator):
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
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        cause: Any = getattr(error, "reason", None) or error
        cause = next((inner for inner in cause.args if isinstance(inner, OSError)), cause.__cause__ or cause)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise MirrorError(f"bad certificate: {cause.verify_message}", lasting=True) from error
        reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        raise MirrorError(reason, lasting=isinstance(error, ValueError)) from error


def _manager(url: str) -> urllib3.PoolManager:
    """urllib3 leaves the proxy variables to its caller."""
    scheme, host = urllib.parse.urlsplit(url)[:2]
    if scheme not in ("http", "https"):
        raise MirrorError("not an http or https URL", lasting=True)
    if not (proxy := getproxies().get(scheme)) or proxy_bypass(host):
        return urllib3.PoolManager(ssl_context=_tls())
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=address.auth and urllib.parse.unquote(address.auth))
    return urllib3.ProxyManager(address.url, proxy_headers=login, ssl_context=_tls())


def _follow(url: str, headers: dict[str, str], timeout: float) -> urllib3.BaseHTTPResponse:
    """Follows redirects one at a time, since each URL may call for another proxy, or for none."""
    for _ in range(MOST_REDIRECTS + 1):
        with _network():
            response = _manager(url).request(
                "GET",
                url,
                headers=headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            if not (location := response.get_redirect_location()):
                return response
            response.close()
            url = urllib.parse.urljoin(url, location)
    raise MirrorError("too many redirects", lasting=True)


def _request(url: str, headers: dict[str, str], timeout: float) -> urllib3.BaseHTTPResponse:
    """A good answer, or a 416 to a range. Which mirror to ask again, and when, is for the caller to say."""
    headers = {"User-Agent": f"tinyfeed/{VERSION}", "Accept-Encoding": "identity", **headers}
    response = _follow(url, headers, timeout)
    if response.status < 300 or (response.status == 416 and "Range" in headers):
        return response
    response.close()
    wait = 0.0
    with contextlib.suppress(urllib3.exceptions.InvalidHeader):
        wait = urllib3.Retry().get_retry_after(response) or 0
    lasting = (response.status < 500 and response.status not in (408, 429)) or wait > LONGEST_WAIT
    asked = f", and asks to wait {wait:.0f} s" * bool(wait)
    raise MirrorError(f"HTTP {response.status} {response.reason}{asked}", lasting=lasting, wait=wait)


def _extent(response: urllib3.BaseHTTPResponse) -> tuple[int, int | None]:
    """Where in the file the answer starts, and the length of the whole file if it is stated."""
    if response.status != 206:
        return 0, response.length_remaining
    if not (found := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", "").strip())):
        raise MirrorError("a partial answer with no range", lasting=True)
    return int(found[1]), int(found[2]) if found[2] != "*" else None


def _blocks(response: urllib3.BaseHTTPResponse, impatient: bool) -> Iterator[bytes]:
    marks, received = deque([(time.monotonic(), 0)]), 0
    while True:
        with _network():
            block = response.read1(1 << 18, decode_content=False)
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
    if (response := _request(url, partial.range_headers(url), timeout)).status == 416:
        response.close()
        if partial.has_hash or response.headers.get("Content-Range", "").strip() == f"bytes */{partial.length}":
            partial.resumed, partial.encoded = True, bool(partial.noted("encoded"))  # it is all here, to be checked
            return
        response = _request(url, {}, timeout)
    with contextlib.closing(response):
        start, total = _extent(response)
        if start not in (0, partial.length):
            partial.discard()
            raise MirrorError(f"answered from byte {start}, which was not asked for")
        blocks = _blocks(response, impatient)
        head = next(blocks, b"")
        is_page = re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", head, re.IGNORECASE)
        if is_page and not partial.name.endswith((".html", ".htm")):
            raise MirrorError("an HTML page in place of the file", lasting=True)
        partial.resumed, partial.encoded = start > 0, "gzip" in response.headers.get("Content-Encoding", "")
        if not start:
            tag = response.headers.get("ETag", "W/")
            partial.begin(url, response.headers.get("Last-Modified") if _is_weak(tag) else tag)
        with open(partial.path, "ab", buffering=0) as file, progress(partial.name, total, "B", initial=start) as bar:
            for block in itertools.chain([head], blocks):
                while block:  # unbuffered, so that a kill loses nothing; such a write may be short
                    written = file.write(block)
                    block = block[written:]
                    bar.update(written)
                if partial.size is not None and file.tell() > 2 * partial.size + 1000:
                    partial.discard()
                    raise MirrorError(f"far more than the published {partial.size} bytes", lasting=True)
    if total is not None and partial.length < total:
        raise MirrorError(f"cut off after {partial.length} of {total} bytes")
