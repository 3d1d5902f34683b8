#!/usr/bin/env python3
"""Give the class, tags or numbers of each image with a trained model. Images may be of any size and mode."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from datasets.layout.cells import as_cell, as_csv
from datasets.tables import table_path, write_table
from extra.data.images import SUFFIXES, is_clutter, looks_like_image
from extra.errors import DatasetError
from extra.system.command import Parser, run_command, say
from extra.system.options import check_whole
from extra.system.progress import note
from extra.trainer.tasks.numbers import as_written
from extra.trainer.transfer.backbones import open_classifier

AT_A_TIME = 1008  # images that are decoded, and then classified together


def is_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES or not (path.is_file() and os.access(path, os.R_OK)):
        return path.suffix.lower() in SUFFIXES
    with open(path, "rb") as file:
        return looks_like_image(file.read(16))


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back up
        for path in sorted(path for path in folder.iterdir() if not is_clutter(path.name)):
            yield from images_in(path, (*above, real)) if path.is_dir() else [path] * is_image(path)


def say_prediction(path: Path, printed: tuple[list[str], dict[str, Any]], as_json: bool) -> None:
    columns, fields = printed
    if as_json:
        print(json.dumps({"path": str(path)} | fields))
    else:
        say(path, *columns, between="\t")


def predict() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR|MODEL", help="the folder that training wrote, or a pretrained model")
    parser.add_argument("images", metavar="IMAGE|FOLDER", type=Path, nargs="+", help="folders are read recursively")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each image")
    parser.add_argument("--csv", type=Path, metavar="FILE.csv", help="write every probability or value as a table")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="give the K likeliest classes (default: 1)")
    flags = parser.parse_intermixed_args()
    check_whole("top", flags.top, 1)
    table = flags.csv and table_path(flags.csv, "--csv", "the table")
    run, paths, rows, failed = open_classifier(flags.run), [], [], False
    if flags.top > 1 and run.task != "classes":
        note(f"--top has no effect: the run gives {run.task}.")
    for given in (path.expanduser() for path in flags.images):
        paths += (found := list(images_in(given)) if given.is_dir() else [given])
        if not found:
            note(f"error: {given} holds no images. Give image files, or folders of them.")
            failed = True
    task: Any = run._task
    for start in range(0, len(paths), AT_A_TIME):
        read = []
        for path in paths[start : start + AT_A_TIME]:
            try:
                read.append((path, run.prepare(path)))
            except DatasetError as error:
                note(f"error: {error}")
                failed = True
        outputs = (row[None] for piece in run._blended([pixels for _, pixels in read]) for row in piece)
        for (path, _), own in zip(read, outputs, strict=True):
            if table:
                rows.append([as_cell(str(path)), *(str(as_written(value)) for value in task.values(own)[0])])
            if flags.json or not table:
                say_prediction(path, task.printed(task.predictions(own, flags.top)[0], flags.top), flags.json)
    if table:
        said = write_table(table, as_csv(["path", *map(as_cell, run.classes)], rows))
        note(" ".join([*said, f"Wrote {table}, with a row for each image."]))
    return int(failed)


def main() -> None:
    run_command(predict)


if __name__ == "__main__":
    main()
