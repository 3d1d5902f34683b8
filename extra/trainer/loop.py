"""The training loop: steps, their record, checkpoints and interruptions."""

import contextlib
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from extra.errors import Interrupted, TrainingError
from extra.runtime import backend
from extra.system.progress import progress
from extra.trainer.interrupts import Signals
from extra.trainer.runs import checkpoint, folder
from extra.trainer.step import LOG_LENGTH, Step

CHECKPOINT_SECONDS = 30  # the default interval, unless that would spend more than 1% of the time on checkpoints
WARM_UP = 2  # steps that trace and compile, and so do not count towards images_per_second


def diverged(name: str, what: str) -> TrainingError:
    return TrainingError(
        f"Training on {name} diverged: {what}, so no model was saved.\n"
        "Check the images for NaN or huge values, and lower the recipe's rates."
    )


class Loop:
    """Runs `step` to the end of its schedule. Only rank 0 writes."""

    def __init__(self, step: Step, path: Path, identity: dict[str, Any], every: int | None) -> None:
        self._step, self._path, self._identity, self._every = step, path, identity, every
        self._writes, self.history = step.world.rank == 0, np.zeros((step.steps, 2), np.float32)
        self.signals = Signals(self._stop)
        self.seconds = self.checkpoint_seconds = 0.0
        self._saved, self._next_save = 0, time.perf_counter() + CHECKPOINT_SECONDS

    def resume(self, start: checkpoint.Checkpoint) -> None:
        self._step.restore(start.values)
        self.history[: self._step.done], self.seconds, self._saved = start.history, start.seconds, self._step.done

    def _stop(self, signal: int) -> NoReturn:
        raise Interrupted(signal, self._path, self._saved)

    def _record(self) -> None:
        rows = self._step.read()
        first = self._step.done - len(rows)
        if (bad := np.flatnonzero(~np.isfinite(rows[:, 0]))).size:
            raise diverged(self._step.inputs.name, f"the loss was {rows[bad[0], 0]} at step {first + bad[0] + 1}")
        self.history[first : self._step.done] = rows
        if self._writes:
            folder.write_metrics(self._path, rows, first, self._step.feed.steps_per_epoch)

    def _save(self, seconds: float) -> None:
        started, done = time.perf_counter(), self._step.done
        if self._writes:
            values = self._step.values()
            if not all(np.isfinite(array).all() for array in values.values()):
                raise diverged(self._step.inputs.name, f"weights were NaN or infinite after step {done}")
            with folder.writing(self._path):
                checkpoint.save(self._path, checkpoint.Checkpoint(values, self.history[:done], self._identity, seconds))
        spent = time.perf_counter() - started
        self.checkpoint_seconds += spent
        self._saved, self._next_save = done, started + max(CHECKPOINT_SECONDS, 100 * spent)

    def run(self) -> float | None:
        """Returns the images a second of its steady steps; None if no step was left."""
        step, first, started = self._step, self._step.done, time.perf_counter()
        if self._writes:
            folder.write_metrics(self._path, self.history[:first], 0, step.feed.steps_per_epoch)
        # Reading the loss makes the host wait for a GPU, so it is done seldom there.
        reads_every = 1 if backend.is_cpu(step.devices[0]) else LOG_LENGTH
        steady = first, started
        with (
            progress("training", step.steps, "steps", initial=first) as bar,
            contextlib.closing(step.feed.arguments(first)) as arguments,  # type: ignore[type-var]
        ):
            while step.done < step.steps:
                # While a step is traced, a signal also reaches the compilers, so there is no finishing it.
                self.signals.deferring = step.done >= first + 1
                stop = step(*next(arguments), stop=self.signals.received)
                stop = stop if step.world.size > 1 else self.signals.received
                due = step.done % self._every == 0 if self._every else time.perf_counter() >= self._next_save
                saves = bool(due or stop or step.done == step.steps)
                if saves or step.unread >= reads_every or step.done <= first + WARM_UP:
                    self._record()
                    if step.done == first + 1:
                        bar.unpause()  # compiling says nothing of the time that is left
                    bar.set_postfix_str(f"loss {self.history[step.done - 1, 0]:.3f}", refresh=False)
                    bar.update(step.done - bar.n)
                ended = time.perf_counter()
                if step.done <= first + WARM_UP and step.done < step.steps:
                    steady = step.done, ended
                if saves:
                    self._save(self.seconds + ended - started)
                if stop:
                    self._stop(stop)
        self.signals.deferring = False
        if self.signals.received:
            self._stop(self.signals.received)
        if step.done == first:
            return None
        self.seconds += ended - started
        return (step.done - steady[0]) * step.recipe.batch_size / (ended - steady[1])
