"""One side of a race, in a process of its own. For each line that it reads, it works and prints its images a second."""

import json
import sys
import time
from dataclasses import replace

import numpy as np

from datasets import batches, load
from extra.runtime import backend
from extra.system.limits import usable_cores
from extra.system.world import world
from extra.trainer.presets import MNIST_PRESETS, preset
from test.speed.harness import torch_device
from test.support.plans import plan_of, step_of

ENDLESS = 10**6  # steps, so that on both sides every weight trains throughout
TURN = 2.0  # seconds


def recipe_of(net):
    if net == "mnist":
        return replace(MNIST_PRESETS["quick"], steps=ENDLESS)
    return replace(preset(net), batch_size=500, steps=ENDLESS)


def ours(net, mode, data, precision):
    from extra.trainer.images.forward import Forward

    precision = precision or ("float32" if backend.default_device() == "CPU" else "auto")
    recipe = replace(recipe_of(net), precision=precision, adapt=())
    plan = plan_of(data, recipe=recipe)
    if mode == "infer":
        forward = Forward.of(plan.model, plan.splits.task, plan.preparation)
        images = data.test.x[: forward.batch_size]
        return len(images), lambda: forward(images), lambda: None
    step = step_of(plan)
    arguments = step.feed.arguments(0)
    return recipe.batch_size, lambda: step(*next(arguments)), step.read


def pytorch(net, mode, data, variant):
    import torch

    from test.support import reference

    torch.set_num_threads(usable_cores())
    torch.backends.cudnn.benchmark = True
    device = torch_device()
    wait = getattr(torch, device).synchronize
    recipe = recipe_of(net)
    model = reference.new_net(data, recipe, device)
    forward = torch.compile(model) if "compile" in variant else model
    if "autocast" in variant:
        forward = torch.autocast(device, torch.bfloat16 if device == "cpu" else torch.float16)(forward)
    if mode == "infer":
        model.eval()
        normalize, images = reference.normalizer(data, device), data.test.x[:256]
        return (
            len(images),
            torch.inference_mode()(lambda: forward(normalize(torch.tensor(images, device=device))).cpu()),
            wait,
        )
    trainer, stream = (
        reference.Trainer(model, recipe, ENDLESS, forward),
        reference.augmented_batches(data, recipe, device),
    )
    return recipe.batch_size, lambda: trainer.step(*next(stream)), wait


def own_loop(side, net, data):
    """A user's own net with Adam, on batches of 128 that are ready beforehand."""
    from test.speed import own_nets

    x, y = next(iter(batches(data.train, 128, tensors=False)))
    return 128, *getattr(own_nets, f"{side}_step")(net, (x / 255).astype(np.float32), y)


def main(side, net, data, mode="train", variant=""):
    job, data = world(), load(data)
    if net in ("own_loop", "resnet"):
        images, work, wait = own_loop(side, net, data)
    else:
        images, work, wait = ours(net, mode, data, variant) if side == "ours" else pytorch(net, mode, data, variant)
    for _ in range(3):
        work()
    while job.first(sys.stdin.readline() if job.rank == 0 else "").strip() == "go":
        wait()
        started, calls = time.perf_counter(), 0
        while job.first(calls < 2 or time.perf_counter() - started < TURN):
            work()
            calls += 1
        wait()
        if job.rank == 0:
            print(calls * images / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
