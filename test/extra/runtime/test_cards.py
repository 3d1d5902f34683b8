"""Choosing a GPU, checking that it computes, and `tinyfeed doctor`. PoCL stands in for the cards."""

import os
from pathlib import Path

import pytest

from extra.errors import BackendError
from extra.runtime import cards, patches
from extra.system import limits
from test.support.needs import HAS_GPU, opencl
from test.support.processes import NO_CHOICE, ROOT, python, tinyfeed
from test.support.sources import write

no_gpu = pytest.mark.skipif(HAS_GPU, reason="is about a machine with no GPU")
TWO_CARDS = """
    from tinygrad.runtime.autogen import opencl as cl
    from tinygrad.runtime.ops_cl import CLDevice
    cl.clGetPlatformIDs(1, platforms := (cl.cl_platform_id * 1)(), None)
    assert cl.clGetDeviceIDs(platforms[0], cl.CL_DEVICE_TYPE_CPU, 2, ids := (cl.cl_device_id * 2)(), None) == 0
    CLDevice.device_ids = ids
"""
BROKEN = """
    import sys
    from tinygrad.runtime.ops_cl import CLCompiler
    usual = CLCompiler.compile_cached
    CLCompiler.compile_cached = lambda self, source: usual(self, source.replace(*sys.argv[1:]))
    from extra.runtime import backend, internals
    internals.has_opencl_gpu = lambda: True
    print(backend.default_device())
"""


@pytest.mark.slow
@no_gpu
@opencl
@pytest.mark.parametrize("choice", [{"GPU": 1}, {"DEV": "CL"}], ids=str)
def test_a_rank_opens_only_its_own_card(choice):
    code = """
    from tinygrad import Device, nn
    from datasets import load
    from extra.runtime import backend
    from extra.system import world
    world.world = world.World  # the launcher's variables alone say which card is this rank's
    from extra.trainer import fit
    class Model:
        linear = nn.Linear(64, 10)
        def __init__(self): self.linear = self.linear
        def __call__(self, x): return self.linear(x.flatten(1))
    run = fit(load("sample", size=8), model=Model(), steps=3, batch_size=32, tta=False, shift=0, out="run")
    print(run.result["devices"], sorted(name for name in Device._opened_devices if name.startswith("CL")))
    """
    env = NO_CHOICE | choice | {"POCL_DEVICES": "pthread pthread", "PMI_SIZE": 2, "MPI_LOCALRANKID": 1}
    assert python(TWO_CARDS + code, env=env).stdout == "['CL:1'] ['CL:1']\n"


def test_ranks_take_the_visible_cards_in_turn(monkeypatch):
    def own(rank, backend, *arguments, **variables):
        cards.visible.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(cards, "_count", lambda _: 4)
            patch.setattr(
                os, "environ", {"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_RANK": str(rank)} | variables
            )
            try:
                return cards.own(backend, *arguments)
            finally:
                cards.visible.cache_clear()

    assert [own(rank, "CUDA") for rank in (0, 1, 5)] == [("CUDA",), ("CUDA:1",), ("CUDA:1",)]
    assert [own(rank, "CUDA", 2, 2) for rank in (0, 1)] == [("CUDA", "CUDA:2"), ("CUDA:1", "CUDA:3")]
    assert [own(rank, "NV", CUDA_VISIBLE_DEVICES="3,1") for rank in (0, 1)] == [("NV:3",), ("NV:1",)]
    assert own(1, "AMD", ROCR_VISIBLE_DEVICES="2") == ("AMD:2",) and own(1, "CPU", 2) == ("CPU", "CPU:1")
    with pytest.raises(BackendError, match="CUDA_VISIBLE_DEVICES= names no card"):
        own(0, "NV", CUDA_VISIBLE_DEVICES="")


@pytest.mark.slow
@no_gpu
@opencl
@pytest.mark.parametrize(
    ("fault", "cause"), [(("__kernel", "__colonel"), "error"), (("+1.0f", "+2.0f"), "came out wrong")]
)
def test_a_gpu_that_opens_and_cannot_compute_is_passed_over_or_explained(fault, cause):
    env = NO_CHOICE | {"CACHELEVEL": 0, "PARALLEL": 0}
    done = python(BROKEN, *fault, env=env)
    assert done.stdout == "CPU\n" and "CPU is used, since the CL backend opens and cannot compute" in done.stderr
    said = python(BROKEN, *fault, env=env | {"GPU": 1}, status=1).stderr.rpartition("BackendError")[2]
    assert "GPU=1 is set" in said and cause in said and "driver" in said


@pytest.mark.slow
@no_gpu
@opencl
def test_half_precision_that_does_not_compile_gives_float32_and_a_note():
    code = """
    from tinygrad import Device, dtypes
    from extra.nets.airbench import Net
    from extra.runtime import backend
    from extra.trainer import Recipe, precision
    renderer = Device[backend.default_device()].renderer
    claimed = renderer.supported_dtypes() | {dtypes.half}
    type(renderer).supported_dtypes = lambda _: claimed
    compiler, usual = renderer.compiler, renderer.compiler.compile_cached
    compiler.compile_cached = lambda source: usual(source.replace("half", "no_such_type"))
    print(precision.choose_precision(Recipe(half=True), Net.of(1, [8], 2), "CL"))
    """
    done = python(code, env=NO_CHOICE | {"GPU": 1, "CACHELEVEL": 0, "PARALLEL": 0})
    assert done.stdout == "float32\n" and "not in half precision: it fails on CL" in done.stderr


def test_slow_cores_get_no_share(tmp_path, monkeypatch):
    speeds = 1024, 1024, 700, 400, 250
    write("sys/devices/system/cpu", {f"cpu{n}/cpu_capacity": b"%d\n" % speed for n, speed in enumerate(speeds)})
    monkeypatch.setattr(limits, "affinity", lambda: set(range(5)))
    monkeypatch.delenv("NUM_CPU_THREADS", raising=False)
    monkeypatch.setattr(limits, "_apple_fast_cores", lambda: 2)
    for system, cores in (("linux", 3), ("darwin", 2)):
        monkeypatch.setattr(limits.sys, "platform", system)
        assert (limits.fast_cores(tmp_path), limits.usable_cores(tmp_path)) == (cores, 5)


@pytest.mark.slow
@no_gpu
@opencl
def test_the_doctor_names_each_backend_and_fails_with_the_chosen_one():
    env = NO_CHOICE | {"TINYFEED_CACHE": Path.home() / "data", "HF_TOKEN": "secret"}
    said = tinyfeed("doctor", env=env).stdout
    lines = {name: text.strip() for name, _, text in (line.partition(":") for line in said.splitlines())}
    assert lines["CPU"].startswith("works") and lines["CL"].startswith("works") and "Install" in lines["CUDA"]
    assert lines["chosen backend"] == "CPU, which works" and "clang version" in lines["compiler"]
    assert lines["data cache"].startswith("~/data") and str(Path.home()) not in said and "secret" not in said
    assert all(f"  {row}\n" in said for row in patches.rows()) and "ABSENT" not in said
    assert "CUDA=1 is set" in tinyfeed("doctor", env=env | {"CUDA": 1}, status=1).stdout.splitlines()[-1]


# Stands in for each of tinygrad's ways to reach a card, in every process, so that no real one is tried.
NO_WAY_WORKS = b"""
from tinygrad.runtime import ops_amd, ops_nv

def failing(name):
    def start(*_):
        with open("tried", "a") as log:
            print(name, file=log)
        raise RuntimeError("no card")
    return start

for backend, device in (("NV", ops_nv.NVDevice), ("AMD", ops_amd.AMDDevice)):
    device.ifaces = [
        type(way.__name__, (), {"__init__": failing(f"{backend}.{way.__name__}")}) for way in device.ifaces
    ]
"""


@pytest.mark.slow
@no_gpu
def test_only_a_backend_that_the_user_names_may_take_a_card_from_its_driver():
    def tried():
        names = set(Path("tried").read_text().split())
        Path("tried").unlink()
        return names

    env = NO_CHOICE | {"PYTHONPATH": f"{write('site', {'sitecustomize.py': NO_WAY_WORKS})}{os.pathsep}{ROOT}"}
    code = "from extra.runtime import backend; backend._worth_trying = lambda name, _: name != 'CL'; "
    assert python(code + "print(backend.default_device())", env=env).stdout == "CPU\n"
    assert tried() == {"NV.NVKIface", "AMD.KFDIface"}
    assert "does not work: the NV backend does not open here (no card)" in tinyfeed("doctor", env=env).stdout
    assert tried() == {"NV.NVKIface", "AMD.KFDIface"}
    python(code + "backend.default_device()", env=env | {"NV": 1}, status=1)
    assert tried() == {"NV.NVKIface", "NV.PCIIface"}
