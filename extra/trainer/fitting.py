"""The life of a run: plan, claim the folder, solve, calibrate, score, save. `fit` and `finetune` are two ways in."""

import inspect
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any, TypeVar

from tinygrad.nn.optim import Optimizer

from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.options import check_whole, option
from extra.system.progress import note
from extra.system.version import VERSION
from extra.trainer.hooks import Augment, Callback, Loss, Schedule, gather_hooks
from extra.trainer.image_plan import ImagePlan, plan_head, plan_steps
from extra.trainer.inputs import gather_inputs
from extra.trainer.loading import rebuild
from extra.trainer.loop import solve_by_steps
from extra.trainer.plan import Plan, Solution
from extra.trainer.presets import DEFAULT_MODEL, refuse_unknown
from extra.trainer.recipe import Recipe
from extra.trainer.report import pages
from extra.trainer.run import NotFiniteError, Run, Scored
from extra.trainer.runs.files import FORMAT
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import predates_0_3, takes_groups
from extra.trainer.scoring import score_images
from extra.trainer.tasks import DEFAULT_TASK, Task, task_named
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.text.planning import plan_text
from extra.trainer.text.scoring import score_text
from extra.trainer.text.splits import gather_text, is_text
from extra.trainer.transfer import backbones
from extra.trainer.transfer.head import solve_head
from extra.trainer.transfer.tuning import tuning_recipe

MODES = "head", "full"
_HOOKS = "optimizer", "schedule", "loss", "augment", "callbacks", "patience"
_FOR_HEAD = "test", "val", "classes", "seed", "out", "resume", "overwrite", "callbacks", "task"
_HEAD_FIELDS = "mean", "std", "precision", "balance"
P = TypeVar("P", bound=Plan)


def _live(
    folder: Folder,
    make_plan: Callable[[dict[str, Any]], P],
    solve: Callable[[P, Folder], Solution],
    score: Callable[[P, Solution, Folder], Scored],
) -> Run:
    """`make_plan` is given what the run began with, if it is resumed."""
    started = time.perf_counter()
    parts.require_for_models("Training")
    with turn(), keeping.keeping_kernels(), folder:
        earlier = folder.earlier()
        plan = make_plan(earlier)
        folder.claim(plan.identity, earlier)
        if folder.finished:
            note(f"The run in {folder.path} is finished.")
            return rebuild(folder.path, folder.finished, plan.model, plan.inputs.task)
        with plan.memory_errors():
            solution = solve(plan, folder)
            contract(plan.model).trained_for(plan.inputs.task.names)
            try:
                scored = score(plan, solution, folder)
            except NotFiniteError:
                folder.discard_model()
                raise plan.diverged("the trained model gives NaN or infinite logits", folder.saved_step) from None
        _conclude(scored, plan, solution, folder, started)
    return scored.run


def _conclude(scored: Scored, plan: Plan, solution: Solution, folder: Folder, started: float) -> None:
    """Says if the run has learnt nothing, and writes its report and its result."""
    run, task, history, before = scored.run, plan.inputs.task, solution.history, plan.inputs.earlier
    run._history, val = history.rows(), f"val_{task.metric}"
    run.result = plan.world.first(
        {
            "format": FORMAT,
            "dataset": plan.inputs.name,
            **scored.scores,
            "model": contract(plan.model).origin,
            **({"goes_on_from": str(before.path)} if before else {}),
            "task": task.name,
            "preset": plan.recipe.name,
            "seed": plan.seed,
            "steps": len(history),
            val: scored.scores.get(val) or run._history[solution.facts.get("kept_step", len(history)) - 1].get(val),
            **solution.facts,
            "wall_seconds": time.perf_counter() - started + solution.earlier_seconds,
            "backend": plan.devices[0],
            "devices": list(plan.devices),
            "world_size": plan.world.size,
            "precision": plan.precision,
            "identity": folder.identity,
            "versions": {"tinyfeed": VERSION, "python": platform.python_version()}
            | {name: metadata.version(name) for name in ("tinygrad", "numpy")},
        }
    )
    signs = scored.near_chance, None if history.loss_fell() else "its loss never fell"
    if warning := ", and ".join(filter(None, signs)):
        note(warning := f"This run has learnt little or nothing: {warning}. {scored.check}, and try {solution.remedy}.")
    if plan.world.rank == 0:
        words = run._in_words(), run._speed(), warning
        folder.finish(pages.run_report(run.result, run.history, task.followed, *words, scored.report()), run.result)
    plan.world.gather(None)  # the other ranks wait here until the files are whole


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
    task: Task | str | None = None,
    **recipe_fields: Any,
) -> Run:
    """Trains a model, scores it on every image of `test` (else `val`, else a hold-out), and saves the run in `out`.

        run = fit(load("sample"), epochs=2)
        run = fit((x, y), val=(x_val, y_val), model=model, optimizer=SGD(get_parameters(model), 0.1), patience=3)

    `train` is a `Dataset`, which brings its splits, or like `test` and `val` a pair of NCHW images and labels. `model`
    is any tinygrad model, and by default the recipe's `Net`. Any field of `Recipe` may be a keyword, and so may `lr`.
    `task` is "classes", "tags", "numbers" or a `Task`, and by default the Dataset's.
    For text, `train` is `Tokens` or `windows`, and the model is by default a `GPT`; docs/text.md has the rest.
    Under an MPI launcher every rank makes this same call. docs/training.md describes the other keywords.
    """
    refuse_unknown(recipe_fields, "fit", _FIT_KEYWORDS)
    seed, devices = check_whole("seed", seed, 0), check_whole("devices", devices, 1)
    hooks, solve = gather_hooks(optimizer, schedule, loss, augment, callbacks, patience), _by_steps(checkpoint_every)
    folder = Folder(out, resume, overwrite)
    if is_text(train):
        text = gather_text(train, test, val, task, classes, hooks)
        return _live(
            folder, partial(plan_text, text, recipe, recipe_fields, model, hooks, seed, devices), solve, score_text
        )

    def make_plan(earlier: dict[str, Any]) -> ImagePlan:
        by_groups = takes_groups(earlier.get("identity"))
        inputs = gather_inputs(train, test, val, classes, needs_val=bool(patience), by_groups=by_groups, task=task)
        return plan_steps(inputs, recipe, recipe_fields, model, hooks, seed, devices, earlier)

    return _live(folder, make_plan, solve, score_images)


_FIT_KEYWORDS = [name for name in inspect.signature(fit).parameters if name not in ("train", "model", "recipe_fields")]


def _by_steps(checkpoint_every: int | None) -> Callable[[Plan, Folder], Solution]:
    every = None if checkpoint_every is None else check_whole("checkpoint_every", checkpoint_every, 1)
    return lambda plan, folder: solve_by_steps(plan, folder, every)


def check_finetune(mode: str, options: dict[str, Any]) -> Folder:
    """Finds a mistake before any download."""
    if mode not in MODES:
        raise UsageError(f"{option('mode')} is {mode!r}. Give head or full.")
    refuse_unknown(options, "finetune", [*_FIT_KEYWORDS, "mode", "size", "drop_class"])
    if mode == "head" and options.get("task") is not None and not isinstance(task_named(options["task"]), Labelled):
        raise UsageError(f"A head cannot be solved for a task of your own. Give {option('mode', 'full')}.")
    check_whole("seed", options.get("seed", 0), 0)
    return Folder(options.get("out"), options.get("resume", False), options.get("overwrite", False))


def finetune(
    data: Any,
    model: StrPath | Backbone | Run = DEFAULT_MODEL,
    *,
    mode: str = "head",
    size: int | None = None,
    drop_class: str | Sequence[str] | None = None,
    **fit_options: Any,
) -> Run:
    """Teaches a pretrained model the classes, tags or numbers of `data`, scores it, and saves the run, as `fit` does.

        run = finetune(load("photos", size=224))
        run = finetune(load("photos", size=224), "timm/resnet18.a1_in1k", mode="full", epochs=10)

    "head" fits a linear layer on frozen features, and "full" trains every weight. `model` is a name on the Hugging Face
    hub or a folder, and `size` the side at which it works. It may also be a run or its folder, to go on from: `data`
    must then have every class that the run knows, but for those in `drop_class`. docs/photos.md says which of `fit`'s
    keywords apply.
    """
    folder, given = check_finetune(mode, fit_options), {k: v for k, v in fit_options.items() if v is not None}
    if mode == "head":
        used = {*_FOR_HEAD, *_HEAD_FIELDS}
        if idle := [key for key in given if key not in used and (key, given[key]) != ("devices", 1)]:
            note(f"{' and '.join(map(option, idle))}: no effect on a head, but only with {option('mode', 'full')}.")
        given = {key: value for key, value in given.items() if key not in idle}
    seed, devices = int(given.get("seed", 0)), check_whole("devices", given.get("devices", 1), 1)
    hooks, fields = gather_hooks(*map(given.get, _HOOKS)), {k: v for k, v in given.items() if k not in _FIT_KEYWORDS}
    parts.require_for_models("Training")
    net, side = backbones.open_backbone(model, size)
    dropped = (drop_class,) if isinstance(drop_class, str) else tuple(map(str, drop_class or ()))
    if dropped and not net.earlier:
        raise UsageError(f"{option('drop_class')} is for going on from a run. Give one as {option('model')}.")
    if first := net.earlier and replace(net.earlier, dropped=dropped):
        first.check_folder(given.get("out"))

    def make_plan(earlier: dict[str, Any]) -> ImagePlan:
        net.size, test, val = side, given.get("test"), given.get("val")
        as_loaded = test is not None or val is not None or predates_0_3(earlier.get("identity"))
        images = data if as_loaded else backbones.at_models_size(data, net, size is not None)
        drawing: Any = {"needs_val": bool(hooks.patience), "by_groups": takes_groups(earlier.get("identity"))}
        drawing |= {"hold_out": mode == "full", "task": given.get("task"), "earlier": first}
        inputs = gather_inputs(images, test, val, given.get("classes"), **drawing)
        backbones.suit(net, inputs.shape, size is not None)
        kept, task = backbones.give_head(net, inputs.task), inputs.task
        if isinstance(task, Labelled) and mode == "head":
            # Unless the classes count equally, the new photos would outweigh a few old ones.
            evenly = {"balance": True} if first and task.name == DEFAULT_TASK else {}
            return plan_head(inputs, evenly | fields, net, hooks, seed, task.solver)
        if kept and not first:
            note(f"The head keeps its weights for {kept} of the {len(task.names)} {task.noun}.")
        recipe = given.get("recipe") or tuning_recipe(net, inputs, fields, earlier.get("identity"))
        return plan_steps(inputs, recipe, fields, net, hooks, seed, devices, earlier)

    before = dict(vars(net))
    try:
        solve = solve_head if mode == "head" else _by_steps(given.get("checkpoint_every"))
        return _live(folder, make_plan, solve, score_images)
    except UsageError:
        vars(net).update(before)  # a call that is refused leaves the model its head and its size
        raise
