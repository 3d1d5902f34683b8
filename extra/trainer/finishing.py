"""The end of a run: saving the model, fitting its temperature, scoring it, and writing the report and the result."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

from extra.nets.contract import contract
from extra.system.files import write_whole
from extra.system.version import VERSION
from extra.system.world import World
from extra.trainer.calibration import calibration_rows, fit_temperature
from extra.trainer.evaluate import Logits
from extra.trainer.inputs import Inputs
from extra.trainer.labelled import Images
from extra.trainer.report import page
from extra.trainer.run import Run
from extra.trainer.runs import folder, saved
from extra.trainer.runs.metrics import History
from extra.trainer.scoring import Answers, score, share_of, with_bar


def save_model(run: Run, ranks: World) -> None:
    if ranks.rank == 0:
        with folder.writing(run.path):
            saved.write_model(run.path, *run._contents())


def calibrate_and_answer(run: Run, inputs: Inputs, ranks: World, diverged: Callable[[str], Exception]) -> Answers:
    """Sets the run's temperature from the validation split, never from `test`, and answers for the scored images."""

    def logits(images: Images) -> Iterator[Logits]:
        mine, evaluator = share_of(images, ranks), run._evaluator
        for piece in with_bar(evaluator.logits(mine.pieces(evaluator.batch_size), run._views), len(mine)):
            if not np.isfinite(piece.blended).all():
                (run.path / saved.MODEL).unlink(missing_ok=True)
                raise diverged("the trained model gives NaN or infinite logits")
            yield piece

    pieces: Iterable[Logits] = logits(inputs.scored)
    if inputs.val:
        sample = inputs.val.take(calibration_rows(len(inputs.val), len(inputs.classes)))
        found = list(logits(sample))
        blended = [part for parts in ranks.gather([piece.blended for piece in found]) for part in parts]
        run.temperature = fit_temperature(np.concatenate(blended), sample.labels)
        save_model(run, ranks)
        pieces = found if inputs.val is inputs.scored and len(sample) == len(inputs.val) else pieces
    return Answers.joined(ranks.gather(Answers.of(pieces, run.temperature)))


def conclude(
    run: Run, inputs: Inputs, answers: Answers, history: History, facts: dict[str, Any], started: float, ranks: World
) -> Run:
    """Writes the report, and last result.json, which marks the folder as complete."""
    found = score(answers.said, inputs.scored.labels, inputs.classes)
    result = {
        "format": saved.FORMAT,
        "dataset": inputs.name,
        "scored_on": inputs.scored_on,
        "test_images": found["images"],
        **{key: found[key] for key in ("accuracy", "interval", "balanced_accuracy", "uneven_classes")},
        "accuracy_no_tta": float(np.mean(answers.said_plain == inputs.scored.labels)),
        "temperature": run.temperature,
        "model": contract(run.model).origin,
        "world_size": ranks.size,
        **facts,
        "wall_seconds": time.perf_counter() - started,
        "versions": {"tinyfeed": VERSION, "python": platform.python_version()}
        | {name: metadata.version(name) for name in ("tinygrad", "numpy")},
    }
    if ranks.rank == 0:
        report = page.render(result, inputs, history, answers)
        with folder.writing(run.path):
            write_whole(run.path / folder.REPORT, report.encode(errors="replace"))
            saved.write_result(run.path, result)
            folder.remove_checkpoints(run.path)
    run.result, run._history = (
        ranks.first(result),
        history.rows(),
    )  # the other ranks wait here until the files are whole
    return run
