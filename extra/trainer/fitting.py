"""`fit`: from images and a recipe to a scored, saved run."""

import contextlib
import errno
import hashlib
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
from tinygrad.nn.state import get_state_dict

from extra.data.dataset import Array, rows_per_chunk
from extra.errors import TrainingError, UsageError
from extra.nets import Net
from extra.runtime import backend, internals
from extra.system.files import StrPath, write_whole
from extra.system.limits import usable_cores, usable_memory
from extra.system.progress import note, progress
from extra.system.version import VERSION
from extra.system.world import World, world
from extra.trainer.adapt import adapted
from extra.trainer.evaluate import PLAIN, blend, make_views
from extra.trainer.inputs import Inputs, gather_inputs
from extra.trainer.loop import Loop, diverged
from extra.trainer.optimizers import Model
from extra.trainer.recipe import Recipe, preset
from extra.trainer.report import page as report
from extra.trainer.run import FORMAT, RESULT, Run, Saved, read_run, rebuild, save_run
from extra.trainer.runs import checkpoint, folder
from extra.trainer.step import Step

_OUT_OF_MEMORY = re.compile(r"out.of.(\w+.)?(memory|resources)|allocation.fail|buffer of size .* too large", re.I)


@contextlib.contextmanager
def _memory_errors(device: str, batch_size: int) -> Iterator[None]:
    """The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand."""
    try:
        with internals.largest_buffer(usable_memory()) if backend.is_cpu(device) else contextlib.nullcontext():
            yield
    except (MemoryError, OSError, RuntimeError) as error:
        if (
            isinstance(error, MemoryError)
            or getattr(error, "errno", 0) == errno.ENOMEM
            or _OUT_OF_MEMORY.search(str(error))
        ):
            raise TrainingError(
                f"{device} ran out of memory at a batch of {batch_size} images. Give a smaller --batch-size."
            ) from error
        raise


def _check(recipe: Recipe, inputs: Inputs, parts: int) -> None:
    if recipe.batch_size > len(inputs.train):
        raise UsageError(
            f"A batch of {recipe.batch_size} is larger than the {len(inputs.train)} training images of {inputs.name}. "
            "Give a smaller --batch-size."
        )
    if recipe.batch_size % parts:
        raise UsageError(
            f"{parts} ranks or devices cannot share a batch of {recipe.batch_size}. "
            f"Give a --batch-size that is a multiple of {parts}, such as {max(1, recipe.batch_size // parts) * parts}."
        )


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
                f"{inputs.preparation.shape}. Give NCHW images that fit (--size resizes them), or another net."
            )
        if not model.initialized:
            spacing = math.ceil(len(inputs.train) / min(5000, rows_per_chunk(inputs.train.x, 1 << 24)))
            images = inputs.preparation.on_host(inputs.train.images(np.arange(0, len(inputs.train), spacing)))
            if not np.isfinite(np.vdot(images, images)):
                raise diverged(inputs.name, "the images hold NaN or huge values")
            model.initialize(seed, images)
    return model


def announce(data: str, preset_name: str) -> None:
    """A command's first line."""
    device = backend.default_device()
    hardware = backend.describe(device) + f", {usable_cores()} threads" * backend.is_cpu(device)
    note(f"data {data}, preset {preset_name}, backend {device}, device {hardware}")


def _say_plan(inputs: Inputs, recipe: Recipe, model: Model | None, devices: int, ranks: int) -> None:
    widths = model.architecture["widths"] if isinstance(model, Net) else recipe.widths if model is None else None
    steps, shape = recipe.total_steps(len(inputs.train)), " x ".join(map(str, inputs.preparation.shape))
    note(
        f"{len(inputs.train):,} images of {shape} in {len(inputs.classes)} classes; "
        f"{'widths ' + ', '.join(map(str, widths)) if widths else 'your model'}; "
        f"batch {recipe.batch_size}; {steps} steps "
        f"({steps / (len(inputs.train) // recipe.batch_size):.3g} epochs); shift {recipe.shift}; "
        f"mirroring {'on' if recipe.flip else 'off'}"
        + f"; {devices} devices" * (devices > 1)
        + f"; {ranks} ranks" * (ranks > 1)
    )
    if inputs.scored_on == "hold-out":
        note(f"There is no test split, so a hold-out is scored: {len(inputs.scored):,} images, a tenth of each class.")
    elif inputs.scored_on == "val":
        note("There is no test split, so the model is scored on val.")


def _identity(inputs: Inputs, recipe: Recipe, model: Model, seed: int) -> dict[str, Any]:
    """What decides the weights, as JSON gives it back. The length of the run counts, however it was stated."""
    shapes = hashlib.sha256(ascii([(name, t.shape) for name, t in get_state_dict(model).items()]).encode()).hexdigest()
    fields = {key: value for key, value in asdict(recipe).items() if key not in ("adapt", "steps", "epochs")}
    length = f"{recipe.total_steps(len(inputs.train))} steps"
    found = {"data": inputs.fingerprint, "preset": fields.pop("name"), **fields, "epochs or steps": length}
    identity: dict[str, Any] = json.loads(json.dumps(found | {"seed": seed, "model": shapes}))
    return identity


def _earlier(path: Path, identity: dict[str, Any]) -> tuple[Saved | None, checkpoint.Checkpoint | None]:
    """What the folder holds: a finished run, or else perhaps a checkpoint."""
    if (path / RESULT).exists():
        saved = read_run(path)
        folder.check_same_run(path, saved.result["identity"], identity)
        return saved, None
    if start := checkpoint.newest(path):
        folder.check_same_run(path, start.identity, identity)
    return None, start


def _score(run: Run, inputs: Inputs, ranks: World) -> Array:
    """Logits as (views, images, classes). Each rank takes its own run of the images."""
    mine, size = np.array_split(np.arange(len(inputs.scored)), ranks.size)[ranks.rank], run._evaluator.batch_size
    pieces = (inputs.scored.images(mine[start : start + size]) for start in range(0, len(mine), size))
    found = [np.empty((len(run._views), 0, len(run.classes)), np.float32)]
    with progress("scoring", len(mine), "images", delay=1) as bar:
        for piece in run._evaluator.logits(pieces, run._views):
            found.append(piece)
            bar.update(piece.shape[1])
    logits = np.concatenate(ranks.gather(np.concatenate(found, 1)), 1)
    if not np.isfinite(logits).all():
        raise diverged(inputs.name, "the trained model gives NaN or infinite logits")
    return logits


def _finish(run: Run, inputs: Inputs, history: Array, logits: Array) -> None:
    page = report.render(run.result, inputs, history, logits)
    with folder.writing(run.path):
        write_whole(run.path / "report.html", page.encode(errors="replace"))
        save_run(run)
        for path in checkpoint.listed(run.path):
            path.unlink()


def fit(
    train: Any,
    *,
    test: Any = None,
    val: Any = None,
    recipe: Recipe | str = "quick",
    model: Model | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    checkpoint_every: int | None = None,
    devices: int = 1,
) -> Run:
    """Trains a model, scores it on every image of `test` (else `val`, else a hold-out), and saves the run in `out`.

    `train` is a `Dataset`, which brings its splits, or like `test` and `val` a pair of NCHW images and labels. `model`
    is any tinygrad model; by default the recipe's `Net`. `resume` continues what `out` holds, and `devices` shards each
    batch. Under an MPI launcher every rank makes this same call. docs/training.md is the manual.
    """
    started, ranks = time.perf_counter(), world()
    if resume and out is None:
        raise UsageError("--resume needs --out, the folder of the run to continue. Give both.")
    if seed < 0 or (checkpoint_every is not None and checkpoint_every < 1):
        raise UsageError(f"--seed is {seed} and --checkpoint-every {checkpoint_every}. Give 0 or more, and 1 or more.")
    recipe = recipe if isinstance(recipe, Recipe) else preset(str(recipe))
    inputs = gather_inputs(train, test, val, classes)
    recipe = adapted(recipe, inputs)
    _check(recipe, inputs, ranks.size * max(1, devices))
    used = backend.devices(devices, 0 if backend.is_cpu(backend.default_device()) else ranks.local_rank * devices)
    _say_plan(inputs, recipe, model, devices, ranks.size)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_memory_errors(used[0], recipe.batch_size))
        stack.enter_context(internals.keeping_kernels())
        model = ready_model(model, inputs, recipe, seed)
        identity = _identity(inputs, recipe, model, seed)
        if differs := [key for other in ranks.gather(identity) for key in identity if other[key] != identity[key]]:
            raise UsageError(f"The ranks differ in {differs[0]}. Give each the same data and flags.")
        path, finished, start = Path(), None, None
        if ranks.rank == 0:
            path = stack.enter_context(folder.claim(folder.new_folder(recipe.name) if out is None else out, resume))
            finished, start = _earlier(path, identity) if resume else (None, None)
        path, finished, start = ranks.first((path, finished, start))  # the others may not see rank 0's files
        if finished:
            note(f"The run in {path} is finished.")
            return rebuild(path, finished, model)
        step = Step(model, recipe, inputs, seed, used, ranks)
        loop = Loop(step, path, identity, checkpoint_every)
        if start:
            loop.resume(start)
            note(f"Resuming from step {step.done}.")
        elif ranks.size > 1:
            step.restore(ranks.first(step.values()))
        resumed_from = step.done
        stack.enter_context(loop.signals.installed())
        rate, steps, half = loop.run(), step.steps, step.half
        step.close()
        views = make_views(recipe.shift > 0, recipe.flip) if recipe.tta else PLAIN
        run = Run(model, inputs.classes, inputs.preparation, views, path)
        logits = _score(run, inputs, ranks)
        blended = blend(logits, views)
        run.result = {
            "format": FORMAT,
            "dataset": inputs.name,
            "preset": recipe.name,
            "backend": used[0],
            "seed": seed,
            "steps": steps,
            "scored_on": inputs.scored_on,
            "test_images": len(inputs.scored),
            "accuracy": float(np.mean(blended.argmax(1) == inputs.scored.labels)),
            "accuracy_no_tta": float(np.mean(logits[0].argmax(1) == inputs.scored.labels)),
            "images_per_second": rate or steps * recipe.batch_size / loop.seconds,
            "train_seconds": loop.seconds,
            "checkpoint_seconds": loop.checkpoint_seconds,
            "wall_seconds": time.perf_counter() - started + (start.seconds if start else 0),
            "resumed_from_step": resumed_from,
            "devices": list(used),
            "world_size": ranks.size,
            "precision": "half" if half else "float32",
            "identity": identity,
            "versions": {"tinyfeed": VERSION, "python": platform.python_version()}
            | {name: metadata.version(name) for name in ("tinygrad", "numpy")},
        }
        if ranks.rank == 0:
            _finish(run, inputs, loop.history, blended)
        run.result = ranks.first(run.result)  # which also keeps the others until the files are whole
    return run
