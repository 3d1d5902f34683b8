#!/usr/bin/env python3
"""Name the class of each image with a trained model. Images may be of any size and mode."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from extra.data.images import SUFFIXES, is_clutter, looks_like_image
from extra.errors import DatasetError
from extra.system.command import Parser, run_command, say
from extra.system.options import check_whole
from extra.system.progress import note
from extra.trainer.tasks.classes import Prediction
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


def say_prediction(path: Path, found: list[Prediction], as_json: bool, lists_top: bool) -> None:
    if as_json:
        rows = [{"class": name, "probability": round(probability, 6)} for name, probability in found]
        print(json.dumps({"path": str(path)} | rows[0] | ({"top": rows} if lists_top else {})))
    else:
        say(path, *(column for name, probability in found for column in (name, f"{probability:.1%}")), between="\t")


def predict() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR|MODEL", help="the folder that training wrote, or a pretrained model")
    parser.add_argument("images", metavar="IMAGE|FOLDER", type=Path, nargs="+", help="folders are read recursively")
    parser.add_argument("--json", action="store_true", help='print {"path", "class", "probability"} a line')
    parser.add_argument("--top", type=int, default=1, metavar="K", help="give the K likeliest classes (default: 1)")
    flags = parser.parse_intermixed_args()
    check_whole("top", flags.top, 1)
    run, paths, failed = open_classifier(flags.run), [], False
    for given in (path.expanduser() for path in flags.images):
        paths += (found := list(images_in(given)) if given.is_dir() else [given])
        if not found:
            note(f"error: {given} holds no images. Give image files, or folders of them.")
            failed = True
    for start in range(0, len(paths), AT_A_TIME):
        read = []
        for path in paths[start : start + AT_A_TIME]:
            try:
                read.append((path, run.prepare(path)))
            except DatasetError as error:
                note(f"error: {error}")
                failed = True
        for (path, _), likeliest in zip(read, run.predict([pixels for _, pixels in read], flags.top), strict=True):
            say_prediction(path, likeliest, flags.json, flags.top > 1)
    return int(failed)


def main() -> None:
    run_command(predict)


if __name__ == "__main__":
    main()
