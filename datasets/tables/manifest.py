"""A plan as CSV, which the user can edit and give back as a label file."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from extra.system.options import option

from ..layout.source import NO_LABEL, File, Plan
from .cells import GUARD, MANIFEST_COLUMNS, as_cell
from .numbers import is_number
from .tags import SEPARATORS
from .writing import as_csv, write_table

Suggestions = Mapping[str, tuple[str, bool]]  # an audit's, by path: each a label, and whether it is likely


def _label_cell(label: str, picture: File) -> str:
    """A number such as 007 needs no guard if it is a folder's name, since it is recovered from there."""
    return label if label in picture.parts and label.replace(".", "", 1).isdecimal() else as_cell(label)


def _title_cell(name: str) -> str:
    return GUARD + name if name.casefold() in MANIFEST_COLUMNS else as_cell(name)


def _tags_cell(tags: list[str]) -> str:
    """Tags that hold a separator are written as a list. A lone tag of several words has one after it."""
    if any(mark in tag for tag in tags for mark in f"{SEPARATORS}[]{{}}()"):
        return json.dumps(tags, ensure_ascii=False)
    return as_cell("; ".join(tags) + ";" * (len(tags) == 1 and " " in tags[0]))


def _label_cells(plan: Plan) -> tuple[list[str], Callable[[File], list[str]]]:
    """The titles of the labels' columns, and what gives a picture's cells in them."""
    known, is_listed = dict[tuple[str, object], str](), plan.source.choices.task == "tags" and not plan.is_marked

    def of_class(picture: File) -> list[str]:
        label = "" if plan.source.choices.has_columns else plan.labels.get(picture, "")
        if (key := (label, picture.parts[:-1])) not in known:
            known[key] = _label_cell(label, picture)
        return [known[key]]

    def of_tags(picture: File) -> list[str]:
        return [_tags_cell([plan.names[place] for place in np.flatnonzero(plan.targets.get(picture, ())).tolist()])]

    def of_columns(picture: File) -> list[str]:
        return [*map(str, plan.targets.get(picture, [""] * len(plan.names)))]

    if not plan.targets or is_listed:
        return ["label"], of_tags if plan.targets else of_class
    return [*map(_title_cell, plan.names)], of_columns


def as_manifest(plan: Plan, suggestions: Suggestions | None = None) -> bytes:
    """A picture that is left out has no split. In a plan with doubts, one that lacks only its label keeps it."""
    (titles, cells_of), grouped, audited = _label_cells(plan), bool(plan.groups), suggestions is not None

    def row(picture: File) -> list[str]:
        reason, (label, likely) = plan.left_out.get(picture, ""), (suggestions or {}).get(picture.path, ("", None))
        split = plan.splits.get(picture, "") if not reason or (plan.doubts and reason == NO_LABEL) else ""
        group = [as_cell(plan.groups.get(picture, ""))] if grouped else []
        is_value = plan.source.choices.task == "numbers" and is_number(label)
        found = [label if is_value else as_cell(label), {None: "", True: "yes", False: "no"}[likely]] if audited else []
        return [as_cell(picture.path), split, *cells_of(picture), *group, *found, reason]

    header = ["path", "split", *titles, *["group"] * grouped, *["suggested", "likely"] * audited, "reason"]
    return as_csv(header, map(row, plan.source.pictures))


def write_manifest(
    plan: Plan, target: Path, read: Mapping[str, Sequence[str]] | None = None, suggestions: Suggestions | None = None
) -> list[str]:
    """`read` has the paths of a loaded set, which lacks the unreadable pictures. Returns the lines to print."""
    if read is not None:
        kept = {path for paths in read.values() for path in paths}
        plan.leave_out([p for p in plan.source.pictures if p not in plan.left_out and p.path not in kept], "unreadable")
    said = write_table(target, as_manifest(plan, suggestions))
    choices = plan.source.choices
    back = [option("labels", target)]
    if choices.task:
        back.append(option("task", choices.task))
    if choices.group is False:
        back.append(option("group_column", False))
    return [*said, f"Wrote {target}, with {len(plan.source.pictures):,} pictures. {' '.join(back)} reads it back."]
