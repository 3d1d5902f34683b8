import dataclasses
import io
import json

import numpy as np
import pytest
from PIL import Image

from datasets import load
from extra.data.images import Rule, resize, to_pixels
from extra.errors import UsageError


def noise(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


SIDES = np.random.default_rng(0).integers(20, 200, (25, 2)).tolist()


@pytest.mark.parametrize(
    ("name", "settings", "rule"),
    [
        (
            "BitImageProcessorPil",
            {"size": {"shortest_edge": 32}, "crop_size": {"height": 28, "width": 28}, "resample": 3},
            Rule(crop=28 / 32, filter="bicubic"),
        ),
        ("ViTImageProcessorPil", {"size": {"height": 28, "width": 28}, "resample": 2}, Rule(squash=True)),
        (
            "ConvNextImageProcessorPil",
            {"size": {"shortest_edge": 28}, "crop_pct": 0.9, "resample": 3},
            Rule(crop=0.9, filter="bicubic"),
        ),
    ],
)
def test_a_rule_gives_the_pixels_of_transformers(name, settings, rule):
    processor = getattr(pytest.importorskip("transformers"), name)(do_rescale=False, do_normalize=False, **settings)
    for height, width in SIDES:
        image = noise(height, width)
        expected = processor(image)["pixel_values"][0]
        np.testing.assert_array_equal(to_pixels(image, (3, 28, 28), rule=rule), expected)
        np.testing.assert_array_equal(
            resize(np.asarray(image).transpose(2, 0, 1)[None], 28, 28, rule=rule)[0], expected
        )


def test_timm_rounds_half_a_margin_to_even():
    image, rule = noise(31, 35), Rule(crop=0.9, centre="round")  # margins of 3 and 7 give 2 and 4
    np.testing.assert_array_equal(
        to_pixels(image, (3, 28, 28), rule=rule).transpose(1, 2, 0), np.asarray(image)[2:30, 4:32]
    )


def test_only_a_draft_changes_how_a_large_jpeg_is_decoded():
    noise(160, 160).save(file := io.BytesIO(), "JPEG")
    whole = np.asarray(Image.open(file).resize((16, 16), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    assert (to_pixels(Image.open(file), (3, 16, 16), rule=Rule(draft=False)) == whole).all()
    assert 0 < np.abs(to_pixels(Image.open(file), (3, 16, 16)).astype(int) - whole).max() < 8


def test_a_rule_survives_json_and_checks_its_fields():
    rule = Rule(crop=0.875, filter="bicubic", levels=(10, 900), ground=0)
    assert Rule(**json.loads(json.dumps(dataclasses.asdict(rule)))) == rule
    for wrong in ({"crop": 256 / 224}, {"filter": "cubic"}, {"levels": (5, 5)}, {"ground": 256}, {"centre": "up"}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            Rule(**wrong)


def test_load_follows_a_rule_and_keeps_it_with_the_paths(tmp_path):
    for name in "ab":
        (tmp_path / "set" / name).mkdir(parents=True)
        noise(30, 50, ord(name)).save(tmp_path / "set" / name / "é.png")
    for rule in (Rule(), Rule(crop=0.5, filter="bicubic"), Rule(squash=True)) * 2:
        data = load("set", size=8, resize=rule)
        assert data.rule == rule and dict(data.paths) == {"train": ("a/é.png", "b/é.png")}
        np.testing.assert_array_equal(data.train.x[1], to_pixels(noise(30, 50, ord("b")), (3, 8, 8), rule=rule))
