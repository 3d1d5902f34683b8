import errno
import fcntl
import os
import resource
import signal
import stat

import pytest

from datasets import DatasetError, load, store
from datasets.formats import readers
from test.support.processes import finish, python, start_python
from test.support.sources import arrays, assert_holds, idx_files, npz, publish, snapshot

SPLITS = arrays()


@pytest.fixture
def source():
    return npz("set.npz", SPLITS)


def test_a_set_is_decoded_once(source, monkeypatch):
    load(source)
    monkeypatch.delattr(readers, "decode")
    assert_holds(load(source), SPLITS)


def test_eight_processes_download_and_decode_once(server):
    server.files = idx_files(SPLITS)
    code = """
        import pytest
        from datasets import load
        from datasets.formats import readers
        from test.support.sources import arrays, assert_holds, idx_files, publish
        publish(pytest.MonkeyPatch(), "toy", idx_files(arrays()))
        decode = readers.decode
        readers.decode = lambda *arguments: print("decoding") or decode(*arguments)
        assert_holds(load("toy"), arrays())
    """
    processes = [start_python(code, env={"TINYFEED_MIRRORS": server.url("slow")}) for _ in range(8)]
    assert "".join(finish(process).stdout for process in processes) == "decoding\n" and len(server.requests) == 4


@pytest.mark.parametrize("renames", [0, 2, 4])
def test_a_kill_leaves_nothing_that_is_trusted(source, renames, cache):
    code = f"""
        import itertools, os
        from datasets import load
        count, replace = itertools.count(), os.replace
        os.replace = lambda *paths: os.kill(os.getpid(), 9) if next(count) == {renames} else replace(*paths)
        load("set.npz")
    """
    python(code, status=-signal.SIGKILL)
    assert list(cache.rglob("*.part")) and not list(cache.rglob("manifest.json"))
    assert_holds(load(source), SPLITS)
    assert not list(cache.rglob("*.part"))


def test_a_full_disk(source, cache):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    said = python("import datasets; datasets.load('set.npz')", status=1, preexec_fn=small_files).stderr
    assert "DatasetError: Could not write in" in said and "TINYFEED_CACHE" in said
    assert {path.name for path in cache.rglob("*") if path.is_file()} <= {"lock"}
    assert_holds(load(source), SPLITS)


def test_a_disk_that_fails_late(source, cache, monkeypatch):
    """A network file system may report a full disk only at a sync, and only once."""
    errors = [OSError(errno.ENOSPC, "No space left on device")]

    def sync(descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(DatasetError, match="No space left"):
        load(source)
    assert {path.name for path in cache.rglob("*") if path.is_file()} <= {"lock"}
    assert_holds(load(source), SPLITS)


@pytest.mark.parametrize("pattern", ["*.bin", "manifest.json"])
def test_a_cut_file_heals_itself(source, cache, pattern):
    load(source)
    for path in cache.rglob(pattern):
        os.truncate(path, path.stat().st_size // 2)
        assert_holds(load(source), SPLITS)


def test_a_cut_array_of_a_named_set_needs_no_second_download(server, monkeypatch, cache):
    server.files = idx_files(SPLITS)
    publish(monkeypatch, "toy", server.files)
    load("toy")
    os.truncate(next(cache.rglob("*.bin")), 3)
    assert_holds(load("toy"), SPLITS)
    assert len(server.requests) == 4


def test_a_read_only_cache_is_read_and_the_next_in_the_list_is_written(source, cache, tmp_path):
    load(source)
    npz("other.npz", arrays(seed=1))
    before = snapshot(cache)
    code = """
        import os, sys
        from datasets import fetch_mnist, load
        def refuse(event, arguments):  # permission bits would not stop root
            writes = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & os.O_ACCMODE)
            if writes and str(arguments[0]).startswith(sys.argv[1]):
                raise OSError(30, "Read-only file system")
        sys.addaudithook(refuse)
        print(fetch_mnist(source="set.npz")[0].shape, flush=True)
        print(load("other.npz").train.x.filename)
    """
    alone = python(code, cache, status=1)
    assert alone.stdout == "(40, 784)\n" and "cannot be written. Set TINYFEED_CACHE" in alone.stderr
    listed = python(code, cache, env={"TINYFEED_CACHE": f"{cache}{os.pathsep}second"})
    assert f"{tmp_path}/second/" in listed.stdout and snapshot(cache) == before


def test_files_follow_the_umask(server, monkeypatch, cache):
    server.files = idx_files(SPLITS)
    publish(monkeypatch, "toy", server.files)
    usual = os.umask(0o002)
    try:
        load("toy")
    finally:
        os.umask(usual)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o666 for path in cache.rglob("*")} == {0o664}


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks(number, server, monkeypatch):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    server.files = idx_files(SPLITS)
    publish(monkeypatch, "toy", server.files)
    monkeypatch.setattr(fcntl, "flock", flock)
    assert_holds(load("toy"), SPLITS)


def test_a_newer_format_is_refused_and_left_alone(source, monkeypatch, cache):
    with monkeypatch.context() as newer:
        newer.setattr(store, "VERSION", store.VERSION + 1)
        load(source)
    before = snapshot(cache)
    with pytest.raises(DatasetError, match="newer tinyfeed"):
        load(source)
    assert snapshot(cache) == before
