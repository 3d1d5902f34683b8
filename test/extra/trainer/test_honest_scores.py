"""Under default settings no score flatters, no probability misleads, and no augmentation changes a target."""

import numpy as np
import pytest
import scipy.special
from PIL import Image, ImageDraw
from tinygrad import Tensor

from extra.data.rows import View
from extra.data.windows import Windows
from extra.trainer.images import flips
from extra.trainer.images.rows import Images
from extra.trainer.text import seen
from extra.trainer.text.passes import Cover
from test.support.plans import plan_of, splits_of
from test.support.runs import losses, predicted
from test.support.sources import arrays, image_folder
from test.support.texts import prose, written
from tinyfeed import DatasetError, Net, Task, UsageError, fetch_tokens, finetune, fit, load, load_run, windows

pytestmark = pytest.mark.usefixtures("plain_kernels")
NET = {"widths": (16,), "precision": "float32", "batch_size": 32}
GPT = {"widths": (32,), "context": 16, "batch_size": 8, "steps": 2, "precision": "float32"}


def shades(count, classes=2, seed=0):
    """Noise, whose brightness is the class."""
    y = np.arange(count) % classes
    noise = np.random.default_rng(seed).integers(0, 64, (count, 3, 8, 8))
    return (noise + (y * 180 // (classes - 1))[:, None, None, None]).astype(np.uint8), y


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("how", [{}, {"hold_out": 0.3}, {"task": "tags"}], ids=["usual", "a share", "tags"])
def test_no_hold_out_has_a_copy_of_a_training_image(seed, how):
    rng = np.random.default_rng(seed)
    originals = rng.integers(0, 60, 300)
    x = arrays((1, 4, 4), (60,))["train"][0][originals]
    y = np.where(rng.random(300) < 0.9, originals % 3, 0)  # some copies have another label
    splits = splits_of((x, np.eye(3, dtype=np.uint8)[y] if "task" in how else y), **how)
    assert not set(originals[splits.train.rows]) & set(originals[splits.val.rows])
    assert len(splits.val) == pytest.approx(300 * how.get("hold_out", 0.1), abs=15)


def test_copies_with_meaningless_labels_score_no_better_than_chance(models):
    x = np.tile(arrays((3, 32, 32), (24,))["train"][0], (4, 1, 1, 1))
    result = finetune((x, np.arange(96) % 2), models["resnet"]).result
    assert (result["scored_on"], result["seen_in_training"]) == ("cross-validation", 0) and result["accuracy"] < 0.8
    with pytest.raises(DatasetError, match="only copies of one image"):
        fit((x[[0, 1] * 20], np.arange(40) % 2))


def test_a_model_that_is_trained_again_counts_the_images_of_its_earlier_run():
    old, new, test = (shades(40, seed=seed) for seed in range(3))
    first = fit(old, test=test, steps=2, out="first", **NET)
    for model in (first.model, load_run("first").model):
        second = fit(new, test=old, model=model, steps=2, batch_size=32)
        assert second.result["seen_in_training"] == 40
        assert [load_run(second.path).evaluate(data)["seen_in_training"] for data in (old, new, test)] == [40, 40, 0]
    normalised = new[0] / 127.5 - 1  # which the first run would refuse
    assert fit((normalised, new[1]), model=first.model, steps=2, batch_size=32).result["seen_in_training"] == 0


def test_probabilities_are_calibrated_with_no_val_and_never_by_test():
    (x, y), test = shades(160), shades(40, seed=1)
    run = fit((x, y), test=test, steps=60, out="run", **NET)
    assert run.result["accuracy"] == 1 and predicted(load_run("run"), test[0]).max(1).mean() > 0.97
    assert fit((x, y), test=(test[0], 1 - test[1]), steps=60, **NET).temperature == run.temperature


def test_labels_that_are_partly_wrong_give_no_sure_answers():
    x, y = shades(2000)
    y = np.where(np.random.default_rng(0).random(2000) < 0.25, 1 - y, y)
    run = fit((x[:1500], y[:1500]), test=(x[1500:], y[1500:]), steps=60, **NET)
    assert predicted(run, x[1500:]).max(1).mean() == pytest.approx(run.result["accuracy"], abs=0.06)


def drawn_marks(count, mark, seed):
    """A `mark` of each class at any place, on noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % len(mark)
    images = []
    for label in y:
        picture = Image.fromarray(rng.integers(0, 60, (28, 28), np.uint8))
        corner = rng.integers(0, 16, 2)
        ImageDraw.Draw(picture).line([tuple(corner + point) for point in mark[label]], 255, 2)
        images.append(np.asarray(picture)[None])
    return Images(np.stack(images), y)


LEFT, RIGHT = [(10, 0), (0, 5), (10, 10)], [(0, 0), (10, 5), (0, 10)]
UP, DOWN = [(0, 10), (5, 0), (10, 10)], [(0, 0), (5, 10), (10, 0)]
BAR, POLE = [(0, 5), (10, 5)], [(5, 0), (5, 10)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("count", "marks", "keeps"),
    [
        (60, [LEFT, RIGHT], False),
        (300, [UP, DOWN, BAR, POLE, LEFT, RIGHT], False),
        (60, [UP, DOWN], True),
        (300, [UP, DOWN, BAR, POLE], True),
    ],
    ids=["arrows", "two of six", "upright arrows", "symmetric marks"],
)
def test_the_pictures_decide_the_flips(count, marks, keeps, seed):
    images = drawn_marks(count, marks, seed)
    assert flips.keep_their_labels(images, images.targets) == keeps
    tags = Images(images.x, np.eye(len(marks), dtype=np.uint8)[images.targets])
    assert flips.keep_their_labels(tags, images.targets) == keeps


def test_the_names_of_the_classes_do_not_decide_the_flips():
    for folder, marks, names, flip in (("a", [LEFT, RIGHT], ["cat", "dog"], False), ("b", [UP, DOWN], "01", True)):
        images = drawn_marks(60, marks, 0)
        image_folder(folder, {"train": (images.x, images.y)}, list(names))
        assert plan_of(load(folder), widths=(8,)).recipe.flip == flip
    assert plan_of(load("a"), widths=(8,), flip=True).recipe.flip


class Pixels(Task):
    def loss(self, outputs, y, recipe):
        return (outputs - y.flatten(1)).square().mean(1)


class Scaled:
    def __init__(self):
        self.scale = Tensor.ones(1).contiguous()

    def __call__(self, x):
        return x * self.scale


@pytest.mark.parametrize("move", [{"flip": True}, {"shift": 1}, {"crop_scale": 0.5}])
@pytest.mark.parametrize("shape", [(8, 8), (1, 4, 4), (64,), (5, 2)], ids=["mask", "small mask", "flat", "points"])
def test_images_are_not_moved_away_from_their_masks(move, shape):
    data = arrays((1, 8, 8), (40,))["train"][0], np.zeros((40, *shape), np.float32)
    with pytest.raises(UsageError, match="would move the images and not their targets"):
        plan_of(data, model=Scaled(), task=Pixels(), **move)
    assert plan_of(data, model=Scaled(), task=Pixels(), cutout=2).recipe.cutout == 2


def test_float_pixels_get_the_answers_of_the_same_pixels_as_integers():
    x, y = shades(200, 4)
    run = fit((x[:160], y[:160]), test=(x[160:], y[160:]), steps=6, out="bytes", **NET)
    expected = run.logits(x, tta=True)
    for floats in (x.astype(np.float32), x / 255, (x / 255).astype(np.float16), Tensor(x).float() / 255):
        np.testing.assert_array_equal(run.logits(floats, tta=True), expected)
    assert run.predict(list(x[:3] / 255)) == run.predict(x[:3] + 0.3) == run.predict(x[:3])
    overshot = np.where(x == 0, -9.3, x + 0.2)
    assert run.predict(overshot) == run.predict(overshot / 255) == run.predict(x)
    assert run.evaluate((x / 255, y)) == run.evaluate((x, y))
    np.testing.assert_allclose(run.logits(run.preparation.on_host(x), tta=True), expected, atol=1e-4)
    with pytest.raises(UsageError, match="normalised otherwise"):
        run.logits(x / 127.5 - 1)
    for scale in (1, 255):
        floats = x.astype(np.float32) / scale
        same = fit((floats[:160], y[:160]), test=(floats[160:], y[160:]), steps=6, **NET)
        np.testing.assert_allclose(losses(same.path), losses("bytes"), 1e-4)
        np.testing.assert_allclose(
            scipy.special.softmax(same.logits(x), 1), scipy.special.softmax(run.logits(x), 1), atol=1e-3
        )


def test_floats_that_are_no_pixels_or_are_a_models_own_input_stay_as_they_are():
    x, y = shades(40)
    noise = np.random.default_rng(0).random(x.shape)
    for floats, model in ((noise, Net.of), (noise * 1e-5, Net.of), (x / 255, Scaled())):
        assert plan_of((floats, y), model=model).preparation.mean is None


def count_seen(train, scored):
    covers = [Cover(View(Windows(tokens, 16))) for tokens in (train, scored)]
    return seen.SeenText.from_json(seen.SeenText().with_text(covers[0]).to_json()).count_among(covers[1])


@pytest.mark.parametrize("length", [3000, 300_000], ids=["all passages", "a sample of them"])
def test_text_that_was_trained_on_is_counted_wherever_it_lies(length):
    rng = np.random.default_rng(length)
    train, new = rng.integers(0, 3, (2, length))
    assert count_seen(train, new) == 0 and count_seen(train, train[7 : length // 2]) == length // 2 - 8
    mixed = np.r_[new[: length // 2], train[length // 3 :][: length // 4]]
    assert count_seen(train, mixed) == pytest.approx(length // 4, rel=0.1)
    assert count_seen(train, train[:20]) is None


def test_a_run_on_text_says_how_much_of_its_score_it_was_trained_on(capsys):
    run = fit(fetch_tokens(written("twice.txt", prose(400) * 2)), out="run", **GPT)
    assert run.result["seen_in_training"] == run.result["tokens"] and "was trained on" in repr(run)
    tokens = fetch_tokens("twice.txt")
    assert load_run("run").evaluate(windows(tokens.train[::-1].copy(), 16))["seen_in_training"] == 0
    assert load_run("run").evaluate(tokens)["seen_in_training"] == run.result["tokens"]
    assert "too low for new text" in capsys.readouterr().err


def test_the_hold_out_of_a_text_has_a_cap_unless_a_share_is_given():
    np.zeros(12_000_000, np.uint16).tofile("train.bin")
    tokens = fetch_tokens("train.bin", tokenizer="bytes")
    assert (len(tokens.val), len(tokens.train) + len(tokens.val)) == (1 << 20, len(tokens.whole))
    for data in (tokens, windows(tokens.whole, 128)):
        assert len(splits_of(data).val.source.tokens) == 1 << 20
        assert len(splits_of(data, hold_out=0.25).val.source.tokens) == 3_000_000
