"""Gives each picture its tags or its numbers, from the tables or the folders."""

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.options import option

from .folders import ByFolders
from .label_columns import Rank
from .label_files import Files
from .naming import examples
from .source import File, Plan
from .statements import Statement, family_remedy
from .tag_cells import Row
from .target_columns import TargetColumns


def _tables(files: Files, plan: Plan) -> list[Statement]:
    """Those that rank highest. Given ones speak for their pictures, and the source's own for other splits."""
    given, found = [each for each in files.given if each.labels], [each for each in files.found if each.offers_labels]
    if given:
        splits = {each.own_split for each in given}
        others = [each for each in found if each.own_split not in (None, *splits) and None not in splits]
        return given + [each for each in others if each.labels and each.targets.names == given[0].targets.names]
    best = max((each.rank for each in found), default=Rank.CONTEXT)
    found = [each for each in found if each.rank == best]
    plan.doubts += filter(None, (each.label_fault for each in found))
    return [each for each in found if each.labels and not each.label_fault]


def _in_one_order(tables: list[Statement]) -> list[tuple[File, Row]]:
    """Each table's rows, with their cells in the order of the first table's columns."""
    first, rows = tables[0].targets, list[tuple[File, Row]]()
    for each in tables:
        own, order = [name.casefold() for name in each.targets.names], None
        if first.marked or each.targets.marked or first.task == "numbers":
            if sorted(own) != sorted(wanted := [name.casefold() for name in first.names]):
                raise DatasetError(
                    f"{tables[0].file} has the {first.describe()}, and {each.file.path} the {each.targets.describe()}. "
                    + (family_remedy(tables) or f"Give both the same columns, or choose by {option('label_column')}.")
                )
            order = [own.index(name) for name in wanted]
        rows += [(p, row._replace(cells=[row.cells[at] for at in order]) if order else row) for p, row in each.cells]
    return rows


def _merge(rows: list[tuple[File, Row]], y: Array, adds_up: bool, plan: Plan) -> None:
    """A table may give a picture a row for each of its tags. Any other rows of one picture must agree."""
    firsts: dict[File, Row] = {}
    for (picture, row), target in zip(rows, y, strict=True):
        first, before = firsts.setdefault(picture, row), plan.targets.setdefault(picture, target)
        if first is not row and adds_up and first.origin is row.origin:
            before |= target
        elif first is not row and not np.array_equal(before, target):
            raise DatasetError(
                f"{picture} has two rows that differ, in {first.where} of {first.origin} and in {row.where} of "
                f"{row.origin}. Keep one row for each picture."
            )


def assign_targets(files: Files, folders: ByFolders, plan: Plan) -> None:
    """With no table, a folder's name is its pictures' one tag, or their number."""
    task, doubts = plan.source.choices.task or "", len(plan.doubts)
    tables = [] if plan.source.choices.class_level is not None and not files.given else _tables(files, plan)
    with plan.doubting():
        if tables:
            chosen = max((each.targets for each in tables), key=lambda own: len(own.names))
            chosen, rows = tables[0].targets if chosen.marked or task == "numbers" else chosen, _in_one_order(tables)
            plan.used.update(each.file for each in tables)
            plan.label_sources += [each.describe() for each in tables]
        elif folders.are_classes and len(plan.doubts) == doubts:
            chosen, plan.has_class_folders = TargetColumns(task, [0], ["folder"]), True
            where = plan.source.where
            rows = [(p, Row(where, f"the path {p.path}", [[name]])) for p, name in folders.classes.items()]
            plan.notes += folders.notes
            plan.doubts += filter(None, [folders.doubt])
        else:
            if not plan.doubts:
                plan.doubt(
                    f"No table in {plan.source.where} gives its pictures {task}. Give a file that has a column of "
                    f"their names and one of {task} as {option('labels')}, or give {option('label_column')}."
                )
            return
        plan.labels = dict.fromkeys((picture for picture, _ in rows), task)
        by_semicolons = any(each.table.separator == ";" for each in tables)
        plan.names, y = chosen.read([row for _, row in rows], plan.notes.append, by_semicolons)
        plan.is_marked = chosen.marked
        _merge(rows, y, task == "tags" and not chosen.marked, plan)


def note_untrained(plan: Plan) -> None:
    rows = [y for p, y in plan.targets.items() if p not in plan.left_out and plan.splits.get(p) == "train"]
    if rows and plan.source.choices.task == "tags" and not (counts := np.sum(rows, 0)).all():
        absent = (plan.names[place] for place in np.flatnonzero(counts == 0).tolist())
        plan.notes.append(f"these tags have no training images: {examples(absent, 20)}")
