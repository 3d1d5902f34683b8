"""Batches for prediction follow a GPU's memory, and the recipe for training does not.

OpenCL stands in for a GPU, and NULL counts what a step would allocate.
"""

import json
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from tinygrad import Context

from extra.errors import TrainingError
from extra.graph.backends import Precision
from extra.kernels.portable.backend import PORTABLE
from extra.runtime import cards
from extra.trainer import finetune
from extra.trainer.images import forward
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.splits import split_images
from extra.trainer.options import FitOptions
from extra.trainer.presets import FINETUNING
from extra.trainer.recipe import as_presets
from extra.trainer.step import Step
from extra.trainer.tasks.classes import Classes
from extra.trainer.transfer import features
from extra.trainer.transfer.pretrained import Pretrained
from extra.trainer.transfer.tuning import FullTuning
from test.support.compiled import FULL_SIZE, full_size
from test.support.needs import opencl
from test.support.processes import NO_CHOICE, ROOT, run
from test.support.runs import assert_same_run, interrupted, losses, predicted
from test.support.sources import arrays

pytestmark = pytest.mark.slow
GIB = 1 << 30


@pytest.fixture
def card(monkeypatch):
    """Gives the device that is in use so many bytes."""
    return lambda size: monkeypatch.setattr(cards, "memory", lambda _: size and int(size))


def tuning_recipe(net, count):
    pair = np.broadcast_to(np.uint8(0), (count, 3, 224, 224)), np.arange(count) % 2
    options = FitOptions.of({"test": (pair[0][:2], pair[1][:2])})
    return FullTuning(pair, options, Pretrained(net)).recipe(split_images(pair, options))


@pytest.mark.parametrize(("memory", "batch"), [(None, 32), (2 * GIB, 16), (8 * GIB, 64), (80 * GIB, 256), (1000, 1)])
def test_features_are_taken_in_batches_that_suit_the_card(memory, batch, card):
    card(memory)
    preparation = Preparation((3, 224, 224), "uint8", None, None)
    with Context(DEV="NULL"):
        assert forward.Forward.of_features(full_size("DINOv2-small"), preparation, "half").batch_size == batch
    assert forward.Forward.of_features(full_size("DINOv2-small"), preparation, "float32").batch_size == 6


@pytest.mark.parametrize("memory", [None, 2 * GIB, 24 * GIB, 80 * GIB])
@pytest.mark.parametrize("rows", [300, 7000])
def test_full_finetuning_has_the_cpus_recipe_on_every_gpu(memory, rows, card):
    card(memory)
    with Context(DEV="NULL"):
        recipe = tuning_recipe(full_size("DINOv2-small"), rows)
    assert (recipe.batch_size, recipe.adam_lr) == (16, 2e-3)
    assert recipe == tuning_recipe(full_size("DINOv2-small"), rows)


def test_a_backbone_that_does_not_say_what_it_needs_gets_the_usual_batches(card, monkeypatch):
    card(80 * GIB)
    with Context(DEV="NULL"):
        monkeypatch.delattr(type(net := full_size("DINOv2-small")), "kept_floats")
        assert forward.Forward.of_features(net, Preparation((3, 224, 224), "uint8", None, None), "half").batch_size == 6


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_net_knows_about_what_memory_it_needs(name):
    env = NO_CHOICE | {"DEV": "NULL", "NOOPT": 1, "PYTHONPATH": ROOT}
    code = "import sys; from test.support.compiled import allocated; allocated(sys.argv[1])"
    shares = json.loads(run(sys.executable, "-c", code, name, env=env).stdout)
    assert 0.5 < shares["train"] < 1 and 0 < shares["predict"] < 0.25


@opencl
def test_a_run_that_began_on_a_large_gpu_goes_on_with_its_recipe_on_the_cpu(models, card, capsys):
    splits, options = arrays((3, 32, 32), (800, 8), 3), {"mode": "full", "steps": 2, "out": "run"}
    with Context(DEV="CL", NOOPT=1):
        assert cards.memory("CL") > GIB / 4
        card(80 * GIB)
        interrupted(
            splits["train"], models["resnet"], test=splits["test"], call=finetune, checkpoint_every=1, **options
        )
    said = capsys.readouterr().err
    assert "batch 16; 2 steps" in said and "adam_lr 0.004" in said
    result = finetune(splits["train"], models["resnet"], test=splits["test"], resume=True, **options).result
    assert (result["backend"], result["resumed_from_step"], result["identity"]["batch_size"]) == ("CPU", 1, 16)


def test_a_checkpoint_keeps_the_larger_batch_and_rate_that_it_began_with(models, monkeypatch):
    splits = arrays((3, 32, 32), (96, 8), 3)
    arguments, options = (splits["train"], models["resnet"]), {"test": splits["test"], "mode": "full", "steps": 3}
    with monkeypatch.context() as patch:
        larger = replace(FINETUNING["resnet"], batch_size=32, adam_lr=4e-3 * 2**0.5)
        patch.setitem(FINETUNING, "resnet", as_presets("finetuning", {"resnet": larger})["resnet"])
        finetune(*arguments, out="whole", **options)
        interrupted(*arguments, call=finetune, checkpoint_every=1, out="cut", **options)
    result = finetune(*arguments, out="cut", resume=True, **options).result
    assert (result["resumed_from_step"], result["identity"]["batch_size"]) == (1, 32)
    assert_same_run("whole", "cut")


def test_the_remedy_for_a_small_gpu_keeps_the_recipe(models, monkeypatch):
    splits, usual = arrays((3, 32, 32), (48, 8), 3), Step._sums_of
    arguments, options = (splits["train"], models["dinov2"]), {"test": splits["test"], "mode": "full", "epochs": 1}
    finetune(*arguments, out="large", precision="float32", **options)

    def crowded(self, x, *others):
        if x.shape[0] > 4:
            raise MemoryError
        return usual(self, x, *others)

    monkeypatch.setattr(Step, "_sums_of", crowded)
    for size, times in ((8, 2), (4, 4)):
        remedy = f"Try batch_size={size}. With accumulate={times} as well, a step keeps its 16 images."
        with pytest.raises(TrainingError, match=remedy):
            finetune(*arguments, out="small", precision="float32", **options)
        options |= {"batch_size": size, "accumulate": times}
    finetune(*arguments, out="small", precision="float32", **options)
    np.testing.assert_allclose(losses("small"), losses("large"), 1e-4)


@opencl
def test_a_head_in_half_precision_on_a_crowded_card_scores_as_it_predicts(models, monkeypatch):
    splits, usual, seen = arrays((3, 32, 32), (48, 12), 3), forward.Forward._batch, set()

    def crowded(self, images):
        if len(images) > 8:
            raise MemoryError
        seen.add(self._precision)
        return usual(self, images)

    monkeypatch.setattr(forward.Forward, "_batch", crowded)
    monkeypatch.setitem(PORTABLE.precisions, "half", Precision(lambda _: None))
    monkeypatch.setattr(forward.Tensor, "half", lambda x: x + 0.01)  # PoCL has none, so this stands in for its rounding
    scored, answers = [], Classes.answers
    monkeypatch.setattr(Classes, "answers", lambda t, *z: scored.append(t.values(z[0])) or answers(t, *z))
    with Context(DEV="CL", NOOPT=1):
        head = finetune(splits["train"], models["resnet"], test=splits["test"])
        np.testing.assert_allclose(predicted(head, splits["test"][0]), scored[0], atol=1e-5)
    assert head.result["precision"] == "half" and seen == {"half", "float32"}


def test_the_next_batch_is_read_while_one_is_computed():
    started = [threading.Event() for _ in range(4)]
    for number in features._ahead(lambda at: started[at].set() or at, range(3)):
        assert number == 2 or started[number + 1].wait(60)
        assert number > 0 or not started[2].is_set()
