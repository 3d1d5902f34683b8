"""Four kinds of net in plain tinygrad and in PyTorch. It imports nothing of tinyfeed's.

    tinyfeed run test/speed/twins.py tinygrad NET      python test/speed/twins.py pytorch NET

It takes three steps, says so, and then for each line "go" that it reads it works and prints its images a second.
"""

import sys
import time

import numpy as np

# The batch, and the images' channels and side.
SHAPES = {
    "mnist": (256, 1, 28),
    "resnet": (16, 3, 192),
    "vit": (64, 3, 32),
    "mobile": (32, 3, 96),
    "vit-s": (8, 3, 224),
    "small-resnet": (2, 3, 16),
    "small-vit": (2, 3, 8),
}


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


def mobile(nn, op):
    """Inverted residual blocks, as in MobileNetV2 and EfficientNet."""
    layers, a = [*normed(nn, 3, 32, 3, 2), op.silu], 32
    for b, stride in ((32, 1), (48, 2), (48, 1), (96, 2), (96, 1), (160, 2), (160, 1)):
        wide = [*normed(nn, a, 4 * a, 1), op.silu, *normed(nn, 4 * a, 4 * a, 3, stride, 4 * a), op.silu]
        body = [*wide, *normed(nn, 4 * a, b, 1)]
        layers, a = layers + ([residual(body)] if a == b else body), b
    return [*layers, lambda x: x.mean((2, 3)), nn.Linear(a, 10)]


def vit(nn, op, width=192, depth=6, patch=4, tokens=64):
    def attention():
        norm, qkv, mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

        def attend(x):
            heads = qkv(norm(x)).reshape(*x.shape[:2], 3, -1, 64).permute(2, 0, 3, 1, 4)
            return x + mix(op.attention(heads[0], heads[1], heads[2]).transpose(1, 2).reshape(x.shape))

        return attend

    positions = nn.parameter(tokens, width)
    layers = [nn.Conv2d(3, width, patch, patch), lambda x: x.flatten(2).transpose(1, 2) + positions]
    for _ in range(depth):
        mlp = [nn.LayerNorm(width), nn.Linear(width, 4 * width), op.gelu, nn.Linear(4 * width, width)]
        layers += [attention(), residual(mlp)]
    return [*layers, nn.LayerNorm(width), lambda x: x.mean(1), nn.Linear(width, 10)]


NETS = {"mnist": mnist, "resnet": resnet, "vit": vit, "mobile": mobile, "vit-s": lambda *a: vit(*a, 384, 12, 16, 196)}
NETS |= {"small-resnet": lambda *a: resnet(*a, (8, 8)), "small-vit": lambda *a: vit(*a, 64, 1, 4, 4)}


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
        gelu = staticmethod(lambda x: x.gelu("none"))

    kept = Kept(nn, parameter=lambda *shape: Tensor.randn(*shape) * 0.02)
    layers, x, y = NETS[net](kept, Op), Tensor(x).realize(), Tensor(y).realize()
    if net == "vit-s":
        infer = TinyJit(lambda x: through(layers, x).realize())
        return lambda: infer(x).numpy()
    optimizer = nn.optim.AdamW(nn.state.get_parameters(kept.made))

    @TinyJit
    @Context(TRAINING=1)
    def step(x, y):
        optimizer.zero_grad()
        return through(layers, x).sparse_categorical_crossentropy(y).backward().realize(*optimizer.schedule_step())

    return lambda: (step(x, y).item(), Device.default.synchronize())[0]


def pytorch(net, x, y):
    """On its best footing in float32: channels last, and the fused optimizer."""
    import torch
    from torch import nn

    class Op:
        relu, silu, gelu = torch.relu, nn.functional.silu, nn.functional.gelu
        attention = nn.functional.scaled_dot_product_attention
        pool = staticmethod(lambda x, size=2, **options: nn.functional.max_pool2d(x, size, **options))

    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    torch.set_default_device(device)
    kept = Kept(nn, BatchNorm=nn.BatchNorm2d, parameter=lambda *s: nn.Parameter(torch.randn(s) * 0.02))
    layers, x, y = NETS[net](kept, Op), torch.tensor(x).to(memory_format=torch.channels_last), torch.tensor(y)
    modules = nn.ModuleList(m for m in kept.made if isinstance(m, nn.Module)).to(memory_format=torch.channels_last)
    if net == "vit-s":
        return torch.inference_mode()(lambda: through(layers, x).cpu())
    weights = [*modules.parameters(), *(made for made in kept.made if isinstance(made, nn.Parameter))]
    optimizer = torch.optim.AdamW(weights, fused=True)

    def step():
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(through(layers, x), y)).backward()
        optimizer.step()
        return loss.item()

    return step


def new_step(side, net, batch=None):
    usual, channels, size = SHAPES[net]
    rng, batch = np.random.default_rng(0), batch or usual
    x, y = rng.standard_normal((batch, channels, size, size), np.float32), rng.integers(0, 10, batch)
    return {"tinygrad": tinygrad, "pytorch": pytorch}[side](net, x, y)


def main(side, net):
    step = new_step(side, net)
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
