"""A group stays together in every hold-out and fold."""

import numpy as np
import pytest
from tinygrad import Tensor

from datasets import DatasetError, load, loaders, random_split, subset
from extra.data.groups import folds_of_groups, held_out, joined
from extra.errors import UsageError
from extra.trainer import audit, finetune, fit
from extra.trainer.transfer import head, probe
from test.project.test_stored import resnet
from test.support.runs import interrupted, losses
from test.support.sources import arrays, image_folder, write

pytestmark = pytest.mark.usefixtures("plain_kernels")


@pytest.mark.parametrize("seed", range(20))
def test_draws_keep_groups_whole_and_classes_even(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(rng.permutation(120), rng.integers(1, 9, 120))
    strata = groups % 4 if seed % 2 else rng.integers(0, 4, len(groups))  # one class in a group, or a mix
    held, folds, sizes = (
        held_out(groups, strata, 0.1, seed),
        folds_of_groups(groups, strata, 5, seed),
        np.bincount(strata),
    )
    assert not set(groups[held]) & set(groups[~held]) and len(set(zip(groups, folds, strict=True))) == 120
    np.testing.assert_allclose(np.bincount(strata[held]) / sizes, 0.1, atol=8 / sizes.min())  # the largest group
    np.testing.assert_allclose([np.bincount(strata[folds == fold]) / sizes for fold in range(5)], 0.2, atol=0.04)


def test_a_class_of_one_group_is_always_trained_on():
    groups, strata = np.array([0, 0, 0, 1, 1, 2, 2, 2]), np.array([0, 0, 0, 1, 1, 1, 1, 1])
    assert groups[held_out(groups, strata, 0.1, 0)].tolist() == [1, 1]
    assert (folds_of_groups(groups, strata, 5, 0) < 0).tolist() == (groups == 0).tolist()
    assert joined(groups, [(7, 3)]).tolist() == [0, 0, 0, 1, 1, 1, 1, 1]


def grouped(group=lambda row: row % 10):
    image_folder("set", arrays((3, 12, 12), (40,), 2))
    return load(
        write(
            "set", {"groups.csv": ("file,group\n" + "".join(f"{n:05}.png,g{group(n)}\n" for n in range(40))).encode()}
        )
    )


def are_apart(groups, rows):
    held = np.isin(np.arange(len(groups)), rows)
    return held.any() and not set(groups[held]) & set(groups[~held])


def test_random_split_and_the_loaders():
    data, every = grouped(), np.arange(8)
    groups = data.groups["train"]
    assert are_apart(groups, random_split(data.train, 0.2)[1].source_rows(every))
    assert are_apart(groups, loaders("set", batch_size=4, val_size=8).val._view.source_rows(every))
    with pytest.raises(UsageError, match="of one group"):
        random_split(subset(data.train, groups == 0), 2)


class Linear:
    def __init__(self):
        self.weight = Tensor(np.zeros((432, 2), np.float32))

    def __call__(self, x):
        return x.flatten(1) @ self.weight


def test_a_run_holds_out_whole_groups_unless_it_began_without_them():
    data, short = grouped(), {"steps": 5, "batch_size": 8, "precision": "float32", "checkpoint_every": 1}
    run = fit(data, model=Linear(), out="grouped", **short)
    seen = [run.evaluate(subset(data.train, data.groups["train"] == group))["seen_in_training"] for group in range(10)]
    assert set(seen) == {0, 4}
    with pytest.raises(UsageError, match="the groups of the data"):
        fit(grouped(lambda row: row // 4), model=Linear(), out="grouped", resume=True, **short)
    fit(tuple(data.train), model=Linear(), out="whole", **short)
    interrupted(tuple(data.train), model=Linear(), out="stopped", **short)
    assert fit(data.train, model=Linear(), out="stopped", resume=True, **short).result["resumed_from_step"]
    assert list(losses("stopped")) == list(losses("whole")) != list(losses("grouped"))
    with pytest.raises(DatasetError, match="Each group of"):
        fit(grouped(lambda row: 0), model=Linear(), **short)


def test_the_folds_of_a_head_and_of_the_audit(monkeypatch):
    data, drawn, out_of_fold = grouped(), [], head.out_of_fold
    for module in (head, probe):
        monkeypatch.setattr(
            module, "out_of_fold", lambda *given, **more: drawn.append(given[3]) or out_of_fold(*given, **more)
        )
    finetune(data, resnet(), size=16, precision="float32")  # for which the files are read again
    count = len(drawn)
    audit(data, resnet(), size=16)
    assert 0 < count < len(drawn)
    assert all(are_apart(data.groups["train"], np.flatnonzero(folds == fold)) for folds in drawn for fold in set(folds))


def with_copies(seed, shape=(1, 8, 8)):
    """200 images that are copies of 60, which differ in one corner alone, and which of those each is."""
    originals = np.random.default_rng(seed).integers(0, 60, 200)
    x = np.zeros((200, 64), np.uint8)
    x[:, 0] = originals
    return x.reshape(200, *shape), originals


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(1, 8, 8), (8, 8), (64,)])
def test_random_split_keeps_copies_together(seed, shape):
    sides = [[original for _, original in side] for side in random_split(with_copies(seed, shape), 40, seed=seed)]
    assert not set(sides[0]) & set(sides[1])
    assert len(sides[0]) + len(sides[1]) == 200 and len(sides[1]) == pytest.approx(40, abs=3)


def test_rows_that_are_all_alike_or_are_no_images_are_split_as_they_come():
    numbers = np.arange(200)
    usual = [number for (number,) in random_split((numbers,), 40)[1]]
    for x in (np.zeros((200, 1, 8, 8)), numbers[:, None] % 3):
        assert [number for _, number in random_split((x, numbers), 40)[1]] == usual


def test_the_loaders_keep_copies_together():
    x, originals = with_copies(0)
    np.savez("set.npz", x_train=x, y_train=originals % 2)
    module = loaders("set.npz", batch_size=1)
    train, val = ({x.numpy().tobytes() for x, _ in side} for side in (module.train, module.val))
    assert val and not train & val
