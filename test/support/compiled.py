"""Compiles a net's steps for the GPU that DEV names, with no card: python -m test.support.compiled NET[:TASK] STEP...

A step is "train", "features", or a precision in which to predict.
It prints, for each step, how many kernels and copies it has, and what share of its arithmetic is on tensor cores.
"""

import functools
import json
import sys
from unittest import mock

import numpy as np
from tinygrad import GlobalCounters, Tensor
from tinygrad.device import Compiler
from tinygrad.engine import realize

from datasets import windows
from extra.nets import airbench, weights
from extra.nets.resnet import ResNet
from extra.nets.vit import ViT
from extra.trainer import presets
from extra.trainer.images.forward import Forward
from extra.trainer.precision import frozen_precision
from extra.trainer.recipe import Recipe
from extra.trainer.text.generating import Reader
from extra.trainer.text.passes import Passes
from test.support.plans import plan_of, step_of

COMMON = {"classes": 10, "size": 32, "mean": (0.5,) * 3, "std": (0.25,) * 3, "rule": {}, "origin": {"name": "tiny"}}


def tiny(family, width=32, grid=8):
    """With weights of any value. Its layers are of the kinds that the real ones have."""
    if family == "resnet":
        return ResNet(stem=width, widths=(width, 2 * width), depths=(1, 1), bottleneck=False, **COMMON)
    layer = {"width": 2 * width, "heads": 2, "hidden": 4 * width, "eps": 1e-6, "bias": True, "scaled": True}
    return ViT(patch=4, grid=grid, depth=2, layer=layer | {"gated": False}, with_mean=False, **COMMON)


FULL_SIZE = "ResNet-18", "DINOv2-small"


def full_size(name):
    common = COMMON | {"size": 224}
    if name == "ResNet-18":
        return ResNet(stem=64, widths=(64, 128, 256, 512), depths=(2, 2, 2, 2), bottleneck=False, **common)
    layer = {"width": 384, "heads": 6, "hidden": 1536, "eps": 1e-6, "bias": True, "scaled": True, "gated": False}
    return ViT(patch=14, grid=37, depth=12, layer=layer, with_mean=False, **common)


def allocated(name):
    """Prints what a float32 step and a prediction allocate on NULL, as shares of what the net says that it needs."""
    net, x, y = full_size(name), np.zeros((64, 3, 224, 224), np.uint8), np.arange(64) % 10
    keywords = {"test": (x[:9], y[:9]), "batch_size": 64, "precision": "float32"}
    with mock.patch.object(weights, "digest"):
        planned = plan_of((x, y), recipe=presets.FINETUNING[net.family], model=net, **keywords)
    predict = Forward.of(net, planned.splits.task, planned.preparation)
    predict.batch_size, train, shares = 64, step_of(planned), {}
    next(train.feed.arguments(0))
    for kind, call in (("predict", lambda: predict._batch(x)), ("train", train)):
        before = GlobalCounters.mem_used
        with mock.patch.object(Tensor, "numpy"):
            call()
        shares[kind] = (GlobalCounters.mem_used - before) / 64 / net.training_bytes(224, 224)
    print(json.dumps(shares))


def measured(call):
    """Of the second call, since the first traces."""
    call()
    with mock.patch.object(realize, "track_stats") as launched:
        call()
    programs = [each.args[1].src[0] for each in launched.call_args_list if each.args[1].src[0].op.name == "PROGRAM"]
    copies = launched.call_count - len(programs)
    kinds = [(int(ast.src[0].arg.estimates.ops), ast.src[2].arg) for ast in programs]
    on_cores = sum(work for work, source in kinds if "_half_float" in source) / sum(work for work, _ in kinds)
    half_sums = sum("_half_half" in source for _, source in kinds)
    return {"kernels": len(programs), "on tensor cores": on_cores, "half sums": half_sums, "copies": copies}


def text():
    """The preset that has dropout, with one block."""
    with mock.patch("extra.nets.gpt.digest", return_value=""):
        planned = plan_of(windows(np.arange(99_999) % 65, 64), recipe="full", widths=(64,))
    train, passes = step_of(planned), Passes(planned.model, 64, 65)
    reader, arguments = Reader(planned.model, passes), train.feed.arguments(0)
    calls = {
        "train": lambda: train(*next(arguments)),
        "score": lambda: passes._losses._batch(np.zeros((4, 65), np.int32)),
    }
    with mock.patch.object(Tensor, "numpy"):
        return {name: measured(call) for name, call in (calls | {"generate": lambda: reader.after([0])}).items()}


def main(name, *steps):
    sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": Compiler})
    if name == "gpt":
        print(json.dumps(text()))
        return
    x, y = np.random.default_rng(0).integers(0, 256, (4000, 3, 32, 32), np.uint8), np.arange(4000) % 10
    name, _, task = name.partition(":")
    y = np.eye(10)[y] if task else y
    net = None if name in presets.PRESETS else tiny(name, grid=11)
    if net and task:
        net.pool_patches()
        net.new_head(10)
    recipe = presets.PRESETS.get(name) or presets.FINETUNING[name]
    with mock.patch.object(weights, "digest"), mock.patch.object(airbench, "_is_new"):  # NULL holds no values
        planned = plan_of((x, y), test=(x[:9], y[:9]), task=task or None, recipe=recipe, model=net)
    found = {}
    for kind in steps:
        if kind == "train":
            call = step_of(planned)
            assert call.precision == "half" and next(call.feed.arguments(0)) == ()  # a step takes nothing from the host
        elif kind == "features":
            precision = frozen_precision(Recipe(half=True), planned.model, planned.devices[0])
            call = functools.partial(Forward.of_features(planned.model, planned.preparation, precision)._batch, x[:64])
        else:
            call = functools.partial(
                Forward.of(planned.model, planned.splits.task, planned.preparation, kind)._batch, x[:64]
            )
        with mock.patch.object(Tensor, "numpy"):  # which NULL cannot give
            found[kind] = measured(call)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
