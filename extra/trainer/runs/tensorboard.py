"""A copy of a run's curves for TensorBoard, which is written as the run goes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from extra.errors import TrainingError, importing_extra
from extra.system.options import option

FOLDER = "tensorboard"
_SUFFIX = ".tinyfeed"  # tells our event files from any of the user's


class Board:
    def __init__(self) -> None:
        with importing_extra("tensorboard", option("tensorboard", True), TrainingError):
            from tensorboardX import SummaryWriter
        self._new_writer = SummaryWriter

    @contextlib.contextmanager
    def writing_anew(self, run_folder: Path) -> Iterator[None]:
        """The events of an earlier start are removed, since a killed run has written some beyond its checkpoint."""
        folder = run_folder.absolute() / FOLDER
        for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            path.unlink()
        with self._new_writer(str(folder), flush_secs=2, filename_suffix=_SUFFIX) as self._writer:
            yield

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Each key of the rows of metrics.jsonl is a curve."""
        for row in rows:
            for key, value in row.items():
                if key != "step":
                    self._writer.add_scalar(key, value, row["step"])
