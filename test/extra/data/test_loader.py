import itertools
import json
import random
import threading
import tracemalloc

import numpy as np
import pytest
from tinygrad import Device, Tensor, TinyJit

from datasets import batches, load, random_split, subset
from test.support.processes import python

X, Y = np.arange(23 * 6, dtype=np.float32).reshape(23, 2, 3), np.arange(23)


def rows(loader):
    return [y.tolist() for _, y in loader]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tinyfeed-loader")]


def mapped(array):
    np.save(name := f"{array.ndim}.npy", array)
    return np.load(name, mmap_mode="r")


def on_disk(array):
    array.tofile(name := f"{id(array)}.bin")
    return Tensor.empty(*array.shape, dtype=Tensor(array).dtype, device=f"disk:{name}")


KINDS = {
    "arrays": lambda: (X, Y),
    "memory maps": lambda: (mapped(X), mapped(Y)),
    "big-endian and strided": lambda: (X.astype(">f4"), Y.repeat(2)[::2]),
    "disk Tensors": lambda: (on_disk(X.reshape(23, 6)).reshape(23, 2, 3), on_disk(np.arange(-2, 23))[2:]),
    "Tensors": lambda: (Tensor(X), Tensor(Y)),
    "lazy Tensors": lambda: (Tensor(X.transpose(2, 1, 0).copy()).permute(2, 1, 0), Tensor(Y - 1) + 1),
    "another device": lambda: (Tensor(X, "PYTHON"), Y),
    "samples": lambda: list(zip(X, Y.tolist(), strict=True)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_batch_is_right_under_the_jit_and_stays_so(kind):
    step, kept = TinyJit(lambda x, y: (x.sum((1, 2)) + y).realize()), []
    loader = batches(KINDS[kind](), 4, shuffle=True, last="pad")
    for x, y in itertools.chain(loader, loader):
        assert x.device == y.device == Device.DEFAULT
        kept.append((x, y, step(x, y).tolist()))
    for x, y, result in kept:
        expected = np.where((y.numpy() >= 0)[:, None, None], X[y.numpy() % 23], 0)
        np.testing.assert_array_equal(x.numpy(), expected)
        assert result == (expected.sum((1, 2)) + y.numpy()).tolist()
    assert sorted(label for _, y, _ in kept for label in y.tolist()) == sorted([-100, *Y] * 2)


def test_a_transform_that_reuses_its_buffer_overwrites_no_batch():
    scratch = np.empty(4, np.int64)
    kept = list(batches((X, Y), 4, last="drop", transform=lambda b: (b[0], np.multiply(b[1], 2, out=scratch))))
    assert [label for batch in rows(kept) for label in batch] == list(range(0, 40, 2))


@pytest.mark.parametrize("tensors", [False, True])
def test_recycled_memory_never_overwrites_a_view_that_is_kept(tensors):
    large = np.arange(40, dtype=np.uint8).repeat(1 << 20).reshape(40, -1)
    kept = [x[1, 5:7] for i, x in enumerate(batches(large, 2, tensors=tensors)) if i % 3 == 0]
    assert [view.tolist() for view in kept] == [[row, row] for row in range(1, 40, 6)]


def test_dicts_and_indices():
    samples = [{"x": x, "meta": {"name": f"n{y}", "y": y}} for x, y in zip(X, Y, strict=True)]
    batch = next(iter(batches(subset(samples, [7, 3]), 2, indices=True)))
    assert batch["x"].tolist() == X[[7, 3]].tolist() and batch["meta"]["name"].tolist() == ["n7", "n3"]
    assert batch["index"].tolist() == batch["meta"]["y"].tolist() == [7, 3]


def test_last_start_and_limit():
    def sizes(loader):
        return list(map(len, rows(loader)))

    assert [sizes(batches((X, Y), 10, last=last)) for last in ("keep", "drop")] == [[10, 10, 3], [10, 10]]
    assert rows(batches((X, Y.astype(np.uint8)), 5, last="pad"))[-1] == [20, 21, 22, -100, -100]
    loader = batches((X, Y), 2, start=1, limit=3)
    assert len(loader) == 3 and rows(loader) == [[2, 3], [4, 5]] and rows(loader) == [[0, 1], [2, 3], [4, 5]]


def test_each_pass_is_the_next_epoch():
    loader = batches((X, Y), 5, shuffle=True, seed=3)
    passes = [rows(loader) for _ in range(3)]
    assert passes[0] != passes[1] and passes[2] == rows(batches((X, Y), 5, shuffle=True, seed=3, epoch=2))


def test_any_place_resumes_on_any_number_of_ranks():
    rng = random.Random(0)
    for _ in range(150):
        size, last = rng.choice([12, 24, 25, 35, 1100]), rng.choice(["drop", "pad"])
        data, options = (np.arange(size), np.arange(size)), {"shuffle": True, "last": last, "tensors": False}
        options["limit"] = rng.choice([None, 2])
        first, unbroken = (batches(data, 12, seed=5, **options) for _ in range(2))
        expected, taken = [batch for _ in range(4) for batch in rows(unbroken)], rng.randint(0, 2 * len(first))
        assert rows(itertools.islice(itertools.chain(first, first), taken)) == expected[:taken]
        state, ranks, parts = json.loads(json.dumps(first.state_dict())), rng.choice([1, 2, 3, 4]), []
        for rank in range(ranks):
            (resumed := batches(data, 12, rank=rank, world_size=ranks, **options)).load_state_dict(state)
            parts.append(rows(resumed) + rows(resumed))
        joined = [list(itertools.chain(*slices)) for slices in zip(*parts, strict=True)]
        assert joined == expected[taken : (taken // len(first) + 2) * len(first)]


class Counted:
    def __init__(self, each=lambda row: None):
        self.asked, self.each = [], each

    def __len__(self):
        return 10**9

    def __getitem__(self, row):
        self.asked.append(row)
        self.each(row)
        return row, row


def test_a_billion_rows_resume_with_no_replay():
    first, data = batches(Counted(), 10, shuffle=True, start=99_999_998), Counted()
    next(iter(first))
    (resumed := batches(data, 10, shuffle=True)).load_state_dict(first.state_dict())
    assert [sorted(batch) for batch in rows(resumed)] == [sorted(data.asked)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: batches((X[1:], Y[1:]), 4), "rows 23, not 22"),
        (lambda: batches((X + 1, Y), 4), "checksum"),
        (lambda: batches(subset((X, Y), Y[::-1]), 4), "checksum"),
        (lambda: batches((X, Y), 5), "batch_size 4, not 5"),
    ],
)
def test_a_state_made_for_other_data_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        other().load_state_dict(batches((X, Y), 4).state_dict())


def test_a_batch_costs_only_its_own_rows():
    base = np.zeros((4000, 64, 64), np.uint8)
    columns = base[::2, :, ::2], np.broadcast_to(base[0], (2000, 64, 64)), load("sample").train.x[:2000]
    tracemalloc.start()
    train, _ = random_split(columns, 100)
    count = sum(len(batch[0]) for batch in batches(train, 10, shuffle=True, tensors=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1900 and peak < 1_000_000


def test_samples_are_read_by_several_threads_at_once():
    barrier = threading.Barrier(2, timeout=30)
    assert rows(batches(Counted(lambda _: barrier.wait()), 2, limit=1)) == [[0, 1]]


def test_an_exception_arrives_in_its_place_with_its_row():
    passing = iter(batches(Counted(lambda row: 1 / (row - 9)), 4))
    assert len(rows(itertools.islice(passing, 2))) == 2
    with pytest.raises(ZeroDivisionError, match=r"\(row 9\)"):
        next(passing)
    assert not loader_threads()


def test_no_thread_outlives_a_break_an_interrupt_or_the_program():
    loader = batches(Counted(), 4)
    for _ in loader:
        assert loader_threads()
        break
    assert not loader_threads()
    with pytest.raises(KeyboardInterrupt):
        for _ in loader:
            raise KeyboardInterrupt
    assert not loader_threads()
    assert not python("import datasets; kept = iter(datasets.batches(range(10**9), 4)); next(kept)").stderr


def test_random_split_and_subset():
    train, val = random_split((X, Y), 5)
    held = [y for _, y in val]
    assert len(held) == 5 and sorted(held + [y for _, y in train]) == Y.tolist()
    assert held == [y for _, y in random_split((X, Y), 0.2)[1]] != [y for _, y in random_split((X, Y), 5, seed=1)[1]]
    assert next(iter(batches(subset(val, slice(1, 3)), 2, indices=True)))[2].tolist() == held[1:3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: batches((X, Y[1:]), 4), "23, 22 rows"),
        (lambda: batches((X[:0], Y[:0]), 4), "empty"),
        (lambda: batches((X, Y), 0), "batch_size is 0"),
        (lambda: batches((X, Y), 4, rank=2, world_size=2), "rank is 2"),
        (lambda: batches((X, Y), 5, world_size=2), "cannot share a batch of 5"),
        (lambda: batches((X, Y), 4, world_size=2), "cannot share the last batch, of 3"),
        (lambda: batches((X, Y), 24, last="drop"), "give no batch"),
        (lambda: batches((X, Y), 4, start=6), "none is left"),
        (lambda: batches((X, Y), 4, last="wrap"), "'keep', 'drop' or 'pad'"),
        (lambda: batches(load("sample"), 4), r"such as \.train"),
        (lambda: batches((X, Y), 4).load_state_dict({"version": 2}), "its version is 2"),
        (lambda: random_split((X, Y), 23), "val_size is 23"),
        (lambda: subset((X, Y), [23]), "no row 23"),
        (lambda: list(batches([(X[0], 0)] * 4 + [(X[0].T, 0)], 2)), r"Row 4 has \(3, 2\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_float_labels_are_padded_with_no_class():
    [(x, y)] = batches((np.ones((2, 3), np.float32), np.ones(2, np.float32)), 3, last="pad", tensors=False)
    assert y.tolist() == [1, 1, -100] and x[2].tolist() == [0, 0, 0]


def test_a_state_that_is_still_text_names_the_remedy():
    with pytest.raises(ValueError, match=r"is a str.*json\.loads"):
        batches(np.arange(4), 2).load_state_dict("{}")


@pytest.mark.parametrize("shape", [(), (3,), (2, 2)])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_signed_y_of_any_shape_is_padded_with_no_class(shape, dtype):
    x, y = np.ones((2, 3), np.int64), np.zeros((2, *shape), dtype)
    for options in ({}, {"indices": True}):
        [batch] = batches((x, y), 3, last="pad", tensors=False, **options)
        assert (batch[1][2] == -100).all() and not batch[1][:2].any() and not batch[0][2].any()
    [(_, mask)] = batches((x, np.ones((2, 3), np.uint8)), 3, last="pad", tensors=False)
    assert mask[2].tolist() == [0, 0, 0]
