"""Several runs side by side: the settings that differ, the scores, and whether those differ by more than noise."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extra.errors import html_text
from extra.system.outputs import RESULT
from extra.trainer.recipe import FIELDS, setting
from extra.trainer.report import charts, pages
from extra.trainer.report.reporters import reporter_for
from extra.trainer.runs import files, migrate
from extra.trainer.runs.history import Metric
from extra.trainer.runs.identity import LENGTH, MODEL_CODE
from extra.trainer.runs.summary import summarize
from extra.trainer.tasks import TASKS
from extra.trainer.tasks.classes import interval

_NO_SETTINGS = ("data", "val", "model", "pretrained model", MODEL_CODE, LENGTH, "loss value", "augment value")
_DIGESTS = ("groups", "parent run", "task code", "schedule", "loss", "augment")  # of which a few digits are enough
_MORE_SCORES = "accuracy_no_tta balanced_accuracy f1 mae rmse bits_per_byte scored_on test_images tokens"
_MORE_SCORES += " seen_in_training train_seconds wall_seconds"


class Finished:
    """What a run's folder says of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.result, _, about = files.read_run(path, must_be_scored=True)
        self.history = files.read_metrics(path)
        with files.reading_fields(path / RESULT):
            self.metric = self._metric(about["task"])
            self.score = float(self.result[self.metric.key])
            self.interval = self._interval()
            self.settings = self._settings(about)

    def _metric(self, task: str) -> Metric:
        if task in TASKS:
            return reporter_for(TASKS[task]()).metric
        key = next(key for key in self.result if key.startswith("val_")).removeprefix("val_")
        return Metric(key, key.replace("_", " "))

    def _interval(self) -> list[float] | None:
        if self.metric.in_percent:
            return interval(round(self.score * self.result["test_images"]), self.result["test_images"])
        return self.result.get("interval")

    def _settings(self, about: dict[str, Any]) -> dict[str, Any]:
        plan = migrate.plan_of_run(about, self.result)
        identity = plan.identity
        model = about["origin"]["name"] if about["origin"] else about["family"]
        if MODEL_CODE in identity:
            model = f"your own ({identity[MODEL_CODE][:4]}{identity['model'][:4]})"
        unused = set(FIELDS) - set(self.result.get("recipe", FIELDS))
        settings = {
            "dataset": self.result["dataset"],
            "data": identity["data"][:8],
            "model": model,
            "epochs": None if plan.recipe.steps else plan.recipe.epochs,
            "steps": self.result["steps"],
            **{key: value for key, value in identity.items() if key not in (*_NO_SETTINGS, *_DIGESTS, *unused)},
            **{f"own {key}" if key == "loss" else key: identity[key][:8] for key in _DIGESTS if identity.get(key)},
            "precision": plan.precision,
            "backend": self.result.get("backend"),
        }
        return {key: setting(value) if isinstance(value, list) else value for key, value in settings.items()}

    @property
    def scored_rows(self) -> tuple[Any, ...]:
        """Two scores can be compared where this is equal. Arrays have no name, so their content must be the same."""
        has_name = self.result["dataset"] not in ("arrays", "windows")
        count = self.result.get("test_images", self.result.get("tokens"))
        return self.metric, self.settings["dataset" if has_name else "data"], self.result["scored_on"], count


class _Entry(NamedTuple):
    """One run, or the mean of several seeds."""

    name: str
    first: Finished
    score: float
    noise: float | None  # half the width of its 95% interval


def _entry(path: Path, runs: list[Finished]) -> _Entry:
    first = runs[0]
    if len(runs) == 1:
        return _Entry(
            str(path), first, first.score, (first.interval and (first.interval[1] - first.interval[0]) / 2) or None
        )
    summary = summarize([run.result for run in runs], first.metric.key)
    name = f"{path} (the mean of {len(runs)} seeds)"
    return _Entry(name, first, summary["mean"], summary["interval_95"][1] - summary["mean"])


def _verdict(best: _Entry, other: _Entry) -> str:
    metric = best.first.metric
    lead = abs(best.score - other.score)
    amount = f"{100 * lead:.2f} points" if metric.in_percent else f"{lead:.3g}"
    said = f"{best.name} leads {other.name} by {amount}" if lead else f"{best.name} and {other.name} score the same"
    if best.noise is None or other.noise is None:
        return f"{said}. The noise of this score is not known, so train several seeds with --runs."
    noise = math.hypot(best.noise, other.noise)
    size = f"{100 * noise:.2f}" if metric.in_percent else f"{noise:.3g}"
    return f"{said}, which is {'within' if lead <= noise else 'beyond'} the noise of ±{size}."


class Comparison:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._runs: list[Finished] = []
        self._entries: list[_Entry] = []
        for path in paths:
            seeds = [] if (path / RESULT).exists() else sorted(path.glob(f"seed-*/{RESULT}"))
            runs = [Finished(folder) for folder in [result.parent for result in seeds] or [path]]
            self._runs += runs
            self._entries.append(_entry(path, runs))
        names = dict.fromkeys(name for run in self._runs for name in run.settings)
        first = self._runs[0].settings
        self._differing = [
            name for name in names if any(run.settings.get(name) != first.get(name) for run in self._runs)
        ]
        if "dataset" in self._differing and "data" in self._differing:
            self._differing.remove("data")

    def table(self) -> list[list[str]]:
        """For people. The first row is the header."""
        titles = " or ".join(dict.fromkeys(run.metric.title for run in self._runs))
        rows = [["run", *self._differing, titles, "95% interval", "training time"]]
        for run in self._runs:
            settings = [setting(run.settings.get(name)) for name in self._differing]
            bounds = " to ".join(run.metric.text(bound, 2) for bound in run.interval or ())
            seconds = f"{run.result['train_seconds']:.1f} s"
            rows.append([str(run.path), *settings, run.metric.text(run.score, 2), bounds, seconds])
        return rows

    def values(self) -> list[list[Any]]:
        """The same for a spreadsheet, with the scores as result.json names and has them."""
        metrics = list(dict.fromkeys(run.metric.key for run in self._runs))
        more = [
            key for key in _MORE_SCORES.split() if key not in metrics and any(key in run.result for run in self._runs)
        ]
        rows: list[list[Any]] = [["run", *self._differing, *metrics, "interval_low", "interval_high", *more]]
        for run in self._runs:
            settings = map(run.settings.get, self._differing)
            bounds = run.interval or (None, None)
            rows.append([str(run.path), *settings, *map(run.result.get, metrics), *bounds, *map(run.result.get, more)])
        return rows

    def verdicts(self) -> Iterator[str]:
        """Each entry against the best of those that were scored on the same rows."""
        groups: dict[tuple[Any, ...], list[_Entry]] = {}
        for entry in self._entries:
            groups.setdefault(entry.first.scored_rows, []).append(entry)
        for entries in groups.values():
            more_is_better = entries[0].first.metric.key != "loss"
            best, *others = sorted(entries, key=lambda entry: entry.score, reverse=more_is_better)
            yield from (_verdict(best, other) for other in others)
        if len(groups) > 1:
            names = " and ".join(entries[0].name for entries in groups.values())
            yield f"{names} were scored on different data, so their scores cannot be compared."

    def page(self) -> str:
        verdicts = "".join(f"<p>{html_text(line)}</p>" for line in self.verdicts())
        histories = [(str(run.path), run.history) for run in self._runs]
        curves = charts.overlaid(histories, list(dict.fromkeys(run.metric for run in self._runs)))
        return pages.document(f"{len(self._runs)} runs compared", f"{charts.table(self.table())}{verdicts}{curves}")
