"""nanoGPT's .bin files and llm.c's shards."""

import os
import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest

from datasets import DatasetError, batches, fetch_tokens, windows
from extra.errors import UsageError
from test.support.texts import nanogpt, shard, trained_tokenizer, whole, written

TOKENS = np.random.default_rng(0).integers(0, 50257, 1000)


def test_nanogpts_folder_is_mapped_where_it_lies_with_its_alphabet(cache):
    written("set/input.txt")
    tokens = fetch_tokens(nanogpt("set", [2, 0, 1] * 9, [1, 1, 2], "zé\n"))
    assert (tokens.vocab_size, tokens.decode(tokens.train[:3]), tokens.decode(tokens.val)) == (3, "\nzé", "éé\n")
    assert os.path.samefile(tokens.train.filename, "set/train.bin") and not tokens.train.flags.writeable
    assert not list(cache.rglob("*.bin")) and "is read as uint16: nanoGPT writes that" in tokens.notes[0]
    alone = fetch_tokens("set/train.bin")
    assert (len(alone.train), alone.decode(alone.val)) == (24, "\nzé")
    with pytest.raises(UsageError, match="tokenised already"):
        fetch_tokens("set", tokenizer="bytes")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(TOKENS, "<u2"), (TOKENS, "<u4"), (TOKENS, "<i8"), (TOKENS % 4, "<u2"), (TOKENS % 4, "<u4"), (TOKENS * 0, "<u2")],
)
def test_the_width_of_a_file_with_no_header_is_told_and_said(values, dtype):
    tokens = fetch_tokens(nanogpt("set", values, dtype=dtype))
    assert whole(tokens) == values.tolist() and (len(tokens.val), tokens.vocab_size) == (100, 50257)
    assert f"train.bin has no header, and is read as uint{8 * int(dtype[-1])}: " in tokens.notes[0]
    assert "GPT-2" in tokens.notes[1]


def test_a_tokenizer_that_is_named_gives_the_vocabulary():
    theirs = trained_tokenizer()
    tokens = fetch_tokens(nanogpt("set", theirs.encode("the cat sat " * 10).ids), tokenizer="tokenizer.json")
    assert tokens.decode(whole(tokens)) == "the cat sat " * 10 and tokens.vocab_size == theirs.get_vocab_size()


@pytest.mark.parametrize("layout", [{}, {"magic": 20240801, "version": 7, "dtype": "<u4"}], ids=["GPT-2", "Llama 3"])
@pytest.mark.parametrize("has_val", [True, False])
def test_shards_slice_as_one_array(layout, has_val):
    values, rng = TOKENS + 70_000 * bool(layout), np.random.default_rng(1)
    for number, part in enumerate(np.split(values[: 900 if has_val else None], [1, 300, 300, 899]), 1):
        shard(f"set/web_train_{number:06}.bin", part, **layout)
    if has_val:
        shard("set/web_val_000000.bin", values[900:], **layout)
    tokens, expected = fetch_tokens("set"), values[:900]
    assert tokens.vocab_size == (128256 if layout else 50257) and whole(tokens) == values.tolist()
    assert [tokens.train[at] for at in (0, 1, 300, -1)] == expected[[0, 1, 300, -1]].tolist()
    for _ in range(200):
        part = slice(*rng.integers(-950, 950, 2), rng.choice([1, 1, 3, -2]))
        np.testing.assert_array_equal(tokens.train[part], expected[part])
    with pytest.raises(IndexError):
        tokens.train[900]
    ours, plain = (batches(windows(each, 7), 16, shuffle=True, tensors=False) for each in (tokens.train, expected))
    np.testing.assert_equal(list(ours), list(plain))


def cut(path, size):
    os.truncate(path, size)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: cut(shard(path, TOKENS), 2000), "is damaged: it is cut short: its header counts 1,000"),
        (lambda path: cut(shard(path, TOKENS), 100), "is damaged: it is cut short, at 100 bytes"),
        (lambda path: shard(path, TOKENS, count=900), "is damaged: it is too long"),
        (lambda path: shard(path, TOKENS, count=-1), "is damaged"),
        (lambda path: shard(path, TOKENS, magic=20240521), "has a wrong header"),
        (lambda path: shard(path, TOKENS, version=2), "has a wrong header"),
        (lambda path: shard(path, [*TOKENS, 50257]), "holds the token 50257, which is beyond the vocabulary"),
    ],
)
@pytest.mark.parametrize("name", ["web_train_000002.bin", "tales_train.bin"])
def test_a_bad_shard_is_refused_by_name(make, cause, name):
    if "000" in name:
        shard("set/web_train_000001.bin", TOKENS)
    make(Path("set", name))
    with pytest.raises(DatasetError, match=f"{name} {cause}"):
        fetch_tokens("set")


def test_bad_files_with_no_header_are_refused_by_name():
    fetch_tokens(nanogpt("set", [0, 1, 2] * 9, [1, 2], "abc"))
    with pytest.raises(DatasetError, match=r"val.bin holds the token 3, which is beyond the vocabulary of 3"):
        fetch_tokens(nanogpt("set", None, [1, 3]))
    for size in (3, 0):
        cut("set/val.bin", size)
        with pytest.raises(DatasetError, match=r"val.bin is damaged: it is cut short"):
            fetch_tokens("set")


def test_meta_pkl_runs_no_code():
    class Harmful:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path(nanogpt("set", TOKENS), "meta.pkl").write_bytes(pickle.dumps({"vocab_size": Harmful()}))
    with pytest.raises(DatasetError, match=r"meta.pkl asks for \w+\.mkdir"):
        fetch_tokens("set")
    assert not Path("ran").exists()


def test_batches_keep_none_of_the_file_in_memory_and_a_cut_is_an_error():
    rows = windows(fetch_tokens(nanogpt("set", np.resize(TOKENS, 1 << 24))).train, 256)
    assert len(list(batches(rows, 64, shuffle=True, limit=20, tensors=False))) == 20
    maps = [each.rss for each in psutil.Process().memory_maps() if each.path == os.path.abspath("set/train.bin")]
    assert maps == [0]
    cut("set/train.bin", 1000)
    with pytest.raises(DatasetError, match=r"train.bin was cut short while it was in use"):
        next(iter(batches(rows, 64, shuffle=True)))
