"""The flags that every command which reads data takes, and passes on to `load`."""

import argparse
from typing import Any


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--size", type=int, metavar="PIXELS", help="resize and crop the images to this square")
    add("--skip-unreadable", action="store_true", help="leave out images that cannot be read")
    add("--labels", metavar="FILE", help="a table or a list that gives each picture's label")
    add("--label-column", metavar="NAME", help="which column holds the labels: its name, or its number from 1")
    add(
        "--class-level",
        type=int,
        metavar="N",
        help="which folders are the classes: 1 the first below the split, -1 each picture's own, 0 the top ones",
    )


def loading_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load` that those flags stand for."""
    return {name: getattr(flags, name) for name in ("size", "skip_unreadable", "labels", "label_column", "class_level")}
