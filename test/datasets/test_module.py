import numpy as np
import pytest

from datasets import loaders
from test.support.sources import arrays, npz

SPLITS = arrays((3, 6, 6), (100, 25))
X = SPLITS["train"][0]


@pytest.fixture
def source():
    return npz("set.npz", SPLITS)


def images(loader):
    return np.concatenate([x.numpy() for x, _ in loader])


def test_the_split_is_seeded_and_evaluation_loses_no_row(source):
    data = loaders(source, batch_size=9, test_batch_size=4)
    assert (len(data.train), len(data.val), len(data.test), data.num_classes) == (10, 3, 7, 10)
    joined = (np.concatenate([images(data.train), images(data.val)]) * 255).round().astype(np.uint8)
    assert sorted(x.tobytes() for x in joined) == sorted(x.tobytes() for x in X)
    np.testing.assert_array_equal(images(data.test), SPLITS["test"][0] / np.float32(255), strict=True)
    assert np.array_equal(images(loaders(source).val), images(data.val))
    assert not np.array_equal(images(loaders(source, seed=1).val), images(data.val))


def test_val_size(source):
    own = npz("own.npz", SPLITS | {"val": arrays((3, 6, 6), (7,))["train"]})
    assert len(images(loaders(own).val)) == 7 and len(images(loaders(source, val_size=30).val)) == 30
    assert loaders(source, val_size=0).val is None
    with pytest.raises(ValueError, match="val_size is 100, of 100 rows"):
        loaders(source, val_size=100)


@pytest.mark.parametrize("normalize", [True, (0.5, 0.25), ([0.1, 0.2, 0.3], [1, 2, 3])])
def test_normalisation(source, normalize):
    own = X.mean((0, 2, 3)) / 255, X.std((0, 2, 3)) / 255
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (own if normalize is True else normalize))
    found = images(loaders(source, normalize=normalize).test)
    np.testing.assert_allclose(found, (SPLITS["test"][0] / 255 - mean) / std, atol=1e-6)


def test_transform_and_limit_are_for_training_alone(source):
    data = loaders(source, batch_size=5, limit=1, transform=lambda batch: (batch[0] * 0, batch[1]))
    assert len(images(data.train)) == 5 and not images(data.train).any()
    assert len(images(data.test)) == 25 and images(data.val).any()
