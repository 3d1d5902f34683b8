"""`finetune`, `audit` and `export` with real models on real photos, beside transformers, timm and scikit-learn.

--photos is a folder of train, validation and test, each with a folder for each class. The models come from the hub.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from test.speed.harness import KEEP_MEMORY, parser, run_measured, run_parts, verdict
from test.support.processes import CLI
from test.support.runs import predicted, result

MODELS = (
    "facebook/dinov2-small google/vit-base-patch16-224 microsoft/resnet-50 timm/resnet18.a1_in1k timm/resnet50.a1_in1k"
)


def few(flags):
    """The first 30 files of each class, and the test split."""
    folder = Path(flags.scratch, "few")
    shutil.copytree(Path(flags.photos, "test"), folder / "test")
    for inside in Path(flags.photos, "train").iterdir():
        (folder / "train" / inside.name).mkdir(parents=True)
        for path in sorted(inside.iterdir())[:30]:
            shutil.copy(path, folder / "train" / inside.name)
    return folder


def finetuned(flags, data, *arguments, env=None):
    out = tempfile.mkdtemp(dir=flags.scratch)
    return out, run_measured(sys.executable, CLI, "finetune", data, *arguments, "--out", out, env=env)


def features(flags):
    from tinygrad import Tensor

    from extra.nets import pretrained
    from extra.nn import accelerate
    from test.support.hub import relative_error, their_answers

    x = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    for name in flags.models:
        with accelerate():
            error = relative_error(pretrained(name).features(Tensor(x)).numpy(), their_answers(name, x)[0])
        verdict(f"{name}: relative error", error, 1e-3, at_most=True)
        assert error < 1e-3


def calibration_and_export(out, folder):
    import onnxruntime

    from extra.trainer import load_run

    run, paths = load_run(out), sorted(Path(folder, "test").glob("*/*"))
    ours = predicted(run, paths)
    right, sure = np.array(run.classes)[ours.argmax(1)] == [path.parent.name for path in paths], ours.max(1)
    error = np.abs(np.bincount((sure * 15).astype(int).clip(0, 14), right - sure)).sum() / len(paths)
    verdict("expected calibration error, 15 bins", error, 0.05, at_most=True)
    session = onnxruntime.InferenceSession(run.export(f"{out}/model.onnx"))
    theirs = np.concatenate([session.run(None, {"images": run.prepare(path)[None]})[0] for path in paths])
    verdict("onnxruntime: photos with another class", np.sum(ours.argmax(1) != theirs.argmax(1)), 0, at_most=True)
    verdict("onnxruntime: largest difference", np.abs(ours - theirs).max(), 1e-3, at_most=True)


def head(flags):
    """The whole command with an empty data cache, after one that warms the compiled kernels."""
    folder = few(flags)
    tiny = Path(flags.scratch, "tiny")
    for name in ("a", "b"):
        shutil.copytree(
            min((folder / "train").iterdir()) if name == "a" else max((folder / "train").iterdir()), tiny / name
        )
    finetuned(flags, tiny, env={"TINYFEED_CACHE": f"{flags.scratch}/warm"})
    out, ours = finetuned(flags, folder, env={"TINYFEED_CACHE": f"{flags.scratch}/cold"})
    theirs = run_measured(sys.executable, "-m", "test.speed.photos_pytorch", "head", folder, env=KEEP_MEMORY)
    verdict(
        f"30 of each class, where PyTorch scores {float(theirs.output):.2%}",
        100 * result(out)["accuracy"],
        91,
        unit="%",
    )
    verdict(f"ours {ours.seconds:.0f} s, PyTorch {theirs.seconds:.0f} s; ratio", theirs.seconds / ours.seconds, 1.3)
    verdict("peak memory", max(ours.resident) / 1e6, max(theirs.resident) / 1e6, at_most=True, unit=" MB")
    verdict(
        "a second run", finetuned(flags, folder, env={"TINYFEED_CACHE": f"{flags.scratch}/cold"})[1].seconds, unit=" s"
    )
    calibration_and_export(out, folder)


def everything(flags):
    out, ours = finetuned(flags, flags.photos)
    verdict(f"all the photos, in {ours.seconds:.0f} s", 100 * result(out)["accuracy"], 94, unit="%")


def full(flags):
    folder, model = few(flags), "timm/resnet18.a1_in1k"
    rows = []
    for seed in range(flags.seeds):
        out, ours = finetuned(flags, folder, "--mode", "full", "--model", model, "--seed", seed)
        theirs = run_measured(sys.executable, "-m", "test.speed.photos_pytorch", "full", folder, seed, env=KEEP_MEMORY)
        rows.append((100 * result(out)["accuracy"], 100 * float(theirs.output), ours.seconds, theirs.seconds))
        print("seed {}: ours {:.2f}%, timm {:.2f}%; {:.0f} s and {:.0f} s".format(seed, *rows[-1]), flush=True)
    accuracy, timms, ours, theirs = np.mean(rows, 0)
    verdict(f"full, where timm scores {timms:.2f}%", accuracy, round(timms - 1, 2), unit="%")
    verdict(f"ours {ours:.0f} s, timm {theirs:.0f} s; ratio", theirs / ours, 1.7)


def audit(flags):
    """One in twenty training labels is changed, and 100 other photos get a copy at half the size and quality 60."""
    folder, rng = Path(shutil.copytree(flags.photos, Path(flags.scratch, "spoilt"))), random.Random(0)
    paths, classes = sorted(folder.glob("train/*/*")), sorted(path.name for path in folder.glob("train/*"))
    chosen, changed, copies = rng.sample(paths, (count := len(paths) // 20) + 100), set(), set()
    for path in chosen[:count]:
        moved = path.rename(
            folder / "train" / rng.choice([name for name in classes if name != path.parent.name]) / path.name
        )
        changed.add(str(moved.relative_to(folder)))
    for path in chosen[count:]:
        image = Image.open(path)
        image.resize((image.width // 2, image.height // 2)).save(
            copy := path.with_stem(path.stem + "-copy"), quality=60, exif=image.getexif()
        )
        copies.add(frozenset(str(each.relative_to(folder)) for each in (path, copy)))
    said = run_measured(
        sys.executable, CLI, "audit", folder, "--json", *["--out", flags.page] * bool(flags.page)
    ).output
    found = list(map(json.loads, said.splitlines()))
    doubted = [finding["path"] for finding in found if (finding["issue"], finding["split"]) == ("label", "train")]
    for times, target in ((1, 85), (2, 98)):
        verdict(
            f"changed labels in the first {times * count}",
            100 * len(changed & {*doubted[: times * count]}) / count,
            target,
            unit="%",
        )
    likely = {finding["path"] for finding in found if finding["issue"] == "label" and finding["likely"]}
    verdict(
        f"of {len(likely)} findings above the line, changed labels",
        100 * len(likely & changed) / len(likely),
        80,
        unit="%",
    )
    verdict("changed labels above the line", 100 * len(likely & changed) / count, 80, unit="%")
    pairs = {frozenset((finding["path"], finding["other"])) for finding in found if "other" in finding}
    verdict("copies found", len(pairs & copies), 95, unit="%")
    verdict("other pairs, of which some may be true", 100 * len(pairs - copies) / max(1, len(pairs)), 10, True, "%")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--photos")
    options.add_argument("--models", nargs="+", default=MODELS.split())
    options.add_argument("--seeds", type=int, default=3, help="of the part `full`")
    options.add_argument("--page", help="where to keep the audit's page")
    run_parts(options, features, head, everything, full, audit)
