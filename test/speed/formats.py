"""First loads of Parquet, shards and label files: beside Hugging Face's `datasets`, and at a large size."""

import itertools
import sys
import tempfile
from pathlib import Path

from datasets import load
from test.speed.harness import alternate, parser, run_measured, run_parts, verdict
from test.support.needs import YARDSTICKS
from test.support.sources import parquet, pictures_at, png, shard

OURS = "import sys; from datasets import load; print(sum(len(y) for _, y in load(sys.argv[1]).splits.values()))"
THEIRS = """
import sys, datasets, numpy as np
kind, folder, image, label = sys.argv[1:]
found = datasets.load_dataset(kind, data_dir=folder).with_format("numpy")
for split in found.values():
    x, y = map(np.concatenate, zip(*((batch[image], batch[label]) for batch in split.iter(1000))))
    assert (x.dtype, x.ndim) == (np.uint8, 4), "the pictures were not decoded"
"""


def first_load(flags, code, *arguments, **env):
    with tempfile.TemporaryDirectory(dir=flags.scratch) as cache:
        env |= {"TINYFEED_CACHE": cache, "HF_HOME": cache, "HF_HUB_OFFLINE": "1"}
        return run_measured(sys.executable, *["-P"] * (code is THEIRS), "-c", code, *arguments, env=env)


def encoded(flags):
    return {split: (list(map(png, x)), y.tolist()) for split, (x, y) in load(flags.cifar).splits.items()}


def write_cifar(flags):
    for split, (contents, y) in encoded(flags).items():
        parquet(f"{flags.scratch}/parquet/{split}-00000-of-00001.parquet", contents, y, "abcdefghij")
        for start in range(0, len(y), 10_000):
            rows = range(start, start + 10_000)
            files = (
                (f"{row}.{end}", part)
                for row in rows
                for end, part in (("png", contents[row]), ("cls", b"%d" % y[row]))
            )
            shard(f"{flags.scratch}/webdataset/{split}-{start // 10_000}.tar", files)


def cifar(flags):
    write_cifar(flags)
    for kind, *columns in (("parquet", "img", "kind"), ("webdataset", "png", "cls")):
        folder = f"{flags.scratch}/{kind}"
        ours, theirs = alternate(
            flags.rounds,
            ours=lambda f=folder: first_load(flags, OURS, f).seconds,
            theirs=lambda a=(kind, folder, *columns): first_load(flags, THEIRS, *a, PYTHONPATH=str(YARDSTICKS)).seconds,
        ).values()
        verdict(f"{kind}: ours {ours:.1f} s, datasets {theirs:.1f} s; ratio", theirs / ours, 2)


def growth(flags, name, write):
    small, large = (
        write(f"{flags.scratch}/{times}", times) or first_load(flags, OURS, f"{flags.scratch}/{times}")
        for times in (1, 10)
    )
    verdict(
        f"{name}: {small.seconds:.1f} s, and {large.seconds:.1f} s for ten times the rows; ratio",
        large.seconds / small.seconds,
        11,
        True,
    )
    verdict(f"{name}: private memory", large.private / 1e6, 500, at_most=True, unit=" MB")


def large_parquet(flags):
    contents, y = (list(itertools.chain(*columns)) for columns in zip(*encoded(flags).values(), strict=True))
    growth(
        flags, "Parquet", lambda to, times: parquet(f"{to}/train.parquet", contents * times, y * times, "abcdefghij")
    )


def label_file(flags):
    """100,000 rows and then a million, of which one in ten has its picture."""

    def write(folder, times):
        pictures_at(folder, " ".join(f"images/p{row}.png" for row in range(0, 100_000 * times, 10)))
        Path(folder, "labels.csv").write_text(
            "id,label\n" + "".join(f"p{row},c{row % 7}\n" for row in range(100_000 * times))
        )

    growth(flags, "a label file", write)


if __name__ == "__main__":
    options = parser(__doc__, "cifar")
    options.add_argument("--rounds", type=int, default=3)
    run_parts(options, cifar, large_parquet, label_file)
