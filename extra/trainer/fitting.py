"""`fit`: from images and a recipe to a scored, saved run."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinygrad.nn.optim import Optimizer

from extra.nets.contract import Model, Trainable, contract
from extra.runtime import backend, keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import finishing, weights
from extra.trainer.adapt import adapted
from extra.trainer.choices import choose_recipe, note_unused, refuse_unknown
from extra.trainer.evaluate import PLAIN, make_views
from extra.trainer.hooks import Augment, Callback, Loss, Schedule, check_whole, gather_hooks
from extra.trainer.inputs import Inputs, gather_inputs, normalised_for
from extra.trainer.loop import Loop
from extra.trainer.memory import memory_errors
from extra.trainer.model import ready_model
from extra.trainer.objective import check_augment
from extra.trainer.optimizers import check_optimizers
from extra.trainer.plan import check_batch, say_plan
from extra.trainer.precision import choose_precision
from extra.trainer.preparation import Preparation
from extra.trainer.recipe import Recipe
from extra.trainer.run import Run, rebuild
from extra.trainer.runs import folder
from extra.trainer.runs.checkpoint import Checkpoint
from extra.trainer.runs.identity import identity_of
from extra.trainer.step import Step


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
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    schedule: Schedule | None = None,
    loss: Loss | None = None,
    augment: Augment | None = None,
    callbacks: Sequence[Callback] = (),
    patience: int | None = None,
    overwrite: bool = False,
    **recipe_fields: Any,
) -> Run:
    """Trains a model, scores it on every image of `test` (else `val`, else a hold-out), and saves the run in `out`.

        run = fit(load("sample"), epochs=2)
        run = fit((x, y), val=(x_val, y_val), model=model, optimizer=SGD(get_parameters(model), 0.1), patience=3)

    `train` is a `Dataset`, which brings its splits, or like `test` and `val` a pair of NCHW images and labels. `model`
    is any tinygrad model, and by default the recipe's `Net`. Any field of `Recipe` may be a keyword, and so may `lr`.
    Under an MPI launcher every rank makes this same call. docs/training.md describes the other keywords.
    """
    started, ranks = time.perf_counter(), world()
    parts.require_for_models("Training")
    refuse_unknown(recipe_fields, fit)
    folder.check_options(out, resume, overwrite)
    check_whole("seed", seed, 0)
    check_whole("devices", devices, 1)
    check_whole("checkpoint_every", 1 if checkpoint_every is None else checkpoint_every, 1)
    hooks, seed = gather_hooks(optimizer, schedule, loss, augment, callbacks, patience), int(seed)
    check_optimizers(hooks.optimizers, model)
    chosen, offered = choose_recipe(recipe, recipe_fields, model), contract(model) if model else Trainable()

    with turn(), keeping.keeping_kernels(), contextlib.ExitStack() as stack:
        inputs = gather_inputs(train, test, val, classes, needs_val=bool(patience))
        inputs = normalised_for(inputs, chosen.recipe, offered)
        recipe = adapted(chosen.recipe, inputs, offered.size)
        check_batch(recipe, inputs, ranks.size * devices)
        used = backend.devices(devices, ranks.local_size)
        stack.enter_context(memory_errors(used[0], recipe.batch_size, ranks.size * devices))
        if hooks.augment:
            check_augment(hooks.augment, inputs)

        given_weights = model is not None and not offered.needs_first_weights
        net = ready_model(model, inputs, recipe, seed)
        first_weights = weights.digest(net) if given_weights else None
        say_plan(inputs, recipe, net, bool(hooks.augment), devices, ranks.size)
        note_unused(chosen, model, hooks)

        identity = identity_of(inputs, recipe, net, seed, hooks)
        path, finished, start = stack.enter_context(folder.opened(out, identity, resume, overwrite, ranks))
        if finished:
            note(f"The run in {path} is finished.")
            return rebuild(path, finished, net)
        if start:
            inputs, first_weights = _as_it_began(start, inputs, first_weights)

        precision = choose_precision(recipe, net, used[0], _earlier_precision(start, recipe), devices)
        about = {"identity": identity, "input": inputs.preparation.to_json(), "first_weights": first_weights}
        with contextlib.closing(Step(net, recipe, inputs, seed, used, ranks, hooks, precision)) as step:
            loop = Loop(step, path, about | {"precision": precision}, checkpoint_every, overwrite)
            stack.enter_context(loop.signals.installed())
            facts = _train(loop, step, start) | {"seed": seed, "identity": identity}

        views = make_views(recipe.shift > 0, recipe.flip) if recipe.tta else PLAIN
        run = Run(net, inputs.classes, inputs.preparation, views, Path(path))
        finishing.save_model(run, ranks)  # first, so that nothing that follows can lose it
        answers = finishing.calibrate_and_answer(run, inputs, ranks, loop.diverged)
        earlier = start.about["seconds"] if start else 0
        return finishing.conclude(run, inputs, answers, loop.history, facts, started - earlier, ranks)


def _earlier_precision(start: Checkpoint | None, recipe: Recipe) -> str | None:
    """A checkpoint of format 1 names none. It had float32 on a CPU, and on a GPU what `half` asks for."""
    return None if start is None else start.about.get("precision", "half" if recipe.half else "float32")


def _as_it_began(start: Checkpoint, inputs: Inputs, first_weights: str | None) -> tuple[Inputs, str | None]:
    """A resumed run keeps the normalisation and the first weights that it began with."""
    began_with = start.about.get("first_weights", first_weights)
    if first_weights not in (None, began_with):
        note("The model's weights are not those that this run started from. It goes on from the checkpoint's.")
    preparation = Preparation.from_json(start.about["input"]) if "input" in start.about else inputs.with_hold_out()
    return replace(inputs, preparation=preparation), began_with


def _train(loop: Loop, step: Step, start: Checkpoint | None) -> dict[str, Any]:
    """Runs the loop, and returns what result.json says of it."""
    if start:
        loop.resume(start)
        note(f"Resuming from step {step.done}.")
    elif step.world.size > 1:
        step.restore(step.world.first(step.values()))
    resumed_from, rate, history = step.done, loop.run(), loop.history
    kept = history.best_step if step.hooks.patience else step.done
    if step.hooks.patience:
        early = f"Stopped after step {step.done} of {step.steps}, with no gain in {step.hooks.patience} epochs. "
        note(early * (step.done < step.steps) + f"The weights of step {kept} are kept, which scored best on val.")
    return {
        "preset": step.recipe.name,
        "steps": step.done,
        "kept_step": kept,
        "val_accuracy": history.rows(kept - 1)[0].get("val_accuracy"),
        "images_per_second": rate or step.done * step.recipe.batch_size / loop.seconds,
        "train_seconds": loop.seconds,
        "checkpoint_seconds": loop.checkpoint_seconds,
        "validation_seconds": loop.validation_seconds,
        "resumed_from_step": resumed_from,
        "backend": step.devices[0],
        "devices": list(step.devices),
        "precision": step.precision,
    }
