"""The Triton kernels' values, on the stand-in driver."""

import json
import sys

import numpy as np
import pytest

from datasets import load
from extra.trainer import load_run
from test.fake_cuda.running import COMPILED, OLDEST_TRITON, on_stand_in, script
from test.support import needs
from test.support.processes import ROOT, called, run
from test.support.runs import assert_same_run, losses, metrics, result
from test.support.sources import npz

pytestmark = [pytest.mark.slow, needs.triton]
TRAIN = ROOT / "examples/train_cifar.py"


def photos():
    """Flags for a short run of `94` on real images. Noise keeps their flat backgrounds from tying in a pool."""
    x, y = (np.array(column[:40]) for column in load("sample", size=12).train)
    x = x // 2 + np.random.default_rng(0).integers(0, 40, (40, 3, 12, 12), np.uint8)
    data = npz("photos.npz", {"train": (x[:32], y[:32]), "test": (x[32:], y[32:])})
    return "--preset", 94, "--data", data, "--batch-size", 8, "--flip", "--set=widths=16,24", "--set=shift=2"


@pytest.mark.parametrize(
    ("precision", "tolerance", "env"),
    [
        ("float32", 1e-5, COMPILED),
        ("half", 2e-3, COMPILED),
        ("bfloat16", 2e-2, {"FAKE_CUDA_ARCH": 80}),
        pytest.param("half", 2e-3, COMPILED | OLDEST_TRITON, marks=needs.yardstick("triton-3.6")),
    ],
)
def test_train_cifar_has_the_cpus_first_losses(precision, tolerance, env):
    flags = *photos(), "--steps", 5
    called(TRAIN, *flags, "--precision", "float32", "--out", "cpu")
    done = on_stand_in(TRAIN, *flags, "--precision", precision, "--out", "gpu", env=env)
    assert (result("gpu")["backend"], result("gpu")["precision"]) == ("CUDA", precision)
    assert "portable" not in done.stderr and done.launches["triton"] > 2 * done.launches["other"] > 0
    np.testing.assert_allclose(losses("gpu"), losses("cpu"), tolerance)
    assert precision == "float32" or np.abs(np.divide(losses("gpu"), losses("cpu")) - 1).max() > 1e-6
    if precision == "float32":
        x = load("photos.npz").test.x
        np.testing.assert_allclose(load_run("gpu").logits(x), load_run("cpu").logits(x), atol=1e-4)
        assert result("gpu")["accuracy"] == result("cpu")["accuracy"]


def test_a_stopped_run_resumes_to_the_same_bits():
    flags = *photos(), "--steps", 4, "--set=tta=False", "--checkpoint-every", 2
    stops = f"""
        import runpy
        from extra.trainer.loop import Loop
        save = Loop._save
        Loop._save = lambda self: save(self) or self._folder.stop(15)
        runpy.run_path({str(TRAIN)!r}, run_name="__main__")
    """
    on_stand_in(TRAIN, *flags, "--out", "whole")
    on_stand_in(script(stops), *flags, "--out", "cut", status=None)
    on_stand_in(TRAIN, *flags, "--out", "cut", "--resume")
    assert (result("cut")["resumed_from_step"], result("cut")["precision"]) == (2, "half")
    assert_same_run("whole", "cut")


def test_generated_programs_give_stocks_values_and_gradients():
    done = on_stand_in("-m", "test.support.programs", 0, 35)
    assert done.stdout.startswith("36 of 36") and "portable" not in done.stderr and done.launches["triton"] > 500


HEAD = """
    import json, pickle
    import numpy as np
    from tinygrad import Context, Tensor, TinyJit, nn
    from extra import augment
    from extra.nn import Conv2d, accelerate, for_run
    from test.fake_cuda.driver import names
    rng = np.random.default_rng(0)
    drawn = lambda *shape: rng.standard_normal(shape, np.float32)
"""


def test_a_batch_is_picked_augmented_and_normalised_in_one_launch():
    code = """
        whole = rng.integers(0, 256, (9, 3, 7, 5), np.uint8)
        rows, flips, down, right = [8, 0, -1, 3, 9], [1, 0, 1, 0, 1], [-3, 0, 9, 1, 2], [2, -2, 0, 7, 1]
        found = []
        for device in ("CUDA", "CPU"):
            x, at, which, *by = (Tensor(each, device).realize() for each in (whole, rows, flips, down, right))
            batch = augment.shift(augment.flip(augment.pick(x, at), which == 1), *by, (6, 8))
            normalised = augment.normalize(batch, (0.1, 0.5, 0.9), (0.3, 0.2, 0.1)).permute(0, 2, 3, 1)
            found.append([normalised.numpy(), batch.numpy()])
            found[-1].append(augment.flip(augment.shift(x[:5], *by), which == 1).numpy())
        np.testing.assert_allclose(found[0][0], found[1][0], 1e-6, 1e-6)
        np.testing.assert_equal(found[0][1:], found[1][1:])
        print(names.count("images"))
    """
    assert on_stand_in(script(HEAD, code)).stdout == f"{2 * (1 + 1 + 2)}\n"  # each is first run for its check


@pytest.mark.parametrize(
    ("others", "most"), [([(40, 8)], 22), ([(40, 9), (7, 50)], 36)], ids=["aligned", "to be padded"]
)
def test_the_updates_of_many_weights_share_their_launches(others, most):
    code = f"""
        from extra.optim import Muon
        shapes = [(24, 8, 3, 3), (24, 24, 3, 3), (24, 24, 3, 3), *{others}]
        values, counts = [(drawn(*shape), drawn(*shape)) for shape in shapes], []
        for make in (lambda w: Muon(w, 0.1), lambda w: nn.optim.AdamW(w, 0.1), lambda w: nn.optim.SGD(w, 0.1, 0.9)):
            found = []
            for device in ("CPU", "CUDA"):
                weights = [Tensor(weight, device).realize() for weight, _ in values]
                optimizer = make(weights)
                for _ in range(3):
                    names.clear()
                    for weight, (_, grad) in zip(weights, values):
                        weight.grad = Tensor(grad, device).realize()
                    with Context(TRAINING=1, DEV=device), accelerate():
                        optimizer.step()
                found.append(np.concatenate([weight.numpy().ravel() for weight in weights]))
            np.testing.assert_allclose(*found, atol=1e-5)
            counts.append(len(names))
        print(json.dumps(counts))
    """
    muon, adam, sgd = json.loads(on_stand_in(script(HEAD, code)).stdout)
    assert 11 < muon <= most and 0 < adam <= 3 and sgd == 1


def test_slices_of_a_jits_input_and_unaligned_ones_are_right():
    code = """
        weight = Tensor(w := drawn(8, 8)).realize()
        step = TinyJit(lambda x: ((x[1:65].contiguous().reshape(8, 8) @ weight).relu() @ weight).realize())
        with accelerate():
            for x in drawn(5, 70):
                expected = np.maximum(x[1:65].reshape(8, 8) @ w, 0) @ w
                np.testing.assert_allclose(step(Tensor(x).realize()).numpy(), expected, atol=1e-5)
    """
    assert on_stand_in(script(HEAD, code), env=COMPILED).launches["triton"] > 10


def test_a_pickled_jit_keeps_its_shared_memory():
    code = """
        with accelerate():
            step = TinyJit(lambda x: (x @ x).maximum(0).realize())
            for _ in range(3):
                step(Tensor(drawn(64, 64)).realize())
        copied = pickle.dumps(step)
        del step
        __import__("tinygrad.engine.realize").engine.realize.runtime_cache.clear()
        x = drawn(64, 64)
        np.testing.assert_allclose(pickle.loads(copied)(Tensor(x).realize()).numpy(), np.maximum(x @ x, 0), atol=1e-4)
    """
    assert on_stand_in(script(HEAD, code), env=COMPILED).launches["triton"] >= 8


def test_half_precision_saturates_and_keeps_nan():
    code = """
        conv = Conv2d(1, 2, 1, bias=False)
        conv.weight = Tensor([300.0, -300]).reshape(2, 1, 1, 1)
        with for_run("half"):
            print(conv(Tensor([300, np.nan]).reshape(2, 1, 1, 1)).flatten().tolist())
    """
    assert on_stand_in(script(HEAD, code)).stdout == "[65504.0, -65504.0, nan, nan]\n"


def test_a_large_mean_does_not_drown_the_variance_in_a_convolutions_sums():
    code = """
        conv, norm = Conv2d(8, 8, 1), nn.BatchNorm(8)
        conv.bias = Tensor.full(8, 1000.0).contiguous()
        with Context(TRAINING=1), accelerate():
            y = norm(conv(Tensor(drawn(3, 8, 20, 21)))).numpy()
        np.testing.assert_allclose(y.std((0, 2, 3), np.float64), 1, 1e-3)
        assert "moments" in names and "tile_moments" not in names
    """
    on_stand_in(script(HEAD, code))


def test_a_block_takes_its_activation_and_its_residual_in_its_matrix_multiplications():
    code = """
        norm, up, down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)
        x, dy = (Tensor(drawn(2, 20, 16)).realize(*nn.state.get_parameters([norm, up, down])) for _ in range(2))
        found = []
        for is_training in (0, 1, 0, 1):  # the first time, each kernel also runs for its check
            names.clear()
            with Context(TRAINING=is_training), accelerate("auto"):
                y = x + down(up(norm(x)).gelu())
                Tensor.realize(y, *y.gradient(up.weight, gradient=dy)[:is_training])
            found.append(sorted(names))
        print(json.dumps(found[2:]))
    """
    forward, training = json.loads(on_stand_in(script(HEAD, code)).stdout)
    assert forward == ["layer_norm", "matmul", "matmul", "pointwise"]  # the last rounds the weights
    assert set(training) == set(forward) and training.count("matmul") <= 4 and training.count("pointwise") <= 2


def test_attention_drops_what_tinygrad_drops_and_leaves_its_generator_alike():
    code = """
        q, k, v = (Tensor(drawn(2, heads, 70, 16)).realize() for heads in (4, 2, 2))
        found = []
        for manner in (accelerate, Context):
            Tensor.manual_seed(3)
            Tensor.rand(1).realize()
            Tensor._device_rng_counters["CUDA"].assign(Tensor([2**32 - 999, 5], dtype="uint32")).realize()
            with manner(), Context(TRAINING=1):
                y = q.scaled_dot_product_attention(k, v, dropout_p=0.4, enable_gqa=True, is_causal=True)
                results = y, *y.square().sum().gradient(q, k, v), Tensor.rand(5)
                found.append(np.concatenate([result.numpy().ravel() for result in results]))
        np.testing.assert_allclose(*found, 1e-4, 1e-4)
        assert {"attention", "query_gradient", "key_gradient"} <= set(names)
    """
    on_stand_in(script(HEAD, code))


def test_a_scatter_of_many_picks_is_sorted_in_ranges():
    code = """
        from extra.kernels.triton import take
        take.LONGEST_SPAN = 64
        table, picks, dy = Tensor(drawn(37, 5)), rng.zipf(1.4, 300).clip(0, 40) - 3, drawn(300, 5)
        with accelerate():
            found = table[Tensor(picks)].gradient(table, gradient=Tensor(dy))[0].numpy()
        expected = np.zeros((37, 5))
        np.add.at(expected, picks[picks < 37], dy[picks < 37])
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert "scatter" in names and "matmul" not in names
    """
    on_stand_in(script(HEAD, code), env=COMPILED)


@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_generated_programs_on_narrow_tensors(dtype):
    done = on_stand_in("-m", "test.support.programs", 0, 11, dtype)
    assert done.stdout.startswith("12 of 12") and "portable" not in done.stderr and done.launches["triton"] > 50


def test_odd_programs_give_stocks_results():
    """The stand-in has one GPU, so none is sharded."""
    code = """
        from test.extra.test_accelerate import PROGRAMS
        for name, program in PROGRAMS.items():
            if name != "sharding":
                expected = program().numpy()
                with accelerate():
                    np.testing.assert_allclose(program().numpy(), expected, 1e-4, 1e-5, err_msg=name)
    """
    done = on_stand_in(script(HEAD, code))
    assert "portable" not in done.stderr and done.launches["triton"] > 200


RUNS = """
    import sys
    from tinyfeed import fetch_tokens, fit
    from tinygrad.nn.state import get_state_dict
    from extra.nets.weights import set_values
    from extra.trainer.presets import FINETUNING
    from test.support import texts
    from test.support.compiled import tiny

    def pretrained(family):
        net, draw = tiny(family, width=8, grid=2), np.random.default_rng(0).normal
        state = {name: tensor for name, tensor in get_state_dict(net).items() if tensor.is_param}
        set_values(state, {name: draw(t.ndim == 1, t[0].numel() ** -0.5 / 2, t.shape) for name, t in state.items()})
        return {"model": net, "recipe": FINETUNING[family]}

    x, y = rng.integers(0, 256, (20, 3, 12, 12), np.uint8), np.arange(20) % 10
    small = {"widths": (16,), "tta": False, "shift": 1}
    updates = {"accumulate": 2, "clip_norm": 1, "average": 0.5, "warmup": 0.3}
    augmentations = {"mixup": True, "cutout": 3, "color_jitter": 0.2, "scales": (0.7, 1)}
    options = {
        "every field": lambda: small | updates | augmentations,
        "tags": lambda: small | {"task": "tags"},
        "resnet": lambda: pretrained("resnet"),
        "vit": lambda: pretrained("vit"),
    }
    common = {"steps": 3, "batch_size": 4, "precision": "float32", "out": sys.argv[2]}
    if sys.argv[1] == "gpt":
        fit(fetch_tokens(texts.written("a.txt", texts.prose(800))), widths=(32,), context=8, dropout=0.1, **common)
    else:
        y = np.eye(10)[y] if sys.argv[1] == "tags" else y
        fit((x, y), val=(x[:4], y[:4]), **options[sys.argv[1]](), **common)
"""


@pytest.mark.parametrize("kind", ["every field", "tags", "resnet", "vit", "gpt"])
def test_other_runs_have_the_cpus_losses(kind):
    path = script(HEAD.replace("from test.fake_cuda.driver import names", ""), RUNS)
    run(sys.executable, path, kind, "cpu", env={"PYTHONPATH": ROOT, "NOOPT": 1})
    done = on_stand_in(path, kind, "gpu")
    assert "portable" not in done.stderr and done.launches["triton"] > 100
    figures = ([*losses(out), metrics(out)[-1]["val_loss"]] for out in ("gpu", "cpu"))
    np.testing.assert_allclose(*figures, 1e-4)
