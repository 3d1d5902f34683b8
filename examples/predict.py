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
from extra.system.command import Parser, run_command
from extra.system.progress import note
from extra.trainer import load_run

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


def main() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR", help="the folder that training wrote")
    parser.add_argument("images", metavar="IMAGE|FOLDER", type=Path, nargs="+", help="folders are read recursively")
    parser.add_argument("--json", action="store_true", help='print {"path", "class", "probability"} a line')
    flags = parser.parse_intermixed_args()
    run, paths, failed = load_run(flags.run), [], False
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
        for (path, _), [(name, probability)] in zip(read, run.predict([pixels for _, pixels in read]), strict=True):
            row = {"path": str(path), "class": name, "probability": round(probability, 6)}
            print(json.dumps(row) if flags.json else f"{path}\t{name}\t{probability:.1%}")
    return int(failed)


if __name__ == "__main__":
    run_command(main)
