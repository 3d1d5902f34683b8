"""Loading sets, beside the plain way to do the same."""

import os
import pickle
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from datasets import fetch_cifar, load
from test.speed.harness import alternate, parser, run_measured, run_parts, seconds, verdict


def warm(flags):
    def unpickle():
        with tarfile.open(flags.archive) as tar:
            return [pickle.load(tar.extractfile(m), encoding="bytes") for m in tar if "_batch" in Path(m.name).name]

    fetch_cifar(source=flags.archive)
    times = alternate(
        5, ours=lambda: seconds(lambda: fetch_cifar(source=flags.archive)), plain=lambda: seconds(unpickle)
    )
    told = f"warm fetch_cifar {1000 * times['ours']:.1f} ms, unpickling {times['plain']:.2f} s; ratio"
    verdict(told, times["plain"] / times["ours"], 100)


def folder(flags):
    def pillow():
        return np.stack([np.asarray(Image.open(p).convert("RGB")) for p in sorted(Path(flags.folder).glob("*/*/*"))])

    def ours():
        load(flags.folder, cache_dir=tempfile.mkdtemp(dir=flags.scratch))

    times = alternate(5, ours=lambda: seconds(ours), plain=lambda: seconds(pillow))
    told = f"first load of the folder {times['ours']:.2f} s, a Pillow loop {times['plain']:.2f} s; ratio"
    verdict(told, times["plain"] / times["ours"], 1.5)


def scale(flags):
    """CIFAR-10, and ten times as much, as .npz files. The time leaves out the start of Python."""
    code = "import sys, time, datasets; t = time.perf_counter(); datasets.load(sys.argv[1], cache_dir=sys.argv[2]); "
    splits, private = load(flags.archive).splits, []
    for times in (1, 10):
        columns = {
            f"{c}_{name}": np.concatenate([split[i]] * times)
            for name, split in splits.items()
            for i, c in enumerate("xy")
        }
        np.savez(f"{flags.scratch}/{times}.npz", **columns)
    del columns

    def first_load(times):
        source, cache = f"{flags.scratch}/{times}.npz", f"{flags.scratch}/cache"
        os.sync()  # or this run would wait for what the one before it wrote
        measured = run_measured(sys.executable, "-c", code + "print(time.perf_counter() - t)", source, cache)
        shutil.rmtree(cache)
        private.append(measured.private)
        return float(measured.output)

    times = alternate(5, one=lambda: first_load(1), ten=lambda: first_load(10))
    verdict(
        f"ten times CIFAR {times['ten']:.1f} s, CIFAR {times['one']:.2f} s; ratio",
        times["ten"] / times["one"],
        12,
        True,
    )
    verdict("private memory", max(private) / 1e6, 500, at_most=True, unit=" MB")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--archive", required=True, help="the path of cifar-10-python.tar.gz")
    options.add_argument("--folder", required=True, help="CIFAR-10 as SPLIT/CLASS/picture")
    run_parts(options, warm, folder, scale)
