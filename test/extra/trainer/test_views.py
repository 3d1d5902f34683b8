"""Test-time views go only to the images that the model is unsure of."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from datasets import load
from extra.trainer import fit, load_run
from extra.trainer.images.forward import Forward
from extra.trainer.images.views import ALL, FLIPPED, PLAIN, Views
from extra.trainer.tasks.classes import Classes
from test.support import reference
from test.support.runs import RECIPE, predicted

LEAD = Classes("abc").margin


def linear(seed):
    weight = np.random.default_rng(seed).standard_normal((16, 3)).astype(np.float32)
    return lambda images: images.reshape(len(images), -1) @ weight


@pytest.mark.parametrize("seed", range(8))
def test_both_ways_to_blend_agree_and_sure_images_cost_one_view(seed):
    images, counts = np.random.default_rng(seed).standard_normal((60, 1, 4, 4), np.float32), []
    every, model = Views.of(shift=seed % 3 > 0, flip=seed % 3 < 2), linear(seed)
    views, plain = replace(every, threshold=[1e-6, 2, 4, 1e6][seed % 4]), model(images)
    needed = views.as_needed(lambda x: counts.append(len(x)) or model(x), images, LEAD)
    np.testing.assert_allclose(needed, views.at_once(model, images, LEAD), atol=1e-5)
    leads = np.diff(np.sort(plain)[:, -2:])[:, 0]
    sure, unsure = leads >= views.threshold, leads <= 0.75 * views.threshold
    np.testing.assert_equal(needed.blended[sure], plain[sure])
    np.testing.assert_allclose(needed.blended[unsure], every.at_once(model, images, LEAD).blended[unsure], atol=1e-5)
    assert sum(counts) == 60 + (len(views.each) - 1) * np.sum(~sure)


@pytest.mark.parametrize("seed", range(6))
def test_an_image_that_its_flip_makes_sure_gets_no_shifts(seed):
    images, counts = np.random.default_rng(seed).standard_normal((60, 1, 4, 4), np.float32), []
    views, model = replace(ALL, threshold=4, shift_threshold=[0.5, 1, 2][seed % 3]), linear(seed)
    needed = views.as_needed(lambda x: counts.append(len(x)) or model(x), images, LEAD)
    np.testing.assert_allclose(needed, views.at_once(model, images, LEAD), atol=1e-5)
    network = lambda x: torch.tensor(model(x.numpy()))  # noqa: E731
    expected = reference.logits_with_views(network, torch.tensor(images), views.threshold, views.shift_threshold)
    np.testing.assert_allclose(needed.blended, expected, atol=1e-5)
    unsure = LEAD(model(images)) < 4
    still = unsure & (LEAD(model(images) + model(images[..., ::-1])) / 2 < views.shift_threshold)
    assert counts == [60, unsure.sum(), 4 * still.sum()] and 0 < still.sum() < unsure.sum()


@pytest.mark.parametrize("field", ["threshold", "shift_threshold"])
def test_an_answer_does_not_jump_at_a_threshold(field):
    image, views = np.random.default_rng(0).standard_normal((1, 1, 4, 4), np.float32), replace(ALL, threshold=1e6)
    before = (PLAIN if field == "threshold" else FLIPPED).at_once(linear(0), image, LEAD).blended
    thresholds = LEAD(before).item() * np.linspace(0.9, 1.5, 600)
    answers = np.concatenate(
        [replace(views, **{field: t}).as_needed(linear(0), image, LEAD).blended for t in thresholds]
    )
    assert np.abs(np.diff(answers, axis=0)).max() < 0.01 * np.abs(answers[-1] - answers[0]).max()


def test_the_thresholds_follow_the_scale_of_the_logits():
    images = np.random.default_rng(0).standard_normal((60, 1, 4, 4), np.float32)

    def thresholds(views, scale):
        found = views.with_thresholds(lambda given: given.at_once(linear(0), images * scale, LEAD), LEAD)
        return found.threshold, found.shift_threshold

    assert thresholds(ALL, 10) == pytest.approx(10 * np.array(thresholds(ALL, 1)))
    assert thresholds(ALL, 0) == (None, None)
    for views in (FLIPPED, Views.of(shift=True, flip=False)):
        assert thresholds(views, 1)[0] > 0 and thresholds(views, 1)[1] is None


@pytest.mark.parametrize("flip", [False, True])
def test_a_run_stores_its_thresholds_and_every_way_and_batch_gives_one_answer(flip, monkeypatch):
    data = load("sample", size=8)
    run, x = fit(data, recipe=replace(RECIPE, tta=True, flip=flip), out="run"), np.array(data.test.x)
    opened, counts, usual = load_run("run"), [], Forward._batch
    assert opened.views == run.views and bool(run.views.shift_threshold) == flip
    monkeypatch.setattr(Forward, "_batch", lambda self, images: counts.append(len(images)) or usual(self, images))
    opened._forward.batch_size = 64
    expected = predicted(opened, x)
    assert 1.1 < sum(counts) / len(x) < len(run.views.each) - 0.1, "some images must be sure, and some not"
    session = onnxruntime.InferenceSession(opened.export("model.onnx"))
    np.testing.assert_allclose(session.run(None, {"images": x})[0], expected, atol=1e-4)
    np.testing.assert_allclose(predicted(opened, x[::-1])[::-1], expected, atol=1e-5)
    np.testing.assert_allclose([predicted(opened, [image])[0] for image in x[:50]], expected[:50], atol=1e-5)
    assert run.result["accuracy"] == np.mean(expected.argmax(1) == data.test.y) == opened.evaluate(data)["accuracy"]
