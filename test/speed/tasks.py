"""Tags, numbers and going on from a run, on real photos and on drawn ones.

--tags and --numbers are each a folder of pictures and a label file with the columns image, the labels, and split.
--photos is a folder of train, validation and test, each with a folder for each class. The models come from the hub.
"""

import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from test.speed.harness import KEEP_MEMORY, in_slices, parser, run_measured, run_parts, verdict
from test.speed.photos import few, finetuned
from test.support.drawn import COLOURS, as_folder, bars, squares
from test.support.processes import CLI
from test.support.runs import result

TARGETS = {"tags": ("mean_average_precision", 0.39), "numbers": ("r2", 0.6)}
RESNET = "--mode", "full", "--model", "timm/resnet18.a1_in1k"
VARIANTS = "--size 336", "--size 448", "--mode full", "--mode full --flip", shlex.join([*RESNET, "--flip"])


def sets(flags):
    """Each task that is given, with the arguments of `finetune`."""
    given = {task: getattr(flags, task) for task in TARGETS if getattr(flags, task)}
    return {task: (folder, "--labels", labels, "--task", task) for task, (folder, labels) in given.items()}


def heads(flags):
    """The whole commands, with an empty data cache and warm compiled kernels. They run in alternate slices."""
    for task, arguments in sets(flags).items():
        draw, names = (squares, list(COLOURS)) if task == "tags" else (bars, ["left"])
        warm = as_folder(f"{flags.scratch}/{task}", {"train": draw(30), "test": draw(10, seed=1)}, task, names)
        finetuned(flags, warm, "--task", task, env={"TINYFEED_CACHE": f"{flags.scratch}/warm"})
        out, said, (metric, target) = tempfile.mkdtemp(dir=flags.scratch), Path(flags.scratch, "said"), TARGETS[task]
        ours = [sys.executable, CLI, "finetune", *arguments, "--out", out], {"TINYFEED_CACHE": f"{flags.scratch}/cold"}
        theirs = [sys.executable, "-m", "test.speed.tasks_pytorch", task, *getattr(flags, task), said], KEEP_MEMORY
        (ours, theirs), (score, fitting) = in_slices([ours, theirs], 2), map(float, said.read_text().split())
        verdict(f"{task}: {metric}, where PyTorch scores {score:.3f}", result(out)[metric], target)
        what = f"ours {ours:.0f} s in {result(out)['precision']}, PyTorch {theirs:.0f} s ({fitting:.0f} s for its head)"
        verdict(f"{what}; ratio", theirs / ours, 1.3)
        keep(flags, out, task)


def keep(flags, out, name):
    if flags.keep:
        shutil.copytree(out, Path(flags.keep, name), dirs_exist_ok=True)


def beyond(flags):
    """Other flags than the defaults, each of --variants."""
    for task, arguments in sets(flags).items():
        for variant in flags.variants:
            out, ours = finetuned(flags, *arguments, *shlex.split(variant))
            verdict(f"{task}, {variant}, in {ours.seconds:.0f} s", result(out)[TARGETS[task][0]])
            keep(flags, out, f"{task} {variant}".replace("/", "-"))


def drawn(flags):
    """`train` on 1,000 pictures, of which 200 are for testing."""
    for task, draw, names, key, target in (
        ("numbers", bars, ["left"], "r2", 0.9),
        ("tags", squares, list(COLOURS), "exact", 0.95),
    ):
        folder = as_folder(f"{flags.scratch}/{task}", {"train": draw(800), "test": draw(200, seed=1)}, task, names)
        took = run_measured(sys.executable, CLI, "train", folder, "--task", task, "--out", out := f"{folder}-run")
        verdict(f"{task} from scratch, in {took.seconds:.0f} s: {key}", result(out)[key], target)


def going_on(flags):
    """The first run lacks the last two classes. With --few, there are 30 training photos of each class."""
    whole = few(flags) if flags.few else Path(flags.photos)
    later = sorted(path.name for path in Path(whole, "train").iterdir())[-2:]
    eight = shutil.copytree(whole, Path(flags.scratch, "eight"), ignore=shutil.ignore_patterns(*later))
    scores, start = [], shlex.split(flags.start)
    for seed in range(flags.seeds):
        first, at_once = (finetuned(flags, data, *start, "--seed", seed)[0] for data in (eight, whole))
        second, _ = finetuned(flags, whole, "--mode", "full", "--model", first, "--seed", seed)
        results = result(second), result(at_once)
        scores.append([100 * each["accuracy"] for each in results])
        for key in ("steps", "val_accuracy", "accuracy"):
            print(f"seed {seed}, {key}: going on {results[0][key]}, at once {results[1][key]}", flush=True)
    going, at_once = map(statistics.mean, zip(*scores, strict=True))
    verdict("eight classes and then ten", going, round(at_once, 2), unit="%")


if __name__ == "__main__":
    options = parser(__doc__)
    for task in TARGETS:
        options.add_argument(f"--{task}", nargs=2, metavar=("FOLDER", "LABELS"))
    options.add_argument("--photos")
    options.add_argument("--start", default=shlex.join(RESNET), help="the flags of the runs that go on from no other")
    options.add_argument("--few", action="store_true")
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--variants", nargs="+", default=VARIANTS)
    options.add_argument("--keep", metavar="FOLDER", help="where to keep the runs")
    run_parts(options, heads, beyond, drawn, going_on)
