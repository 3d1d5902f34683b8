"""Which files and columns of a source are its text, and for which split."""

import json
import re

import pytest

from datasets import DatasetError, fetch_tokens, load
from test.support.processes import refusal, tinyfeed
from test.support.sources import arrays, npz, parquet, png, shard, write
from test.support.texts import nanogpt, whole, written


def texts(names):
    """Each file holds its own name."""
    rows = {name: json.dumps({"text": f"[{name}]"}) if ".json" in name else f"[{name}]" for name in names.split()}
    return write("set", {name: text.encode() for name, text in rows.items()})


def names_in(tokens):
    parts = [tokens.train, tokens.val] if tokens.whole is None else [tokens.whole]
    return " | ".join(" ".join(re.findall(r"\[(.*?)\]", tokens.decode(part[:]))) for part in parts)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("w.train.txt w.valid.txt w.test.txt sources.txt", "w.train.txt | w.valid.txt"),
        ("w_train.txt w_dev.txt w_test.txt NOTES.txt", "w_train.txt | w_dev.txt"),
        ("wiki.txt wiki_test.txt", "wiki.txt"),
        ("training_data/train.txt training_data/test.txt", "training_data/train.txt"),
        ("train/train.txt train/val.txt test/a.txt", "train/train.txt | train/val.txt"),
        ("train/neg/1.txt train/pos/1.txt test/neg/1.txt", "train/neg/1.txt train/pos/1.txt"),
        ("a.txt notes.txt train.txt", "a.txt train.txt"),
        ("a.txt notes.txt", "a.txt notes.txt"),
        ("one/a.txt one/test.txt two/a.txt two/test.txt", "one/a.txt two/a.txt"),
        ("eval.py setup.py test/a.py train.py", "eval.py setup.py train.py"),
        ("10.txt 9.txt", "10.txt 9.txt"),
        ("test.txt", "test.txt"),
        ("a.json b.jsonl c.txt loader.py", "a.json b.jsonl c.txt"),
        ("a.jsonl my_holdout_test.jsonl", "a.jsonl"),
        ("book.txt prepare.py merges.txt", "book.txt"),
        ("main.py setup.py tools.py words.txt", "main.py setup.py tools.py words.txt"),
    ],
)
def test_what_is_read(files, expected):
    assert names_in(fetch_tokens(texts(files))) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("train.txt val.txt all.txt", r"also all\.txt, which may be more of the text or a copy"),
        ("a_train.txt b_test.txt x.txt", r"also x\.txt"),
        ("a.txt held_out.txt", r"held_out\.txt is named as no known split"),
        ("val.txt test.txt", "none for train"),
        ("en/train.txt de/train.txt", "config='en'"),
        ("en.train.txt de.train.txt", "two subsets or parts of one.*config='en'"),
    ],
)
def test_what_is_in_doubt_is_refused(files, message):
    with pytest.raises(DatasetError, match=message):
        fetch_tokens(texts(files))
    if "config" in message:
        assert "de" not in names_in(fetch_tokens("set", config="en"))
        assert "train    en" in tinyfeed("info", "set", "--config", "en").stdout


def test_a_small_file_of_any_name_beside_the_splits_is_left_out():
    written("set/train.txt", "[train.txt]" + " " * 200)
    tokens = fetch_tokens(texts("val.txt x.txt"))
    assert names_in(tokens) == "train.txt | val.txt" and "left out x.txt" in tokens.notes[0]


@pytest.mark.parametrize(("word", "split"), [("dev", "val"), ("eval", "test"), ("Validation", "val")])
def test_a_name_gives_the_same_split_in_every_format(word, split):
    x, y = arrays((1, 8, 8), (4,), 2)["train"]
    pictures = [*map(png, x)]
    for name in ("train", word):
        write("npz", {f"{name}.npz": npz("a.npz", {"": (x, y)}).read_bytes()})
        write("csv", {f"{name}.csv": "".join(f"{'ab'[n]}{',7' * 64}\n" for n in y).encode()})
        parquet(f"parquet/{name}.parquet", pictures, y.tolist())
        shard(f"tar/{name}.tar", [("0.png", pictures[0]), ("0.cls", b"0")])
        write("folders", {f"{name}/a/0.png": pictures[0]})
        write("lists", {f"a/{name}0.png": pictures[0], f"{name}.txt": f"a/{name}0.png".encode()})
        written(f"text/{name}.txt", f"[{name}]")
    for source in ("npz", "csv", "parquet", "tar", "folders", "lists"):
        assert list(load(source).splits) == ["train", split], source
    assert names_in(fetch_tokens("text")) == (f"train | {word}" if split == "val" else "train")


def text_of(row, name="a.jsonl", **options):
    rows = "".join(json.dumps(row) + "\n" for _ in range(2)) if isinstance(row, dict) else row
    tokens = fetch_tokens(written(name, rows), **options)
    return tokens.decode(whole(tokens))


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"id": "x", "lang": "en", "tags": ["a"]},
        {"doc": "d17", "embedding": [0.5]},
        {"notes": "ok", "meta": {"a": "b"}},
    ],
)
def test_the_only_column_that_could_be_meant(others):
    assert text_of({"poem": "a red kite"} | others) == "a red kite\na red kite"


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"id": "a"}, "It has 'id'"),
        ({"doc": "d17", "input_ids": [1, 2]}, "It has 'doc', 'input_ids'"),
        ({"prompt": "Why?", "completion": "So."}, "text_column='prompt' or text_column='completion'"),
        ({"title": "Kites", "note": "they fly high"}, "text_column='title' or text_column='note'"),
        ({"name": "x", "translation": {"en": "a"}}, "text_column='name' or text_column='translation'"),
        ({"instruction": "Add them", "output": "4"}, "text_column='instruction' or text_column='output'"),
        ({"name": "abc", "tokens": [1, 2]}, "text_column='name'"),
        ({"text": ["a", "b"]}, "a nested value that is no list of a chat's turns under 'text'"),
    ],
)
def test_no_column_is_the_text_by_elimination(row, named):
    with pytest.raises(DatasetError, match=named):
        text_of(row)


def test_the_turns_of_a_chat_under_any_name():
    parts = [{"type": "image"}, {"type": "text", "text": "Hi"}]
    turns = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}, {"from": "gpt", "value": "Ho"}]
    for row in ({"id": "chat", "dialogue": turns}, {"prompt": "Hi", "messages": json.dumps(turns)}):
        assert text_of(row) == "user: Hi\nassistant: \ngpt: Ho\n" * 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '["a, b", "c;d"]'),
        ("a.jsonl", '"a, b"\n"c;d"'),
        ("a.jsonl", '[{"text": "a, b"},\n{"text": "c;d"}]'),
        ("a.csv", 'text\n"a, b"\nc;d'),
        ("a.csv", 'My export\n\nid;Text\n1;a, b\n;\n2;"c;d"'),
        ("a.tsv", "text\na, b\nc;d"),
    ],
)
def test_other_shapes_of_table(name, content):
    assert text_of(content, name) == "a, b\nc;d"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,review\n1,so good\n", r"text_column='review', or rename the file to \.txt"),
        ("id,text\n1,a,b\n2,c\n", "3 values in line 2"),
        ('id,text\n1,"Yes," she said\n', "quote that is out of place"),
        ("text,split\na,train\nb,later\n", "the split 'later' in line 3"),
    ],
)
def test_a_csv_that_would_be_misread_is_refused(content, message):
    with pytest.raises(DatasetError, match=message):
        text_of(content, "a.csv")


def test_info_on_a_text():
    said = tinyfeed("info", written("a.jsonl", '{"id": 1, "text": "a kite", "split": "train"}')).stdout
    assert "text: text; split: split; unused: id" in said
    assert "As a text: b.jsonl has no column 'text'" in refusal("info", written("b.jsonl", '{"a": "x", "b": "y"}'))


@pytest.mark.parametrize(
    ("text", "encoding", "word"),
    [
        ("春天来了\uff0c小河里的冰都化了。 孩子们在岸边放风筝。\n", "gb2312", "春天来了"),
        ("Съешь же ещё этих мягких французских булок.\n", "cp1251", "Съешь"),
        ("今日はとても良い天気ですね。公園へ散歩に行きましょう。\n", "shift_jis", "今日は"),
        ("Le café où nous déjeunons est fermé.\n", "cp1252", "café"),
    ],
)
def test_prose_in_a_code_page_is_read_and_named_with_a_word(text, encoding, word):
    write(".", {"a.txt": (text * 30).encode(encoding)})
    tokens = fetch_tokens("a.txt")
    assert tokens.decode(whole(tokens)) == text * 30 and f"as in '{word}" in tokens.notes[0]


def test_an_encoding_that_is_given_and_a_file_that_is_cut_in_a_character():
    write(".", {"a.txt": "Γεύση".encode("cp1253"), "b.txt": ("café " * 99).encode()[:-2]})
    assert "of 5 characters" in tinyfeed("info", "a.txt", "--encoding", "cp1253").stdout
    assert fetch_tokens("a.txt", encoding="cp1253").decode([0]) == "Γ"
    with pytest.raises(DatasetError, match=r"b\.txt is read as utf-8, but is cut short.*`encoding`"):
        fetch_tokens("b.txt")


def test_token_files_have_subsets_too():
    nanogpt(write("set", {"en/notes": b""}) / "en", [0, 1] * 9, [1, 1], "ab")
    nanogpt("set/de", [0] * 9, [0, 0], "c")
    with pytest.raises(DatasetError, match="config='en'"):
        fetch_tokens("set")
    assert [fetch_tokens("set", config=name).vocab_size for name in ("en", "de")] == [2, 1]
