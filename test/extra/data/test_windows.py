"""In these streams a token is its own position, so a row shows where it came from."""

import json

import numpy as np
import pytest
from tinygrad import Tensor, dtypes

from datasets import batches, fetch_tokens, random_split, windows
from extra.errors import UsageError
from test.support.texts import written

STREAM = np.arange(1000, dtype=np.uint16)


def epoch(rows, size=8, **options):
    return [np.concatenate(column) for column in zip(*batches(rows, size, tensors=False, **options), strict=True)]


@pytest.mark.parametrize("seed", range(40))
def test_each_window_comes_once_in_every_epoch(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.integers(1, 20))
    count = length + 1 + int(rng.integers(0, rng.choice([3, 40, 400])))
    rows = windows(np.arange(count), length)
    assert (count - 1) // length - 1 <= len(rows) and len(rows) > 0
    for options in ({}, *({"shuffle": True, "seed": seed, "epoch": number} for number in range(4))):
        x, y, numbers = epoch(rows, indices=True, **options)
        offset = x.min()
        assert offset < (length if options else 1) and y.max() < count and x.dtype == y.dtype == np.int32
        np.testing.assert_array_equal(x, offset + numbers[:, None] * length + np.arange(length))
        np.testing.assert_array_equal(y, x + 1)
        assert sorted(numbers) == list(range(len(rows)))
    np.testing.assert_equal(rows[-1], tuple(column[-1] for column in epoch(rows)))


def test_the_offset_follows_the_seed_and_the_epoch():
    """Saved runs depend on these values."""
    offsets = [[epoch(windows(STREAM, 16), shuffle=True, seed=s, epoch=e)[0].min() for e in range(60)] for s in (0, 1)]
    assert offsets[0] != offsets[1] and set(offsets[0] + offsets[1]) == set(range(16))
    assert offsets[0][:6] == [1, 15, 15, 9, 10, 9]


def test_resuming_and_ranks():
    options = {"shuffle": True, "seed": 3, "last": "drop", "tensors": False}
    loader = batches(windows(STREAM, 9), 8, **options)
    list(loader)
    second = iter(loader)
    next(second)
    state, rest = json.loads(json.dumps(loader.state_dict())), [*second, *loader]
    shares = []
    for rank in (0, 1):
        resumed = batches(windows(STREAM, 9), 8, **options | {"seed": 0}, rank=rank, world_size=2)
        resumed.load_state_dict(state)
        shares.append([*resumed, *resumed])
    np.testing.assert_equal(np.concatenate(shares, 2), np.array(rest))
    with pytest.raises(UsageError, match="other data"):
        batches(windows(STREAM[::-1], 9), 8, **options).load_state_dict(state)


def test_tensors_on_the_disk_and_padding():
    STREAM.tofile("tokens.bin")
    on_disk = Tensor.empty(1000, dtype=dtypes.uint16, device="DISK:tokens.bin")
    np.testing.assert_equal(*(epoch(windows(each, 9), shuffle=True) for each in (on_disk, STREAM)))
    *_, (x, y) = batches(windows(on_disk, 9), 100, last="pad")
    assert x.dtype == dtypes.int32 and (x.numpy()[10:] == 0).all() and (y.numpy()[10:] == -100).all()


def test_the_parts_of_a_split_never_share_an_input():
    train, val = random_split(windows(STREAM, 9), 0.2)
    assert not any(set(epoch(train, shuffle=True, epoch=e)[0].flat) & set(epoch(val)[0].flat) for e in range(5))


def test_what_is_no_stream_is_refused():
    tokens = fetch_tokens(written("a.txt"))
    for stream, length, cause in (
        (STREAM, 1000, "needs 1,001 tokens"),
        (STREAM, 0, "length is 0"),
        (STREAM / 2, 4, "flat array of integers"),
        (STREAM.reshape(10, -1), 4, "flat array of integers"),
        (tokens, 4, "such as .train"),
    ):
        with pytest.raises(UsageError, match=cause):
            windows(stream, length)
    with pytest.raises(UsageError, match=r"windows\(tokens.train"):
        batches(tokens, 4)
