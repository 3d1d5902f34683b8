"""The end of a run: result.json, the report, and a warning if it has learnt nothing."""

import platform
import shlex
import sys
from importlib import metadata
from typing import Any

from extra.nets.contract import contract
from extra.system.files import without_folders
from extra.system.options import in_command
from extra.system.progress import note
from extra.system.version import VERSION
from extra.trainer.modality import Scored
from extra.trainer.plan import AnyPlan, Solution
from extra.trainer.report import pages
from extra.trainer.report.reporters import reporter_for
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.migrate import FORMAT
from extra.trainer.tasks import is_own


def _command() -> str | None:
    """As it was typed, but with no absolute path. A user's own program may have secrets in its arguments."""
    if not in_command():
        return None
    words = []
    for word in sys.argv[1:]:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        words.append(flag + equals + without_folders(value))
    program = without_folders(sys.argv[0])
    return f"{'python ' if program.endswith('.py') else ''}{program} {shlex.join(words)}".strip()


def _result(plan: AnyPlan, solution: Solution, scored: Scored, seconds: float) -> dict[str, Any]:
    val_key = f"val_{plan.splits.task.metric}"
    kept_step = solution.facts.get("kept_step", len(solution.history))
    return {
        "format": FORMAT,
        "dataset": without_folders(plan.splits.name),
        val_key: scored.run.history[kept_step - 1].get(val_key),
        **scored.scores,
        "model": contract(plan.model).origin,
        "task": plan.splits.task.name,
        "preset": plan.recipe.name,
        "seed": plan.seed,
        "steps": len(solution.history),
        **solution.facts,
        "wall_seconds": seconds + solution.earlier_seconds,
        "backend": plan.devices[0],
        "devices": list(plan.devices),
        "world_size": plan.world.size,
        "precision": plan.precision,
        "command": _command(),
        "recipe": plan.fields,
        "identity": plan.identity,
        "versions": {"tinyfeed": VERSION, "python": platform.python_version()}
        | {name: metadata.version(name) for name in ("tinygrad", "numpy")},
    }


def _warning(plan: AnyPlan, solution: Solution, scored: Scored) -> str:
    """A model that starts well has a flat loss too. So that counts alone only where no score shows what chance is."""
    signs = [scored.near_chance] if scored.near_chance else []
    if (signs or is_own(plan.splits.task)) and not solution.history.loss_fell():
        signs.append("its loss never fell")
    if not signs:
        return ""
    return f"This run has learnt little or nothing: {', and '.join(signs)}. {scored.check}, and try {solution.remedy}."


def conclude(plan: AnyPlan, solution: Solution, scored: Scored, folder: Folder, seconds: float) -> None:
    run = scored.run
    run.history = solution.history.rows()
    run.result = plan.world.first(_result(plan, solution, scored, seconds))
    warning = _warning(plan, solution, scored)
    if warning:
        note(warning)
    if plan.world.rank == 0:
        report = pages.run_report(run.result, run.history, reporter_for(run.problem), warning, scored.report())
        folder.finish(report, run.result)
    plan.world.gather(None)  # the other ranks wait here until the files are whole
