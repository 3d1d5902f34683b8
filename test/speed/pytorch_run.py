"""A whole run of a preset in PyTorch: python -m test.speed.pytorch_run DATA PRESET EPOCHS. Prints JSON."""

import json
import sys
import time
from dataclasses import replace

import torch

from datasets import load
from extra.limits import usable_cores
from extra.trainer.recipe import preset
from test import reference
from test.speed.harness import torch_device


def main(source, name, epochs):
    torch.set_num_threads(usable_cores())
    torch.manual_seed(0)
    data, recipe, device = load(source), replace(preset(name), epochs=float(epochs)), torch_device()
    net, steps = reference.new_net(data, recipe, device), recipe.total_steps(len(data.train.y))
    trainer, stream = reference.Trainer(net, recipe, steps), reference.augmented_batches(data, recipe, device)
    started = time.perf_counter()
    for _ in range(steps):
        trainer.step(*next(stream))
    getattr(torch, device).synchronize()
    seconds, normalize = time.perf_counter() - started, reference.normalizer(data, device)
    pieces = torch.tensor(data.test.x, device=device).split(250)
    said = torch.cat([reference.logits_with_views(net.eval(), normalize(x)).argmax(1) for x in pieces]).cpu().numpy()
    print(json.dumps({"train_seconds": seconds, "accuracy": (said == data.test.y).mean()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
