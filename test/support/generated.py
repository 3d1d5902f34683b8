"""Makes up sources: it picks rows, labels and splits, lays them out in a mix of styles, and adds clutter."""

import csv
import functools
import io
import json
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from test.support.sources import png, write

CLASSES = [
    ["cat", "dog", "ox", "yak"],
    ["golden retriever", "pug", "café crème", "shih tzu"],
    ["n01", "n02", "n03"],
    ["0", "1", "2", "10"],
    ["001.Tern", "002.Wren", "003.Gull"],
    ["mask", "no_mask"],
    ["thumb", "index", "middle"],
    ["bus", "bullet_train", "test_tube"],
]
SPLIT_NAMES = {"train": ["train", "Train", "training"], "val": ["val", "valid", "validation"], "test": ["test", "TEST"]}
CLUTTER = {
    "README.md": "# A set\nIt has train and test pictures, with labels.\n",
    "LICENSE": "CC0\n",
    "notes.txt": "Taken in 2021, by two people.\nSee the paper.\n",
    "train.py": "print('train')\n",
    "training_log.txt": "epoch 1 loss 0.5\nepoch 2 loss 0.4\n",
    "config.json": '{"size": 224, "name": "toy"}',
    ".DS_Store": "\0",
    "paper.pdf": "%PDF-1.4\0\1",
}
RUN = {
    "runs/quick-1/metrics.jsonl": '{"step": 1, "epoch": 0, "loss": 2.5}\n{"step": 2, "epoch": 0, "loss": 2.25}\n',
    "runs/quick-1/result.json": '{\n  "format": 4,\n  "dataset": "set"\n}\n',
    "runs/quick-1/report.html": '<!doctype html>\n<body class="tinyfeed"><p>It read 9 a second.</p>\n',
}


class Row(NamedTuple):
    number: int  # which its pixels hold
    split: str
    label: str
    path: str = ""


class Made(NamedTuple):
    source: Path
    rows: list[Row]
    is_clear: bool  # whether a person would have no doubt about it
    story: str


@functools.cache
def picture(number):
    return png(np.full((1, 2, 2), number, np.uint8))


def rows_in(data):
    return sorted(
        Row(int(x[0, 0, 0]), split, data.classes[y], path)
        for split, (images, labels) in data.splits.items()
        for x, y, path in zip(images, labels, data.paths[split], strict=True)
    )


def as_saved(rng, header, rows):
    """A table as some program saves it."""
    mark, text = rng.choice(",,;\t|"), io.StringIO()
    writer = csv.writer(text, delimiter=mark, quoting=rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL]))
    header = [rng.choice([str, str.upper, str.title])(name) for name in header]
    writer.writerows([["Export of the set"]] * (rng.random() < 0.1) + [header] + rows + [[]] * rng.randrange(2))
    content = text.getvalue().replace("\r\n", rng.choice(["\n", "\r\n"]))
    return content.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]))


class _Maker:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        names = rng.choice(CLASSES)
        self.classes = rng.sample(names, rng.randint(2, len(names)))
        self.splits = rng.choice([["train"], ["train", "test"], ["train", "val"], ["train", "val", "test"]])
        self.names = {split: rng.choice(SPLIT_NAMES[split]) for split in self.splits}
        rows = [(s, c) for s in self.splits for c in self.classes for _ in range(rng.randint(1 + (s == "train"), 3))]
        rng.shuffle(rows)
        self.rows = [Row(number, *row) for number, row in enumerate(rows, 1)]
        self.files, self.story, self.is_clear = {}, [], True

    def pick(self, *options):
        self.story.append(chosen := self.rng.choice(options))
        return chosen

    def place(self, labels, splits):
        """Where each picture lies."""
        naming = self.pick("numbers", "padded", "words", "alike")
        top, counts = self.pick("", "images/", "data/"), {}
        order = self.pick(1, 1, -1) if labels == splits == "folders" else 1
        for at, row in enumerate(self.rows):
            in_class = labels == "folders" or (labels == "mixed" and row.split == "train")
            folders = [self.names[row.split]] * (splits == "folders") + [row.label] * in_class
            folder = top + "".join(f"{name}/" for name in folders[::order])
            count = counts[folder] = counts.get(folder, -1) + 1
            stem = {"numbers": row.number, "padded": f"{row.number:04}", "words": f"img_{row.number}x", "alike": count}
            self.rows[at] = row._replace(path=f"{folder}{stem[naming]}.png")
            self.files[self.rows[at].path] = picture(row.number)
        self.top, self.is_unique = top, naming != "alike" or len(counts) == 1

    def namer(self):
        """How a table names a picture."""
        way = self.pick("whole", "inside", "windows", *["name", "stem"] * self.is_unique)
        return {
            "whole": lambda row: row.path,
            "inside": lambda row: row.path.removeprefix(self.top).removesuffix(".png"),
            "windows": lambda row: ".\\" + row.path.replace("/", "\\"),
            "name": lambda row: Path(row.path).name,
            "stem": lambda row: Path(row.path).stem,
        }[way]

    def tables(self, tables):
        """Writes tables of one form, each given as its name, its header and its rows."""
        form, folder = self.pick("csv", "csv", "spaces", "aligned", "jsonl", "json"), self.pick("", "", "meta/")
        other = (
            self.pick("", "", "fold", "notes", "record_id", "patient_id") if form in ("csv", "jsonl", "json") else ""
        )
        for name, header, rows in tables:
            if other and len(header) > 1:
                header = [*header, other]
                rows = [[*row, n + 500 if other == "record_id" else f"x{n % 3}"] for n, row in enumerate(rows)]
            records = [dict(zip(header, row, strict=True)) for row in rows]
            if len(header) == 1 or form in ("spaces", "aligned"):
                between = "   " if form == "aligned" else " "
                suffix, content = "txt", "".join(between.join(map(str, row)) + "\n" for row in rows)
            elif form == "csv":
                suffix, content = "csv", as_saved(self.rng, header, rows)
            elif form == "jsonl":
                suffix, content = "jsonl", "".join(json.dumps(record) + "\n" for record in records)
            else:
                suffix, content = "json", json.dumps(records, indent=self.rng.choice([None, 1]))
            self.files[f"{folder}{name}.{suffix}"] = content

    def joined(self, labels, splits):
        ids = dict(zip(self.rows, self.rng.sample(range(1, len(self.rows) + 1), len(self.rows)), strict=True))
        tables = [("images", ["image_id", "path"], [[ids[row], row.path] for row in self.rows])]
        if labels != "folders" or self.rng.random() < 0.5:
            tables.append(("image_class_labels", ["image_id", "label"], [[ids[r], r.label] for r in self.rows]))
        if splits != "folders" and self.splits == ["train", "test"]:
            flags = [[ids[row], int(row.split == "train")] for row in self.rows]
            tables.append(("train_test_split", ["image_id", "is_train"], flags))
        elif splits != "folders" and len(self.splits) > 1:
            tables.append(("splits", ["image_id", "split"], [[ids[row], row.split] for row in self.rows]))
        self.tables(tables)

    def describe(self, labels, splits):
        name, rows = self.namer(), [row for row in self.rows if labels != "mixed" or row.split != "train"]
        header = [self.pick("file_name", "image", "path", "id"), self.pick("label", "class", "breed")]
        lists = {self.names[split]: [row for row in rows if row.split == split] for split in self.splits}
        lists = {split: listed for split, listed in lists.items() if listed}
        agrees = labels == "folders" and self.rng.random() < 0.4  # a table that repeats what the folders say
        if splits == "column" and (labels != "folders" or agrees):
            self.tables([("all", [*header, "split"], [[name(r), r.label, self.names[r.split]] for r in rows])])
        elif splits == "column":
            self.tables([("splits", [header[0], "split"], [[name(r), r.split] for r in rows])])
        elif (labels != "folders" or agrees) and splits != "none" and self.rng.random() < 0.6:
            self.tables([(s, header, [[name(r), r.label] for r in listed]) for s, listed in lists.items()])
        else:
            if labels != "folders" or agrees:
                self.tables([("labels", header, [[name(r), r.label] for r in rows])])
            if splits == "lists":
                self.tables([(s, header[:1], [[name(r)] for r in listed]) for s, listed in lists.items()])

    def add_clutter(self, splits):
        rng = self.rng
        self.files |= dict(rng.sample(sorted((CLUTTER | RUN).items()), rng.randrange(4)))
        kind = self.pick("", "", "masks", "suffix", "thumbnails", "sizes", "captions", "unlabelled")
        for row in self.rows:
            inside, stem = row.path.removeprefix(self.top), row.path.removesuffix(".png")
            if kind in ("masks", "thumbnails") and self.top == "images/":
                self.files[f"{kind}/{inside}"] = picture(200 + row.number % 50)
            self.files |= {f"{stem}_mask.png": picture(255)} if kind == "suffix" else {}
            self.files |= {f"{stem}.txt": f"a photo, the {row.number}th of the set"} if kind == "captions" else {}
        if kind == "sizes":
            self.files["sizes.csv"] = "file,width,height\n" + "".join(f"{row.path},2,2\n" for row in self.rows)
        is_on_top = self.rows[0].path.startswith(self.top + self.names[self.rows[0].split] + "/")
        if kind == "unlabelled" and splits == "folders" and "test" not in self.splits and is_on_top:
            self.files |= {f"{self.top}test/u{n}.png": picture(240 + n) for n in range(3)}
            self.files["sample_submission.csv"] = f"id,label\nu0,{self.classes[0]}\nu1,{self.classes[0]}\n"

    def add_doubt(self, labels, splits):
        """Makes it a source that cannot be read rightly without being told how."""
        kind, first = self.pick("other labels", "other splits", "hidden splits", "boxes"), self.rows[0]
        other = next(name for name in self.classes if name != first.label)
        if kind == "other labels":
            rows = [row._replace(label=other) if row is first else row for row in self.rows]
            self.files["labels_v2.csv"] = "path,label\n" + "".join(f"{row.path},{row.label}\n" for row in rows)
        elif kind == "other splits" and splits in ("lists", "column"):
            self.files["test2.txt"] = "".join(f"{row.path}\n" for row in self.rows if row.split == "train")
        elif kind == "hidden splits" and splits == "none":
            self.files["train_test_split.mat"] = "MATLAB 5.0\0"
            self.rows[0] = first._replace(split="test")
        elif kind == "boxes" and labels == "folders":
            self.files |= {row.path[:-3] + "txt": "0 0.5 0.5 0.1 0.1\n1 0.2 0.2 0.1 0.1\n" for row in self.rows}
        else:
            return
        self.is_clear = False


def make(seed, folder):
    maker = _Maker(seed)
    splits = maker.pick("folders", "folders", "lists", "column") if len(maker.splits) > 1 else "none"
    labels = maker.pick("folders", "table", *["mixed"] * (splits == "folders"))
    maker.place(labels, splits)
    maker.joined(labels, splits) if maker.pick(0, 0, 0, 1) and labels != "mixed" else maker.describe(labels, splits)
    maker.add_clutter(splits)
    if maker.rng.random() < 0.15:
        maker.add_doubt(labels, splits)
    wrapper = maker.pick("", "", "my set/")
    files = {wrapper + path: body if isinstance(body, bytes) else body.encode() for path, body in maker.files.items()}
    source = write(folder, files)
    if maker.pick("folder", "folder", "folder", "zip") == "zip":
        source = Path(shutil.make_archive(source, "zip", source))
    rows = sorted(row._replace(path=wrapper + row.path) for row in maker.rows)
    return Made(source, rows, maker.is_clear, f"seed {seed}: {maker.story}")
