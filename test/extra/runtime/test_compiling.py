import contextlib
import os
import platform
import shutil
import signal
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Context, Tensor

from extra.runtime import compiler
from test.support.processes import NO_CHOICE, finish, python, start_python

TWO_KERNELS = """
import datasets
from tinygrad import Tensor
x = Tensor([1, 2]).realize()
a, b = x + 1, x * 3
Tensor.realize(a, b)
print(a.tolist(), b.tolist())
"""
RIGHT = "[2, 3] [3, 6]\n"


@pytest.fixture
def cold(tmp_path):
    return {"DEV": "CPU", "CACHEDB": tmp_path / "cache.db", "PARALLEL": 0}


def test_the_users_variables_keep_their_values_and_workers_compile_all_the_same(cold):
    code = "import os; before = dict(os.environ)" + TWO_KERNELS + "print(before.items() ^ os.environ.items())"
    mine = {"CC": shutil.which("false"), "CPU": 1, "DEV": None, "NUM_CPU_THREADS": 1, "PARALLEL": 1}
    assert python(code, env=NO_CHOICE | cold | mine).stdout == RIGHT + "{('DEV', 'CPU')}\n"


@pytest.mark.parametrize("handled", [True, False], ids=["put off", "fatal"])
def test_sigterm_to_the_whole_group_while_workers_compile(handled, cold, tmp_path):
    """The compiler itself sends the signal. The pipes close, and `finish` returns, only when every worker has gone."""
    script = f'#!/bin/sh\nrm armed 2>/dev/null && kill -TERM 0\nexec "{compiler.prepare()}" "$@"\n'
    (wrapper := tmp_path / "cc").write_text(script)
    wrapper.chmod(0o755)
    code = "import signal; signal.signal(signal.SIGTERM, lambda *_: print('put off'))" * handled
    code += TWO_KERNELS.replace("a, b =", "open('armed', 'x').close(); a, b =")
    process = start_python(code, env=cold | {"CC": wrapper, "PARALLEL": 2}, start_new_session=True)
    try:
        assert finish(process, 0 if handled else -signal.SIGTERM).stdout == ("put off\n" + RIGHT) * handled
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_full_or_damaged_cache_costs_one_note(cold):
    def notes(code=""):
        done = python(code + TWO_KERNELS, env=cold | {"CC": compiler.prepare()})
        assert done.stdout == RIGHT
        return [line.partition(" /")[0] for line in done.stderr.splitlines()]

    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert notes(full) == ["Compiled kernels cannot be kept in"] and notes() == []
    [cache] = Path().glob("cache-*.db")
    with contextlib.closing(sqlite3.connect(cache)) as connection, connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            connection.execute(f"UPDATE '{table}' SET val = substr(val, 1, 20)")
    assert notes() == []
    cache.write_bytes(b"no database" * 1000)
    assert notes() == ["Compiled kernels cannot be kept in"]


def test_no_room_for_the_compilers_script_names_the_cause(cold, tmp_path):
    pytest.importorskip("ziglang", reason="ziglang is not installed on macOS")
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))" + TWO_KERNELS
    said = python(code, env=cold | {"CC": None, "PATH": tmp_path, "TMPDIR": tmp_path}, status=1).stderr
    assert "BackendError: The compiler needs one small file" in said


def test_padding_in_bfloat16_needs_no_instructions_for_it(cold):
    code = """
        import datasets, numpy as np
        from tinygrad import Tensor, dtypes
        x = Tensor(np.load("bits.npy")).bitcast(dtypes.bfloat16).contiguous().realize()
        np.save("padded.npy", x.pad((3, 2)).contiguous().realize().float().numpy())
    """
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    np.save("bits.npy", bits)
    python(code, env=cold | {"DEV": "CPU:CLANG:x86_64,x86-64-v2" if platform.machine() == "x86_64" else "CPU"})
    values = (bits.astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(np.load("padded.npy"), np.pad(values, [(0, 0), (3, 2)]))


def test_an_index_that_wraps_round_is_compiled_rightly():
    """Left to itself, clang 22 reads the wrong logits in one of these stock kernels on a CPU with AVX-512."""
    logits, labels = np.random.default_rng(0).standard_normal((20, 4), np.float32), np.arange(20) % 4
    compiler.prepare()
    with Context(DEV="CPU", NOOPT=1):
        x = Tensor(logits.reshape(5, 4, 4)).realize()
        losses = x.sparse_categorical_crossentropy((Tensor.arange(20) % 4).reshape(5, 4), 0, reduction="none")
        found = losses.contiguous().realize(*losses.square().sum().gradient(x)).numpy()
    expected = np.log(np.exp(logits).sum(1)) - logits[range(20), labels]
    np.testing.assert_allclose(found.ravel(), expected * (labels != 0), 1e-5)
