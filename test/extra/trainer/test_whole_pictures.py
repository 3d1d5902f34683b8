"""What a model sees of a tall photo: by each `--resize`, and in the random crops of `--mode full`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets import load
from extra import augment
from extra.errors import UsageError
from extra.trainer import load_run
from extra.trainer.images import feed
from extra.trainer.presets import FINETUNING
from extra.trainer.runs.saved_plan import SavedPlan
from test.support.plans import plan_of, step_of
from test.support.processes import tinyfeed

pytestmark = [pytest.mark.xdist_group("transfer"), pytest.mark.usefixtures("plain_kernels")]


@pytest.fixture
def tall():
    """Red rises to the right and green downwards, each by two a pixel, so a pixel says where it is from."""
    down, across = np.mgrid[:120, :40] * 2
    for number in range(64):
        Path("tall", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.stack([across, down, down * 0 + 100 + number], 2).astype(np.uint8)
        Image.fromarray(pixels).save(f"tall/{'ab'[number % 2]}/{number}.png")


@pytest.mark.parametrize(
    ("word", "greens", "bars"), [("crop", (80, 160), 0), ("squash", (0, 240), 0), ("pad", (0, 240), 21)]
)
def test_each_word_is_stored_in_the_run(word, greens, bars, tall, models):
    tinyfeed("finetune", "tall", "--model", models["resnet"], "--size", 32, "--resize", word, "--out", "run")
    for x in (load_run("run").prepare("tall/a/0.png"), load("tall", size=32, resize=word).train.x[0]):
        assert x[1, [0, -1], 16].tolist() == pytest.approx(greens, abs=9) and np.sum(x[2, 16] == 0) == bars
    with pytest.raises(UsageError, match="crop, pad or squash"):
        load("tall", resize="stretch")


def crops(plan):
    x, (height, width) = step_of(plan), plan.preparation.shape[1:]
    images, y, rows = next(x.feed.arguments(0))
    draws, aspects = augment.Draws(rows, x.count), None if x.feed._aspects is None else x.feed._aspects[rows]
    cut = feed._augmented(images, y, draws, x.count, aspects, plan)[0].numpy() * 255
    assert cut.shape[2:] == (height, width)
    return cut


def test_random_crops_come_from_all_of_the_picture_and_keep_its_proportions(tall, capsys):
    data, fields = load("tall", size=24), {"batch_size": 56, "flip": False, "mean": 0, "std": 1, "widths": (8,)}

    def planned(**options):
        return plan_of(data, recipe=FINETUNING["vit"], **fields, **options)

    cut = crops(plan := planned())
    assert cut[:, 1].min() < 20 and cut[:, 1].max() > 220
    ratios = np.ptp(cut[:, 0], (1, 2)) / np.ptp(cut[:, 1], (1, 2))
    assert 0.7 < ratios.min() < 0.9 and 1.1 < ratios.max() < 1.4
    began = {key: value for key, value in plan.identity.items() if "whole" not in key}
    saved = replace(SavedPlan.from_json(plan.to_json()), identity=began)
    assert crops(planned(saved=saved))[:, 1].min() > 75, "an older run goes on with its centre crops"
    shutil.rmtree("tall")
    assert planned().splits.uncropped is None and "cut from its centre crops" in capsys.readouterr().err
