"""Makes up sources of text: documents for each split, laid out in a mix of styles, with stray files beside them."""

import csv
import io
import json
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet

from test.support.generated import RUN, SPLIT_NAMES
from test.support.sources import write

SENTENCES = ["The café was closed, so we went home.", 'She said "no"; he left.', "Two\nlines, and a third\n", "a | b"]
STRAYS = RUN | {
    "README.md": "# A text\n",
    "LICENSE": "CC0\n",
    "prepare.py": "import os\n",
    "train.log": "step 1\n",
    "config.json": '{"name": "a toy text", "size": 3}',
    "lengths.json": '{"longest": 40}',
    "stats.csv": "file,words\na,3\n",
    "cover.png": "\x89PNG\0\0",
    "answers.jsonl": '{"path": "a.png", "class": "some words", "probability": 0.5}\n',
    "plan.csv.1.bak": "path,split,label,reason\n",
}
OTHERS = {
    "id": lambda number: f"doc-{number:04}",
    "url": lambda number: f"https://example.invalid/{number}",
    "lang": lambda number: "en",
    "fold": lambda number: number % 5,
    "notes": lambda number: "checked by a script",
    "meta": lambda number: {"source": "the web"},
    "group": lambda number: f"g{number // 2}",
}


class Made(NamedTuple):
    source: Path
    train: str
    val: str | None
    is_clear: bool
    story: str


def joined(documents):
    return "".join(text if text.endswith("\n") else text + "\n" for text in documents[:-1]) + documents[-1]


def _table(form, records, rng):
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
        return content.getvalue()
    if form == "jsonl":
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    if form == "json":
        return json.dumps(rng.choice([records, {"version": "1.0", "data": records}]), indent=1).encode()
    writer = csv.DictWriter(text := io.StringIO(), records[0], delimiter="\t" if form == "tsv" else rng.choice(",;"))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def make(seed, folder):
    rng, story = random.Random(seed), []

    def pick(*options):
        story.append(rng.choice(options))
        return story[-1]

    form = pick("txt", "txt", "jsonl", "jsonl", "json", "csv", "tsv", "parquet")
    splits = pick(["train"], ["train", "val"], ["train", "test"], ["train", "val", "test"])
    documents = {split: [f"<{split} {n}> {rng.choice(SENTENCES)}" for n in range(6)] for split in splits}
    column = pick("text", "Content", "messages", "conversations", *["poem"] * (form not in ("csv", "tsv")))
    others = {name: OTHERS[name] for name in rng.sample(sorted(OTHERS), rng.randrange(4))}
    is_clear = True
    if column == "poem" and pick(0, 1):
        others["summary"] = lambda number: "in a few words"
        is_clear = False
    cells = documents
    if form != "txt" and column in ("messages", "conversations"):
        role, content = ("role", "content") if column == "messages" else ("from", "value")
        cells = {
            s: [[{role: "user", content: t}, {role: "bot", content: "Yes."}] for t in documents[s]] for s in splits
        }
        documents = {split: [f"user: {text}\nbot: Yes.\n" for text in own] for split, own in documents.items()}

    def content_of(split, part=slice(None), /, **more):
        if form == "txt":
            return joined(documents[split][part]).encode(rng.choice(["utf-8", "utf-16", "cp1252"]))
        rows = list(enumerate(cells[split]))[part]
        return [{name: cell(n) for name, cell in others.items()} | {column: text} | more for n, text in rows]

    layout = pick("names", "dotted", "shards", "folders", "card", *["column"] * (form != "txt"))
    names = {
        split: rng.choice([*SPLIT_NAMES[split], *{"val": ["dev"], "test": ["eval"]}.get(split, [])]) for split in splits
    }
    files = {}
    for split, name in names.items():
        halves = slice(3), slice(3, None)
        if layout == "column":
            files.setdefault(f"all.{form}", []).extend(content_of(split, split=name))
        elif layout == "shards":
            files |= {f"data/{name}-0000{n}-of-00002.{form}": content_of(split, half) for n, half in enumerate(halves)}
        elif layout == "folders":
            files |= {f"{name}/{own}/1.{form}": content_of(split, half) for own, half in zip("ab", halves, strict=True)}
        else:
            stem = {"names": name, "dotted": f"wiki.{name}", "card": f"en/{'xyz'[splits.index(split)]}"}[layout]
            files[f"{stem}.{form}"] = content_of(split)
    files = {path: own if form == "txt" else _table(form, own, rng) for path, own in files.items()}
    strays = dict(rng.sample(sorted(STRAYS.items()), rng.randrange(4)))
    if layout != "card" and pick(0, 1):
        strays[pick("notes.txt", "sources.txt")] = "From the web.\n"
    doubt = pick("", "", "", "", "copy", "subsets")
    if layout == "card":
        listed = ", ".join(f"{names[split]}: en/{'xyz'[n]}*" for n, split in enumerate(splits))
        default = "" if doubt == "subsets" else "default: true, "
        configs = f"- {{config_name: en, {default}data_files: {{{listed}}}}}\n- {{config_name: de, data_files: de/*}}"
        strays |= {"README.md": f"---\nconfigs:\n{configs}\n---\n", "de/x.txt": "Ein anderer Text.\n"}
        is_clear &= bool(default)
    elif doubt == "copy" and len(splits) > 1 and layout != "column":
        strays["everything.txt"] = joined([text for own in documents.values() for text in own])
        is_clear = False
    files |= {name: text.encode() for name, text in strays.items()}
    wrapper = pick("", "", "my text/")
    source = write(folder, {wrapper + path: content for path, content in files.items()})
    if "everything.txt" not in files and pick(0, 0, 0, 1):
        source = Path(shutil.make_archive(source, "zip", source))
    val = joined(documents["val"]) if "val" in splits else None
    return Made(source, joined(documents["train"]), val, is_clear, f"seed {seed}: {story}")
