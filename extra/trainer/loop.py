"""The training loop: steps, their record, validation, checkpoints and interruptions."""

import contextlib
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from extra.errors import Interrupted, TrainingError
from extra.runtime import backend
from extra.runtime.turns import lend
from extra.system.options import option
from extra.system.progress import progress
from extra.trainer.interrupts import Signals
from extra.trainer.runs import checkpoint, folder
from extra.trainer.runs.metrics import History, write_metrics
from extra.trainer.step import LOG_LENGTH, Step
from extra.trainer.validation import Validation
from extra.trainer.weights import set_values

CHECKPOINT_SECONDS = 30  # the default interval, unless that would spend more than 1% of the time on checkpoints
WARM_UP = 2  # steps that trace and compile, and so do not count towards images_per_second


class Loop:
    """Runs `step` to the end of its schedule, or of its patience. Only rank 0 writes.

    `about` goes into each checkpoint. With `overwrite`, what the folder holds goes once the first step has worked.
    """

    def __init__(self, step: Step, path: Path, about: dict[str, Any], every: int | None, overwrite: bool) -> None:
        self._step, self._path, self._about, self._every, self._overwrite = step, path, about, every, overwrite
        self._writes, self.history = step.world.rank == 0, History(step.steps, step.feed.steps_per_epoch)
        self._validation = Validation(step, step.inputs.val) if step.inputs.val else None
        self.signals = Signals(self._stop)
        self.seconds = self.checkpoint_seconds = self.validation_seconds = 0.0
        self._saved, self._next_save = 0, time.perf_counter() + CHECKPOINT_SECONDS

    def resume(self, start: checkpoint.Checkpoint) -> None:
        self._step.restore(start.values)
        self.history.extend(start.history)
        self.seconds, self._saved = start.about["seconds"], self._step.done
        if self._validation:
            self._validation.best = start.best

    def _stop(self, signal: int) -> NoReturn:
        raise Interrupted(signal, self._path, self._saved)

    def diverged(self, what: str) -> TrainingError:
        saved = f"The checkpoint of step {self._saved} is intact." if self._saved else "No model was saved."
        remedy = f"Check the images for NaN or huge values, and start anew with a lower {option('lr')}."
        if self._step.precision != "float32":
            resume = f" and {option('resume', True)}" * bool(self._saved)
            remedy = f"Try {option('precision', 'float32')}{resume}. If that diverges too, lower {option('lr')}."
        return TrainingError(f"Training on {self._step.inputs.name} diverged: {what}. {saved}\n{remedy}")

    def _finished(self) -> bool:
        patience = self._step.hooks.patience
        return self._step.done == self._step.steps or bool(patience and self.history.epochs_since_best >= patience)

    def _record(self, validates: bool) -> None:
        first, rows = len(self.history), self._step.read()
        if (bad := np.flatnonzero(~np.isfinite(rows[:, 0]))).size:
            raise self.diverged(f"the loss was {rows[bad[0], 0]} at step {first + bad[0] + 1}")
        self.history.extend(rows)
        if validates and self._validation:
            started = time.perf_counter()
            self._validation.score(self.history)
            self.validation_seconds += time.perf_counter() - started
            if not np.isfinite(loss := self.history.values[self._step.done - 1, 2]):
                raise self.diverged(f"the validation loss was {loss} after step {self._step.done}")
        if self._writes:
            if self._overwrite and not first:
                folder.clear(self._path)
            write_metrics(self._path, self.history, first)
        with lend():
            for callback in self._step.hooks.callbacks:
                for row in self.history.rows(first):
                    callback(row)

    def _save(self, seconds: float) -> None:
        started, done = time.perf_counter(), self._step.done
        if self._writes:
            values, trained = self._step.values(), self._step.trained()  # a mask of the model's may well hold -inf
            if any(np.isnan(a).any() or (name in trained and np.isinf(a).any()) for name, a in values.items()):
                raise self.diverged(f"weights were NaN or infinite after step {done}")
            best, about = self._validation.best if self._validation else {}, self._about | {"seconds": seconds}
            with folder.writing(self._path):
                checkpoint.save(self._path, checkpoint.Checkpoint(values, best, self.history.values[:done], about))
        spent = time.perf_counter() - started
        self.checkpoint_seconds += spent
        self._saved, self._next_save = done, started + max(CHECKPOINT_SECONDS, 100 * spent)

    def _clock(self) -> float:
        """Stands still during validation."""
        return time.perf_counter() - self.validation_seconds

    def run(self) -> float | None:
        """Returns the images a second of its steady steps; None if no step was left."""
        step, first, started = self._step, self._step.done, self._clock()
        if self._writes and not self._overwrite:
            write_metrics(self._path, self.history, 0)
        # Reading the loss makes the host wait for a GPU, so it is done seldom there.
        reads_every = 1 if backend.is_cpu(step.devices[0]) else LOG_LENGTH
        steady = first, started
        with (
            progress("training", step.steps, "steps", initial=first) as bar,
            contextlib.closing(step.feed.arguments(first)) as arguments,
        ):
            while not self._finished():
                self.signals.deferring = step.done > first  # before the first step there is nothing to save
                stop = step(*next(arguments), stop=self.signals.received)
                stop = stop if step.world.size > 1 else self.signals.received
                due = step.done % self._every == 0 if self._every else time.perf_counter() >= self._next_save
                ends_epoch = step.done % step.feed.steps_per_epoch == 0 or step.done == step.steps
                if due or stop or ends_epoch or step.unread >= reads_every or step.done <= first + WARM_UP:
                    self._record(ends_epoch)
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
        self.signals.deferring = False
        if self.signals.received:
            self._stop(self.signals.received)
        if self._validation and self._validation.best:
            set_values(step.weights, self._validation.best)
        if step.done == first:
            return None
        self.seconds += ended - started
        return (step.done - steady[0]) * step.recipe.batch_size / (ended - steady[1])
