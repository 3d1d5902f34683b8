"""What a run learns from and is scored on, as far as that is the same for images and text."""

from dataclasses import dataclass
from typing import ClassVar

from extra.data.rows import View
from extra.trainer.tasks import Task

HELD_OUT = 0.1  # the usual share, where there is nothing else to score or to validate on


@dataclass(frozen=True, kw_only=True)
class Splits:
    unit: ClassVar[str]  # what a row is
    name: str
    task: Task
    train: View
    val: View | None  # scored while the run trains
    scored: View  # scored at the end
    scored_on: str  # "test", "val", "hold-out" or "cross-validation"
    fingerprint: str
