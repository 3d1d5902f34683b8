"""The flags that every command which reads data takes, and passes on to `load`."""

import argparse
from typing import Any


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--size", type=int, metavar="PIXELS", help="resize and crop the images to this square")
    add("--skip-unreadable", action="store_true", help="leave out images that cannot be read")


def loading_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load` that those flags stand for."""
    return {"size": flags.size, "skip_unreadable": flags.skip_unreadable}
