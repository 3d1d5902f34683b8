"""A recipe knows which of its fields were given, and a resumed run follows the plan that it saved."""

import copy
import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest

from extra.trainer import presets
from extra.trainer.options import FIT_KEYWORDS
from extra.trainer.recipe import FIELDS, RecipeKeywords, as_presets
from test.support.plans import plan_of
from test.support.runs import assert_same_run, interrupted
from test.support.sources import arrays
from test.support.texts import prose, written
from tinyfeed import GPT_PRESETS, MNIST_PRESETS, PRESETS, Recipe, UsageError, fetch_tokens, fit, load, windows
from tinyfeed.datasets.options import LoadKeywords

pytestmark = pytest.mark.usefixtures("plain_kernels")
SPLITS = arrays((1, 8, 8), (96, 8))


def test_which_fields_are_given():
    quick = PRESETS["quick"]
    assert not Recipe().given and not quick.given
    assert Recipe(flip=True, context=64).given == {"flip", "context"} and Recipe(flip=True) == Recipe()
    assert replace(Recipe(flip=True), context=64).given == {"flip", "context"}
    assert replace(quick, flip=True, epochs=quick.epochs, batch_size=9).given == {"flip", "batch_size"}
    edited = replace(quick, name="mine")
    for same in (copy.deepcopy(edited), pickle.loads(pickle.dumps(edited))):
        assert (same, same.given, same.preset) == (edited, {"name"}, quick)
    assert list(asdict(edited)) == list(FIELDS)


def test_the_typed_keywords_are_those_of_the_calls():
    def keywords(function):
        return set(function.__kwdefaults__)

    assert set(RecipeKeywords.__annotations__) == {*FIELDS, "lr"}
    assert set(FIT_KEYWORDS) == {*FIELDS, "lr"} | keywords(fit) - {"model"}
    assert set(LoadKeywords.__annotations__) == keywords(load)


@pytest.mark.parametrize(
    "recipe", [Recipe(context=64), replace(GPT_PRESETS["quick"], name="mine", context=64)], ids=["new", "renamed"]
)
def test_a_context_is_obeyed_and_the_rest_is_the_presets(recipe):
    planned = plan_of(fetch_tokens(written("a.txt", prose(2000))), recipe=recipe).recipe
    assert (planned.context, planned.widths, planned.hold) == (64, (128, 128), GPT_PRESETS["quick"].hold)
    assert plan_of(windows(np.arange(99_999) % 9, 8), recipe=Recipe(hold=0, widths=(32,))).recipe.hold == 0


@pytest.mark.parametrize(
    "recipe",
    [Recipe(flip=True, shift=2, batch_size=8, widths=(8,)), replace(PRESETS["quick"], flip=True, shift=2)],
    ids=["new", "edited"],
)
def test_flips_and_shifts_are_obeyed_for_numbers(recipe):
    planned = plan_of((SPLITS["train"][0], np.arange(96.0)), task="numbers", recipe=recipe).recipe
    assert (planned.flip, planned.shift) == (True, 2)


def test_an_edit_of_a_preset_is_as_the_same_keyword():
    fields = {"epochs": 2, "batch_size": 48, "widths": (8,)}
    edited = plan_of(**SPLITS, recipe=replace(PRESETS["quick"], **fields)).recipe
    assert edited == plan_of(**SPLITS, **fields).recipe and (edited.epochs, edited.batch_size) == (2, 48)


def test_windows_of_another_length_are_another_run():
    tokens, options = np.arange(900) % 9, {"widths": (32,), "steps": 2, "batch_size": 4, "out": "run", "resume": True}
    fit(windows(tokens, 8), **options)
    with pytest.raises(UsageError, match="differs in context"):
        fit(windows(tokens, 9), **options)


def test_a_run_resumes_on_its_own_recipe_when_the_preset_has_changed(monkeypatch):
    options = SPLITS | {"steps": 6, "widths": (16,), "label_smoothing": 0.1, "checkpoint_every": 3}
    whole = fit(**options, out="whole")
    interrupted(**options, out="cut")
    revised = replace(PRESETS["quick"], muon_lr=0.5, batch_size=16, shift=0, lr_shape="cosine")
    monkeypatch.setitem(presets.PRESETS, "quick", as_presets("cifar", {"quick": revised})["quick"])
    for other, named in (
        ({"shift": 3}, "shift"),
        ({"label_smoothing": None}, "label_smoothing"),
        ({"steps": None}, "epochs or steps"),
        ({"recipe": MNIST_PRESETS["quick"]}, "muon_lr"),
        ({"hold_out": 0.2}, "hold_out"),
        (arrays((3, 9, 9), (20, 8)), "the data"),
    ):
        with pytest.raises(UsageError, match=f"differs in .*{named}"):
            fit(**options | other, out="cut", resume=True)
    resumed = fit(**options, batch_size=whole.result["recipe"]["batch_size"], out="cut", resume=True)
    assert_same_run("whole", "cut")
    assert resumed.result["recipe"] == whole.result["recipe"]
