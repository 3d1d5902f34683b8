"""An exported file gives tinygrad's answers in onnxruntime, or else it is refused with the reason."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from tinygrad import Tensor, dtypes, nn

from extra.nets import export
from tinyfeed import TrainingError, fit

pytestmark = pytest.mark.usefixtures("plain_kernels")
SHAPE = 2, 5, 7
MASK = np.arange(7) % 3 > 0
FILTERS = np.random.default_rng(0).integers(-2, 3, (3, 2, 2, 3), np.int32)


def exported(function, dtype="float32"):
    return export.to_onnx(function, SHAPE, dtype, "y", {})


def assert_exports_rightly(function, dtype="float32"):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 256, (3, *SHAPE)) if dtype == "uint8" else rng.normal(0, 3, (3, *SHAPE))
    x = x.astype(dtype)
    [found] = onnxruntime.InferenceSession(exported(function, dtype)).run(None, {"images": x})
    expected = function(Tensor(x)).numpy().astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=2e-5, strict=True)


def cases(**named):
    return pytest.mark.parametrize("function", named.values(), ids=list(named))


@cases(
    bool_mask=lambda x: x * (Tensor.arange(7) > 1),
    integers=lambda x: (x + Tensor.arange(7) - Tensor(MASK)) / Tensor.arange(1, 8),
    python_values=lambda x: (True - x * True) / 2 + 3,
    other_floats=lambda x: x * Tensor(MASK).cast(dtypes.float16) + Tensor(np.arange(7.0)),
    joined_to_filters=lambda x: x.conv2d(Tensor(FILTERS), Tensor.arange(3)),
    matrix=lambda x: x.linear(Tensor(np.tri(7, 3, dtype=bool)), Tensor.arange(3)),
    reversed_by_position=lambda x: x.sub(Tensor(MASK), True),
    one_bound=lambda x: x.clip(0) + x.clip(max_=1),
)
def test_constants_of_any_type_are_promoted_as_in_tinygrad(function):
    assert_exports_rightly(function)


@cases(
    divided=lambda x: x / 255,
    picked_first=lambda x: x[:, 1:].max_pool2d().transpose(2, 3) * 0.5,
    mean=lambda x: x.mean((2, 3)),
    as_they_are=lambda x: x.flatten(1),
)
def test_bytes_are_promoted_as_in_tinygrad(function):
    assert_exports_rightly(function, "uint8")


def test_arithmetic_that_wraps_around_is_refused():
    with pytest.raises(export.UnsupportedError, match=r"^Tensor\.add on integers"):
        exported(lambda x: (x + 200).float(), "uint8")


@cases(
    leaky_relu=lambda x: x.leaky_relu(),
    slopes=lambda x: x.leaky_relu(0.2) + x.leaky_relu(neg_slope=-2),
    learnt_slope=lambda x: x.leaky_relu(Tensor([0.1, 3.0]).reshape(2, 1, 1)),
    hardswish=lambda x: x.hardswish(),
)
def test_activations(function):
    assert_exports_rightly(function)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ceil_mode": True},
        {"kernel_size": (5, 7)},
        {"kernel_size": 3, "stride": 1, "padding": 1},
        {"kernel_size": (3, 2), "stride": (1, 3), "padding": (2, 1), "count_include_pad": False},
        {"kernel_size": (2, 4), "stride": (2, 3), "padding": (1, 2, 0, 1), "ceil_mode": True},
        {"kernel_size": 4, "stride": 3, "padding": (1, 2), "ceil_mode": True, "count_include_pad": False},
        {"kernel_size": 2, "stride": 3, "padding": 1, "ceil_mode": True},  # a last window would start in the padding
    ],
    ids=str,
)
def test_avg_pool2d(options):
    assert_exports_rightly(lambda x: x.avg_pool2d(**options))


@pytest.mark.parametrize("size", [(11, 3), (3, 2, 21)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"align_corners": True}, {"mode": "nearest"}, {"mode": "nearest-exact"}], ids=str
)
def test_interpolate(size, options):
    assert_exports_rightly(lambda x: x.interpolate(size, **options))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.avg_pool2d(2, dilation=2), "an avg_pool2d with a dilation"),
        (lambda x: x.avg_pool2d(2, padding=2), "a pool whose padding is as wide as its window"),
        (lambda x: x.max_pool2d(2, padding=(0, 2)), "a pool whose padding is as wide as its window"),
        (lambda x: x[:, 0].avg_pool2d(), "a pool over other axes"),
        (lambda x: x.max_pool2d((2,)), "a pool over other axes"),
        (lambda x: x.max_pool2d(return_indices=True)[0], "a max_pool2d with ceil_mode or return_indices"),
        (lambda x: x.conv2d(Tensor(FILTERS), padding=-1), "a convolution or a pool with a negative padding"),
        (lambda x: x.interpolate((1, 4), align_corners=True), "an interpolate with align_corners to a side of 1"),
        (lambda x: x.interpolate((2, 2, 4, 4)), "an interpolate along the batch"),
        (lambda x: x.div(2, rounding_mode="floor"), "`.*rounding_mode.*test_export.py, line"),
        (lambda x: x.sum(0), "an answer that is not computed from each image"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name(function, reason):
    with pytest.raises(export.UnsupportedError, match=f"^{reason}"):
        exported(function)


def test_a_file_that_onnx_does_not_allow_is_refused():
    def among_images(x):
        rows = x.flatten(1)
        return (rows @ rows.transpose()).unsqueeze(1).sum(2)  # a Reshape may leave only one side open

    with pytest.raises(export.UnsupportedError, match=r"^an operation in a way that ONNX does not allow \(.*Reshape"):
        exported(among_images)


def test_a_file_with_mixed_types_is_refused(monkeypatch):
    as_it_is = onnx.numpy_helper.from_array
    monkeypatch.setattr(onnx.numpy_helper, "from_array", lambda array, name: as_it_is(array.astype(np.int64), name))
    with pytest.raises(export.UnsupportedError, match=r"ONNX does not allow \(.*Mul.*int64"):
        exported(lambda x: x * 2)


def test_a_file_that_answers_otherwise_is_refused():
    calls = itertools.count(1)
    for function in (lambda x: x / x.shape[0], lambda x: x * next(calls), lambda x: x + Tensor.rand(7)):
        with pytest.raises(export.UnsupportedError, match=r"the ONNX file computes otherwise.*differ by"):
            exported(function)


def test_answers_that_are_not_finite_are_no_fault_of_the_file():
    assert_exports_rightly(lambda x: x.sqrt() / Tensor(MASK))


class Masked:
    def __init__(self):
        self.linear = nn.Linear(3 * 4 * 4, 2)

    def __call__(self, x):
        x = (x * (Tensor.arange(8) > 1)).leaky_relu().avg_pool2d()
        return self.linear(x.flatten(1))


def test_a_run_exports_what_it_predicts_or_writes_no_file(tmp_path, monkeypatch):
    x = np.random.default_rng(0).integers(0, 256, (16, 3, 8, 8), np.uint8)
    run = fit((x, np.arange(16) % 2), model=Masked(), steps=1, precision="float32")
    [found] = onnxruntime.InferenceSession(run.export("a.onnx")).run(["probabilities"], {"images": x})
    predicted = [[dict(row)[name] for name in run.classes] for row in run.predict(x, 2)]
    np.testing.assert_allclose(found, predicted, atol=1e-5)

    usual = Masked.__call__
    monkeypatch.setattr(Masked, "__call__", lambda self, x: usual(self, x) * x.shape[0])
    with pytest.raises(TrainingError, match="Masked cannot be exported, since it uses something that the ONNX file"):
        run.export("b.onnx")
    assert not (tmp_path / "b.onnx").exists()
