"""A whole run in PyTorch: python -m test.speed.pytorch_run DATA 94|narrow EPOCHS. Prints JSON."""

import json
import sys
import time
from dataclasses import replace

import torch

from datasets import load
from extra.system.limits import usable_cores
from extra.trainer import Recipe
from test import reference
from test.speed.harness import torch_device

RECIPES = {"94": Recipe(), "narrow": Recipe(widths=(32, 64, 128), batch_size=500, muon_lr=0.12)}


def main(source, name, epochs):
    torch.set_num_threads(usable_cores())
    torch.manual_seed(0)
    data, recipe, device = load(source), replace(RECIPES[name], epochs=float(epochs)), torch_device()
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
