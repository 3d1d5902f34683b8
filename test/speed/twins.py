"""Nets of several families in plain tinygrad and in PyTorch. It imports nothing of tinyfeed's.

    tinyfeed run test/speed/twins.py tinygrad NET      python test/speed/twins.py pytorch NET [autocast]

It takes three steps, says so, and then for each line "go" that it reads it works and prints its rows a second.
"""

import functools
import sys
import time

import numpy as np

SHAPES = {  # of a batch
    "mnist": (256, 1, 28, 28),
    "resnet": (16, 3, 192, 192),
    "vit": (64, 3, 32, 32),
    "mobile": (32, 3, 96, 96),
    "vit-s": (8, 3, 224, 224),
    "gpt": (4, 128),
    "llama": (4, 192),
    "unet": (8, 3, 48, 48),
    "audio": (32, 1, 8000),
    "lstm": (64, 24, 128),
}
# The batches that fill an H100.
LARGE = {"mnist": 8192, "resnet": 512, "vit": 2048, "mobile": 1024, "vit-s": 512}
LARGE |= {"gpt": 128, "llama": 256, "unet": 512, "audio": 1024, "lstm": 8192}
# Each net at a size that an interpreter can run, as "small-NET": the shape of its batch, and its keywords.
SMALL = {
    "mnist": ((2, 1, 28, 28), {}),
    "resnet": ((3, 3, 24, 24), {"widths": (8, 8, 16)}),
    "vit": ((2, 3, 8, 8), {"width": 64, "depth": 1, "tokens": 4}),
    "mobile": ((3, 3, 14, 14), {"stem": 8, "blocks": ((8, 1), (12, 2))}),
    "vit-s": ((2, 3, 32, 48), {"width": 64, "depth": 1, "tokens": 6}),
    "gpt": ((2, 9), {"width": 64, "depth": 1, "words": 301, "context": 9}),
    "llama": ((2, 11), {"width": 64, "depth": 1, "heads": 4, "hidden": 40, "words": 96, "context": 11}),
    "unet": ((2, 3, 8, 8), {"widths": (16, 24)}),
    "audio": ((2, 1, 1040), {"widths": (8, 16, 16, 24)}),
    "lstm": ((3, 3, 128), {"width": 24}),
}
WORDS = {"gpt": 50_257, "llama": 4096}


def mnist(nn, op):
    """The net of tinygrad's examples/beautiful_mnist.py."""
    first = [nn.Conv2d(1, 32, 5), op.relu, nn.Conv2d(32, 32, 5), op.relu, nn.BatchNorm(32), op.pool]
    second = [nn.Conv2d(32, 64, 3), op.relu, nn.Conv2d(64, 64, 3), op.relu, nn.BatchNorm(64), op.pool]
    return [*first, *second, lambda x: x.flatten(1), nn.Linear(576, 10)]


def through(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def residual(body, shortcut=()):
    return lambda x: through(body, x) + through(shortcut, x)


def normed(nn, inputs, width, taps, stride=1, groups=1):
    return [nn.Conv2d(inputs, width, taps, stride, taps // 2, groups=groups, bias=False), nn.BatchNorm(width)]


def resnet(nn, op, widths=(64, 64, 64, 128, 128, 256, 256, 512, 512)):
    """ResNet-18."""
    layers = [*normed(nn, 3, widths[0], 7, 2), op.relu, lambda x: op.pool(x, (3, 3), stride=2, padding=1)]
    for a, b in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        body = [*normed(nn, a, b, 3, b // a), op.relu, *normed(nn, b, b, 3)]
        layers += [residual(body, normed(nn, a, b, 1, 2) if a != b else ()), op.relu]
    return [*layers, lambda x: x.mean((2, 3)), nn.Linear(widths[-1], 10)]


def mobile(nn, op, stem=32, blocks=((32, 1), (48, 2), (48, 1), (96, 2), (96, 1), (160, 2), (160, 1))):
    """Inverted residual blocks, as in MobileNetV2 and EfficientNet."""
    layers, a = [*normed(nn, 3, stem, 3, 2), op.silu], stem
    for b, stride in blocks:
        wide = [*normed(nn, a, 4 * a, 1), op.silu, *normed(nn, 4 * a, 4 * a, 3, stride, 4 * a), op.silu]
        body = [*wide, *normed(nn, 4 * a, b, 1)]
        layers, a = layers + ([residual(body)] if a == b else body), b
    return [*layers, lambda x: x.mean((2, 3)), nn.Linear(a, 10)]


def transformer_block(nn, op, width, causal=False):
    norm, qkv, mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def attend(x):
        heads = qkv(norm(x)).reshape(*x.shape[:2], 3, -1, 64).permute(2, 0, 3, 1, 4)
        return x + mix(op.attention(heads[0], heads[1], heads[2], is_causal=causal).transpose(1, 2).reshape(x.shape))

    return [attend, residual([nn.LayerNorm(width), nn.Linear(width, 4 * width), op.gelu, nn.Linear(4 * width, width)])]


def vit(nn, op, width=192, depth=6, patch=4, tokens=64):
    positions = nn.parameter(tokens, width)
    layers = [nn.Conv2d(3, width, patch, patch), lambda x: x.flatten(2).transpose(1, 2) + positions]
    layers += [layer for _ in range(depth) for layer in transformer_block(nn, op, width)]
    return [*layers, nn.LayerNorm(width), lambda x: x.mean(1), nn.Linear(width, 10)]


def gpt(nn, op, width=192, depth=3, words=WORDS["gpt"], context=SHAPES["gpt"][1]):
    """GPT-2, whose head shares the embedding's weights."""
    table, places = nn.Embedding(words, width), nn.Embedding(context, width)
    layers = [lambda x: table(x) + places(op.arange(x.shape[1]))]
    layers += [layer for _ in range(depth) for layer in transformer_block(nn, op, width, causal=True)]
    return [*layers, nn.LayerNorm(width), lambda x: x.flatten(0, 1) @ table.weight.T]


def llama(nn, op, width=256, depth=3, heads=8, key_heads=2, hidden=688, words=WORDS["llama"], context=192):
    size = width // heads
    angles = np.arange(context)[:, None] * 1e4 ** -(np.arange(0, size, 2) / size)
    cos, sin = (op.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin))

    def rotated(x):
        a, b = x.chunk(2, -1)
        return op.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def block():
        first, second = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        projections = [nn.Linear(width, count * size, bias=False) for count in (heads, key_heads, key_heads)]
        mix, gate, up = (nn.Linear(width, outputs, bias=False) for outputs in (width, hidden, hidden))
        down = nn.Linear(hidden, width, bias=False)

        def attend(x):
            q, k, v = (project(x).reshape(*x.shape[:2], -1, size).transpose(1, 2) for project in projections)
            y = op.attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
            return mix(y.transpose(1, 2).reshape(x.shape))

        return [residual([first, attend]), residual([second, lambda x: op.silu(gate(x)) * up(x), down])]

    layers = [nn.Embedding(words, width), *(layer for _ in range(depth) for layer in block())]
    return [*layers, nn.RMSNorm(width, 1e-6), lambda x: x.flatten(0, 1), nn.Linear(width, words, bias=False)]


def unet(nn, op, widths=(32, 64, 128)):
    def block(a, b):
        first = [nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(8, b), op.silu]
        return [*first, nn.Conv2d(b, b, 3, padding=1), nn.GroupNorm(8, b), op.silu]

    def level(inputs, width, *deeper):
        if not deeper:
            return block(inputs, width)
        below = [op.pool, *level(width, *deeper), nn.ConvTranspose2d(deeper[0], width, 2, stride=2)]
        return [*block(inputs, width), lambda x: op.cat([x, through(below, x)], 1), *block(2 * width, width)]

    return [*level(3, *widths), nn.Conv2d(widths[0], 3, 1)]


def audio(nn, op, widths=(32, 64, 128, 128)):
    """M5 (Dai and others, 2016), on the raw wave."""
    layers = []
    for a, b, taps, stride in zip((1, *widths), widths, (80, 3, 3, 3), (4, 1, 1, 1), strict=False):
        layers += [nn.Conv1d(a, b, taps, stride, taps // 2), nn.BatchNorm1d(b), op.relu, lambda x: op.pool1d(x, (4,))]
    return [*layers, lambda x: x.mean(2), nn.Linear(widths[-1], 10)]


def lstm(nn, op, width=256):
    cell = nn.LSTMCell(SHAPES["lstm"][2], width)

    def last(x):
        state = None
        for at in range(x.shape[1]):
            state = cell(x[:, at], state)
        return state[0]

    return [last, nn.Linear(width, 10)]


NETS = {net.__name__: net for net in (mnist, resnet, vit, mobile, gpt, llama, unet, audio, lstm)}
NETS["vit-s"] = functools.partial(vit, width=384, depth=12, patch=16, tokens=196)
for _name, (_shape, _keywords) in SMALL.items():
    NETS[f"small-{_name}"] = functools.partial(NETS[_name], **_keywords)
    SHAPES[f"small-{_name}"] = _shape
    if "words" in _keywords:
        WORDS[f"small-{_name}"] = _keywords["words"]


class Kept:
    """Makes layers, and keeps all that it made."""

    def __init__(self, module, **others):
        self.kinds, self.made = vars(module) | others, []

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.made.append(self.kinds[name](*args, **kwargs)) or self.made[-1]


def tinygrad(net, x, y):
    from tinygrad import Context, Device, Tensor, TinyJit, nn

    class Op:
        relu, silu, pool, attention = Tensor.relu, Tensor.silu, Tensor.max_pool2d, Tensor.scaled_dot_product_attention
        pool1d, arange = Tensor.max_pool2d, Tensor.arange
        gelu = staticmethod(lambda x: x.gelu("none"))
        cat = staticmethod(lambda parts, axis: Tensor.cat(*parts, dim=axis))
        constant = staticmethod(lambda values: Tensor(values).realize())

    kept = Kept(nn, BatchNorm1d=nn.BatchNorm, parameter=lambda *shape: Tensor.randn(*shape) * 0.02)
    layers, x, y = NETS[net](kept, Op), Tensor(x).realize(), Tensor(y).realize()
    if net.endswith("vit-s"):
        infer = TinyJit(lambda x: through(layers, x).realize())
        return lambda: infer(x).numpy()
    optimizer = nn.optim.AdamW(nn.state.get_parameters(kept.made))

    @TinyJit
    @Context(TRAINING=1)
    def step(x, y):
        optimizer.zero_grad()
        outputs = through(layers, x)
        loss = (outputs - y).square().mean() if y.is_floating_point() else outputs.sparse_categorical_crossentropy(y)
        return loss.backward().realize(*optimizer.schedule_step())

    return lambda: (step(x, y).item(), Device.default.synchronize())[0]


def pytorch(net, x, y, autocast=False):
    """On its best footing: channels last, and the fused optimizer."""
    import torch
    from torch import nn

    class Op:
        relu, silu, gelu = torch.relu, nn.functional.silu, nn.functional.gelu
        attention, pool1d = nn.functional.scaled_dot_product_attention, nn.functional.max_pool1d
        arange, cat, constant = torch.arange, torch.cat, torch.tensor
        pool = staticmethod(lambda x, size=2, **options: nn.functional.max_pool2d(x, size, **options))

    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    torch.set_default_device(device)
    kept = Kept(nn, BatchNorm=nn.BatchNorm2d, parameter=lambda *s: nn.Parameter(torch.randn(s) * 0.02))
    layers, x, y = NETS[net](kept, Op), torch.tensor(x), torch.tensor(y)
    x, y = (tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor for tensor in (x, y))
    modules = nn.ModuleList(m for m in kept.made if isinstance(m, nn.Module)).to(memory_format=torch.channels_last)
    forward = torch.autocast(device, torch.bfloat16, enabled=bool(autocast))(through)
    if net.endswith("vit-s"):
        return torch.inference_mode()(lambda: forward(layers, x).cpu())
    for module in modules:
        if isinstance(module, nn.Embedding):  # as tinygrad's: a tied head of unit weights would give slow denormals
            nn.init.xavier_uniform_(module.weight)
    weights = [*modules.parameters(), *(made for made in kept.made if isinstance(made, nn.Parameter))]
    optimizer = torch.optim.AdamW(weights, fused=True)
    criterion = nn.functional.mse_loss if y.is_floating_point() else nn.functional.cross_entropy

    def step():
        optimizer.zero_grad()
        (loss := criterion(forward(layers, x).float(), y)).backward()
        optimizer.step()
        return loss.item()

    return step


def new_step(side, net, batch=None, *options):
    rng, shape = np.random.default_rng(0), (batch or SHAPES[net][0], *SHAPES[net][1:])
    x, y = rng.standard_normal(shape, np.float32), rng.integers(0, 10, shape[0])
    if net in WORDS:
        x, y = rng.integers(0, WORDS[net], shape), rng.integers(0, WORDS[net], np.prod(shape))
    if net.endswith("unet"):
        y = rng.standard_normal(shape, np.float32)
    return {"tinygrad": tinygrad, "pytorch": pytorch}[side](net, x, y, *options)


def main(side, net, *options):
    step = new_step(side, net, None, *options)
    for _ in range(3):
        step()
    print("ready", flush=True)
    while sys.stdin.readline().strip() == "go":
        started, calls = time.perf_counter(), 0
        while calls < 2 or time.perf_counter() - started < 1.5:
            step()
            calls += 1
        print(calls * SHAPES[net][0] / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
