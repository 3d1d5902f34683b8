"""A whole run in PyTorch: python -m test.speed.pytorch_run DATA PRESET float32|bfloat16|half. Prints JSON."""

import argparse
import json
import pkgutil
import time
from dataclasses import replace

import torch

from datasets import load
from extra.system.limits import usable_cores
from extra.trainer.presets import PRESETS
from test.support import reference


def _compile_both_steps(net, recipe, forward, batch):
    """With the whitening bias and without, so that no compiling is timed. The net is left as it was."""
    first, trainer = (
        {name: tensor.clone() for name, tensor in net.state_dict().items()},
        reference.Trainer(net, recipe, 2, forward),
    )
    for _ in range(2):
        trainer.step(*batch)
    net.load_state_dict(first)


def train(data, recipe, device, autocast=False, compiler=None):
    """`images_per_second` leaves out the first two steps, as ours does."""
    torch.set_num_threads(usable_cores())
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    net, steps = reference.new_net(data, recipe, device), recipe.total_steps(len(data.train.y))
    forward = torch.autocast(device, torch.bfloat16 if device == "cpu" else torch.float16, autocast)(net)
    if compiler:
        forward = torch.compile(forward, backend=compiler)
        _compile_both_steps(net, recipe, forward, next(reference.augmented_batches(data, recipe, device)))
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
    found = {"train_seconds": times[2] - times[0], "images_per_second": rate, "accuracy": (said == data.test.y).mean()}
    return found | ({"peak_bytes": torch.cuda.max_memory_allocated()} if device == "cuda" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "preset", "precision"):
        parser.add_argument(name)
    parser.add_argument("--device", help="by default, the one that tinygrad would take")
    parser.add_argument("--set", type=json.loads, default={}, help="fields of the recipe, as JSON")
    parser.add_argument("--compile", metavar="BACKEND", help="of torch.compile")
    flags = parser.parse_args()
    device = flags.device or pkgutil.resolve_name("test.speed.harness.torch_device")()
    recipe = replace(PRESETS[flags.preset], **flags.set)
    print(json.dumps(train(load(flags.data), recipe, device, flags.precision != "float32", flags.compile)))


if __name__ == "__main__":
    main()
