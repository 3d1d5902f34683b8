"""A plan as CSV, which the user can edit and give back as a label file."""

import csv
import io

from .cells import as_cell, is_number
from .source import NO_LABEL, File, Plan


def _label_cell(label: str, picture: File) -> str:
    """A number such as 007 needs no guard if it is a folder's name, since it is recovered from there."""
    return (
        label
        if label in picture.parts and is_number(label) and label[0].isdigit() and "e" not in label.lower()
        else as_cell(label)
    )


def as_manifest(plan: Plan) -> bytes:
    """A picture that is left out has no split. In a plan with doubts, one that lacks only its label keeps it."""
    text, cells = io.StringIO(), dict[tuple[str, object], str]()
    writer, grouped = csv.writer(text, lineterminator="\n"), bool(plan.groups)
    writer.writerow(["path", "split", "label", *["group"] * grouped, "reason"])
    for picture in plan.source.pictures:
        reason, label = plan.left_out.get(picture, ""), plan.labels.get(picture, "")
        split = plan.splits.get(picture, "") if not reason or (plan.doubts and reason == NO_LABEL) else ""
        if (key := (label, picture.parts[:-1])) not in cells:
            cells[key] = _label_cell(label, picture)
        group = [as_cell(plan.groups.get(picture, ""))] if grouped else []
        writer.writerow([as_cell(picture.path), split, cells[key], *group, reason])
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8
