import gzip
import hashlib
import os
import random
import re
import resource
import ssl
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from extra.system import transfer
from extra.system.version import VERSION
from extra.utils import DatasetError, Timer, download_file
from test.support.processes import python, start_python, wait_for
from test.support.server import PIECE, Server

CONTENT = random.Random(0).randbytes(10 * PIECE)
HASH = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def get(server):
    server.files["a.bin"] = CONTENT

    def download(*manners, sha256=HASH, **options):
        urls = [manner if "://" in manner else server.url(manner, "a.bin") for manner in manners]
        assert download_file(urls, "new/a.bin", sha256=sha256, **options).read_bytes() == CONTENT
        assert os.listdir("new") == ["a.bin"]
        return [(manner, headers["Range"]) for manner, _, headers in server.requests]

    return download


def test_a_file_is_kept_unless_its_hash_is_wrong(get, server, capsys):
    assert len(get("good")) == len(get("good")) == 1 and "a.bin: 200k/200k" in capsys.readouterr().err
    Path("new/a.bin").write_bytes(b"other")
    assert len(get("good")) == 2 and server.requests[0][2]["User-Agent"] == f"tinyfeed/{VERSION}"


@pytest.mark.parametrize("sha256", [HASH, None])
def test_a_cut_transfer_resumes(get, sha256):
    assert get("cuts", sha256=sha256) == [("cuts", f"bytes={n * PIECE}-" if n else None) for n in range(10)]


def test_a_server_that_ignores_range(get):
    assert get("cuts", "ignores-range") == [("cuts", None), ("ignores-range", f"bytes={PIECE}-")]


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_killed_transfer_resumes(get, server, spoilt):
    code = "import sys; from extra.utils import download_file; download_file(sys.argv[1], 'new/a.bin')"
    process, partial = start_python(code, server.url("stalls", "a.bin")), Path("new/.a.bin.part")
    wait_for(lambda: partial.exists() and partial.stat().st_size == PIECE, process)
    process.kill()
    process.communicate()
    assert not Path("new/a.bin").exists()
    if spoilt:
        partial.write_bytes(bytes(PIECE))
    assert get("good")[1:] == [("good", f"bytes={PIECE}-"), *[("good", None)] * spoilt]


def test_bad_mirrors_are_passed_over_and_each_is_reported(get, server):
    bad = {"403": "HTTP 403", "404": "HTTP 404", "503": "HTTP 503", "html": "an HTML page", "wrong": "wrong sha256"}
    with pytest.raises(DatasetError) as raised:
        get(*bad)
    assert all(f"/{manner}/a.bin ({reason}" in str(raised.value) for manner, reason in bad.items())
    assert [manner for manner, *_ in server.requests] == [*bad, "503", "503"] and not Path("new/a.bin").exists()
    server.requests.clear()
    assert [manner for manner, _ in get(*bad, "good")] == [*bad, "good"]


def test_a_server_that_never_ends(get):
    assert get("endless", "good", size=len(CONTENT))[-1] == ("good", None)


@pytest.mark.parametrize("manner", ["slow", "stalls"])
def test_a_slow_mirror_is_left_while_another_is_untried(get, monkeypatch, manner):
    assert (transfer.SLOW_RATE, transfer.SLOW_SECONDS) == (200_000, 10)
    monkeypatch.setattr(transfer, "SLOW_RATE", 2_000_000)
    monkeypatch.setattr(transfer, "SLOW_SECONDS", 0.15)
    assert (last := get(manner, "good")[-1])[0] == "good" and last[1] is not None


def test_a_slow_line_still_finishes(get, monkeypatch):
    monkeypatch.setattr(transfer, "SLOW_RATE", 2_000_000)
    monkeypatch.setattr(transfer, "SLOW_SECONDS", 0.15)
    assert [manner for manner, _ in get("slow", "404")] == ["slow", "404", "slow"]


def test_when_all_are_slow_the_fastest_finishes(get, monkeypatch):
    monkeypatch.setattr(transfer, "SLOW_RATE", 2_000_000)
    monkeypatch.setattr(transfer, "SLOW_SECONDS", 0.15)
    assert [manner for manner, _ in get("slow", "slower")] == ["slow", "slower", "slow"]


def test_retry_after_is_obeyed(get, monkeypatch):
    pauses = []
    monkeypatch.setattr("extra.system.download.time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 0))
    monkeypatch.setattr("extra.system.transfer.time", SimpleNamespace(monotonic=lambda: 0))
    assert len(get("busy")) == 2 and pauses == [0, 1]


def test_a_weak_tag_is_never_sent(get, server):
    assert len(get("weak", sha256=None)) == 10 and not any(headers["If-Range"] for *_, headers in server.requests)


@pytest.mark.parametrize("whole", [True, False])
def test_a_complete_partial_file_is_checked_and_not_fetched_again(get, whole):
    Path("new").mkdir()
    Path("new/.a.bin.part").write_bytes(CONTENT if whole else CONTENT[::-1])
    assert get("good") == [("good", f"bytes={len(CONTENT)}-"), *[("good", None)] * (not whole)]


@pytest.mark.parametrize("manner", ["compresses", "describes"])
@pytest.mark.parametrize("hashed", [True, False])
def test_content_encoding_leaves_the_published_bytes(server, manner, hashed):
    server.files["a.gz"] = packed = gzip.compress(CONTENT)
    sha256 = hashlib.sha256(packed).hexdigest() if hashed else None
    assert download_file(server.url(manner, "a.gz"), "a.gz", sha256=sha256).read_bytes() == packed


def test_certificates_are_verified(get, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("authority.pem")
    with Server(tls) as secure:
        secure.files["a.bin"] = CONTENT
        with pytest.raises(DatasetError, match="bad certificate"):
            get(secure.url("good", "a.bin"))
        monkeypatch.setattr(transfer, "_tls", transfer._tls.__wrapped__)
        monkeypatch.setattr("certifi.where", lambda: "authority.pem")  # trusted though the system knows nothing of it
        assert get(secure.url("good", "a.bin")) == [] and len(secure.requests) == 1


def test_proxy_variables(get, server, monkeypatch):
    with Server() as origin:
        monkeypatch.setenv("http_proxy", server.base)
        assert len(get(origin.url("good", "a.bin"))) == 1 and not origin.requests


@pytest.mark.parametrize("direct", ["first", "second"])
def test_each_url_of_a_redirect_has_its_own_proxy(direct, get, server, monkeypatch):
    with Server() as first, Server() as second:
        first.elsewhere = server.elsewhere = second.url("good", "a.bin")
        second.files = server.files
        monkeypatch.setenv("http_proxy", server.base)
        monkeypatch.setenv("no_proxy", {"first": first, "second": second}[direct].base.removeprefix("http://"))
        get(first.url("moves", "a.bin"))
        asked = [[manner for manner, *_ in each.requests] for each in (first, second, server)]
    assert asked == ([["moves"], [], ["good"]] if direct == "first" else [[], ["good"], ["moves"]])


def test_redirects_that_never_end(get, server):
    with pytest.raises(DatasetError, match="too many redirects"):
        get("circles")
    assert len(server.requests) == 11


def test_offline_opens_no_connection(get, server, monkeypatch):
    monkeypatch.setenv("TINYFEED_OFFLINE", "1")
    with pytest.raises(DatasetError, match="TINYFEED_OFFLINE"):
        get("good")
    assert not server.requests


def test_a_full_disk_keeps_what_came(get, server):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    code = "import sys; from extra.utils import download_file; download_file(sys.argv[1], 'new/a.bin')"
    said = python(code, server.url("good", "a.bin"), status=1, preexec_fn=small_files).stderr
    assert "Could not write new/a.bin" in said and get("good")[-1] == ("good", "bytes=50000-")


def test_timer(capsys):
    with Timer("block") as timer:
        time.sleep(0.01)
    assert timer.elapsed >= 0.01 and Timer("call")(lambda x: x + 1)(1) == 2
    assert re.fullmatch(rf"block: {timer.elapsed:.3f} s\ncall: [\d.]+ s\n", capsys.readouterr().out)
