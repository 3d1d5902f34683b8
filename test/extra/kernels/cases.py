"""The table of operation cases: what tinygrad is asked, the same in PyTorch, the inputs, and the kernels that must run.

An input is a shape, for normal numbers, or an array. Each one of floats has its gradient checked.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tinygrad import Tensor, nn

import extra.nn

LAYOUTS = "plain", "channels last", "reversed axes", "a slice"
FAR = np.float32([-1e30, -1e4, -95, -80, -50, -20, -7.5, -1e-3, 1e-20, 0.5, 7.5, 20, 50, 95, 1e4, 1e30])


class Case(NamedTuple):
    kernels: str  # which must all run. One after a minus must not, and no stock kernel may unless "stock" is named
    ours: Callable
    theirs: Callable
    inputs: tuple
    scale: float = 1
    layout: str = "channels last"
    training: bool = True
    each_value: bool = False  # whether the smallest results must be right in their own digits too


CASES: dict[str, Case] = {}


def add(name, kernels, ours, theirs, *inputs, layouts=("channels last",), **options):
    """`theirs` is None where PyTorch spells it as tinygrad does."""
    for layout in layouts:
        key = f"{name}, {layout}" if len(layouts) > 1 else name
        assert key not in CASES
        CASES[key] = Case(kernels, ours, theirs or ours, inputs, layout=layout, **options)


def holding(make):
    def call(x, weight=None, bias=None):
        layer = make()
        layer.weight, layer.bias = weight, bias
        return layer(x)

    return call


def cat(*parts, axis):
    return torch.cat(parts, axis) if isinstance(parts[0], torch.Tensor) else Tensor.cat(*parts, dim=axis)


def whole_numbers(high, *shape, low=0, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def convolution(name, kernels, shape, filters, taps, *, pool=False, bias=False, layouts=("channels last",), **options):
    taps = (taps,) * (len(shape) - 2) if isinstance(taps, int) else tuple(taps)

    def theirs(*inputs):
        y = (F.conv2d if len(shape) == 4 else F.conv1d)(*inputs, **options)
        return F.max_pool2d(y, 2) if pool else y

    theirs.pools = pool
    ours = holding(lambda: (extra.nn.Conv2dMaxPool if pool else nn.Conv2d)(shape[1], filters, taps, **options))
    weight = filters, shape[1] // options.get("groups", 1), *taps
    add(name, kernels, ours, theirs, shape, weight, *[(filters,)] * bias, layouts=layouts)


def convolutions():
    for images, taps, stride in ((1, 7, 2), (7, 3, 2), (2, 4, 1)):
        options = {"stride": stride, "padding": taps // 2, "bias": True}
        convolution(f"rows of several tiles, {taps} taps", "unfold", (images, 3, 8, 39), 17, taps, **options)
    for seed in range(12):
        rng = random.Random(seed)
        shape = rng.choice([5, 6, 11, 12]), rng.choice([2, 3, 7, 17, 67]), rng.randint(6, 13), rng.randint(6, 13)
        taps, stride, padding = ((rng.choice(of), rng.choice(of)) for of in ([2, 4, 4, 5], [1, 1, 2, 3], [0, 1, 2]))
        patches, direct = taps[0] <= stride[0] and taps[1] <= stride[1], stride[0] == 1 and shape[1] >= 6
        of_weights = "stem_weight_grad" if shape[1] < 6 else "conv_weight_grad" if direct else "unfold"
        kernels = "unfold" if patches else f"conv {of_weights}"
        options = {"stride": stride, "padding": padding, "bias": seed % 2}
        convolution(f"direct convolution {seed}", kernels, shape, rng.choice([1, 5, 24, 33, 70]), taps, **options)
    for seed in range(12):
        rng = random.Random(seed)
        shape = rng.randint(24, 31), [8, 13, 16, 24, 35, 70][seed // 2], rng.randint(6, 15), rng.randint(6, 15)
        options = {"padding": (rng.randint(0, 2), rng.randint(0, 2)), "pool": seed % 2, "bias": seed % 3 == 0}
        convolution(f"winograd {seed}", "winograd winograd_grad", shape, rng.choice([16, 19, 48, 65]), 3, **options)
    for channels, side, pool in ((64, 15, True), (256, 7, False), (256, 7, True), (256, 3, False)):
        name, shape = f"widest layers, {channels} {side} {pool}", (26, channels, side, side)
        convolution(name, "winograd winograd_grad", shape, 256, 3, padding=1, pool=pool)
    for shape, filters, pool in (
        ((3, 197, 11, 13), 165, False),
        ((7, 181, 8, 8), 200, True),
        ((7, 210, 5, 6), 225, False),
    ):
        name = f"more filters than tiles, {shape}"
        convolution(name, "winograd winograd_grad", shape, filters, 3, padding=1, pool=pool, bias=True)
    for seed in range(10):
        rng = random.Random(seed)
        groups, each, filters = rng.choice([3, 17, 70]), 1, 1
        if seed % 2:
            groups, each, filters = rng.randint(1, 3), rng.choice([1, 5, 18]), rng.choice([2, 7])
        shape = rng.randint(1, 4), groups * each, rng.randint(9, 13), rng.randint(9, 13)
        taps = rng.sample([1, 2, 3, 5], 2)
        stride, padding, gaps = (tuple(rng.choices(among, k=2)) for among in ([1, 2, 3], [0, 1, 2], [1, 2]))
        options = {"groups": groups, "stride": stride, "padding": padding, "dilation": (2, 1) if groups == 1 else gaps}
        kernels = "unfold" if seed % 2 else "depthwise depthwise_weight_grad"
        convolution(f"grouped or dilated {seed}", kernels, shape, groups * filters, taps, bias=seed % 3 == 0, **options)
    for shape, taps, options, kernel in (
        ((3, 19, 7, 9), 1, {}, "matmul -unfold"),
        ((7, 19, 7, 9), 1, {"stride": 2}, "unfold"),
        ((7, 3, 13, 17), 4, {"stride": 4}, "unfold"),
        ((7, 1, 9, 8), 5, {"padding": 1}, "unfold"),
        ((27, 9, 14, 12), 5, {}, "winograd"),
        ((27, 8, 10, 8), 5, {"padding": 2}, "winograd"),
    ):
        convolution(f"in disguise, {shape} {taps}", f"{kernel} -conv", shape, 11, taps, bias=True, **options)
    convolution("many small maps", "conv", (125, 8, 4, 5), 16, (3, 2))
    convolution("many small dilated maps", "unfold", (60, 8, 5, 4), 9, 3, dilation=2, padding=(1, 3))
    convolution("several filters for a channel", "unfold", (2, 5, 7, 6), 15, 3, groups=5, stride=2, bias=True)
    convolution("a dilation that shares its stride", "unfold", (2, 9, 12, 13), 7, 3, stride=(2, 3), dilation=2)
    convolution("a stem", "conv stem_weight_grad", (6, 3, 19, 21), 70, 7, stride=2, padding=3)
    convolution("a long stereo wave", "conv stem_weight_grad", (6, 2, 1100), 5, 9, stride=2, padding=4, bias=True)
    convolution("same padding", "unfold", (2, 3, 7, 8), 4, (2, 3), padding="same")
    convolution("convolution", "conv", (6, 7, 6, 5), 9, 2, bias=True, layouts=LAYOUTS)
    convolution("a wave", "unfold", (3, 1, 300), 17, 40, stride=4, padding=20, bias=True)
    convolution("sequences", "conv conv_weight_grad", (6, 9, 41), 19, 3, padding=1, bias=True, layouts=LAYOUTS)
    convolution("strided sequences", "conv", (12, 7, 40), 5, 5, stride=2, padding=3)
    convolution("dilated sequences", "unfold", (2, 6, 33), 8, 3, dilation=4, groups=2, padding=4)
    convolution("depthwise sequences", "depthwise", (2, 19, 33), 19, 4, groups=19, padding=3, bias=True)
    for name, kernels, shape, weight, options in (
        ("patches", "unfold", (2, 9, 5, 4), (9, 7, 2, 2), {"stride": 2}),
        ("overlapping", "unfold", (2, 17, 4, 5), (17, 3, 4, 3), {"stride": 2, "padding": 1, "output_padding": (0, 1)}),
        ("grouped", "unfold", (3, 6, 4, 3), (6, 5, 3, 2), {"stride": (3, 2), "groups": 3, "dilation": 2}),
        ("with gaps", "unfold", (1, 3, 3, 3), (3, 2, 1, 1), {"stride": 3, "output_padding": 2}),
        ("unstrided", "conv", (6, 7, 5, 5), (7, 8, 2, 2), {}),
        ("sequences", "unfold", (3, 5, 11), (5, 9, 8), {"stride": 4, "padding": 2}),
    ):
        theirs = F.conv_transpose2d if len(shape) == 4 else F.conv_transpose1d
        calls = (
            lambda *t, call=call, o=options: call(*t, **o)
            for call in (lambda x, *t, **o: x.conv_transpose2d(*t, **o), theirs)
        )
        add(f"transposed, {name}", kernels, *calls, shape, weight, (weight[1] * options.get("groups", 1),))


def pools():
    for seed in range(6):
        rng = random.Random(seed)
        shape = rng.randint(1, 5), rng.choice([1, 7, 16, 37]), rng.randint(6, 11), rng.randint(4, 11)
        w = {"kernel_size": (rng.randint(2, 4), rng.randint(2, 3)), "stride": rng.randint(1, 3), "padding": seed % 2}
        add(
            f"max pool {seed}", "max_pool", lambda x, w=w: x.max_pool2d(**w), lambda x, w=w: F.max_pool2d(x, **w), shape
        )
    for w in ({"kernel_size": 2}, {"kernel_size": (3, 2), "stride": 1, "padding": 1}):
        calls = lambda x, w=w: x.avg_pool2d(**w), lambda x, w=w: F.avg_pool2d(x, **w)
        add(f"average pool {w}", "depthwise -depthwise_weight_grad", *calls, (3, 19, 7, 9))
    add(
        "max pool of sequences",
        "max_pool",
        lambda x: x.max_pool2d((4,)),
        lambda x: F.max_pool1d(x, 4),
        (3, 19, 31),
        layouts=LAYOUTS,
    )
    add(
        "padded pool of sequences",
        "max_pool",
        lambda x: x.max_pool2d((3,), 2, 1, 1),
        lambda x: F.max_pool1d(x, 3, 2, 1),
        (2, 3, 9),
    )
    add(
        "average of sequences",
        "depthwise",
        lambda x: x.avg_pool2d((3,), 2),
        lambda x: F.avg_pool1d(x, 3, 2),
        (3, 19, 31),
    )
    for mode, theirs in (("nearest", "nearest"), ("linear", "bilinear")):
        calls = lambda x, m=mode: x.interpolate((10, 13), m), lambda x, m=theirs: F.interpolate(x, (10, 13), mode=m)
        add(f"{mode} upsampling", "take stock", *calls, (2, 19, 5, 4), layouts=LAYOUTS)  # which works out the indices
    doubled = lambda x: x[:, :, :, None, :, None].expand(2, 19, 5, 2, 4, 2).reshape(2, 19, 10, 8) + 1  # noqa: E731
    add("upsampling by repeats", "pointwise", doubled, None, (2, 19, 5, 4), layouts=LAYOUTS)


def products():
    for seed in range(4):
        (rows, depth, columns), a, b = random.Random(seed).sample(range(1, 150), 3), seed % 2, seed // 2
        shapes = (rows, depth)[:: 1 - 2 * a], (depth, columns)[:: 1 - 2 * b]
        add(f"product {seed}", "matmul", lambda x, y, a=a, b=b: (x.T if a else x) @ (y.T if b else y), None, *shapes)
    for shapes in (
        ((5000, 9), (9, 13)),
        ((130, 600), (600, 300)),
        ((300, 70), (70, 2100)),
        ((2, 3, 7, 5), (2, 3, 5, 19)),
        ((3, 1, 7, 5), (4, 5, 2)),
        ((5,), (5, 3)),
        ((1, 1), (1, 1)),
    ):
        add(f"deep or batched product {shapes}", "matmul", lambda a, b: a @ b, None, *shapes)
    add("linear", "matmul", holding(lambda: nn.Linear(7, 5)), F.linear, (2, 3, 7), (5, 7), (5,), layouts=LAYOUTS)
    add("wide linear", "matmul", holding(lambda: nn.Linear(40, 24)), F.linear, (3, 50, 40), (24, 40), (24,))
    add("batched product", "matmul", lambda a, b: a @ b, None, (2, 3, 7, 5), (2, 3, 5, 19), layouts=LAYOUTS)
    add("a sum of products", "matmul", lambda x, w: sum(x[:, at] @ w for at in range(5)), None, (7, 5, 9), (9, 20))

    def steps(cell, x, state=None):
        for at in range(3):
            state = cell(x[:, at], state)
        return state[0] + state[1]

    def ours(x, *weights):
        cell = nn.LSTMCell(5, 9)
        cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh = weights
        return steps(cell, x)

    def theirs(x, *weights):
        return steps(lambda row, state: torch.lstm_cell(row, state, *weights), x, [x.new_zeros(4, 9)] * 2)

    add("lstm", "matmul pointwise", ours, theirs, (4, 3, 5), (36, 5), (36, 9), (36,), (36,))


ACTIVATIONS = {
    "relu": (lambda x: x.relu(), None),
    "relu6": (lambda x: x.relu6(), F.relu6),
    "gelu": (lambda x: x.gelu(), lambda x: F.gelu(x, approximate="tanh")),
    "exact gelu": (lambda x: x.gelu("none"), F.gelu),
    "silu": (lambda x: x.silu(), F.silu),
    "quick gelu": (lambda x: x.quick_gelu(), lambda x: x * (1.702 * x).sigmoid()),
    "sigmoid": (lambda x: x.sigmoid(), None),
    "tanh": (lambda x: x.tanh(), None),
}


def activations():
    norm = holding(lambda: nn.BatchNorm(19, track_running_stats=False))
    for name, (ours, theirs) in ACTIVATIONS.items():
        theirs = theirs or ours
        for scale in (4, 1e4):
            add(f"{name} of {scale}", "pointwise", ours, theirs, (3, 5, 7, 11), scale=scale)
        far = FAR[np.abs(FAR) < 1e30] if name == "gelu" else FAR  # where PyTorch's cube overflows
        add(
            f"{name} far from zero",
            "pointwise",
            ours,
            theirs,
            far,
            each_value=name not in ("gelu", "exact gelu", "tanh"),
        )
        calls = lambda x, y, f=ours: f(x) * y, lambda x, y, f=theirs: f(x) * y
        add(f"{name} as a gate", "pointwise", *calls, (5, 70), (5, 70))
        calls = (
            lambda *t, f=ours: f(norm(*t)).permute(0, 2, 3, 1),
            lambda x, *t, f=theirs: f(F.batch_norm(x, None, None, *t, True)).permute(0, 2, 3, 1),
        )
        add(f"{name} in a norm", "normalize normalize_grad", *calls, (5, 19, 7, 3), (19,), (19,))
    for shape, scale in (((1,), 1), ((3, 5, 7, 2), 3), ((70_001,), 3), ((99,), 1e6)):
        add(f"gelu of {shape}", "pointwise", *ACTIVATIONS["gelu"], shape, scale=scale)


def arithmetic():
    def rotated(x, cos, sin):
        a, b = x.chunk(2, -1)
        return cat(a * cos - b * sin, a * sin + b * cos, axis=-1)

    def in_pairs(x, cos, sin):
        a, b = x[..., ::2, None], x[..., 1::2, None]
        return cat(a * cos[..., None] - b * sin[..., None], a * sin[..., None] + b * cos[..., None], axis=-1).flatten(
            -2
        )

    def long(x, y):
        for number in range(40):
            x = (x * y + number).tanh()
        return x

    image = 3, 19, 7, 37
    for name, call, *shapes in (
        ("a copy", lambda x: x.transpose(1, 3) * 1.5, image),
        ("broadcasting", lambda x, a, b: (x - a) / (b * b + 1).sqrt() + x.maximum(a), image, (19, 1, 1), (3, 1, 1, 37)),
        (
            "comparisons",
            lambda x, y: x * ((x > y) & (y != 0.5) | (x < -1)).detach() + y.clamp(-0.5, 0.7).abs(),
            image,
            image,
        ),
        ("cat of equals", lambda x, y: cat(x, 2 * y, axis=1), image, image),
        ("cat of unequals", lambda x, y: cat(y, x, y, axis=1).relu(), image, (3, 4, 7, 37)),
        ("slices", lambda x: x[1:, 2:9, :, 3:] * x[:2, -7:, :, :34], image),
        ("steps and flips", lambda x: x[:, ::3, 1::2].flip((1, 3)) + 1, image),
        ("a reshape that copies", lambda x: (x * x).transpose(1, 2).reshape(21, 19 * 37) + 1, image),
        (
            "sums",
            lambda x: x.sum((0, 2, 3))[:, None, None] + x.mean((2, 3), True) + (x * x).sum(1, True) + x.sum(),
            image,
        ),
        ("rotary halves", rotated, (2, 3, 7, 32), (7, 16), (7, 16)),
        ("rotary pairs", in_pairs, (2, 3, 7, 10), (7, 5), (7, 5)),
    ):
        add(name, "pointwise", call, None, *shapes, layouts=LAYOUTS)
    add(
        "padding", "pointwise", lambda x: x.pad((1, 2, 0, 3), value=2), lambda x: F.pad(x, (1, 2, 0, 3), value=2), image
    )
    add("a long sum", "pointwise", lambda x: (x + 1).sum((0, 2)), None, (48, 5, 700))
    add("a long formula", "pointwise", long, None, (9, 5), (9, 5), scale=0.1)
    add("many operands", "pointwise", lambda *t: sum(t) + cat(*t, axis=0)[:3], None, *[(3, 5)] * 15)
    add("scalars", "pointwise", lambda x, y: x * y + y.sigmoid(), None, (), ())
    for dtype in (np.uint8, np.int32, np.bool_):
        add(
            f"{dtype.__name__} values",
            "pointwise",
            lambda x, n: x * n.T,
            None,
            (37, 9),
            whole_numbers(200, 9, 37, dtype=dtype),
        )


def norms():
    for shape in ((7, 1), (3, 5, 9), (5, 19, 7, 3), (9, 70, 13, 11)):
        size, layouts = shape[1:2], LAYOUTS if shape[1] == 19 else LAYOUTS[1:2]
        calls = holding(lambda n=shape[1]: nn.BatchNorm(n)), lambda x, *t: F.batch_norm(x, None, None, *t, True)
        add(f"batch norm {shape}", "moments normalize normalize_grad", *calls, shape, size, size, layouts=layouts)

    def running(x, weight, bias, mean, variance):
        layer = nn.BatchNorm(19)
        layer.weight, layer.bias, layer.running_mean, layer.running_var = weight, bias, mean, variance * variance
        return layer(x)

    def by_hand(x, weight, bias, mean, variance):
        return ((x.transpose(1, 3) - mean) / (variance * variance + 1e-5).sqrt() * weight + bias).transpose(1, 3)

    add("running statistics", "normalize -moments", running, by_hand, (5, 19, 7, 3), *[(19,)] * 4, training=False)
    for shape, groups in (((2, 6, 5), 3), ((3, 38, 7, 5), 2), ((2, 8, 40, 33), 1), ((2, 4, 3, 2, 3), 4)):
        size, layouts = shape[1:2], LAYOUTS if groups == 2 else LAYOUTS[1:2]
        ours = holding(lambda g=groups, n=shape[1]: nn.GroupNorm(g, n))
        calls = lambda *t, f=ours: f(*t).silu(), lambda x, *t, g=groups: F.silu(F.group_norm(x, g, *t))
        add(f"group norm {shape}", "moments normalize normalize_grad", *calls, shape, size, size, layouts=layouts)
    calls = holding(lambda: nn.InstanceNorm(19)), lambda x, *t: F.instance_norm(x, None, None, *t)
    add("instance norm", "moments normalize normalize_grad", *calls, (3, 19, 5, 6), (19,), (19,))
    add("instance norm with no weights", "moments normalize", *calls, (3, 19, 11))
    for shape in ((3, 2), (2, 5, 19), (700, 70)):
        size, kernels = shape[-1:], "layer_norm layer_norm_grad"
        calls = holding(lambda n=size: nn.LayerNorm(n, 0.1)), lambda x, *t, n=size: F.layer_norm(x, n, *t, 0.1)
        add(f"layer norm {shape}", kernels, *calls, shape, size, size)
        calls = lambda x: x.layernorm((-2, -1)), lambda x: F.layer_norm(x, x.shape[-2:])
        add(f"layer norm of two axes {shape}", kernels, *calls, shape)
        calls = holding(lambda n=size[0]: nn.RMSNorm(n, 0.1)), lambda x, w=None, n=size: F.rms_norm(x, n, w, 0.1)
        add(f"rms norm {shape}", kernels, *calls, shape, size, layouts=LAYOUTS if shape[0] == 2 else LAYOUTS[:1])
    add("rms norm with no weight", kernels, *calls, shape, scale=1e12)
    far = 1000 + np.random.default_rng(0).integers(-8, 9, (2, 4, 4096)).astype(np.float32)
    far -= far.mean(2, keepdims=True) - 1000  # so that float32 holds the means exactly
    add("a large mean", "moments", holding(lambda: nn.GroupNorm(2, 4)), lambda x: F.group_norm(x, 2), far)


def losses():
    for name in ("softmax", "log_softmax"):
        for shape, axis in (((3, 2), -1), ((2, 5, 19), -1), ((700, 70), 1), ((2, 19, 5, 3), 1), ((2, 5000), -1)):
            add(f"{name} {shape}", "softmax", lambda x, n=name, a=axis: getattr(x, n)(a), None, shape, scale=2)
        far = np.float32([[0, -20, -50, -80, -1e30], [1e4, 9950, -1e4, 9920, 9999], [3e38, 0, -3e37, 1, 3e38]])
        add(
            f"{name} far from zero",
            "softmax",
            lambda x, n=name: getattr(x, n)(-1),
            None,
            far,
            each_value=name == "softmax",
        )
    for rows, classes, dtype, ignored, smoothing, reduction in (
        (7, 3, np.uint8, -1, 0, "mean"),
        (9, 19, np.int64, 2, 0.2, "mean"),
        (5, 50_257, np.int32, -1, 0.1, "sum"),
        (300, 70, np.int32, 0, 0, "none"),
        (1, 1, np.int32, -1, 1, "none"),
    ):
        calls = (
            lambda x, y, o=(ignored, smoothing, reduction): x.sparse_categorical_crossentropy(y, *o),
            lambda x, y, i=ignored, s=smoothing, r=reduction: F.cross_entropy(x, y.long(), None, None, i, None, r, s),
        )
        labels = whole_numbers(min(classes, 3) if rows == 9 else classes, rows, dtype=dtype)
        add(f"cross-entropy of {classes}", "cross_entropy -softmax", *calls, (rows, classes), labels, scale=3)
    calls = lambda x, y: x.cross_entropy(y, "mean", 0.1), lambda x, y: F.cross_entropy(x, y.long(), label_smoothing=0.1)
    add("cross-entropy of pixels", "cross_entropy", *calls, (2, 5, 4, 3), whole_numbers(5, 2, 4, 3), layouts=LAYOUTS)
    add("cross-entropy far from zero", "cross_entropy", *calls, (6, 40), whole_numbers(40, 6), scale=1e4)
    add("cross-entropy of probabilities", "softmax", lambda x, y: x.cross_entropy(y), F.cross_entropy, (6, 9), (6, 9))


def indexing():
    def embed(weight, ids):
        layer = nn.Embedding(1, 1)
        layer.weight = weight
        return layer(ids)

    def rows(weight, ids):
        return weight[ids.long()]

    for words, width, dtype in ((7, 1, np.uint8), (50, 19, np.int32), (3000, 70, np.int64)):
        ids, layouts = whole_numbers(words, 5, 60, dtype=dtype), LAYOUTS if words == 50 else LAYOUTS[:1]
        add(f"embedding of {words}", "take", embed, rows, (words, width), ids, layouts=layouts)
    add("embedding of one word", "take", embed, rows, (50, 19), np.full((3, 70), 7, np.int32))
    picks = whole_numbers(7, 2, 6, low=-7)
    add("rows from the end", "take", lambda x, at: x[at], rows, (7, 3, 5), picks, layouts=LAYOUTS)
    add("picks along the last axis", "take", lambda x, at: x[..., at], None, (3, 4, 7), picks, layouts=LAYOUTS)
    add("picks among slices", "take", lambda x: x[1:, [6, 0, -1, 0], ::2], None, (3, 7, 5))


def attentions():
    for seed in range(12):
        rng = random.Random(seed)
        images, heads = rng.randint(1, 3), rng.randint(1, 3)
        queries, keys = rng.choice([1, 7, 150]), rng.choice([5, 33, 80])
        depth, width = rng.choice([3, 16, 21]), rng.choice([8, 19])
        allowed = np.random.default_rng(seed).random((queries, keys)) < 0.7
        allowed[:, 0] = True
        options, groups = {"is_causal": seed % 4 == 1, "enable_gqa": seed >= 8}, 1 + 2 * (seed >= 8)

        def attend(q, k, v, mask=None, options=options):
            call = Tensor.scaled_dot_product_attention if isinstance(q, Tensor) else F.scaled_dot_product_attention
            return call(*(t.transpose(1, 2) for t in (q, k, v)), mask, **options)

        shapes = (images, queries, heads * groups, depth), (images, keys, heads, depth), (images, keys, heads, width)
        masks = [[], [], [allowed], [(heads * groups, 1, keys)]][seed % 4]
        kernels = "attention attention_grad" + " stock" * (seed % 4 == 3)  # for the gradient of the mask
        add(f"attention {seed}", kernels, attend, None, *shapes, *masks, layouts=LAYOUTS[:1])
    calls = (
        lambda *t: Tensor.scaled_dot_product_attention(*t, is_causal=True),
        lambda *t: F.scaled_dot_product_attention(*t, is_causal=True),
    )
    for queries, keys in ((200, 200), (60, 170), (170, 60)):
        add(f"causal, {queries} on {keys}", "attention", *calls, (2, queries, 70), *[(2, keys, 70)] * 2)
    add("attention", "attention", *calls, *[(2, 3, 9, 8)] * 3, layouts=LAYOUTS)
    q, k = np.float32([[1], [1], [1]]), np.float32([[0], [-50], [-80]])
    add("attention to what is far", "attention", *calls, q, k, np.eye(3, dtype=np.float32), each_value=True)


for family in (convolutions, pools, products, activations, arithmetic, norms, losses, indexing, attentions):
    family()
