"""These fail when the private parts of tinygrad that extra/runtime/internals.py uses change."""

import gc
import os
import struct
import weakref
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Context, Tensor, dtypes

from extra.data import collate
from extra.runtime import backend, disk, internals, keeping  # noqa: F401
from extra.runtime.randomness import RandomStream
from test.support.processes import python


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with Context(DEV="CPU"):
        yield


def test_a_private_disk_tensor_outlives_its_file():
    Path("a").write_bytes(bytes(range(6)))
    with open("a", "rb") as file:
        tensor = disk.private_disk_tensor(file.fileno(), (2, 3), dtypes.uint8)
    Path("a").unlink()
    assert tensor[1].tolist() == internals.host_view(tensor[1]).tolist() == [3, 4, 5]


def test_a_host_view_follows_each_kind_of_view():
    base = Tensor(np.arange(24, dtype=np.int32)).realize()
    view = base.reshape(2, 3, 4).permute(2, 0, 1)[1:3, :, 1:].flip(1).unsqueeze(0).expand(2, 2, 2, 2)
    found = internals.host_view(view)
    assert found.tolist() == view.tolist() and np.shares_memory(found, internals.host_view(base))


def test_an_adopted_array_is_shared_and_lives_as_long_as_its_tensor():
    array = collate.empty((4,), np.float32)
    tensor, alive = internals.adopt(array), weakref.ref(array)
    array[:] = 3
    del array
    gc.collect()
    assert (tensor + 1).tolist() == [4] * 4 and alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_the_random_state_is_all_that_a_draw_depends_on():
    with (stream := RandomStream(1, ["CPU"])).in_use():
        first, second = (Tensor.rand(3).tolist() for _ in range(2))
        stream.counters["CPU"].assign(Tensor([0, 0], dtype=dtypes.uint32)).realize()
        assert Tensor.rand(3).tolist() == first != second


def test_jit_at_once_traces_once():
    traces = []
    step = internals.jit_at_once(lambda x: traces.append(1) or (x + 1).realize())
    assert [step(Tensor([i]).realize()).item() for i in range(3)] == [1, 2, 3] and len(traces) == 1


def test_a_kernel_is_lowered_once_for_all_processes(tmp_path):
    code = """
        from tinygrad import Tensor, codegen
        from extra.runtime import backend, keeping
        x, lower = Tensor([1.0, 2.0]).realize(), codegen.do_to_program
        codegen.do_to_program = lambda *arguments: print("lowered") or lower(*arguments)
        with keeping.keeping_kernels():
            print((x * 3).tolist())
    """
    env = {"DEV": "CPU", "CACHEDB": tmp_path / "cache.db"}
    assert [python(code, env=env).stdout for _ in range(2)] == ["lowered\n[3.0, 6.0]\n", "[3.0, 6.0]\n"]


@pytest.mark.parametrize("name", ["dtype.py", "codegen/opt/heuristic.py"])
def test_kept_kernels_go_by_tinygrads_source_and_not_by_its_dates(name, monkeypatch):
    monkeypatch.setattr("tinygrad.helpers.__file__", "tinygrad/helpers.py")
    (file := Path("tinygrad", name)).parent.mkdir(parents=True)

    def key(source, date):
        file.write_text(source)
        os.utime(file, (date, date))
        return keeping._code_generator.__wrapped__()

    assert key("x = 1", date=1) == key("x = 1", date=2) != key("x = 2", date=2)


def test_a_schedule_is_kept_after_an_earlier_realize_and_holds_no_tensors_values(tmp_path):
    code = """
        from tinygrad import Tensor, schedule
        from extra.runtime import backend, keeping
        live = [Tensor([1234.5] * 7).realize() for _ in range(40)]  # numbered as the schedule's own buffers will be
        usual = schedule.create_schedule
        schedule.create_schedule = lambda graph: print("scheduled") or usual(graph)
        with keeping.keeping_kernels():
            matrix, x = Tensor.empty(7, 7), Tensor.empty(7)
            for _ in range(20):
                x = matrix @ x
            x.realize()
    """
    env = {"DEV": "CPU", "CACHEDB": tmp_path / "cache.db", "NOOPT": 1}
    assert [python(code, env=env).stdout for _ in range(2)] == ["scheduled\n", ""]
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("cache-*"))
    assert b"tinyfeed_bare_schedules" in kept and struct.pack("7f", *[1234.5] * 7) not in kept


def test_largest_buffer():
    with internals.largest_buffer(1000), pytest.raises(RuntimeError, match=r"buffer of size .* too large"):
        (Tensor.empty(2000) + 1).realize()
