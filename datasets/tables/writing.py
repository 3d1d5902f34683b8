"""Writes the tables that people open in a spreadsheet: manifests and predictions."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from extra.errors import UsageError
from extra.system.files import can_write, write_output, writing_output


def as_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(itertools.chain([header], rows))
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8


def table_path(given: Path, flag: str, what: str) -> Path:
    """Finds a mistake before the work that fills the table."""
    if (target := given.expanduser()).suffix.lower() != ".csv" or target.is_dir() or not can_write(target.parent):
        raise UsageError(
            f"{target} cannot be {what}. Give {flag} a file name that ends in .csv, in a folder that can be written."
        )
    return target


def write_table(target: Path, content: bytes) -> list[str]:
    """An earlier file may hold the user's edits, so it is kept under another name. Returns a line that says so."""
    said = []
    with writing_output(target):
        if target.exists() and (earlier := target.read_bytes()) != content and earlier:
            kept = next(path for n in itertools.count(1) if not (path := Path(f"{target}.{n}.bak")).exists())
            write_output(kept, earlier)
            said.append(f"The earlier {target} is now {kept}.")
        write_output(target, content)
    return said
