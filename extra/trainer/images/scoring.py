"""Validates a model while it trains on images, and then saves, calibrates and scores it."""

import math
from collections.abc import Iterable

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.nets.contract import contract
from extra.system.files import without_folders
from extra.system.progress import note
from extra.system.world import World
from extra.trainer.images.forward import Forward
from extra.trainer.images.plan import ImagePlan, views_of
from extra.trainer.images.rows import Images
from extra.trainer.images.run import ImageRun
from extra.trainer.images.seen import Seen
from extra.trainer.images.views import MEASURED_IMAGES, PLAIN, Outputs, Views
from extra.trainer.modality import Scored
from extra.trainer.plan import Solution
from extra.trainer.report import pages
from extra.trainer.report.reporters import reporter_for
from extra.trainer.run import learnt_by
from extra.trainer.runs.folder import Folder
from extra.trainer.tasks.labelled import Labelled

MOST_CALIBRATED = 5000  # images. Few numbers are fitted, and so many are plenty for that
MOST_CHECKED = 500  # training images, which show whether a model is too unsure for its smoothing to be undone
CHECKED_PIXELS = 1 << 19  # so many take no time. More images are checked only up to a fortieth of those that trained


def _gathered(pieces: Iterable[Array], ranks: World) -> Array:
    return np.concatenate([piece for each in ranks.gather(list(pieces)) for piece in each])


def validate(plan: ImagePlan, forward: Forward) -> tuple[float, float]:
    """The loss is the one that is trained, and the images are scored plainly, with no test-time views."""
    task = plan.splits.task
    images = plan.splits.val
    assert images
    mine = images.share(plan.world)
    size = forward.batch_size
    total = np.zeros(1)
    answers = []
    for number, piece in enumerate(mine.pieces(size)):
        outputs = forward(piece)
        y = mine.targets[number * size :][:size]
        with np.errstate(invalid="ignore"):
            if plan.hooks.loss:
                on_device = (Tensor(array, plan.devices[0]) for array in (outputs, task.for_device(y)))
                total += plan.hooks.summed_loss(*on_device).item()
            else:
                total += task.losses(outputs, y, plan.recipe).sum()
            answers.append(task.answers(outputs, outputs))
    loss = plan.world.total(total)[0] / len(images)
    if not np.isfinite(loss) or task.metric == "loss":
        return loss, loss
    return loss, task.metric_of(_gathered(answers, plan.world), images.targets)


def _views_for_unsure(run: ImageRun, images: Images) -> Views:
    """The run's views with thresholds, which are measured on some of these images."""

    def outputs(views: Views) -> Outputs:
        parts = zip(*run.outputs_of_split(images.spread(MEASURED_IMAGES), views=views), strict=True)
        return Outputs(*map(np.concatenate, parts))

    return run.views.with_thresholds(outputs, run.problem.margin)


def _calibrate_on(run: ImageRun, images: Images, ranks: World) -> list[Outputs]:
    """Returns the outputs for this rank's share of them."""
    mine = list(run.outputs_of_split(images.share(ranks)))
    run.problem.calibrate(_gathered((outputs.blended for outputs in mine), ranks), images.targets)
    return mine


def _calibrate_without_val(run: ImageRun, plan: ImagePlan) -> None:
    """Undoes the label smoothing, but only as far as even the training images bear out."""
    task = run.problem
    if not isinstance(task, Labelled) or plan.hooks.loss:
        return
    coldest = task.unsmoothing(plan.recipe.label_smoothing)
    if coldest < 1:
        pixels = max(math.prod(plan.splits.shape[1:]), (contract(plan.model).size or 0) ** 2)
        affordable = max(1, CHECKED_PIXELS // pixels, plan.steps * plan.recipe.images_per_step // 40)
        some = np.random.default_rng(0).permutation(len(plan.splits.train))[: min(MOST_CHECKED, affordable)]
        _calibrate_on(run, plan.splits.train.take(np.sort(some)), plan.world)
        task.temperature = min(1, max(task.temperature, coldest))


def _calibrate_and_answer(run: ImageRun, plan: ImagePlan, solution: Solution, folder: Folder) -> Array:
    """Calibration never looks at `test`. The model is saved before it is run, and again with what that has shown."""
    task = run.problem
    splits = plan.splits
    if solution.held_out:
        task.calibrate(*solution.held_out)
    uncalibrated = run.to_json()
    folder.write_model(run.model, uncalibrated | plan.to_json())
    if solution.outputs is not None:
        return task.answers(solution.outputs, solution.outputs)

    if run.views != PLAIN and plan.policy.views_only_if_unsure:
        run.views = plan.world.first(_views_for_unsure(run, splits.train))
    pieces: Iterable[Outputs] = run.outputs_of_split(splits.scored.share(plan.world))
    if splits.val:
        sample = splits.val.spread(min(MOST_CALIBRATED, max(200, (1 << 24) // len(task.names))))
        outputs = _calibrate_on(run, sample, plan.world)
        if splits.val is splits.scored and len(sample) == len(splits.val):
            pieces = outputs
    elif plan.policy.calibrates_without_val:
        _calibrate_without_val(run, plan)
    calibrated = run.to_json()
    if calibrated != uncalibrated:
        folder.write_model(run.model, calibrated | plan.to_json())
    return _gathered((task.answers(*outputs) for outputs in pieces), plan.world)


def _seen_before(plan: ImagePlan) -> Seen | None:
    """The images that the first weights were trained on. None if an earlier run did not record them."""
    earlier = plan.splits.parent or (learnt_by(plan.model) if plan.first_weights else None)
    return earlier.seen if earlier else Seen({})


def score(plan: ImagePlan, solution: Solution, folder: Folder) -> Scored:
    splits = plan.splits
    task = splits.task
    inherited = _seen_before(plan)
    seen = inherited and inherited.with_images(plan.preparation, splits.train)
    run = ImageRun(plan.model, task, folder.path, plan.preparation, views_of(plan), seen)
    answers = _calibrate_and_answer(run, plan, solution, folder)

    if solution.folded_rows is None:
        scored, scored_on = splits.scored, splits.scored_on
        seen_in_training = run.count_seen(scored)
    else:
        scored, scored_on = splits.train.take(solution.folded_rows), "cross-validation"
        seen_in_training = 0 if seen else None  # an image's copies are in its own fold
    own = task.result(answers, scored.targets, calibrated=scored_on != "test")
    if "precision" in own:  # a result's `precision` is that of the run's arithmetic
        own["macro_precision"] = own.pop("precision")
    scores = {
        "scored_on": scored_on,
        "test_images": len(scored),
        **own,
        "seen_in_training": seen_in_training,
        "temperature": task.temperature,
    }
    if splits.parent:
        scores["goes_on_from"] = without_folders(str(splits.parent.path))
    if splits.parent and isinstance(task, Labelled) and (count := len(task.taught(scored.targets))) < len(task.names):
        share = f"{count} of the {len(task.names)} {task.noun}"
        note(f"This score is on only {share}. Give the set a val split that has them all.")

    def figure(row: int, caption: str) -> str:
        return pages.figure(plan.preparation.batch(scored.images(np.array([row])))[0], caption, scored.describe(row))

    reporter = reporter_for(task)
    shown = {"train": splits.train, "val": None if splits.val is scored else splits.val, scored_on: scored}
    targets = {name: images.targets for name, images in shown.items() if images}
    return Scored(
        run,
        scores,
        near_chance=reporter.near_chance(answers, scored.targets),
        check="Check that the labels belong to the images",
        report=lambda: reporter.page(answers, scored.targets, figure, targets),
    )
