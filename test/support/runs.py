"""Small runs, and what they leave. The same shapes serve many tests, so that their kernels are compiled once."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from extra.errors import Interrupted
from extra.trainer import Recipe, fit, loop
from test.support.sources import arrays, npz

SMALL = "train-mnist", "--data", "sample", "--size", 8, "--batch-size", 32
RECIPE = Recipe(widths=(64,), steps=40, batch_size=32, muon_lr=0.03, shift=1, flip=False, tta=False)


def noise():
    """Flags for a set like SMALL's on which a pool meets no ties, whose gradient differs from backend to backend."""
    return *SMALL, "--data", npz("noise.npz", arrays((1, 8, 8), (320, 100)))


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def untimed(rows):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def losses(folder):
    return [row["loss"] for row in metrics(folder)]


def weights(folder):
    return safetensors.numpy.load_file(Path(folder, "model.safetensors"))


def predicted(run, images):
    """The probabilities that `predict` gives, in the order of the run's classes."""
    return np.array([[dict(row)[name] for name in run.classes] for row in run.predict(images, len(run.classes))])


def checkpoints(folder):
    return sorted(Path(folder).glob("checkpoint-*.safetensors"))


def interrupted(*arguments, call=fit, **options):
    """Calls `fit`, and stops it as a signal would, just after its first checkpoint."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        save = loop.Loop._save
        patch.setattr(loop.Loop, "_save", lambda self: save(self) or self._folder.stop(2))
        call(*arguments, **options)


def assert_same_run(a, b, metric="accuracy"):
    np.testing.assert_equal(weights(a), weights(b))
    assert untimed(metrics(a)) == untimed(metrics(b)) and result(a)[metric] == result(b)[metric]
