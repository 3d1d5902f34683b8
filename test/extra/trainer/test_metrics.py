"""Each task's scores, losses, thresholds and head, against scikit-learn and PyTorch."""

import numpy as np
import pytest
import scipy.special
import sklearn.linear_model
import torch
from sklearn import metrics
from tinygrad import Tensor

from extra.trainer import Recipe
from extra.trainer.report import pages
from extra.trainer.report.reporters import reporter_for
from extra.trainer.tasks import TASKS, tags
from extra.trainer.transfer.objectives import objective_for
from extra.trainer.transfer.probe import Probe
from test.extra.trainer.test_report import Page

seeds = pytest.mark.parametrize("seed", range(5))
NAMES = [f'<script>"{n}&' for n in range(6)]


def problem(name, seed, rows=80):
    """A task, noisy outputs with ties, and targets. The last class or tag has no images."""
    rng, task = np.random.default_rng(seed), TASKS[name](NAMES)
    y = {
        "classes": rng.integers(0, 5, rows),
        "tags": (rng.random((rows, 6)) < [0.5, 0.3, 0.3, 0.2, 0.1, 0]).astype(np.uint8),
        "numbers": rng.normal([0, 5, -7, 1e5, 0, 1], [1, 2, 0.01, 3e4, 1, 1], (rows, 6)).astype(np.float32),
    }[name]
    task.prepare(y[: rows // 2])
    signal = np.eye(6)[y] * 2 if name == "classes" else task.for_device(y) * 2.0 - 1
    return task, (signal + rng.normal(0, 1, (rows, 6))).round(1).astype(np.float32), y


@seeds
def test_classes(seed):
    task, outputs, y = problem("classes", seed)
    scores, said = task.score(task.answers(outputs, outputs), y), outputs.argmax(1)
    theirs = metrics.precision_recall_fscore_support(y, said, average="macro", zero_division=0)[:3]
    assert [scores[key] for key in ("precision", "recall", "f1")] == pytest.approx(theirs)
    assert scores["confusion"] == metrics.confusion_matrix(y, said, labels=range(6)).tolist()


@seeds
def test_tags(seed):
    task, outputs, y = problem("tags", seed)
    _, others, targets = problem("tags", seed + 9)
    task.calibrate(others + 0.02, targets)  # so that no threshold is one of the outputs
    scores, said = task.score(outputs, y), scipy.special.expit(outputs / task.temperature) >= task.thresholds
    precisions = metrics.average_precision_score(y[:, :5], outputs[:, :5], average=None)
    assert scores["mean_average_precision"] == pytest.approx(precisions.mean()) == task.metric_of(outputs, y)
    assert [own["average_precision"] for own in scores["per_tag"].values()] == pytest.approx([*precisions, None])
    each = metrics.precision_recall_fscore_support(y, said, zero_division=0)
    for key, theirs in zip(("precision", "recall", "f1", "images"), each, strict=True):
        assert [own[key] for own in scores["per_tag"].values()] == pytest.approx(theirs)
        assert key == "images" or scores[key] == pytest.approx(theirs[(said | y).any(0)].mean())
    assert scores["micro_f1"] == pytest.approx(metrics.f1_score(y, said, average="micro"))
    assert scores["exact"] == pytest.approx(metrics.accuracy_score(y, said))
    guess = metrics.average_precision_score(y[:, :5], np.zeros((len(y), 5)))
    assert scores["guessing"]["mean_average_precision"] == pytest.approx(guess)


@seeds
def test_each_threshold_gives_the_best_f1_and_its_flattery_is_told(seed):
    task, outputs, y = problem("tags", seed)
    task.calibrate(outputs, y)
    result = task.result(outputs, y, calibrated=True)
    for tag in np.flatnonzero(y.sum(0) >= tags.FEWEST_EXAMPLES):
        precision, recall, _ = metrics.precision_recall_curve(y[:, tag], outputs[:, tag])
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert result["per_tag"][NAMES[tag]]["f1"] == pytest.approx(best)
    assert result["cross_validated_f1"] < result["f1"] and "cross-validated" in reporter_for(task).in_words(
        result | {"images": len(y), "split": "val"}
    )


def test_copies_do_not_vouch_for_each_others_thresholds():
    task, outputs, y = problem("tags", 0)
    outputs, y = outputs[:20].repeat(5, 0), y[:20].repeat(5, 0)
    task.calibrate(outputs, y)
    result = task.result(outputs, y, calibrated=True)
    assert result["cross_validated_f1"] < result["f1"] - 0.05


@seeds
def test_numbers(seed):
    task, outputs, y = problem("numbers", seed)
    scores, half = task.score(outputs, y), y[:40].astype(float)
    values, guess = outputs * half.std(0) + half.mean(0), np.tile(half.mean(0), (len(y), 1))
    named = {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
    for key, theirs in named.items():
        assert (scores[key], scores["guessing"][key]) == pytest.approx((theirs(y, values), theirs(y, guess)), 1e-3)
        each = theirs(y, values, multioutput="raw_values")
        assert [own[key] for own in scores["per_column"].values()] == pytest.approx(each, 1e-3)
    assert task.score(outputs, y * 0)["r2"] == metrics.r2_score(y * 0, values)


@pytest.mark.parametrize("name", ["tags", "numbers"])
def test_the_loss_of_a_step_of_validation_and_of_a_head_is_pytorchs(name):
    task, outputs, y = problem(name, 0)
    outputs[0, :2], own = (0, 90), task.for_device(y)
    theirs, target = torch.tensor(outputs, dtype=torch.float64, requires_grad=True), torch.tensor(own).double()
    if name == "tags":
        losses = torch.nn.functional.binary_cross_entropy_with_logits(theirs, target, reduction="none").sum(1)
    else:
        losses = (theirs - target).square().sum(1) / 2
    losses.sum().backward()
    loss = task.loss(ours := Tensor(outputs), Tensor(own), Recipe(label_smoothing=0))
    by_head = objective_for(task).loss_and_gradient(outputs.copy(), own, np.ones(len(y), np.float32))
    for slopes in (loss.gradient(ours)[0].numpy(), by_head[1]):
        np.testing.assert_allclose(slopes, theirs.grad, atol=1e-5)
    np.testing.assert_allclose([task.losses(outputs, y), by_head[0]], [losses.detach()] * 2, 1e-5)
    assert loss.item() == pytest.approx(losses.sum().item(), 1e-5)


@pytest.mark.parametrize("name", ["tags", "numbers"])
def test_the_head_is_scikit_learns(name):
    task, x, y = problem(name, 0, 400)
    scaled, ours = (x - x.mean(0)) * np.sqrt(10 / x.var(0).sum()), Probe(task, x, y).solve(3).outputs(x)
    if name == "numbers":
        theirs = sklearn.linear_model.Ridge(3).fit(scaled, task.for_device(y)).predict(scaled)
    else:
        fitted = (sklearn.linear_model.LogisticRegression(C=1 / 3, tol=1e-8).fit(scaled, own) for own in y.T[:5])
        theirs = np.transpose([each.decision_function(scaled) for each in fitted])
    np.testing.assert_allclose(ours[:, : theirs.shape[1]], theirs, atol=0.05)


@pytest.mark.parametrize("name", ["tags", "numbers"])
def test_the_report_keeps_names_as_text_and_a_guess_is_called_one(name):
    task, outputs, y = problem(name, 0)
    reporter, black = reporter_for(task), np.zeros((1, 4, 4), np.uint8)
    text = reporter.page(outputs, y, lambda _, caption: pages.figure(black, caption, "a.png"), {"test": y})
    page = Page(text)
    assert "script" not in page.tags and set(NAMES) <= set(page.texts) and text.count("<img") == 24
    assert text.count('class="point"') == (y.size if name == "numbers" else 0)
    assert reporter.near_chance(outputs[::-1], y) and not reporter.near_chance(task.for_device(y), y)
    assert name == "tags" or "is worse than guessing" in reporter.near_chance(outputs + 100, y)
