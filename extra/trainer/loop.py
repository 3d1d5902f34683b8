"""`fit`: the training loop, from checked inputs to a saved run."""

import contextlib
import errno
import itertools
import json
import math
import platform
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra import backend, internals
from extra.dataset import Dataset, Split, rows_per_chunk
from extra.errors import TrainingError, UsageError
from extra.files import StrPath, can_write
from extra.limits import usable_cores, usable_memory
from extra.loader import batches
from extra.nets import Net
from extra.progress import note, progress
from extra.trainer.evaluate import PLAIN, blend, test_time_views
from extra.trainer.inputs import Columns, Inputs, gather_inputs
from extra.trainer.recipe import Recipe, preset
from extra.trainer.run import FORMAT, METRICS, MODEL, RESULT, Run, save_run
from extra.trainer.step import Model, Step
from extra.version import VERSION

WARM_UP = 2  # steps that trace and compile, and so do not count towards images_per_second
_OUT_OF_MEMORY = re.compile(r"out.of.(\w+.)?(memory|resources)|allocation.fail|buffer of size .* too large", re.I)


@contextlib.contextmanager
def _memory_errors(device: str, batch_size: int) -> Iterator[None]:
    """The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand."""
    try:
        with internals.largest_buffer(usable_memory()) if device.startswith("CPU") else contextlib.nullcontext():
            yield
    except (MemoryError, OSError, RuntimeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM or _OUT_OF_MEMORY.search(str(error)):
            raise TrainingError(
                f"{device} ran out of memory at a batch of {batch_size} images. Give a smaller --batch-size."
            ) from error
        raise


def _claim_folder(out: StrPath | None, name: str) -> Path:
    if out is None:
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]', '-', name)}"
        for suffix in itertools.chain([""], map("-{}".format, itertools.count(2))) if can_write(Path("runs")) else ():
            with contextlib.suppress(FileExistsError):
                (folder := Path("runs", stem + suffix)).mkdir()
                return folder
    folder = Path("runs" if out is None else out).expanduser()
    if (folder / RESULT).exists() or (folder / MODEL).exists():
        raise UsageError(f"{folder} already holds a trained model. Give another --out, or remove that folder.")
    if not can_write(folder):
        raise UsageError(f"{folder} cannot be made or written as a folder. Give another --out.")
    return folder


def ready_model(model: Model | None, inputs: Inputs, recipe: Recipe, seed: int) -> Model:
    """The model to train: the recipe's unless one is given, and with its first weights if it is a new `Net`."""
    channels, *sides = inputs.preparation.shape
    model = Net.of(channels, recipe.widths, len(inputs.classes)) if model is None else model
    if isinstance(model, Net):
        built = model.architecture
        if (built["channels"], built["classes"]) != (channels, len(inputs.classes)) or min(sides) < model.smallest_side:
            raise UsageError(
                f"The net is for {built['classes']} classes of {built['channels']}-channel images with sides of "
                f"{model.smallest_side} or more, but {inputs.name} has {len(inputs.classes)} classes of shape "
                f"{inputs.preparation.shape}. Give NCHW images that fit, or another net."
            )
        if not model.initialized:
            x = inputs.train.x
            spacing = math.ceil(len(x) / min(5000, rows_per_chunk(x, 1 << 24)))
            model.initialize(seed, inputs.preparation.on_host(x[::spacing]))
    return model


def _diverged(what: str, inputs: Inputs) -> TrainingError:
    return TrainingError(
        f"Training on {inputs.name} diverged: {what}, so no model was saved.\n"
        "Check the images for NaN or huge values, and lower the recipe's rates."
    )


def _train(model: Model, inputs: Inputs, recipe: Recipe, seed: int, folder: Path) -> dict[str, Any]:
    rows = len(inputs.train.y)
    step, steps = Step(model, recipe, inputs.preparation, rows, seed), recipe.total_steps(rows)
    epoch = batches(inputs.train, recipe.batch_size, shuffle=True, seed=seed, last="drop", indices=True, tensors=False)
    stream = itertools.islice(itertools.chain.from_iterable(itertools.repeat(epoch)), steps)
    times = [time.perf_counter()]
    with open(folder / METRICS, "w", buffering=1) as metrics, progress("training", steps, "steps") as bar:
        for number, batch in enumerate(stream, 1):
            loss = float(step(*batch).item())
            if not math.isfinite(loss):
                raise _diverged(f"the loss was {loss} at step {number}", inputs)
            metrics.write(json.dumps({"step": number, "epoch": (number - 1) // len(epoch), "loss": loss}) + "\n")
            times.append(time.perf_counter())
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update()
    skipped = min(WARM_UP, steps - 1)
    rate = (steps - skipped) * recipe.batch_size / (times[-1] - times[skipped])
    return {"steps": steps, "images_per_second": rate, "train_seconds": times[-1] - times[0]}


def _score(run: Run, inputs: Inputs, split: Split) -> dict[str, Any]:
    logits = []
    with progress("scoring", len(run._views) * len(split.y), "views", delay=1) as bar:
        for view in run._views:
            logits.append(run._view_logits(split.x, view))
            bar.update(len(split.y))
    if not np.isfinite(logits).all():
        raise _diverged("the trained model gives NaN or infinite logits", inputs)
    accuracy, plain = (float(np.mean(found.argmax(1) == split.y)) for found in (blend(logits, run._views), logits[0]))
    return {"test_images": len(split.y), "accuracy": accuracy, "accuracy_no_tta": plain}


def fit(
    train: Dataset | Columns,
    *,
    test: Columns | None = None,
    val: Columns | None = None,
    recipe: Recipe | str = "quick",
    model: Model | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    out: StrPath | None = None,
) -> Run:
    """Trains a model, scores it on every image of `test` (or else `val`), and saves the run in the folder `out`.

    `train` is a `Dataset`, which brings its splits, or like `test` and `val` a pair of NCHW images and labels.
    """
    started = time.perf_counter()
    recipe = recipe if isinstance(recipe, Recipe) else preset(str(recipe))
    inputs = gather_inputs(train, test, val, classes)
    if recipe.batch_size > len(inputs.train.y):
        raise UsageError(
            f"A batch of {recipe.batch_size} is larger than the {len(inputs.train.y)} training images of "
            f"{inputs.name}. Give a smaller --batch-size."
        )
    if seed < 0:
        raise UsageError(f"The seed is {seed}. Give 0 or more.")
    device = backend.default_device()
    threads = f", {usable_cores()} threads" if device.startswith("CPU") else ""
    note(f"data {inputs.name}, preset {recipe.name}, backend {device}, device {backend.describe(device)}{threads}")
    Tensor.manual_seed(seed)
    with _memory_errors(device, recipe.batch_size):
        model = ready_model(model, inputs, recipe, seed)
        folder = _claim_folder(out, recipe.name)
        views = test_time_views(recipe.shift > 0, recipe.flip) if recipe.tta else PLAIN
        run = Run(model=model, classes=inputs.classes, result={}, path=folder, _preparation=inputs.preparation, _views=views)
        trained = _train(model, inputs, recipe, seed, folder)
        unscored = {"test_images": 0, "accuracy": None, "accuracy_no_tta": None}
        scores = _score(run, inputs, inputs.scored) if inputs.scored else unscored
    versions = {name: metadata.version(name) for name in ("tinygrad", "numpy")}
    run.result = {
        "format": FORMAT,
        "dataset": inputs.name,
        "preset": recipe.name,
        "backend": device,
        "seed": seed,
        **scores,
        **trained,
        "wall_seconds": time.perf_counter() - started,
        "resumed_from_step": 0,
        "devices": [device],
        "world_size": 1,
        "recipe": asdict(recipe) | {"widths": list(recipe.widths)},
        "versions": {"tinyfeed": VERSION, **versions, "python": platform.python_version()},
    }
    save_run(run)
    return run
