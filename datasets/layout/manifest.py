"""A plan as CSV, which the user can edit and give back as a label file."""

import json
from collections.abc import Callable, Mapping

import numpy as np

from .cells import as_cell, as_csv, is_number
from .source import NO_LABEL, File, Plan
from .tag_cells import SEPARATORS


def _label_cell(label: str, picture: File) -> str:
    """A number such as 007 needs no guard if it is a folder's name, since it is recovered from there."""
    return (
        label
        if label in picture.parts and is_number(label) and label[0].isdigit() and "e" not in label.lower()
        else as_cell(label)
    )


def _tags_cell(tags: list[str]) -> str:
    """Tags that hold a separator are written as a list. A lone tag of several words has one after it."""
    if any(mark in tag for tag in tags for mark in f"{SEPARATORS}[]"):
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
    return [*map(as_cell, plan.names)], of_columns


def as_manifest(plan: Plan, suggestions: Mapping[str, tuple[str, bool]] | None = None) -> bytes:
    """A picture that is left out has no split. In a plan with doubts, one that lacks only its label keeps it.

    `suggestions` are an audit's, by path: each a label, and whether it is likely.
    """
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
