"""The solver by gradient steps: the steps, their record, validation, checkpoints and interruptions."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.nets.contract import contract
from extra.nets.weights import set_values, values_of
from extra.runtime import backend
from extra.system.options import option
from extra.system.progress import note, progress
from extra.trainer.feed import Feed
from extra.trainer.plan import AnyPlan, Solution
from extra.trainer.report.reporters import reporter_for
from extra.trainer.runs.files import Checkpoint
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.step import LOG_LENGTH, Step

CHECKPOINT_SECONDS = 30  # the default interval, unless that would spend more than 1% of the time on checkpoints
WARM_UP = 2  # steps that trace and compile, and so do not count towards images_per_second


class Validation(NamedTuple):
    every: int  # steps
    score: Callable[[], tuple[float, float]]  # the mean loss on `val` and the task's metric, of the model as it is


class Loop:
    """Runs `step` to the end of its schedule, or of its patience."""

    def __init__(self, step: Step, validation: Validation, folder: Folder) -> None:
        plan = self._plan = step.plan
        self._step = step
        self._validation = validation
        self._folder = folder
        self.history = History(step.steps, plan.steps_per_epoch, reporter_for(plan.splits.task).metric)
        self.earlier_seconds = 0.0  # that a resumed run had trained for
        self.checkpoint_seconds = 0.0
        self.validation_seconds = 0.0
        self._best: dict[str, Array] = {}  # the model's values at its best validation score, kept only for `patience`
        if folder.start:
            self._resume(folder.start)
        elif plan.world.size > 1:
            step.restore(plan.world.first(step.values()))
        self._started = time.perf_counter()
        self._next_save = self._started + CHECKPOINT_SECONDS
        self.seconds = self.earlier_seconds  # of training, up to the last step that was recorded

    def _resume(self, checkpoint: Checkpoint) -> None:
        self._step.restore(checkpoint.values)
        self.history.extend(checkpoint.history)
        self.earlier_seconds = checkpoint.about["seconds"]
        self._best = checkpoint.best
        self._folder.saved_step = self._step.done
        note(f"Resuming from step {self._step.done}.")

    def _diverged(self, what: str) -> Exception:
        return self._plan.diverged(what, self._folder.saved_step)

    def _finished(self) -> bool:
        patience = self._plan.hooks.patience
        return self._step.done == self._step.steps or bool(patience and self.history.epochs_since_best >= patience)

    def _validate(self) -> None:
        started = time.perf_counter()
        with self._step.average.in_place():
            loss, score = self._validation.score()
            if not np.isfinite(np.float32(loss)):
                raise self._diverged(f"the validation loss was {np.float32(loss)} after step {self._step.done}")
            self.history.add_validation(loss, score)
            if self._plan.hooks.patience and self.history.best_step == self._step.done:
                self._best = values_of(self._plan.model)
        self.validation_seconds += time.perf_counter() - started

    def _record(self, validates: bool) -> None:
        """Takes the steps since the last call into the history. They share the time since then evenly."""
        step = self._step
        first = len(self.history)
        scores = step.read()
        bad = np.flatnonzero(~np.isfinite(scores[:, 0]))
        if bad.size:
            raise self._diverged(f"the loss was {scores[bad[0], 0]} at step {first + bad[0] + 1}")
        before = self.seconds
        self.seconds = self.earlier_seconds + time.perf_counter() - self._started - self.validation_seconds
        self.history.extend(scores)
        new = self.history.values[first : step.done]
        new[:, History.LR] = [step.rates.at(at, step.main_group) for at in range(first, step.done)]
        new[:, History.SECONDS] = np.linspace(before, self.seconds, len(new) + 1)[1:]
        if validates and self._plan.splits.val:
            self._validate()
        rows = self.history.rows(first)
        self._folder.write_metrics(rows)
        self._plan.hooks.call_back(rows)

    def _save(self) -> None:
        started = time.perf_counter()
        done = self._step.done
        if self._plan.world.rank == 0:
            values = self._step.values()
            trained = self._step.trained()  # a mask of the model's may well hold -inf
            if any(not np.isfinite(a).all() if name in trained else np.isnan(a).any() for name, a in values.items()):
                raise self._diverged(f"weights were NaN or infinite after step {done}")
            about = self._plan.to_json() | {"seconds": self.seconds}
            self._folder.write_checkpoint(Checkpoint(values, self._best, self.history.values[:done], about))
        spent = time.perf_counter() - started
        self.checkpoint_seconds += spent
        self._folder.saved_step = done
        self._next_save = started + max(CHECKPOINT_SECONDS, 100 * spent)

    def _is_save_due(self) -> bool:
        every = self._plan.options.checkpoint_every
        return self._step.done % every == 0 if every else time.perf_counter() >= self._next_save

    def run(self) -> float:
        """Returns the rows a second of its steady steps."""
        step = self._step
        first = step.done
        signals = self._folder.signals
        # Reading the loss makes the host wait for a GPU, so it is done seldom there.
        reads_every = 1 if backend.is_cpu(step.devices[0]) else LOG_LENGTH
        steady_from, warm_up_seconds = first, self.seconds
        self._folder.write_metrics(self.history.rows(), anew=True)
        with (
            progress("training", step.steps, "steps", initial=first) as bar,
            contextlib.closing(step.feed.arguments(first)) as arguments,
        ):
            while not self._finished():
                signals.deferring = step.done > first  # before the first step there is nothing to save
                stop = step(*next(arguments), stop=signals.received)
                stop = stop if step.world.size > 1 else signals.received
                saves = self._is_save_due() or stop
                validates = step.done % self._validation.every == 0 or step.done == step.steps
                warms_up = step.done <= first + WARM_UP
                if saves or validates or warms_up or step.unread >= reads_every:
                    self._record(validates)
                    if step.done == first + 1:
                        bar.unpause()  # compiling says nothing of the time that is left
                    bar.set_postfix_str(self.history.latest(), refresh=False)
                    bar.update(step.done - bar.n)
                if warms_up and not self._finished():
                    steady_from, warm_up_seconds = step.done, self.seconds
                if saves or self._finished():
                    self._save()
                if stop:
                    step.world.gather(None)  # a rank that ended sooner would end the job, and the checkpoint with it
                    self._folder.stop(stop)
        signals.deferring = False
        if signals.received:
            self._folder.stop(signals.received)
        step.average.put_in_place()
        if self._best:
            set_values(step.weights, self._best)
        if step.done == first:  # no step was left
            steady_from, warm_up_seconds = 0, 0
        return (step.done - steady_from) * step.recipe.images_per_step / (self.seconds - warm_up_seconds)


def _remedy(plan: AnyPlan) -> str:
    rates = [option(name) for name in contract(plan.model).recipe_fields if name.endswith("_lr")]
    named = "those of `optimizer`" if plan.hooks.optimizers else ", ".join(rates)
    return f"more {option('steps' if plan.recipe.steps else 'epochs')}, or lower or higher rates ({named})"


def solve_by_steps(plan: AnyPlan, feed: Feed, validation: Validation, folder: Folder) -> Solution:
    with contextlib.closing(Step(plan, feed)) as step:
        loop = Loop(step, validation, folder)
        resumed_from = step.done
        speed = loop.run()
    patience = plan.hooks.patience
    kept = loop.history.best_step if patience else step.done
    if patience:
        said = f"The weights of step {kept} are kept, which scored best on val."
        if step.done < step.steps:
            said = f"Stopped after step {step.done} of {step.steps}, with no gain in {patience} epochs. {said}"
        note(said)
    facts = {
        "kept_step": kept,
        f"{plan.splits.unit}_per_second": speed,
        "train_seconds": loop.seconds,
        "checkpoint_seconds": loop.checkpoint_seconds,
        "validation_seconds": loop.validation_seconds,
        "resumed_from_step": resumed_from,
    }
    return Solution(loop.history, facts, _remedy(plan), loop.earlier_seconds)
