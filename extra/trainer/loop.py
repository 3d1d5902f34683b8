"""The solver by gradient steps: the steps, their record, validation, checkpoints and interruptions."""

import contextlib
import time
from typing import NoReturn

import numpy as np

from extra.data.dataset import Array
from extra.nets.contract import contract
from extra.nets.weights import set_values, values_of
from extra.runtime import backend
from extra.system.options import option
from extra.system.progress import note, progress
from extra.trainer.plan import Plan, Solution
from extra.trainer.runs.files import Checkpoint
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.step import LOG_LENGTH, Step

CHECKPOINT_SECONDS = 30  # the default interval, unless that would spend more than 1% of the time on checkpoints
WARM_UP = 2  # steps that trace and compile, and so do not count towards images_per_second


class Loop:
    """Runs `step` to the end of its schedule, or of its patience."""

    def __init__(self, step: Step, folder: Folder) -> None:
        self._step, self._plan, self._folder, plan = step, step.plan, folder, step.plan
        self.history = History(step.steps, plan.steps_per_epoch, plan.inputs.task.followed, plan.validates_every)
        self._validation = plan.validation()
        self._best: dict[str, Array] = {}  # the model's values at its best validation score, kept only for `patience`
        self.seconds = self.checkpoint_seconds = self.validation_seconds = 0.0
        self._next_save = time.perf_counter() + CHECKPOINT_SECONDS
        if start := folder.start:
            step.restore(start.values)
            self.history.extend(start.history)
            self.seconds, folder.saved_step, self._best = start.about["seconds"], step.done, start.best
            note(f"Resuming from step {step.done}.")
        elif plan.world.size > 1:
            step.restore(plan.world.first(step.values()))

    def _stop(self, number: int) -> NoReturn:
        self._folder.stop(number)

    def _diverged(self, what: str) -> Exception:
        return self._plan.diverged(what, self._folder.saved_step)

    def _finished(self) -> bool:
        patience = self._plan.hooks.patience
        return self._step.done == self._step.steps or bool(patience and self.history.epochs_since_best >= patience)

    def _validate(self) -> None:
        done, (loss, score) = self._step.done, self._validation()
        if not np.isfinite(mean := np.float32(loss)):
            raise self._diverged(f"the validation loss was {mean} after step {done}")
        self.history.values[done - 1, 2:] = mean, score
        if self._plan.hooks.patience and self.history.best_step == done:
            self._best = values_of(self._plan.model)

    def _record(self, validates: bool) -> None:
        first, rows = len(self.history), self._step.read()
        if (bad := np.flatnonzero(~np.isfinite(rows[:, 0]))).size:
            raise self._diverged(f"the loss was {rows[bad[0], 0]} at step {first + bad[0] + 1}")
        self.history.extend(rows)
        if validates and self._plan.inputs.val:
            started = time.perf_counter()
            with self._step.average.in_place():
                self._validate()
            self.validation_seconds += time.perf_counter() - started
        self._folder.write_metrics(new := self.history.rows(first))
        self._plan.hooks.call_back(new)

    def _save(self, seconds: float) -> None:
        started, plan, done = time.perf_counter(), self._plan, self._step.done
        if plan.world.rank == 0:
            values, trained = self._step.values(), self._step.trained()  # a mask of the model's may well hold -inf
            if any(np.isnan(a).any() or (name in trained and np.isinf(a).any()) for name, a in values.items()):
                raise self._diverged(f"weights were NaN or infinite after step {done}")
            about = {"identity": self._folder.identity, "input": plan.preparation.to_json(), "seconds": seconds}
            about |= {"first_weights": plan.first_weights, "precision": plan.precision}
            self._folder.write_checkpoint(Checkpoint(values, self._best, self.history.values[:done], about))
        spent = time.perf_counter() - started
        self.checkpoint_seconds += spent
        self._folder.saved_step, self._next_save = done, started + max(CHECKPOINT_SECONDS, 100 * spent)

    def _clock(self) -> float:
        """Stands still during validation."""
        return time.perf_counter() - self.validation_seconds

    def run(self, every: int | None) -> float | None:
        """Returns the rows a second of its steady steps; None if no step was left. It saves `every` so many steps."""
        step, first, started = self._step, self._step.done, self._clock()
        self._folder.write_metrics(self.history.rows(), anew=True)
        signals = self._folder.signals
        # Reading the loss makes the host wait for a GPU, so it is done seldom there.
        reads_every = 1 if backend.is_cpu(step.devices[0]) else LOG_LENGTH
        steady = first, started
        with (
            progress("training", step.steps, "steps", initial=first) as bar,
            contextlib.closing(step.feed.arguments(first)) as arguments,
        ):
            while not self._finished():
                signals.deferring = step.done > first  # before the first step there is nothing to save
                stop = step(*next(arguments), stop=signals.received)
                stop = stop if step.world.size > 1 else signals.received
                due = step.done % every == 0 if every else time.perf_counter() >= self._next_save
                validates = step.done % self._plan.validates_every == 0 or step.done == step.steps
                if due or stop or validates or step.unread >= reads_every or step.done <= first + WARM_UP:
                    self._record(validates)
                    if step.done == first + 1:
                        bar.unpause()  # compiling says nothing of the time that is left
                    bar.set_postfix_str(self.history.latest(), refresh=False)
                    bar.update(step.done - bar.n)
                ended = self._clock()
                if step.done <= first + WARM_UP and not self._finished():
                    steady = step.done, ended
                if due or stop or self._finished():
                    self._save(self.seconds + ended - started)
                if stop:
                    self._stop(stop)
        signals.deferring = False
        if signals.received:
            self._stop(signals.received)
        step.average.put_in_place()
        if self._best:
            set_values(step.weights, self._best)
        if step.done == first:
            return None
        self.seconds += ended - started
        return (step.done - steady[0]) * step.recipe.images_per_step / (ended - steady[1])


def solve_by_steps(plan: Plan, folder: Folder, checkpoint_every: int | None) -> Solution:
    with contextlib.closing(Step(plan)) as step:
        loop, patience = Loop(step, folder), plan.hooks.patience
        resumed_from, earlier_seconds = step.done, loop.seconds
        rate = loop.run(checkpoint_every)
    kept = loop.history.best_step if patience else step.done
    if patience:
        early = f"Stopped after step {step.done} of {step.steps}, with no gain in {patience} epochs. "
        note(early * (step.done < step.steps) + f"The weights of step {kept} are kept, which scored best on val.")
    facts = {
        "kept_step": kept,
        f"{plan.inputs.unit}_per_second": rate or step.done * plan.recipe.images_per_step / loop.seconds,
        "train_seconds": loop.seconds,
        "checkpoint_seconds": loop.checkpoint_seconds,
        "validation_seconds": loop.validation_seconds,
        "resumed_from_step": resumed_from,
    }
    rates = [option(name) for name in contract(plan.model).recipe_fields if name.endswith("_lr")]
    named = "those of `optimizer`" if plan.hooks.optimizers else ", ".join(rates)
    remedy = f"more {option('steps' if plan.recipe.steps else 'epochs')}, or lower or higher rates ({named})"
    return Solution(plan.inputs, loop.history, facts, remedy, earlier_seconds=earlier_seconds)
