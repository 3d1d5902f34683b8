"""The stand-in driver runs any script, and fails for each fault that is planted in a launch."""

import pytest

from test.fake_cuda.running import COMPILED, on_stand_in, script
from test.support import needs

pytestmark = [pytest.mark.slow, needs.triton]
HEAD = """
    import dataclasses
    import numpy as np
    from tinygrad import Tensor, TinyJit
    from extra.graph import programs
    from extra.kernels.triton import compiling, convolution_passes, fitness, launch, matmul
    from extra.nn import accelerate
    from extra.runtime import cuda
    from test.fake_cuda import driver

    def change(owner, name, how):
        usual = getattr(owner, name)
        setattr(owner, name, lambda *given, **options: how(usual(*given, **options)))

    driver.order.seed(0)
    fitness.check = lambda *_: None  # so that it is the driver which finds the fault
"""
PROGRAM = """
    weight = Tensor(w := np.eye(64, dtype=np.float32)[::-1].copy()).realize()
    with accelerate():
        step = TinyJit(lambda x: ((x[1:].contiguous().reshape(64, 64) @ weight).realize() @ weight).realize())
        kept = TinyJit(lambda x, y, z: z.assign(y.assign(x @ weight).realize() @ weight).realize())
        y, z = Tensor.empty(64, 64).realize(), Tensor.empty(64, 64).realize()
        for x in np.random.default_rng(0).standard_normal((6, 4097), np.float32):
            assert np.array_equal(step(Tensor(x).realize()).numpy().ravel(), x[1:]), "a wrong value"
            found = kept(Tensor(x[1:].reshape(64, 64)).realize(), y, z)
            assert np.array_equal(found.numpy().ravel(), x[1:]), "a wrong value"
        Tensor.ones(1, 24, 4, 4).contiguous().conv2d(Tensor.ones(16, 24, 3, 3).contiguous()).realize()
"""
FAULTS = {
    "no shared memory": (
        "change(compiling, 'compile_all', lambda all: [c._replace(cubin=cuda.Cubin(c.cubin, 0)) for c in all])",
        "lacks its shared memory",
    ),
    "no scratch pointers": (
        "change(compiling, 'compile_all', lambda all: [c._replace(pointers=c.pointers - 2) for c in all])",
        "bytes of parameters",
    ),
    "other threads": (
        "change(programs, 'ProgramInfo', lambda info: dataclasses.replace(info, local_size=(32, 1, 1)))",
        "threads",
    ),
    "no edges in the graph": (
        "change(programs, 'ProgramInfo', lambda info: dataclasses.replace(info, outs=()))",
        "a wrong value",
    ),
    "a false alignment": ("launch._is_aligned = lambda _: True", "not aligned"),
    "a read past the end": ("change(matmul, 'operand', lambda a: a._replace(offset=a.offset + 4))", "reads outside"),
    "a write past the end": ("change(matmul, 'Sizes', lambda s: s._replace(columns=s.columns + 1))", "writes outside"),
    "a false hint": ("change(convolution_passes, '_sizes', lambda s: s._replace(vector=16))", "false promise"),
    "a slice of an input in the graph": ("cuda.has_only_whole_inputs = lambda _: True", "FaultError|a wrong value"),
}


def test_it_passes_what_is_right_and_counts_the_launches():
    done = on_stand_in(script(HEAD, PROGRAM), env=COMPILED)
    assert done.launches["triton"] >= 25 and list(done.launches) == ["triton", "other"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails_it(name):
    plant, said = FAULTS[name]
    errors = on_stand_in(script(HEAD, plant, PROGRAM), env=COMPILED, status=1).stderr.splitlines()
    assert any(words in errors[-2] for words in said.split("|")), errors[-2]


def test_a_plain_script_gets_its_arguments_and_its_status():
    code = """
        import sys
        from tinygrad import Tensor, Variable
        x = Tensor([1.0, 2, 3])
        print(__name__, x.device, x[Variable("i", 0, 2).bind(1)].item(), *sys.argv[1:], "torch" in sys.modules)
        sys.exit(7)
    """
    done = on_stand_in(script(code), "a b", "--c", status=7)
    assert done.stdout == "__main__ CUDA 2.0 a b --c False\n" and done.launches["other"] > done.launches["triton"] == 0
