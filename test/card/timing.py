"""The stages that time single kernels."""

import contextlib
import statistics
import time
from unittest import mock

from tinygrad import Context, GlobalCounters, Tensor, UOp
from tinygrad.engine import jit, realize

from extra import nn
from extra.kernels.choice import backend_for
from extra.kernels.triton import fitness, tiles
from extra.runtime import backend
from test.card import races
from test.card.values import precisions
from test.support.plans import step_of

REPEATS = 10  # launches in a row, so that the host's time for one does not count
# The 3x3 layers of `94`: their channels, filters and side, and whether a pool follows.
LAYERS = [(24, 64, 31, True), (64, 64, 15, False), (64, 256, 15, True), (256, 256, 7, False), (256, 256, 7, True)]
LAYERS += [(256, 256, 3, False)]
TILINGS = [None, tiles.Tile(128, 128, 64, 4), tiles.Tile(128, 256, 64, 8), tiles.Tile(128, 64, 64, 4, 4)]
TILINGS += [tiles.Tile(256, 64, 32, 8, 4), tiles.Tile(256, 128, 64, 8, 4)]
PASSES = "convolve", "input_gradient", "weight_gradient"


def _milliseconds(calls, inputs=()):
    """That these launches take in a replayed graph."""
    linear, times = jit.graph_split_rewrite(UOp(realize.Ops.LINEAR, src=tuple(calls) * REPEATS)), []
    for _ in range(3):
        before = GlobalCounters.time_sum_s
        realize.run_linear(linear, input_uops=inputs, jit=True, wait=True)
        times.append(GlobalCounters.time_sum_s - before)
    return 1000 * statistics.median(times) / REPEATS


def profile(setting):
    """A step of `94`, kernel by kernel. A small kernel finds its data in the cache, as it may not in a step."""
    step = step_of(races.plan(setting, races.data_of(setting)[0]))
    arguments = next(step.feed.arguments(0))
    with Context(JIT=2):  # which keeps the launches apart
        step(*arguments)
    inputs = [tensor.uop.base for tensor in arguments]
    calls = [call for call in step._jits[0].captured.linear.src if call.src[0].op.name == "PROGRAM"]
    whole, rows = _milliseconds(calls, inputs), []
    for number, call in enumerate(calls):
        work = realize.estimate_uop(call)
        row = f"{_milliseconds([call], inputs):.4f} ms, {work.ops / 1e9:.2f} GFLOP, {work.mem / 1e6:.1f} MB"
        rows.append(f"{number} {call.src[0].arg.function_name}: {row}")
    return {"ok": True, "precision": step.precision, "milliseconds": whole, "kernels": rows}


def _ours(layers, batch, precision):
    """For each layer, the milliseconds of each of its passes. They are lowered together, so they compile together."""
    results = []
    with Context(TRAINING=1), nn.for_run(precision):
        for channels, filters, side, pool in layers:
            conv = (nn.Conv2dMaxPool if pool else nn.Conv2d)(channels, filters, 3, padding=1, bias=False)
            x = Tensor.randn(batch, side, side, channels).realize(conv.weight)
            y = conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            results.append([y, *y.gradient(x, conv.weight, gradient=Tensor.randn(*y.shape).realize())])
        Tensor.realize(*(Tensor(tensor.uop).contiguous() for each in results for tensor in each))
        linears = [Tensor.schedule_linear(*(tensor.contiguous() for tensor in each)) for each in results]
    found = []
    for linear in map(realize.compile_linear, linears):
        realize.run_linear(linear, jit=True)
        named = {call.src[0].arg.name: call for call in linear.src if call.src[0].op.name == "PROGRAM"}
        found.append([round(_milliseconds([named[f"triton_{name}"]]), 4) for name in PASSES])
    return found


def _by_pytorch(layer, batch, device):
    """Likewise, in half precision and channels-last. It takes no pool, and no sums for the norm."""
    import torch

    torch.backends.cudnn.benchmark = True
    channels, filters, side, _ = layer
    shapes = (batch, channels, side, side), (filters, channels, 3, 3), (batch, filters, side, side)
    x, weight, dy = (torch.randn(s, device=device).half().contiguous(memory_format=torch.channels_last) for s in shapes)

    def backward(*wanted):
        return torch.ops.aten.convolution_backward(
            dy, x, weight, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, wanted
        )

    def milliseconds(call):
        for _ in range(2):  # the first time, cuDNN tries its ways
            getattr(torch, device).synchronize()
            started = time.perf_counter()
            for _ in range(REPEATS):
                call()
            getattr(torch, device).synchronize()
        return round(1000 * (time.perf_counter() - started) / REPEATS, 4)

    passes = lambda: torch.conv2d(x, weight, padding=1), lambda: backward(1, 0, 0), lambda: backward(0, 1, 0)
    return [milliseconds(call) for call in passes]


def convolutions(setting):
    """Each convolution of `94` in its three passes: by cuDNN, by our rule, and in a few other tiles."""
    device = backend.default_device()
    if backend_for(device).name != "triton":
        return {"ok": True, "ran": False}
    layers, batch = ([(8, 16, 6, True)], 2) if setting.small else (LAYERS, 2000)
    precision, peer = precisions(device)[1], races.pytorch_device(setting)
    found = {"cuDNN": [_by_pytorch(layer, batch, peer) for layer in layers]} if peer else {}
    for tile in TILINGS[: 2 if setting.small else None]:
        with contextlib.ExitStack() as stack:
            if tile:  # one that fails must not rule out the kernels
                stack.enter_context(mock.patch.object(tiles, "tile", return_value=tile))
                stack.enter_context(mock.patch.object(fitness, "keep_verdict"))
                stack.enter_context(mock.patch.dict(fitness._given_up))
            try:
                found[str(tile or "the rule")] = _ours(layers, batch, precision)
            except KeyError:
                found[str(tile or "the rule")] = fitness.obstacle(device)
    table = {name: each if isinstance(each, str) else list(map(str, each)) for name, each in found.items()}
    return {"ok": True, "ran": True, "layers": list(map(str, layers)), f"ms for {', '.join(PASSES)}": table}
