"""A whole run in PyTorch: python -m test.speed.pytorch_run DATA PRESET float32|bfloat16. Prints JSON."""

import json
import sys
import time

import torch

from datasets import load
from extra.system.limits import usable_cores
from extra.trainer.presets import PRESETS
from test import reference
from test.speed.harness import torch_device


def train(data, recipe, device, autocast=False):
    """`images_per_second` leaves out the first two steps, as ours does."""
    torch.set_num_threads(usable_cores())
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    net, steps = reference.new_net(data, recipe, device), recipe.total_steps(len(data.train.y))
    forward = torch.autocast(device, torch.bfloat16 if device == "cpu" else torch.float16, autocast)(net)
    trainer, stream = reference.Trainer(net, recipe, steps, forward), reference.augmented_batches(data, recipe, device)
    times = [time.perf_counter()]
    for count in (2, steps - 2):
        for _ in range(count):
            trainer.step(*next(stream))
        getattr(torch, device).synchronize()
        times.append(time.perf_counter())
    normalize, pieces = reference.normalizer(data, device), torch.tensor(data.test.x, device=device).split(250)
    said = torch.cat([reference.logits_with_views(net.eval(), normalize(x)).argmax(1) for x in pieces]).cpu().numpy()
    rate = (steps - 2) * recipe.batch_size / (times[2] - times[1])
    return {"train_seconds": times[2] - times[0], "images_per_second": rate, "accuracy": (said == data.test.y).mean()}


if __name__ == "__main__":
    source, name, precision = sys.argv[1:]
    print(json.dumps(train(load(source), PRESETS[name], torch_device(), autocast=precision != "float32")))
