"""The commands that use a trained model: `predict`, `evaluate`, `generate` and `export`."""

import argparse
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from extra.cli.flags import add_data, add_loading_flags, add_text_column, load_keywords, new_parser, text_keywords
from extra.cli.main import import_script
from extra.data.dataset import Array
from extra.data.images import SUFFIXES, is_clutter, looks_like_image
from extra.data.tokenizer import Characters
from extra.errors import DatasetError, UsageError, printable
from extra.system.command import Parser, as_command, say
from extra.system.options import check_whole, option
from extra.system.progress import note
from extra.trainer.images.run import ImageRun
from extra.trainer.loading import load_run
from extra.trainer.report.reporters import reporter_for
from extra.trainer.run import Run
from extra.trainer.text.run import TextRun
from extra.trainer.transfer.pretrained import is_published, published_run
from tinyfeed.datasets import fetch_tokens, load
from tinyfeed.datasets.tables.cells import as_cell
from tinyfeed.datasets.tables.outputs import as_prediction
from tinyfeed.datasets.tables.writing import as_csv, table_path, write_table

AT_A_TIME = 1200  # images that are decoded, and then classified together


def _add_run(parser: Parser, or_published: bool = True) -> None:
    if or_published:
        parser.add_argument(
            "run", metavar="RUN_DIR|MODEL", help="the folder that training wrote, or a pretrained model"
        )
    else:
        parser.add_argument("run", metavar="RUN_DIR", help="the folder that training wrote")
    parser.add_argument(
        "--model", metavar="FILE.py:NAME", help="for a model of your own: its class, or the function that builds it"
    )


def _own_model(address: str) -> Any:
    """The file is imported, so its training must stand under `if __name__ == "__main__"`."""
    file, _, name = address.rpartition(":")
    path = Path(file).expanduser()
    if path.suffix != ".py" or not name.isidentifier():
        raise UsageError(f"--model is {address!r}. Give a Python file and a name in it, such as mine.py:build_net.")
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Give --model the file that defines the model.")
    sys.path.append(str(path.resolve().parent))  # for the files beside it that it imports
    script = import_script(path)
    if not hasattr(script, name):
        defined = [key for key, value in vars(script).items() if getattr(value, "__module__", "") == script.__name__]
        raise UsageError(f"{path} has no {name}. Give one of its own names: {', '.join(defined) or 'it has none'}.")
    return getattr(script, name)


def _open_run(flags: argparse.Namespace) -> Run:
    if flags.model:
        return load_run(flags.run, _own_model(flags.model))
    return published_run(flags.run) if is_published(flags.run) else load_run(flags.run)


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return looks_like_image(file.read(16))


def _images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link may lead back up
        return
    for path in sorted(path for path in folder.iterdir() if not is_clutter(path.name)):
        if path.is_dir():
            yield from _images_in(path, (*above, real))
        elif _is_image(path):
            yield path


def _outputs_for(run: ImageRun, given: list[Path], errors: list[str]) -> Iterator[tuple[Path, Array]]:
    """For each image that can be read, its outputs as a batch of one. What cannot be is said, and kept in `errors`."""

    def fail(error: object) -> None:
        errors.append(f"error: {error}")
        note(errors[-1])

    paths: list[Path] = []
    for path in given:
        found = list(_images_in(path)) if path.is_dir() else [path]
        if not found:
            fail(f"{path} holds no images. Give image files, or folders of them.")
        paths += found
    for start in range(0, len(paths), AT_A_TIME):
        read = []
        for path in paths[start : start + AT_A_TIME]:
            try:
                read.append((path, run.prepare(path)))
            except DatasetError as error:
                fail(error)
        outputs = (row[None] for piece in run.outputs_of([pixels for _, pixels in read]) for row in piece)
        yield from zip((path for path, _ in read), outputs, strict=True)


@as_command()
def predict() -> None:
    """Give the class, tags or numbers of each image with a trained model. Images may be of any size and mode."""
    parser = new_parser(predict)
    _add_run(parser)
    parser.add_argument("images", metavar="IMAGE|FOLDER", type=Path, nargs="+", help="folders are read recursively")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each image")
    parser.add_argument("--csv", type=Path, metavar="FILE.csv", help="write every probability or value as a table")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="give the K likeliest classes (default: 1)")
    flags = parser.parse_intermixed_args()
    check_whole("top", flags.top, 1)
    table = flags.csv and table_path(flags.csv, "--csv", "the table")
    run = _open_run(flags)
    if not isinstance(run, ImageRun):
        raise run.not_of_images()
    if flags.top > 1 and run.task != "classes":
        note(f"--top has no effect: the run gives {run.task}.")
    task = run.problem
    rows = []
    errors: list[str] = []
    for path, outputs in _outputs_for(run, [path.expanduser() for path in flags.images], errors):
        columns, fields = reporter_for(task).printed(task.predictions(outputs, flags.top)[0], flags.top)
        if table:
            rows.append([as_cell(str(path)), *map(as_prediction, task.values(outputs)[0])])
        if flags.json:
            print(json.dumps({"path": str(path)} | fields))
        elif not table:
            say(path, *columns, between="\t")
    if table:
        said = write_table(table, as_csv(["path", *map(as_cell, run.classes)], rows))
        note(" ".join([*said, f"Wrote {table}, with a row for each image."]))
    if errors:
        sys.exit(1)


def _images_for(run: ImageRun, flags: argparse.Namespace) -> Any:
    if flags.task not in (None, run.task):
        raise UsageError(f"{flags.run} has learnt {run.task}, and not {flags.task}. Leave --task out.")
    for flag in ("size", "resize"):
        if getattr(flags, flag):
            note(f"--{flag} has no effect: the images are loaded as the run's were.")
    rule = replace(run.preparation.rule, settled=True)
    as_trained: dict[str, Any] = {"task": run.task, "size": run.preparation.shape[1:], "resize": rule}
    return load(flags.data, **load_keywords(flags) | as_trained)


def _text_for(run: TextRun, flags: argparse.Namespace) -> Any:
    """Characters are numbered by the text itself, and `evaluate` turns them into the run's."""
    keywords = text_keywords(flags)
    if given := [name for name, value in load_keywords(flags).items() if value and name not in keywords]:
        note(f"{' and '.join(map(option, given))}: no effect, since the run has learnt text.")
    tokenizer = None if isinstance(run.tokenizer, Characters) else run.tokenizer
    return fetch_tokens(flags.data, tokenizer=tokenizer, **keywords)


@as_command()
def evaluate() -> None:
    """Score a trained model on labelled images: their test split, else val, else train. Labels are matched by name.

    A model of text is scored on the validation part of a text.
    """
    parser = new_parser(evaluate)
    _add_run(parser)
    add_data(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_loading_flags(parser)
    add_text_column(parser)
    flags = parser.parse_args()
    run = _open_run(flags)
    assert isinstance(run, ImageRun | TextRun)
    scores = run.evaluate(_text_for(run, flags) if isinstance(run, TextRun) else _images_for(run, flags))
    if flags.json:
        print(json.dumps(scores))
        return
    reporter = reporter_for(run.problem)
    say(reporter.in_words(scores))
    for line in reporter.lines(scores):
        say(line)


@as_command()
def generate() -> None:
    """Have a model that was trained on text continue a prompt. The text appears as it is drawn."""
    parser = new_parser(generate)
    _add_run(parser, or_published=False)
    add = parser.add_argument
    add("--prompt", default="", metavar="TEXT", help="how the text begins")
    add("--length", type=int, default=500, metavar="N", help="how many tokens to add (default: 500)")
    add("--temperature", type=float, default=1.0, metavar="T", help="lower is tamer, and 0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw only from the K likeliest tokens")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    flags = parser.parse_args()
    run = load_run(flags.run, flags.model and _own_model(flags.model))
    if not isinstance(run, TextRun):
        raise run.not_of_text()
    pieces = run.stream(flags.prompt, flags.length, flags.temperature, flags.top_k, flags.seed)
    for piece in itertools.chain([flags.prompt], pieces, ["\n"]):
        print(re.sub(r"[^\n\t]+", lambda text: printable(text[0]), piece), end="", flush=True)


@as_command()
def export() -> None:
    """Write a trained model as one ONNX file, with its normalisation, test-time views and temperature inside."""
    parser = new_parser(export)
    _add_run(parser, or_published=False)
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the file to write")
    flags = parser.parse_args()
    say(f"Wrote {_open_run(flags).export(flags.out)}")
