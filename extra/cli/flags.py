"""The flags that several commands share: the data, and how it is loaded."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from extra.data.dataset import TASKS
from extra.data.images import RESIZES
from extra.errors import UsageError
from extra.system.command import Parser
from extra.system.files import can_write
from tinyfeed.datasets.options import LoadKeywords

_DATA = "a set's name, or your own file or folder"


def new_parser(about: str | Callable[[], object] | None) -> Parser:
    """`about` is the description, or the command's function, whose docstring is that."""
    text = about.__doc__ if callable(about) else about
    description = text and text.replace("\n    ", "\n") if callable(about) else text
    return Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_data(parser: Parser, default: str | None = None) -> None:
    """With no default, it is an argument and no flag."""
    if default is None:
        parser.add_argument("data", metavar="DATA", help=_DATA)
    else:
        parser.add_argument("--data", default=default, metavar="NAME|PATH", help=f"{_DATA} (default: {default})")


def add_loading_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--size", type=int, metavar="PIXELS", help="resize the images to this square")
    add("--resize", choices=RESIZES, help="how a picture is made square (default: crop; squash for tags and numbers)")
    add("--task", choices=TASKS, help="what the labels are (default: classes)")
    add("--skip-unreadable", action="store_true", help="leave out images that cannot be read")
    add("--labels", action="append", metavar="FILE", help="a table of the pictures' labels or splits; may be repeated")
    add(
        "--label-column",
        action="append",
        metavar="NAME",
        help="which column holds the labels: its name, or its number from 1; may be repeated for tags and numbers",
    )
    add(
        "--class-level",
        type=int,
        metavar="N",
        help="which folders are the classes: 1 the first below the split, -1 each picture's own, 0 the top ones",
    )
    groups = parser.add_mutually_exclusive_group()
    about = "which column holds the patients, scenes or the like, whose pictures stay on one side of a hold-out"
    groups.add_argument("--group-column", metavar="NAME", help=about)
    groups.add_argument(
        "--no-group-column", dest="group_column", action="store_const", const=False, help="take no groups"
    )
    add_source_flags(parser)


def add_source_flags(parser: Parser) -> None:
    """Those for pictures and for text alike."""
    add = parser.add_argument
    add("--config", metavar="NAME", help="which subset of a repository on the hub, or of a folder with its card")
    add("--encoding", metavar="NAME", help="that of the tables or the text, such as cp1251 (default: it is detected)")


def load_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Those of `load` that the flags stand for."""
    return {name: value for name, value in vars(flags).items() if name in LoadKeywords.__annotations__}


def add_text_column(parser: Parser) -> None:
    parser.add_argument("--text-column", metavar="NAME", help="which column of a table holds the text (default: text)")


def text_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Those of `fetch_tokens` that say how the source is read."""
    return {name: getattr(flags, name) for name in ("text_column", "config", "encoding")}


def page_path(given: Path) -> Path:
    """For --out. It finds a mistake before the work that fills the page."""
    out = given.expanduser()
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir() or not can_write(out.parent):
        raise UsageError(
            f"{out} cannot be the page. Give --out a name that ends in .html, in a folder that can be written."
        )
    return out
