"""Calibrates, saves and scores a model that was trained on images."""

from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.system.progress import note
from extra.trainer.image_plan import ImagePlan
from extra.trainer.inputs import Inputs
from extra.trainer.plan import Solution
from extra.trainer.report import pages
from extra.trainer.run import Run, Scored
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import predates_format_3
from extra.trainer.seen import Seen
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.views import PLAIN

MOST_CALIBRATED = 5000  # images. Few numbers are fitted, and so many are plenty for that


def _calibrate_and_answer(run: Run, plan: ImagePlan, solution: Solution, inputs: Inputs, folder: Folder) -> Array:
    """Calibration never looks at `test`. The model is saved before it is run, so that nothing can then lose it."""
    task, val, scored, ranks = plan.inputs.task, inputs.val, inputs.scored, plan.world
    if solution.held_out:
        task.calibrate(*solution.held_out)
    folder.write_model(run._contents)
    if solution.scored is not None:
        return task.answers(solution.scored, solution.scored)
    if plan.views != PLAIN and not predates_format_3(folder.identity):
        run._views = ranks.first(run._views_for_unsure(plan.inputs.train))
    pieces: Any = run._scoring(scored.share(ranks))
    if val:
        sample = val.spread(min(MOST_CALIBRATED, max(200, (1 << 24) // len(task.names))))
        mine = list(run._scoring(sample.share(ranks)))
        blended = [part for parts in ranks.gather([outputs.blended for outputs in mine]) for part in parts]
        task.calibrate(np.concatenate(blended), sample.targets)
        pieces = mine if val is scored and len(sample) == len(val) else pieces
    if val or run._views.threshold:
        folder.write_model(run._contents)
    return np.concatenate([part for parts in ranks.gather([task.answers(*each) for each in pieces]) for part in parts])


def score_images(plan: ImagePlan, solution: Solution, folder: Folder) -> Scored:
    inputs, task, earlier = solution.inputs, plan.inputs.task, plan.inputs.earlier
    assert isinstance(inputs, Inputs)
    run, scored = Run(plan.model, task, plan.preparation, plan.views, folder.path), inputs.scored
    seen = earlier.seen if earlier else Seen({})
    run._seen = seen and seen.with_images(plan.preparation, plan.inputs.train)
    answers = _calibrate_and_answer(run, plan, solution, inputs, folder)
    own = task.result(answers, scored.targets, inputs.scored_on != "test")  # a result's `precision` is the run's
    scores = {
        "scored_on": inputs.scored_on,
        "test_images": len(scored),
        **{"macro_precision" if key == "precision" else key: value for key, value in own.items()},
        "seen_in_training": 0 if inputs.scored_on == "cross-validation" and run._seen else run._count_seen(scored),
        "temperature": task.temperature,
    }
    if earlier and isinstance(task, Labelled) and (count := len(task.taught(scored.targets))) < len(task.names):
        share = f"{count} of the {len(task.names)} {task.noun}"
        note(f"This score is on only {share}. Give the set a val split that has them all.")

    def figure(row: int, caption: str) -> str:
        return pages.figure(plan.preparation.batch(scored.images(np.array([row])))[0], caption, scored.describe(row))

    check, near_chance = "Check that the labels belong to the images", task.near_chance(answers, scored.targets)
    return Scored(run, scores, near_chance, check, lambda: task.report(answers, scored.targets, figure))
