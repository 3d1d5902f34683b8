"""Seeded small programs: random chains of operations and views on shared inputs, and ways to run them.

python -m test.support.programs FIRST LAST [half|bfloat16]

That compares those seeds under `accelerate` with stock tinygrad
"""

import math
import random
import sys

import numpy as np
from tinygrad import Context, Tensor, TinyJit, function, nn

from extra.nn import accelerate

MANNERS = "plain", "jit", "function", "function in a jit", "twice", "optimizer"
LARGEST = 3000  # numbers in a value
UNARY = "relu relu6 gelu silu quick_gelu sigmoid tanh leaky_relu square abs neg hardswish sin contiguous detach"


class Chain:
    """Each method takes a value and gives another, or None where it does not fit. `given(shape)` gives an input."""

    def __init__(self, seed, given, has_effects):
        self.rng, self.given, self.has_effects = random.Random(seed), given, has_effects
        self.values = [given([self.rng.choice([1, 2, 3, 4, 5, 9]) for _ in range(self.rng.randint(2, 4))])]

    def run(self):
        steps = [getattr(self, name) for name in sorted(vars(Chain)) if name.startswith("_step")]
        steps += [self._step_unary, self._step_binary, self._step_binary, self._step_permute]
        length = self.rng.randint(3, 8)
        while len(self.values) < length:
            x = self.values[-1] if self.rng.random() < 0.75 else self.rng.choice(self.values)
            if (y := self.rng.choice(steps)(x)) is not None and 0 < y.ndim <= 5 and y.numel() <= LARGEST:
                self.values.append(y)
        return self.values[-1], self.rng.choice(self.values[1:])

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def like(self, x):
        """An earlier value of this shape, or a new input."""
        return self.rng.choice([*(value for value in self.values if value.shape == x.shape), self.given(x.shape)])

    def holding(self, layer, channels):
        layer.weight, layer.bias = self.given([channels]), self.given([channels])
        return layer

    def _step_unary(self, x):
        return getattr(x, self.rng.choice(UNARY.split()))()

    def _step_binary(self, x):
        other = self.like(x)
        if self.rng.random() < 0.4:
            other = self.given([self.rng.choice([1, size]) for size in x.shape[self.axis(x) :]])
        return self.rng.choice(
            [
                lambda: x + other,
                lambda: other - 2 * x,
                lambda: x * other,
                lambda: x / (other.square() + 1).sqrt(),
                lambda: x.silu() * other,
                lambda: x.maximum(other),
                lambda: (other > 0.1).where(x, 0.5),
                lambda: (x * 3).__iadd__(other) if self.has_effects else x * 3 + other,
            ]
        )()

    def _step_permute(self, x):
        return x.permute(self.rng.sample(range(x.ndim), x.ndim))

    def _step_reshape(self, x):
        sizes, left = [], x.numel()
        for _ in range(self.rng.randint(1, 3)):
            sizes.append(self.rng.choice([size for size in range(1, 13) if left % size == 0]))
            left //= sizes[-1]
        return x.reshape(*sizes, left)

    def _step_slice(self, x):
        def part(size):
            start = self.rng.randrange(size)
            return self.rng.choice([slice(None), slice(start, None), slice(start + 1), slice(None, None, 2), start])

        y = x[tuple(map(part, x.shape))]
        return y.flip(self.axis(y)) if y.ndim and self.rng.random() < 0.3 else y

    def _step_pad(self, x):
        return x.pad(
            [self.rng.choice([(0, 0), (0, 0), (1, 0), (2, 1)]) for _ in x.shape], value=self.rng.choice([0, 1])
        )

    def _step_repeat(self, x):
        axis = self.axis(x)
        return self.rng.choice([x.repeat_interleave(2, axis), x.roll(1, axis), x.unsqueeze(0).expand(2, *x.shape)])

    def _step_join(self, x):
        axis, other = self.axis(x), self.like(x)
        if self.rng.random() < 0.3:
            return x.stack(other, dim=axis)
        return Tensor.cat(*x.chunk(2, axis)[::-1], *[other] * self.rng.randint(0, 1), dim=axis)

    def _step_reduce(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, min(2, x.ndim)))
        if x.numel() <= 9 * x.ndim:
            return None
        spread = x.var if any(x.shape[axis] > 1 for axis in axes) else x.mean  # that of one value is 0 / 0
        return self.rng.choice([x.sum, x.mean, x.max, spread])(axes, self.rng.random() < 0.5)

    def _step_product(self, x):
        size, width = x.shape[-1], self.rng.choice([1, 3, 8])
        return self.rng.choice(
            [
                lambda: x.linear(self.given([width, size]).T, self.given([width])),
                lambda: x @ self.given([size + 1, width])[1:],
                lambda: x @ self.like(x).transpose(-1, -2) if x.ndim > 1 else None,
            ]
        )()

    def _step_convolve(self, x):
        if x.ndim not in (3, 4):
            return None
        groups, taps = self.rng.choice([1, 1, x.shape[1]]), [self.rng.randint(1, 3) for _ in x.shape[2:]]
        each, stride = self.rng.randint(1, 3), self.rng.randint(1, 2)
        bias = self.given([groups * each]) if self.rng.random() < 0.5 else None
        if self.rng.random() < 0.3:
            weight = self.given([x.shape[1], each, *taps])
            return x.conv_transpose2d(weight, bias, groups, stride, output_padding=stride - 1)
        return x.conv2d(self.given([groups * each, x.shape[1] // groups, *taps]), bias, groups, stride, padding=1)

    def _step_pool(self, x):
        if x.ndim not in (3, 4) or min(x.shape[2:]) < 2:
            return None
        if self.rng.random() < 0.4:
            return x.interpolate(
                [size + self.rng.randint(1, 4) for size in x.shape[2:]], self.rng.choice(["nearest", "linear"])
            )
        return self.rng.choice([x.max_pool2d, x.avg_pool2d])((2,) * (x.ndim - 2), self.rng.randint(1, 2))

    def _step_norm(self, x):
        if x.ndim < 2 or x.shape[0] * math.prod(x.shape[2:]) < 2:
            return None
        channels, last = x.shape[1], x.shape[-1]
        layer = self.rng.choice(
            [
                lambda: self.holding(nn.BatchNorm(channels, 0.1, track_running_stats=False), channels),
                lambda: self.holding(nn.GroupNorm(math.gcd(channels, 6), channels, 0.1), channels),
                lambda: self.holding(nn.InstanceNorm(channels, 0.1), channels),
                lambda: self.holding(nn.LayerNorm(last, 0.1), last),
                lambda: self.holding(nn.RMSNorm(last, 0.1), last),
            ]
        )()
        return self.rng.choice([lambda y: y, Tensor.relu, Tensor.silu])(layer(x))

    def _step_softmax(self, x):
        return self.rng.choice([x.softmax, x.log_softmax])(self.axis(x))

    def _step_attend(self, x):
        if x.ndim < 2:
            return None
        options = self.rng.choice([{}, {"is_causal": True}, {"attn_mask": self.given([x.shape[-2]])}])
        keys, values = self.like(x), self.like(x)
        if x.ndim > 2 and self.rng.random() < 0.4:
            keys, values, options = keys[..., :1, :, :], values[..., :1, :, :], options | {"enable_gqa": True}
        return x.scaled_dot_product_attention(
            keys, values, dropout_p=self.rng.choice([0, 0.3]) * self.has_effects, **options
        )

    def _step_pick(self, x):
        axis = self.axis(x)
        picks = (Tensor.arange(self.rng.randint(1, 6)) * 5 + 1) % (x.shape[axis] + 2) - 1  # some are out of range
        return x[(*[slice(None)] * axis, picks)]

    def _step_loss(self, x):
        if x.ndim < 2:
            return None
        labels = (Tensor.arange(x.numel() // x.shape[-1]) % x.shape[-1]).reshape(x.shape[:-1])
        return x.sparse_categorical_crossentropy(labels, self.rng.choice([-1, 0]), self.rng.choice([0, 0.1]), "none")

    def _step_dropout(self, x):
        return x.dropout(0.25) if self.has_effects else None


def manner_of(seed):
    return MANNERS[seed % len(MANNERS)]


def results(seed, nudge=0.0, dtype="float32", exact_in="float32", types=None):
    """The program's values and gradients as arrays. `nudge` changes its inputs by about that share.

    The inputs are Tensors of `dtype`, with values that were rounded to `exact_in`. `types` gets the results' types.
    """
    manner, shapes = manner_of(seed), []
    has_effects = "function" not in manner  # whose body may neither draw random numbers nor assign
    Chain(seed, lambda shape: shapes.append(tuple(shape)) or Tensor.empty(*shape), has_effects).run()
    rng, noise = np.random.default_rng(seed), np.random.default_rng(0)

    def drawn(shape):
        """It may lie transposed, or inside a larger array."""
        order, margin = rng.permutation(len(shape)).tolist(), int(rng.random() < 0.3 and manner != "optimizer")
        order = order if margin or (rng.random() < 0.3 and manner != "optimizer") else sorted(order)
        return [shape[axis] + margin for axis in order], np.argsort(order).tolist(), margin

    def arrays():
        values = (rng.standard_normal(stored) * (1 + nudge * noise.standard_normal(stored)) for stored, _, _ in layouts)
        return [Tensor(array.astype(np.float32)).cast(exact_in).contiguous().cast(dtype).realize() for array in values]

    def body(*inputs):
        left = iter(inputs)
        return Chain(seed, lambda _: next(left), has_effects).run()

    def step(*stored):
        views = [
            t.permute(order)[(slice(margin, None),) * t.ndim]
            for t, (_, order, margin) in zip(stored, layouts, strict=True)
        ]
        last, other = (function(body) if "function" in manner else body)(*views)
        loss = (last * (last.detach() + 1).sin()).sum() + other.mean()
        grads = loss.gradient(*stored)
        if manner == "twice":
            grads = sum(grad.square().sum() for grad in grads).gradient(*stored)
        kept = [(value + 0).clone(stored[0].device) if value.device is None else value for value in (last, *grads)]
        if manner == "optimizer":
            for weight, grad in zip(stored, kept[1:], strict=True):
                weight.grad = grad
            kept = [last.contiguous(), *optimizer.schedule_step()]
        Tensor.realize(*kept)
        return kept

    layouts = [drawn(shape) for shape in shapes]
    Tensor.manual_seed(seed)
    inputs, call = arrays(), TinyJit(step) if "jit" in manner else step
    kinds = nn.optim.SGD(inputs, 0.01, 0.9, 0.01, nesterov=seed % 4 == 1), nn.optim.AdamW(inputs, 0.01, eps=0.1)
    optimizer = kinds[seed // len(MANNERS) % 2]
    with Context(TRAINING=1):
        for _ in range(2 * ("jit" in manner) + (manner == "optimizer")):
            call(*inputs)
            inputs = inputs if manner == "optimizer" else arrays()
        values = call(*inputs)
    if types is not None:
        types += [value.dtype for value in values]
    return [value.float().numpy() for value in values]


def stock_results(seed, *options):
    with Context(NOOPT=1):  # which compiles far sooner
        return results(seed, *options)


def difference(seed, expected):
    """The largest error under `accelerate`, as a share of what is allowed."""
    with accelerate(), Context(NOOPT=1):
        found = results(seed)
    assert [value.shape for value in found] == [value.shape for value in expected]

    def worst(allowances):
        errors = [np.where(np.isnan(a) & np.isnan(b), 0, np.abs(a - b)) for a, b in zip(found, expected, strict=True)]
        return max(
            np.nan_to_num(error, nan=np.inf).max() / room for error, room in zip(errors, allowances, strict=True)
        )

    allowed = [1e-4 * (np.abs(np.nan_to_num(value)).max() + 0.1) for value in expected]
    if worst(allowed) <= 1:
        return worst(allowed)
    # A program may magnify rounding. Then so much is allowed as a change in its inputs' last digits makes on stock.
    nudged = zip(expected, stock_results(seed, 3e-7), stock_results(seed, 1e-6), strict=True)
    spreads = [np.nan_to_num(np.abs(np.stack(others) - value)).max() for value, *others in nudged]
    # And a sum that cancels to zero keeps the last digit of its terms, which may be as large as any result.
    last_digit = 2**-23 * max(np.abs(np.nan_to_num(value)).max() for value in expected)
    return worst(max(*rooms, last_digit) for rooms in zip(allowed, spreads, strict=True))


def difference_in(dtype, seed):
    """Likewise for Tensors of a narrow type, against float32.

    Rounding may choose another maximum or another side of a kink. So a few times as much is allowed as tinygrad's own
    kernels are off in that type, or as a change in the inputs' last digit makes.
    """
    digit = {"half": 2**-10, "bfloat16": 2**-7}[dtype]
    types, stocks_types = [], []
    narrow = stock_results(seed, 0, dtype, dtype, stocks_types)
    with accelerate(), Context(NOOPT=1):
        found = results(seed, 0, dtype, dtype, types)
    assert types == stocks_types
    expected = stock_results(seed, 0, "float32", dtype)

    def worst(*others):
        shares = []
        for ours, right, *rough in zip(found, expected, *others, strict=True):
            is_known = np.isfinite(right) & (np.abs(right) < 6e4)
            spread = np.nan_to_num(np.abs(np.stack(rough) - right), posinf=0).max()
            room = 3 * spread + 4 * digit * (np.abs(right[is_known]).max(initial=0) + 0.1)
            is_known &= np.isfinite(ours) | np.isfinite(rough[0])
            shares.append(np.nan_to_num(np.abs(ours - right)[is_known], nan=np.inf).max(initial=0) / room)
        return max(shares)

    if (share := worst(narrow)) <= 1:
        return share
    return worst(narrow, stock_results(seed, digit), stock_results(seed, -digit))


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
    if sys.argv[3:]:
        wrong = [seed for seed in seeds if difference_in(sys.argv[3], seed) > 1]
    else:
        wrong = [seed for seed in seeds if difference(seed, stock_results(seed)) > 1]
    print(f"{len(seeds) - len(wrong)} of {len(seeds)} programs agree with stock.", *wrong)
    sys.exit(bool(wrong))
