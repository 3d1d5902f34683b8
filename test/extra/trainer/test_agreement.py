"""Every way to an answer gives the same one. A new model, way to train or kind of source joins as a row of its table.

The images are noise, so that an answer changes with any pixel that is prepared otherwise.
"""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pytest
import sklearn.metrics
from tinygrad import nn

import tinyfeed as library
from datasets import load
from extra.data.images import Rule
from extra.errors import UsageError
from extra.nets import Block, Head, Net, Whiten, pretrained
from extra.nets.weights import values_of
from extra.trainer import audit, finetune, fit, load_run
from extra.trainer.tasks import TASKS
from test.support.drawn import as_folder
from test.support.processes import refusal, tinyfeed
from test.support.runs import RECIPE, interrupted, predicted, result
from test.support.sources import arrays, image_folder, npz, snapshot

pytestmark = [pytest.mark.xdist_group("transfer"), pytest.mark.usefixtures("plain_kernels")]
ROWS, NAMES = (48, 12), ["0", "1", "2"]
STEPS = {"steps": 3, "batch_size": 16}
# A preset would lower the head's rate like this for so small a net. At the usual rate, numbers overshoot.
SHORT = replace(RECIPE, widths=(16,), head_lr=RECIPE.head_lr / 144, flip=True, tta=True, **STEPS)


class Source(NamedTuple):
    data: Any  # what training is given
    path: Any  # what the command is given, and `load` with none of its options
    images: list  # what `predict` is given: the test images, as files where there are any
    options: dict
    loading: dict = {}  # noqa: RUF012  (what `load` needs to read its labels)


def in_memory(dtype):
    splits = {name: (x.astype(dtype), y) for name, (x, y) in arrays((3, 32, 32), ROWS, 3).items()}
    return Source(splits["train"], npz("set.npz", splits), list(splits["test"][0]), {"test": splits["test"]})


def one_file(shape, **options):
    path = npz("set.npz", splits := arrays(shape, ROWS, 3))
    return Source(load(path, **options), path, list(splits["test"][0]), {})


def pictures(shape=(3, 90, 70), loaded=True, **options):
    image_folder("set", arrays(shape, ROWS, 3), NAMES)
    files = [Path("set", path) for path in load("set", size=8).paths["test"]]
    return Source(load("set", **options) if loaded else "set", "set", files, {})


def with_columns(task, shape):
    """Each tag brightens a channel. On noise alone, calibration would rightly give every image the same answer."""
    rng = np.random.default_rng(1)

    def labelled(x):
        if task == "numbers":
            return x, rng.normal((5, 0, -3), 1, (len(x), 3))
        y = rng.integers(0, 2, (len(x), 3), np.uint8)
        return x // 2 + 127 * y[:, :, None, None], y

    return {name: labelled(x) for name, (x, _) in arrays(shape, ROWS, 3).items()}


def columns_in_memory(task):
    train, test = (splits := with_columns(task, (3, 32, 32))).values()
    return Source(train, npz("set.npz", splits), list(test[0]), {"test": test, "task": task}, {"task": task})


def pictures_with_columns(task, loaded=True, **options):
    files = sorted(as_folder("set", with_columns(task, (3, 90, 70)), task, NAMES).glob("*.png"))[ROWS[0] :]
    return Source(load("set", task=task, **options) if loaded else "set", "set", files, {"task": task}, {"task": task})


SOURCES = {
    "arrays": lambda: in_memory(np.uint8),
    "int64 arrays": lambda: in_memory(np.int64),
    "float arrays": lambda: in_memory(np.float32),
    "small grey arrays in a file": lambda: one_file((1, 20, 20)),
    "large arrays in a file, shrunk": lambda: one_file((3, 50, 40), size=32),
    "pictures": lambda: pictures(size=32),
    "pictures, squashed": lambda: pictures(size=32, resize=Rule(squash=True)),
    "grey pictures": lambda: pictures((1, 70, 90), size=32),
    "a path": lambda: pictures(loaded=False),
    "tags in arrays": lambda: columns_in_memory("tags"),
    "tags by a path": lambda: pictures_with_columns("tags", loaded=False),
    "numbers in arrays": lambda: columns_in_memory("numbers"),
    "numbers of padded pictures": lambda: pictures_with_columns("numbers", size=32, resize="pad"),
}


class Own:
    def __init__(self, channels):
        self.conv, self.norm, self.linear = nn.Conv2d(channels, 8, 3, 2), nn.BatchNorm(8), nn.Linear(8, 3)

    def __call__(self, x):
        return self.linear(self.norm(self.conv(x)).relu().mean((2, 3)).dropout(0.1))


class Halved(Block):
    def __call__(self, x):
        return super().__call__(x) / 2


def with_own_block(channels):
    return Net(Whiten(channels), [Halved(8 * channels, 16), Own(16).conv], Head(8, 3))


def from_scratch(source, **options):
    data = load(source.data, size=32, **source.loading) if isinstance(source.data, str) else source.data
    return fit(data, **{"recipe": SHORT, "out": "run"} | source.options | options)


def resumed(source, **options):
    interrupted(source, call=from_scratch, checkpoint_every=1, **options)
    return from_scratch(source, resume=True, **options)


def tuned(source, model, out="run", **options):
    return library.finetune(source.data, model, out=out, **source.options, **options)


def trained_on(source, model):
    return tuned(source, load_run(tuned(source, model, "first").path).model, mode="full", **STEPS)


OWN_MODELS = {"a user's model": Own, "a Net with a user's blocks": with_own_block}
WAYS = {
    "the presets' net": lambda source, _: from_scratch(source),
    "the presets' net, resumed": lambda source, _: resumed(source),
    "the presets' net, averaged": lambda source, _: resumed(source, average=0.5, accumulate=2, clip_norm=1, steps=12),
    "the presets' net, gone on from": lambda source, _: tuned(source, from_scratch(source, out="first").path),
    **{name: lambda source, model: from_scratch(source, model=model) for name in OWN_MODELS},
    "ResNet, fit": lambda source, models: from_scratch(source, model=pretrained(models["resnet"], classes=3)),
    "ResNet, head": lambda source, models: tuned(source, models["resnet"]),
    "ResNet, full": lambda source, models: tuned(source, models["resnet"], mode="full", **STEPS),
    "ResNet, trained on": lambda source, models: trained_on(source, models["resnet"]),
    "ViT, head": lambda source, models: tuned(source, models["dinov2"]),
    "ViT, full": lambda source, models: tuned(source, models["dinov2"], mode="full", **STEPS),
    "ViT, gone on from": lambda source, models: tuned(
        source, tuned(source, models["dinov2"], "first"), mode="full", **STEPS
    ),
}
# Every way and every source has a quick case. All the other pairs are slow.
QUICK = {
    ("the presets' net", "pictures, squashed"),
    ("the presets' net", "int64 arrays"),
    ("the presets' net, resumed", "large arrays in a file, shrunk"),
    ("a user's model", "float arrays"),
    ("a Net with a user's blocks", "pictures"),
    ("ResNet, fit", "arrays"),
    ("ResNet, head", "small grey arrays in a file"),
    ("ResNet, head", "grey pictures"),
    ("ResNet, full", "a path"),
    ("ResNet, trained on", "pictures"),
    ("ViT, head", "a path"),
    ("ViT, head", "arrays"),
    ("ViT, full", "pictures, squashed"),
    ("ViT, head", "tags by a path"),
    ("ViT, gone on from", "numbers of padded pictures"),
    ("the presets' net, averaged", "numbers in arrays"),
    ("the presets' net, gone on from", "tags in arrays"),
}
CASES = [pytest.param(w, s, marks=[] if (w, s) in QUICK else pytest.mark.slow) for w in WAYS for s in SOURCES]


def test_every_way_and_source_has_a_quick_case():
    assert [set(column) for column in zip(*QUICK, strict=True)] == [set(WAYS), set(SOURCES)]


@pytest.fixture
def scored(monkeypatch):
    """Gives the values behind the scores since its last call, since two wrong ones may give one accuracy."""
    seen = []
    for kind in TASKS.values():

        def answers(task, outputs, plain, usual=kind.answers):
            seen.append(task.values(outputs))
            return usual(task, outputs, plain)

        monkeypatch.setattr(kind, "answers", answers)
    return lambda: np.concatenate([seen.pop(0) for _ in range(len(seen))])[-ROWS[1] :]


def answered(run, images):
    """What `predict` gives, by name. It leaves out the tags below their thresholds, so those are from the logits."""
    if run.task != "tags":
        return predicted(run, images)
    values = 1 / (1 + np.exp(-run.logits(np.stack([*map(run.prepare, images)]), tta=True) / run.temperature))
    thresholds = [run.result["per_tag"][name]["threshold"] for name in NAMES]
    for row, tags in zip(values, run.predict(images), strict=True):
        over = {name: value for name, value, bar in zip(NAMES, row, thresholds, strict=True) if value >= bar}
        assert dict(tags) == pytest.approx(over, abs=1e-5)
    return values


REFERENCES = {
    "classes": ("accuracy", lambda y, values: np.mean(values.argmax(1) == y)),
    "tags": ("mean_average_precision", sklearn.metrics.average_precision_score),
    "numbers": ("r2", sklearn.metrics.r2_score),
}


@pytest.mark.parametrize(("way", "kind"), CASES)
def test_all_ways_to_an_answer_agree(way, kind, models, scored):
    source, own = SOURCES[kind](), OWN_MODELS.get(way)
    channels = 1 if "grey" in kind else 3
    run = WAYS[way](source, own(channels) if own else models)
    answers, before = {"result.json": scored()}, (snapshot("run"), values_of(run.model))
    opened, scores = load_run("run", own and own(channels)), {"result.json": result("run")}
    assert list(run.classes) == list(opened.classes) == NAMES
    expected = answered(run, source.images)
    answers["load_run"] = answered(opened, source.images)
    answers["one at a time"] = np.concatenate([answered(opened, [image]) for image in source.images])
    loadings = {"as loaded by default": {}, "smaller": {"size": 16}}
    loadings["by another rule"] = {"size": 32, "resize": Rule(crop=0.7)}
    datasets = {name: load(source.path, **source.loading, **options) for name, options in loadings.items()}
    for name, data in datasets.items():
        scores[f"evaluate, {name}"], answers[f"evaluate, {name}"] = opened.evaluate(data), scored()
    if own:
        assert "model=" in refusal("evaluate", "run", source.path)
    else:
        scores["the command"] = json.loads(tinyfeed("evaluate", "run", source.path, "--json").stdout)
        answers["the command"] = scored()
    if not own and isinstance(source.images[0], Path):
        said = tinyfeed("predict", "run", *source.images, "--json", "--top", 3, "--csv", "answers.csv").stdout
        header, *rows = csv.reader(Path("answers.csv").read_text().splitlines())
        assert header == ["path", *NAMES] and [row[0] for row in rows] == list(map(str, source.images))
        answers["predict --csv"], rows = np.array(rows)[:, 1:].astype(float), map(json.loads, said.splitlines())
        for row, pairs in zip(rows, opened.predict(source.images, 3), strict=True):
            listed = row.get("values") or dict(own.values() for own in row.get("top") or row["tags"])
            assert listed == pytest.approx(dict(pairs), abs=1e-4)
    session = onnxruntime.InferenceSession(opened.export("model.onnx"))
    output = "values" if run.task == "numbers" else "probabilities"
    [answers["ONNX"]] = session.run([output], {"images": np.stack([*map(opened.prepare, source.images)])})

    assert np.ptp(expected, axis=0).max() > 1e-3, "the images must matter"
    for name, values in answers.items():
        np.testing.assert_allclose(values, expected, atol=1e-4, err_msg=name)
    metric, reference = REFERENCES[run.task]
    right = pytest.approx(reference(datasets["smaller"].test.y, expected), abs=1e-4)
    assert {name: (s[metric], s["seen_in_training"]) for name, s in scores.items()} == dict.fromkeys(scores, (right, 0))
    if run.task != "numbers":
        assert scores["evaluate, smaller"]["precision"] == run.result["macro_precision"] != run.result["precision"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == NAMES
    assert opened.result == run.result == result("run")
    np.testing.assert_equal((snapshot("run"), values_of(run.model), values_of(opened.model)), (*before, before[1]))


def test_training_changes_a_given_net_in_place_and_the_audit_does_not(models):
    data, net = pictures(size=32).data, pretrained(models["resnet"])
    run = finetune(data, net)
    assert run.model is net and fit(data, model=(plain := Own(3)), recipe=SHORT).model is plain
    before = dict(vars(net)), values_of(net), run.logits(data.test.x)
    audit(load("set", size=16), net, size=40)
    with pytest.raises(UsageError, match="already holds a finished run"):
        finetune(load("set", size=16), net, size=40, classes="abcd", out=run.path)
    assert vars(net) == before[0]
    np.testing.assert_equal((values_of(net), run.logits(data.test.x)), before[1:])
