"""A shuffled epoch of CIFAR-10 at batch 500, each batch realized on the CPU, beside PyTorch's DataLoader."""

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from datasets import batches, load, loaders
from extra.system.limits import usable_cores
from test.speed.harness import alternate, parser, run_parts, seconds, verdict


class PerSample(Dataset):
    """The steps of torchvision's CIFAR10 with ToTensor and Normalize."""

    def __init__(self, data):
        self.x, self.y = np.ascontiguousarray(data.train.x.transpose(0, 2, 3, 1)), data.train.y.tolist()
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (data.mean, data.std))

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        x = torch.from_numpy(np.array(Image.fromarray(self.x[row]))).permute(2, 0, 1).contiguous()
        return x.float().div(255).sub_(self.mean).div_(self.std), self.y[row]


def epoch(loader, use=lambda *_: None):
    return lambda: 1000 * seconds(lambda: [use(*batch) and None for batch in loader])


def realize(x, y):
    x.realize(y)


def raw(flags):
    (x, y), order = (split := load(flags.cifar).train), np.random.default_rng(0).permutation(len(split.y))
    times = alternate(
        9,
        ours=epoch(batches(split, 500, shuffle=True), realize),
        theirs=epoch(DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 500, shuffle=True)),
        take=epoch(order.reshape(-1, 1, 500), lambda rows: (np.take(x, rows, 0), np.take(y, rows))),
    )
    told = f"uint8: ours {times['ours']:.1f} ms, DataLoader over a TensorDataset {times['theirs']:.0f} ms; ratio"
    verdict(told, times["theirs"] / times["ours"], 3)
    verdict(f"a bare np.take {times['take']:.1f} ms; ours takes so many times that", times["ours"] / times["take"])


def normalised(flags):
    samples = PerSample(load(flags.cifar))
    rivals = {
        f"{n} workers": epoch(DataLoader(samples, 500, shuffle=True, num_workers=n, persistent_workers=n > 0))
        for n in sorted({0, 1, 2, usable_cores()})
    }
    ours = loaders(flags.cifar, batch_size=500, val_size=0, normalize=True).train
    times = alternate(5, ours=epoch(ours, realize), **rivals)
    told = ", ".join(f"{name} {time:,.0f} ms" for name, time in times.items())
    verdict(f"normalised float32: {told}; ratio", min(times[name] for name in rivals) / times["ours"], 20)


if __name__ == "__main__":
    run_parts(parser(__doc__, "cifar"), raw, normalised)
