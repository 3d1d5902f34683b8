"""The Triton kernels run only where they are asked for and have passed their checks. Otherwise the portable ones do."""

import json
from pathlib import Path

import numpy as np
import pytest

from datasets import load
from extra.errors import UsageError
from extra.kernels import choice
from extra.trainer import fit
from test.fake_cuda.running import COMPILED, on_stand_in, script
from test.support import needs
from test.support.processes import NO_CHOICE, python
from test.support.runs import losses, result
from test.support.sources import arrays, npz

HEAD = """
    import numpy as np
    from tinygrad import Context, Tensor, nn
    from extra.kernels import checkup, choice
    from extra.kernels.triton import checking, compiling, fitness
    from extra.nn import accelerate
    from test.fake_cuda import driver, interpreter
"""
PRODUCT = """
    a = np.arange(64, dtype=np.float32).reshape(8, 8)
    x = Tensor(a).realize()
    with accelerate():
        np.testing.assert_array_equal((x @ x).numpy(), a @ a)
    print(choice.backend_for("CUDA").name)
"""
# As a compiler might: one term of each sum is lost.
MISCOMPILED = """
    builder, dot = interpreter.interpreter.InterpreterBuilder, interpreter.interpreter.InterpreterBuilder.create_dot
    def lossy(self, a, b, *others):
        return dot(self, type(a)(a.data * (np.arange(a.data.shape[1]) != 1), a.dtype), b, *others)
    builder.create_dot = lossy
"""
DOCTOR = "checkup.answer('backend')"
# Those that the presets' net has no use for.
OTHER_KERNELS = """
    import contextlib
    def every_other_kernel(manner=accelerate):
        Tensor.manual_seed(0)
        layers = nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Conv1d(6, 6, 3, 2, groups=6)
        layers += nn.GroupNorm(2, 6), nn.ConvTranspose1d(6, 4, 3, 2, groups=2)
        Tensor.realize(*(weights := nn.state.get_parameters(layers)))
        with Context(TRAINING=1), manner():
            x = Tensor([[1, 5, 1, 0, 8, 1], [2, 2, 7, 1, 9, 3]]).sequential(layers[:3]).gelu() @ weights[3]
            x = x.scaled_dot_product_attention(x, x, is_causal=True, dropout_p=0.2).sequential(layers[3:]).softmax()
            results = [x, *x.square().sum().gradient(*weights)]
            Tensor.realize(*results)
        return np.concatenate([result.numpy().ravel() for result in results])
"""


def slow(test):
    return pytest.mark.slow(needs.triton(test))


def test_auto_is_portable_until_the_triton_kernels_have_run_on_a_gpu(monkeypatch):
    assert choice.backend_for("CUDA").name == "portable"
    monkeypatch.setenv("TINYFEED_KERNELS", " Triton")
    assert [choice.backend_for(place).name for place in ("CPU", ("CUDA", "CUDA:1"), "DISK:a")] == [
        "cpu",
        *["portable"] * 2,
    ]
    monkeypatch.setenv("TINYFEED_KERNELS", "cudnn")
    with pytest.raises(UsageError, match=r"TINYFEED_KERNELS is 'cudnn'\. Set it to auto, triton or portable"):
        choice.backend_for("CUDA")


@pytest.mark.parametrize(
    ("target", "version", "said"),
    [
        ("CUDA:sm_75", "3.6.0", "sm_80 or later, and this one is sm_75"),
        ("CUDA:sm_90", None, 'Triton is not installed. Run pip install ".[cuda]"'),
        ("CUDA:sm_90", "3.5.1", 'Triton 3.6 or later, and this is 3.5.1. Run pip install ".[cuda]"'),
        ("", "3.6.0", "are for NVIDIA GPUs"),
    ],
)
def test_a_device_that_cannot_have_them_says_why_once(target, version, said):
    code = f"""
        from extra.kernels import choice
        from extra.kernels.triton import compiling
        compiling.version = lambda: {version!r}
        print(*(choice.backend_for("NULL").name for _ in range(2)))
    """
    done = python(code, env=NO_CHOICE | {"DEV": f"NULL:{target}".rstrip(":"), "TINYFEED_KERNELS": "triton"})
    assert done.stdout == "portable portable\n" and done.stderr.count(said) == 1


@slow
@pytest.mark.parametrize(
    ("kernels", "said"), [("triton", "runs on the Triton kernels"), ("auto", "TINYFEED_KERNELS=triton chooses")]
)
def test_the_variable_chooses_and_doctor_says_so(kernels, said):
    done = on_stand_in(script(HEAD, PRODUCT), env={"TINYFEED_KERNELS": kernels})
    assert done.stdout == f"{choice.AUTO if kernels == 'auto' else kernels}\n"
    assert (done.launches["triton"] > 0) == (kernels == "triton")
    assert said in on_stand_in(script(HEAD, DOCTOR), env={"TINYFEED_KERNELS": kernels}).stdout


@slow
def test_a_wrong_kernel_never_gives_a_result():
    done = on_stand_in(script(HEAD, MISCOMPILED, PRODUCT))
    assert done.stdout == "portable\n" and done.launches["triton"] == 1
    assert "kernel matmul gives a wrong c on this GPU. Run pip install -U triton" in done.stderr
    assert "kernel convolve gives a wrong y" in on_stand_in(script(HEAD, MISCOMPILED, DOCTOR)).stdout


@slow
@pytest.mark.parametrize("fault", ["raise SystemExit('no room')", "import os; os.abort()", "def"])
def test_a_compiler_that_fails_or_crashes_leaves_the_portable_kernels(fault):
    plant = f"compiling.jobs._HEAD += {fault!r} + chr(10)"
    done = on_stand_in(script(HEAD, plant, PRODUCT), env=COMPILED)
    assert done.stdout == "portable\n" and "Triton cannot compile the kernel triton_matmul" in done.stderr


@slow
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("half", 5e-3)])
def test_fit_goes_on_with_the_portable_kernels_when_one_fails_in_its_first_step(precision, tolerance):
    npz("noise.npz", arrays((3, 9, 9), (32, 8)))
    options = {"widths": (16,), "batch_size": 8, "steps": 3, "shift": 1, "flip": True, "tta": False}
    fit(load("noise.npz"), **options, precision="float32", out="cpu")
    code = f"from tinyfeed import fit, load; fit(load('noise.npz'), **{options}, precision={precision!r}, out='gpu')"
    done = on_stand_in(script(HEAD, MISCOMPILED, code))
    assert done.stderr.count("runs on the portable kernels") == 1 and result("gpu")["precision"] == precision
    np.testing.assert_allclose(losses("gpu"), losses("cpu"), tolerance)


@slow
@pytest.mark.parametrize("fault", ["", MISCOMPILED], ids=["sound", "miscompiled"])
def test_the_other_operations_have_stocks_values_also_when_a_kernel_fails(fault):
    code = """
        np.testing.assert_allclose(every_other_kernel(), every_other_kernel(contextlib.nullcontext), 1e-3, 1e-5)
        print(choice.backend_for("CUDA").name)
    """
    assert on_stand_in(script(HEAD, fault, OTHER_KERNELS, code)).stdout == ("portable\n" if fault else "triton\n")


@slow
def test_a_gpus_verdict_is_kept_and_the_stand_ins_is_not(tmp_path):
    env = {"CACHEDB": tmp_path / "cache.db"}
    as_a_gpu = "import importlib; importlib.reload(fitness)"  # which undoes the stand-in's forgetting

    def launches(*pieces):
        done = on_stand_in(script(HEAD, *pieces, PRODUCT), env=env)
        return done.stdout.strip(), done.launches["triton"]

    assert [launches(), launches(MISCOMPILED), launches()] == [("triton", 2), ("portable", 1), ("triton", 2)]
    assert [launches(as_a_gpu), launches(as_a_gpu)] == [("triton", 2), ("triton", 1)]
    another = "driver.cuda.cuDeviceGetName = lambda name, *_: setattr(name, 'value', b'Another')"
    assert [launches(as_a_gpu, another, MISCOMPILED), launches(as_a_gpu, another)] == [("portable", 1), ("portable", 0)]
    assert "gives a wrong c" in on_stand_in(script(HEAD, as_a_gpu, another, DOCTOR), env=env).stdout
    assert launches(as_a_gpu) == ("triton", 1)


@slow
def test_the_check_finds_a_fault_in_each_result_of_each_kernel():
    npz("noise.npz", arrays((3, 9, 9), (32, 8)))
    code = """
        import json
        from extra.kernels.triton import references
        from tinyfeed import fit, load
        usual, missed, tried = checking.error, [], set()

        def also_with_faults(job, run, pointers):
            results = []
            error = usual(job, lambda arrays: results.extend(run(arrays)) or results, pointers)
            for part in job.parts:
                tried.add(part.kernel)
                for name, slot in part.pointers:
                    if slot is not None and job.slots[slot].is_written:
                        faulty = [*results[:slot], results[slot] + (1 + abs(results[slot]) // 8), *results[slot + 1 :]]
                        if not usual(job, lambda _: faulty, pointers):
                            missed.append((part.kernel, name))
            return error

        checking.error = also_with_faults
        fit(load("noise.npz"), widths=(16,), batch_size=8, steps=1, shift=1, tta=False, out="run")
        with Context(TRAINING=1), accelerate():
            nn.BatchNorm(5)(Tensor.rand(9, 5)).realize()
        every_other_kernel()
        print(json.dumps([fitness.obstacle("CUDA"), missed, sorted(references.KERNELS.keys() - tried)]))
    """
    assert json.loads(on_stand_in(script(HEAD, OTHER_KERNELS, code)).stdout) == [None, [], []] and Path("run").exists()
