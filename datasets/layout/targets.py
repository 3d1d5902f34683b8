"""Gives each picture its tags or its numbers, from the tables or the folders."""

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.options import option

from ..naming import examples
from ..tables.fates import Evidence
from ..tables.numbers import read_numbers
from ..tables.outputs import may_be_predictions
from ..tables.table import Entry
from ..tables.tags import read_tags
from ..tables.targets import read_targets
from .folders import ByFolders
from .label_files import Files
from .source import File, Plan
from .statements import Statement, as_option, family_remedy


def _tables(files: Files, plan: Plan) -> list[Statement]:
    """Those that rank highest. Given ones speak for their pictures, and the source's own for other splits."""
    given = [each for each in files.given if each.labels]
    found = [each for each in files.found if each.offers_labels]
    if given:
        splits = {each.own_split for each in given}
        others = [each for each in found if each.own_split not in (None, *splits) and None not in splits]
        return given + [each for each in others if each.labels and each.fates.titles == given[0].fates.titles]
    best = max((each.rank for each in found), default=Evidence.CONTEXT)
    found = [each for each in found if each.rank == best]
    plan.doubts += filter(None, (each.label_fault for each in found))
    found = [each for each in found if each.labels and not each.label_fault]
    unsure = [each for each in found if may_be_predictions(each.table)]
    if unsure and (sure := [each.file.path for each in found if each not in unsure]):
        plan.doubt(f"{unsure[0].file} may hold predictions. Name the files that count, as in {as_option(sure)}.")
    return found


def _in_one_order(tables: list[Statement]) -> list[tuple[File, Entry]]:
    """Each table's rows, with their cells in the order of the first table's columns."""
    first = tables[0].fates
    wanted = [title.casefold() for title in first.titles]
    rows: list[tuple[File, Entry]] = []
    for each in tables:
        own = [title.casefold() for title in each.fates.titles]
        if own == wanted or not (first.marked or each.fates.marked or first.asked.task == "numbers"):
            rows += each.cells
            continue
        if sorted(own) != sorted(wanted):
            remedy = family_remedy(tables) or f"Give both the same columns, or choose by {option('label_column')}."
            raise DatasetError(
                f"{tables[0].file} has the {first.describe_labels()}, and {each.file.path} the "
                f"{each.fates.describe_labels()}. {remedy}"
            )
        order = [own.index(title) for title in wanted]
        rows += [(picture, row._replace(cells=[row.cells[place] for place in order])) for picture, row in each.cells]
    return rows


def _merge(rows: list[tuple[File, Entry]], y: Array, adds_up: bool, plan: Plan) -> None:
    """A table may give a picture a row for each of its tags. Any other rows of one picture must agree."""
    firsts: dict[File, Entry] = {}
    for (picture, row), target in zip(rows, y, strict=True):
        first, before = firsts.setdefault(picture, row), plan.targets.setdefault(picture, target)
        if first is not row and adds_up and first.origin is row.origin:
            before |= target
        elif first is not row and not np.array_equal(before, target):
            raise DatasetError(
                f"{picture} has two rows that differ, in {first.where} of {first.origin} and in {row.where} of "
                f"{row.origin}. Keep one row for each picture."
            )


def _from_tables(tables: list[Statement], plan: Plan) -> None:
    fates = max((each.fates for each in tables), key=lambda own: len(own.labels))
    rows = _in_one_order(tables)
    plan.used.update(each.file for each in tables)
    plan.label_sources += [each.describe() for each in tables]
    plan.labels = dict.fromkeys((picture for picture, _ in rows), str(fates.asked.task))
    plan.names, y = read_targets(fates, [row for _, row in rows], plan.notes.append)
    plan.is_marked = fates.marked
    _merge(rows, y, fates.asked.task == "tags" and not fates.marked, plan)


def _from_folders(folders: ByFolders, plan: Plan) -> None:
    """A folder's name is its pictures' one tag, or their number."""
    task = str(plan.source.choices.task)
    plan.has_class_folders = True
    plan.notes += folders.notes
    plan.doubts += filter(None, [folders.doubt])
    plan.labels = dict.fromkeys(folders.classes, task)
    rows = [Entry(plan.source.where, f"the path {picture.path}", [[name]]) for picture, name in folders.classes.items()]
    plan.names, y = (read_tags if task == "tags" else read_numbers)(["folder"], rows, False, plan.notes.append)
    plan.targets = dict(zip(folders.classes, y, strict=True))


def assign_targets(files: Files, folders: ByFolders, plan: Plan) -> None:
    choices = plan.source.choices
    doubts = len(plan.doubts)
    tables = [] if choices.class_level is not None and not files.given else _tables(files, plan)
    with plan.doubting():
        if tables:
            _from_tables(tables, plan)
        elif folders.are_classes and len(plan.doubts) == doubts:
            _from_folders(folders, plan)
        elif not plan.doubts:
            plan.doubt(
                f"No table in {plan.source.where} gives its pictures {choices.task}. Give a file that has a column of "
                f"their names and one of {choices.task} as {option('labels')}, or give {option('label_column')}."
            )


def note_untrained(plan: Plan) -> None:
    rows = [y for p, y in plan.targets.items() if p not in plan.left_out and plan.splits.get(p) == "train"]
    if rows and plan.source.choices.task == "tags" and not (counts := np.sum(rows, 0)).all():
        absent = (plan.names[place] for place in np.flatnonzero(counts == 0).tolist())
        plan.notes.append(f"these tags have no training images: {examples(absent, 20)}")
