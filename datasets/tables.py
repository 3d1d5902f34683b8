"""Writes the tables that people open in a spreadsheet: manifests and predictions."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from extra.errors import UsageError
from extra.system.files import can_write, write_output, writing_output
from extra.system.options import option

if TYPE_CHECKING:
    from .layout.source import Plan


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


def write_manifest(
    plan: "Plan",
    target: Path,
    read: Mapping[str, Sequence[str]] | None = None,
    suggestions: Mapping[str, tuple[str, bool]] | None = None,
) -> list[str]:
    """`read` has the paths of a loaded set, which lacks the unreadable pictures. Returns the lines to print."""
    from .layout.manifest import as_manifest

    if read is not None:
        kept = {path for paths in read.values() for path in paths}
        plan.leave_out([p for p in plan.source.pictures if p not in plan.left_out and p.path not in kept], "unreadable")
    said, task = write_table(target, as_manifest(plan, suggestions)), plan.source.choices.task
    back = option("labels", target) + f" {option('task', task)}" * bool(task)
    return [*said, f"Wrote {target}, with {len(plan.source.pictures):,} pictures. {back} reads it back."]
