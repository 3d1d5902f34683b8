"""A tokenizer's end token, what it does not know, and the bytes of the text that it does not give back."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, fetch_tokens, windows
from extra.data import tokenizer as tokenizers
from extra.data.subword_library import Library
from extra.trainer import fit, load_run
from test.support.texts import TINY, nanogpt, prose, trained_tokenizer, whole, word_tokenizer, written

RED, KITE = 1, 2


def rows(*texts):
    return written("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))


@pytest.mark.parametrize(
    ("file", "config", "end"),
    [
        ("tokenizer_config.json", {"eos_token": "<stop>"}, "<stop>"),
        ("special_tokens_map.json", {"eos_token": {"content": "<stop>"}}, "<stop>"),
        ("tokenizer_config.json", {"sep_token": "<stop>"}, "<stop>"),
        ("tokenizer_config.json", {"eos_token": None}, "<eos>"),
    ],
)
def test_the_end_token_is_its_own_and_is_saved_with_it(file, config, end):
    theirs = word_tokenizer("words", ["red", "kite", "</s>"], ["<eos>", "<stop>"])
    Path("words", file).write_text(json.dumps(config))
    tokens = fetch_tokens(rows("red", "kite"), tokenizer="words")
    assert whole(tokens) == [RED, theirs.token_to_id(end), KITE]
    assert tokenizers.from_json(tokens.tokenizer.to_json()).encode_prompt("").tolist() == [theirs.token_to_id(end)]


@pytest.mark.parametrize("texts", [("red<eos>", "kite"), ("red <eos>\n", "kite"), ("red", "<eos>kite")])
def test_an_end_token_is_not_doubled(texts):
    word_tokenizer("words", ["red", "kite"], ["<eos>"])
    assert whole(fetch_tokens(rows(*texts), tokenizer="words")) == [RED, 3, KITE]


def test_a_text_that_is_mostly_unknown_is_refused():
    word_tokenizer("words", ["red", "kite"], [])
    assert whole(fetch_tokens(rows("red kite a"), tokenizer="words")) == [RED, KITE, 0]
    trained_tokenizer(style="marks")
    dropping = json.loads(Path("tokenizer.json").read_text())
    Path("dropping.json").write_text(json.dumps(dropping | {"model": dropping["model"] | {"unk_token": None}}))
    for name in ("words", "tokenizer.json", "dropping.json"):
        with pytest.raises(DatasetError, match=r"does not know most of the text in a\.jsonl"):
            fetch_tokens(rows("съешь же ещё этих мягких булок, cat"), tokenizer=name)


def test_a_tokenizer_beside_token_files_is_theirs_and_a_download_can_be_forbidden():
    word_tokenizer("set", ["red", "kite"], [])
    assert fetch_tokens(nanogpt("set", [RED, KITE] * 9)).decode([KITE]) == "kite"
    with pytest.raises(DatasetError, match="download=False forbids"):
        fetch_tokens(rows("red"), tokenizer="nobody/nothing", download=False)


def test_a_long_row_gets_the_subwords_that_it_would_get_at_once_though_it_is_encoded_in_parts(monkeypatch):
    theirs, text = trained_tokenizer(), prose() * 200
    sizes = []
    encode = Library.encode
    monkeypatch.setattr(
        Library, "encode", lambda self, texts: sizes.append(sum(map(len, texts))) or encode(self, texts)
    )
    np.testing.assert_array_equal(fetch_tokens(rows(text), tokenizer="tokenizer.json").whole, theirs.encode(text).ids)
    assert max(sizes) < len(text) / 4


def bytes_counted(scores):
    return scores["loss"] * scores["tokens"] / math.log(2) / scores["bits_per_byte"]


@pytest.mark.usefixtures("plain_kernels")
def test_bits_per_byte_counts_the_texts_own_bytes():
    """The tokenizer gives a space back between any two words. The second half has longer gaps than the first."""
    word_tokenizer("words", ["red", "kité", ","], [])
    tight, wide = "red,kité," * 100 + " ", "red     kité , " * 100
    tokens = fetch_tokens(written("a.txt", tight * 40 + wide * 40), tokenizer="words")
    per_token = len(wide.encode()) / 300
    run = fit(tokens, **TINY | {"steps": 2})
    held = fit(tokens, hold_out=0.3, **TINY | {"steps": 2})
    written("set/train.txt", tight)
    written("set/val.txt", tight * 3)
    for scores, expected in (
        (run.result, per_token),
        (held.result, per_token),
        (run.evaluate(windows(tokens.val, 16)), per_token),
        (load_run(run.path).evaluate(fetch_tokens("set", tokenizer="words")), len(tight.encode()) / 400),
        (run.evaluate(fetch_tokens("set")), len(tight.encode()) / 400),
    ):
        assert bytes_counted(scores) == pytest.approx(expected * scores["tokens"], rel=0.002)
