"""Makes up one table of pictures, in any format and for any task, with columns that are no labels beside its own."""

import io
import json
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet

from test.support.generated import CLUTTER, RUN, as_saved, picture
from test.support.sources import shard, write

TITLES = {
    "classes": ["label", "Class", "category", "breed", "finding"],
    "tags": ["tags", "Labels", "findings"],
    "numbers": ["target", "weight", "Age"],
}
NAMES = ["dark red", "green", "café", "spot"]
NESTINGS = {
    "semicolons": lambda tags: "; ".join(tags) + ";" * bool(tags),
    "JSON": json.dumps,
    "list": str,
    "tuple": lambda tags: str(tuple(tags)),
    "set": lambda tags: str(set(tags)),
    "numpy": lambda tags: str(np.array(tags)),
    "Postgres": lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    "Label Studio": lambda tags: tags[0] if len(tags) == 1 else json.dumps({"choices": tags}),
}
# Each kind of column that is no label, with its titles and its cell for a row's number.
OTHERS = {
    "id": (["id", "record_id", "UUID", "Unnamed: 0"], lambda number: 100 + number),
    "fold": (["fold", "kfold", "Fold"], lambda number: number % 5),
    "note": (["notes", "Comment", "remarks"], lambda number: ["", "seen twice, blurred", "ok"][number % 3]),
    "caption": (["caption", "description"], lambda number: f"the photo of day {number}"),
}
GROUPS = ["group", "Patient ID", "patient", "subject_id", "scene", "lesion_id", "PatientID", "participant"]


class Made(NamedTuple):
    source: Path
    options: dict
    rows: dict  # each row's split and label, by the number that its pixels hold
    groups: set  # of rows' numbers
    is_clear: bool
    story: str


def read(data):
    """A set as `Made.rows` and `Made.groups` have it."""
    rows, groups = {}, {}
    for split, (images, labels) in data.splits.items():
        for row, (x, y) in enumerate(zip(images, labels, strict=True)):
            if data.task == "tags":
                label = sorted(name.lower() for name, has in zip(data.classes, y, strict=True) if has)
            else:
                label = data.classes[y] if data.task == "classes" else y.tolist()
            rows[int(x[0, 0, 0])] = split, label
            if data.groups:
                groups.setdefault(int(data.groups[split][row]), []).append(int(x[0, 0, 0]))
    return rows, {frozenset(own) for own in groups.values()}


def _write_label_file(folder, form, columns, rng):
    numbers = range(1, len(next(iter(columns.values()))) + 1)
    titles = rng.sample(list(columns), len(columns))
    titles.insert(rng.choice([0, 0, len(titles)]), "file_name")
    columns = columns | {"file_name": [f"p{number}.png" for number in numbers]}
    rows = [list(row) for row in zip(*map(columns.get, titles), strict=True)]
    records = [dict(zip(titles, row, strict=True)) for row in rows]
    files = {f"images/p{number}.png": picture(number) for number in numbers}
    if form == "csv":
        files["table.csv"] = as_saved(rng, titles, rows)
    elif form == "parquet beside":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
        files["table.parquet"] = content.getvalue()
    else:
        text = json.dumps(records, indent=1) if form == "json" else "\n".join(map(json.dumps, records))
        files[f"table.{form}"] = text.encode()
    write(folder, files)


def _write_rows(folder, form, columns, rng):
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    Path(folder).mkdir()
    if form == "parquet":
        images = [picture(number) for number in range(1, len(records) + 1)]
        pyarrow.parquet.write_table(pyarrow.table({"image": images} | columns), Path(folder, "rows.parquet"))
    elif form == "shard":
        samples = ({"png": picture(n), "json": json.dumps(record).encode()} for n, record in enumerate(records, 1))
        shard(
            Path(folder, "rows.tar"), [(f"{n}.{e}", part) for n, own in enumerate(samples) for e, part in own.items()]
        )
    else:
        rows = [[*record.values(), *[number] * 64] for number, record in enumerate(records, 1)]
        write(folder, {"rows.csv": as_saved(rng, [*columns, *(f"pixel{n}" for n in range(64))], rows)})


def _outputs(task, count):
    """What `predict`, `info --manifest` and a run leave beside the pictures. They are wrong about every one."""
    paths = [f"images/p{number}.png" for number in range(1, count + 1)]
    answer = {"classes": {"class": "x", "probability": 0.5}, "numbers": {"values": {"weight": 9.5}}}
    answer["tags"] = {"tags": [{"tag": "x", "probability": 0.5}]}
    return RUN | {
        "answers.csv": "path,weight\n" + "".join(f"{path},9.500000000\n" for path in paths),
        "out.jsonl": "".join(json.dumps({"path": path} | answer[task]) + "\n" for path in paths),
        "plan.csv": "path,split,label,reason\n" + "".join(f"{path},train,7,\n" for path in paths),
    }


def make(seed, folder):
    rng, story = random.Random(seed), []

    def pick(*options):
        story.append(rng.choice(options))
        return story[-1]

    task, form = pick(*TITLES), pick("csv", "csv", "jsonl", "json", "parquet beside", "parquet", "shard", "pixels")
    title = pick(*TITLES[task][: 3 if (form, task) == ("shard", "classes") else None])  # else it is any tar
    numbers = range(1, rng.randint(13, 20))
    if task == "classes":
        labels = [NAMES[number % 3] for number in numbers]
        columns = {title: labels}
    elif task == "numbers":
        labels = [[rng.randrange(4000) / 4] for _ in numbers]
        unit = pick("", "", " kg")
        columns = {title: [f"{value}{unit}" if unit else value for [value] in labels]}
    else:
        labels = [sorted(name for bit, name in enumerate(NAMES) if (number + 4) >> bit & 1) for number in numbers]
        nesting = pick("marks", *NESTINGS, *["native"] * 4 * (form not in ("csv", "pixels")))
        columns = {title: [NESTINGS.get(nesting, list)(tags) for tags in labels]}
        if nesting == "marks":
            title, columns = "tags", {name: [int(name in tags) for tags in labels] for name in NAMES}
    for kind in rng.sample(sorted(OTHERS), rng.randrange(4)):
        columns[pick(*OTHERS[kind][0])] = [OTHERS[kind][1](number) for number in numbers]
    splits = ["train"] * len(numbers)
    if split := pick("", "", "split", "Usage", "is_valid"):
        splits = ["val" if number > 9 else "train" for number in numbers]
        columns[split] = [own == "val" for own in splits] if split == "is_valid" else splits
    groups = set()
    if group := pick("", *GROUPS):
        spelling = pick("{}", "P{}")
        columns[group] = [spelling.format(number // 2) for number in numbers]
        groups = {frozenset({number // 2 * 2, number // 2 * 2 + 1} & {*numbers}) for number in numbers}
    doubt = pick("", "", "", "", "rival", "groups")
    is_clear = True
    if doubt == "rival" and task != "numbers" and title.lower().startswith("finding"):
        columns["texture"] = [["rough", "smooth"][number % 2] for number in numbers]
        is_clear = False
    elif doubt == "groups" and group not in ("", "group"):
        columns["session_id"] = [number % 3 for number in numbers]
        is_clear = False
    is_beside = form not in ("parquet", "shard", "pixels")
    (_write_label_file if is_beside else _write_rows)(folder, form, columns, rng)
    strays = sorted((CLUTTER | _outputs(task, len(numbers))).items())
    write(folder, {name: text.encode() for name, text in rng.sample(strays, rng.randrange(5))})
    rows = dict(zip(numbers, zip(splits, labels, strict=True), strict=True))
    options = {} if task == "classes" else {"task": task}
    return Made(Path(folder), options, rows, groups, is_clear, f"seed {seed}: {story}")
