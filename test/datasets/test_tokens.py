"""From text in files to tokens."""

import gzip
import json
import os
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, fetch_shakespeare, fetch_tokens, load, store
from extra.data import tokenizer as tokenizers
from extra.errors import UsageError
from test.support.processes import python, refusal, tinyfeed
from test.support.sources import image_folder, publish, snapshot, write
from test.support.texts import END, prose, trained_tokenizer, whole, written

TEXT = prose()
DOCUMENTS = [prose(30, seed) for seed in range(20)]
JOINED = "".join(text.removesuffix("\n") + "\n" for text in DOCUMENTS[:-1]) + DOCUMENTS[-1]


def text_of(tokens):
    return tokens.decode(whole(tokens))


def test_characters_are_numbered_in_sorted_order_and_the_last_tenth_is_held_out(capsys):
    tokens, alphabet = fetch_tokens(written("a.txt")), sorted(set(TEXT))
    assert whole(tokens) == [alphabet.index(c) for c in TEXT] == tokens.encode(TEXT).tolist()
    assert (tokens.vocab_size, len(tokens.train)) == (len(alphabet), int(0.9 * len(TEXT)))
    assert "the last tenth is held out" in capsys.readouterr().err
    assert all(isinstance(split, np.memmap) and not split.flags.writeable for split in (tokens.train, tokens.val))
    with pytest.raises(UsageError, match=r"lacks 'Z', '😀'\."):
        tokens.encode("the Z😀Z")
    for wrong in ([-1], [len(alphabet)], [0.5]):
        with pytest.raises(UsageError, match="The tokens"):
            tokens.decode(wrong)


@pytest.mark.parametrize("count", [256, 257, 70_000])
def test_a_large_alphabet_does_not_wrap_around(count):
    text = "".join(map(chr, range(0x10000, 0x10000 + count)))
    assert whole(fetch_tokens(written("a.txt", text))) == list(range(count))


def test_bytes():
    tokens = fetch_tokens(written("a.txt"), tokenizer="Bytes")
    assert (bytes(whole(tokens)), tokens.vocab_size, text_of(tokens)) == (TEXT.encode(), 256, TEXT)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_text_as_people_save_it(saved):
    Path("a.txt").write_bytes(saved(text := TEXT.replace("猫", "é")))
    assert text_of(fetch_tokens("a.txt")) == text


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_long_line_is_not_taken_for_another_encoding(before):
    assert fetch_tokens(written("a.txt", before + "猫" * 400_000)).vocab_size == len(before) + 1


@pytest.mark.parametrize(
    ("files", "train", "val"),
    [
        ("train.txt valid.txt test.txt README.md", "train.txt", "valid.txt"),
        ("wiki.train.raw wiki.valid.raw wiki.test.raw", "wiki.train.raw", "wiki.valid.raw"),
        ("Train/a.txt Train/val.txt Validation/b.txt", "Train/a.txt Train/val.txt", "Validation/b.txt"),
        ("a.txt driving-test.txt val.txt config.json", "a.txt driving-test.txt", "val.txt"),
    ],
)
def test_the_splits_of_a_folder(files, train, val):
    write("texts", {name: f"[{name}]".encode() for name in files.split()} | {"cover.png": b"\x89PNG\0\0"})
    tokens = fetch_tokens("texts")
    for split, names in ((tokens.train, train), (tokens.val, val)):
        assert tokens.decode(split) == "\n".join(f"[{name}]" for name in names.split())
    assert all(name in tokens.notes[0] for name in {*files.split(), "cover.png"} - {*train.split(), val})


def as_json_lines(name, column="text", **others):
    rows = [json.dumps({column: text, "id": "x"} | others) for text in (*DOCUMENTS[:5], None, "", *DOCUMENTS[5:])]
    return written(name, "\n\n".join(rows))


def as_parquet(name, column="text", **others):
    import pyarrow.parquet

    texts = pyarrow.array([None, *DOCUMENTS], pyarrow.large_string())
    columns = {"id": ["x"] * len(texts), column: texts} | {key: [value] * len(texts) for key, value in others.items()}
    pyarrow.parquet.write_table(pyarrow.table(columns), name, row_group_size=7)
    return name


def as_files(name):
    return write(name, {f"{number:02}.txt": text.encode() for number, text in enumerate(DOCUMENTS)}) or name


@pytest.mark.parametrize("make", [as_files, as_json_lines, as_parquet])
def test_every_format_gives_the_same_documents_parted_by_the_end_token(make):
    source, theirs = make("set.jsonl"), trained_tokenizer()
    assert text_of(fetch_tokens(source)) == JOINED
    tokens = fetch_tokens(source, tokenizer="tokenizer.json")
    assert whole(tokens) == theirs.encode(END.join(DOCUMENTS)).ids and tokens.vocab_size == theirs.get_vocab_size()
    assert text_of(tokens) == END.join(DOCUMENTS)


@pytest.mark.parametrize("make", [as_json_lines, as_parquet])
def test_the_column_of_text(make):
    assert text_of(fetch_tokens(make("a.jsonl", "Content", title="t"))) == JOINED
    with pytest.raises(DatasetError, match=r"b.jsonl has no column 'text'.*'poem'.*text_column"):
        fetch_tokens(make("b.jsonl", "poem", title="t"))
    assert text_of(fetch_tokens("b.jsonl", text_column="Poem")) == JOINED
    assert set(text_of(fetch_tokens("b.jsonl", text_column="title"))) == {"t", "\n"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": "b', "Line 2 of a.jsonl is not a whole JSON object"),
        ("a.jsonl", b'{"text": "a"}\n{"text": 5}', "Line 2 of a.jsonl has no string under 'text'"),
        ("a.jsonl", b'{"id": "a"}\n{"id": "b", "text": "c"}', "Line 1 of a.jsonl has no string under 'text'"),
        ("a.json", b'[\n{"text": "a"}', "a.json cannot be read as JSON"),
        ("a.txt", b"", "no text in a.txt"),
        ("a.pdf", b"%PDF-1.4", "a.pdf holds no text"),
        ("a.txt.gz", gzip.compress(TEXT.encode())[:-20], "a.txt.gz is damaged"),
        ("a.parquet", b"PAR1 and no more", "a.parquet is damaged"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused_by_name(name, content, cause, cache):
    Path(name).write_bytes(content)
    with pytest.raises(DatasetError, match=cause):
        fetch_tokens(name)
    assert not [path for path in cache.rglob("*") if path.suffix in (".part", ".bin")]


@pytest.mark.parametrize("style", ["bytes", "marks"])
def test_a_long_text_gets_the_subwords_that_it_would_get_at_once(style, monkeypatch):
    monkeypatch.setattr("datasets.formats.text.BLOCK", 37)
    monkeypatch.setattr(tokenizers, "_AT_A_TIME", 500)
    theirs = trained_tokenizer(style=style)
    tokens = fetch_tokens(written("a.txt"), tokenizer=Path("tokenizer.json"))
    assert whole(tokens) == theirs.encode(TEXT).ids == tokens.encode(TEXT).tolist()


def test_a_text_with_no_spaces_loses_nothing(monkeypatch):
    monkeypatch.setattr(tokenizers, "_LONGEST_PIECE", 10_000)
    trained_tokenizer()
    text = "猫cat" * 9000 + "\nmat" * 9000
    assert text_of(fetch_tokens(written("a.txt", text), tokenizer="tokenizer.json")) == text


def test_a_tokenizer_that_cannot_be_had(monkeypatch):
    source, _ = written("a.txt"), written("broken.json", "{}")
    for name, cause in (("broken.json", "is not a tokenizer"), ("no.json", "does not exist"), ("chars", "characters")):
        with pytest.raises(DatasetError, match=f"(?s){name}.*{cause}"):
            fetch_tokens(source, tokenizer=name)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(DatasetError, match=r'pip install "\.\[tokenizers\]"'):
        fetch_tokens(source, tokenizer="broken.json")


@pytest.mark.slow
def test_a_tokenizer_from_the_hub(hub):
    hub.models["some/model"], theirs = Path("model"), trained_tokenizer("model/tokenizer.json")
    code = "import datasets; print(datasets.fetch_tokens('a.txt', tokenizer='some/model').train[:50].tolist())"
    written("a.txt")
    for offline in (0, 1):
        assert (
            json.loads(python(code, env=hub.env | {"TINYFEED_OFFLINE": offline}).stdout) == theirs.encode(TEXT).ids[:50]
        )


@pytest.mark.parametrize("style", ["bytes", "marks"])
def test_text_that_is_decoded_as_it_comes_is_the_same_text(style):
    trained_tokenizer(style=style)
    for tokenizer in (tokenizers.named("tokenizer.json"), tokenizers.Bytes()):
        ids, start = tokenizer.encode(text := "the cat 猫 naïve  dogs 猫"), len(tokenizer.encode("the cat"))
        pieces = list(tokenizer.decode_as_they_come(ids[:start], ids[start:].tolist()))
        assert "the cat" + "".join(pieces) == text and len(pieces) > 5
    if style == "marks":
        with pytest.raises(UsageError, match="lacks 'Z'"):
            tokenizers.named("tokenizer.json").encode_prompt("the Z")


def test_a_text_is_tokenised_once_and_again_when_it_or_the_cache_changes(cache):
    first, before = fetch_tokens(written("a.txt")), snapshot(cache)
    assert fetch_tokens("a.txt").fingerprint == first.fingerprint and snapshot(cache) == before
    assert "a.txt" in tinyfeed("list").stdout and "The cache is whole" in tinyfeed("verify").stdout
    assert text_of(fetch_tokens(written("a.txt", "quite another text"))) == "quite another text"
    assert text_of(first) == TEXT
    next(cache.rglob("*.bin")).write_bytes(b"cut")
    assert text_of(fetch_tokens("a.txt")) == "quite another text"
    tinyfeed("clean")
    assert not list(cache.rglob("*.bin"))


def test_more_text_takes_no_more_memory():
    peaks = []
    for times in (1, 150, 1500):
        written(name := f"{times}.txt", TEXT * times)
        tracemalloc.start()
        assert len(fetch_tokens(name).whole) == len(TEXT) * times
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("has_the_call", [True, False], ids=["linux", "macos"])
def test_a_long_texts_tokens_leave_the_page_cache_and_stay_whole(has_the_call, monkeypatch):
    advised = []
    monkeypatch.setattr(store, "_HELD", len(TEXT) * 20)
    monkeypatch.setattr(os, "POSIX_FADV_DONTNEED", "leave", raising=False)
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *how: advised.append(how), raising=False)
    if not has_the_call:
        monkeypatch.delattr(os, "posix_fadvise")
    assert text_of(fetch_tokens(written("short.txt", TEXT))) == TEXT and not advised
    assert text_of(fetch_tokens(written("long.txt", TEXT * 70))) == TEXT * 70
    assert advised == [(0, 0, "leave")] * 3 * has_the_call


@pytest.fixture
def published(monkeypatch):
    fields = {"is_text": True, "places": ("input.txt",), "mirrors": ("http://127.0.0.1:9/",)}
    publish(monkeypatch, "shakespeare", {"input.txt": TEXT.encode()}, **fields)


def test_the_named_text_is_downloaded_once(published, server, cache):
    with pytest.raises(DatasetError, match="download=False"):
        fetch_shakespeare(download=False)
    server.files["input.txt"] = TEXT.encode()
    written("input.txt", "some other file of that name")
    assert "is ready: " in tinyfeed("fetch", "shakespeare").stdout and server.requests
    assert bytes(whole(fetch_tokens("shakespeare", tokenizer="bytes", download=False))) == TEXT.encode()
    shutil.rmtree(cache / "downloads")
    assert text_of(fetch_shakespeare(download=False)) == TEXT
    assert text_of(fetch_shakespeare(source="input.txt")) == "some other file of that name"


def test_with_no_network_it_takes_a_copy_or_asks_for_a_text(published):
    assert "any text file with --data PATH" in refusal("train-gpt")
    written("data/input.txt")
    assert text_of(fetch_shakespeare()) == TEXT


def test_the_texts_name_still_means_a_folder_of_pictures():
    with pytest.raises(UsageError, match="shakespeare is a text"):
        load("shakespeare")
    assert "For text, use tinyfeed train-gpt" in refusal("train", written("a.txt"))
    image_folder("shakespeare", {"train": (np.arange(8, dtype=np.uint8).reshape(2, 1, 2, 2), [0, 1])}, ["a", "b"])
    assert load("shakespeare").classes == ("a", "b")
