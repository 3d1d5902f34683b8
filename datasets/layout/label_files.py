"""Sorts the files that are no pictures, and reads those that are tables of the pictures."""

import re
from dataclasses import dataclass, field

from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .annotations import Annotations, find_annotations
from .folders import ByFolders
from .joins import ClassList, class_list, joined
from .label_columns import Rank
from .naming import examples, splits_in, words
from .picture_index import PictureIndex
from .source import File, Plan
from .statements import LEFT_OUT, Statement
from .table import Table

_TEXT = re.compile(r"\.(csv|tsv|tab|txt|lst|list|json|jsonl|ndjson|names)(\.gz)?$|^metadata\.parquet$", re.IGNORECASE)
_BARE = re.compile(r"(^|\.)(train|trainval|val|valid|test|labels?|splits?)(_list|_labels)?$", re.IGNORECASE)
_DOCUMENT = re.compile(r"readme|^(licen[cs]e|copying|citation|changelog|requirements|notice)s?(\.|-|$)", re.IGNORECASE)
_LOGS = {"log", "logs", "history"}


@dataclass
class Files:
    """All that are no pictures and that may yet matter."""

    given: list[Statement] = field(default_factory=list)  # by the user
    found: list[Statement] = field(default_factory=list)  # among the source's files
    class_lists: dict[File, ClassList] = field(default_factory=dict)
    unmatched: list[Table] = field(default_factory=list)  # text that names none of the pictures
    unread: dict[File, DatasetError | None] = field(default_factory=dict)  # with the reason, if it was tried
    annotations: list[Annotations] = field(default_factory=list)
    has_submission: bool = False

    @property
    def statements(self) -> list[Statement]:
        return self.given + self.found


def _sort(file: File, index: PictureIndex, files: Files, plan: Plan) -> Table | None:
    """Gives the file as a table if it may be one of the pictures."""
    if "submission" in file.name.lower():
        plan.left_out[file], files.has_submission = "a sample submission", True
        plan.notes.append(f"left out {file.path}, a sample submission, whose labels are made up")
        return None
    try:
        table = Table(file, plan.source.lines, index) if _TEXT.search(file.name) or _BARE.search(file.name) else None
    except DatasetError as error:
        files.unread[file] = error
        return None
    if table is None:
        files.unread[file] = None
    elif _LOGS & set(words(file.name)) and not table.has_suffixes:
        plan.left_out[file] = "a log"
    elif names := class_list(table, len(plan.source.pictures)):
        files.class_lists[file] = names
    else:
        return table
    return None


def _add_given(statement: Statement, files: Files, plan: Plan) -> None:
    files.given.append(statement)
    plan.used.add(statement.file)
    plan.doubts += filter(None, (statement.label_fault, statement.split_fault))
    is_list = (statement.has_splits or statement.groups) and statement.named and not statement.promises_labels
    if statement.named and all(split == LEFT_OUT for split in statement.named.values()):
        plan.doubt(f"{statement.file} leaves out every picture. Write train, val or test in its split column.")
    elif not (statement.labels or is_list):
        plan.doubt(
            f"{statement.file} gives a label to none of the pictures in {plan.source.where}. "
            "Give it a column of their names or paths, and one of labels."
        )


def _add_found(statement: Statement, files: Files, plan: Plan) -> None:
    if statement.named or statement.split_fault or (statement.table.matches and statement.label_fault):
        files.found.append(statement)
    elif statement.names_left_out:
        plan.left_out[statement.file] = "about pictures that are left out"
    else:
        files.unmatched.append(statement.table)


def _check_column(files: Files, plan: Plan) -> None:
    """Some table must have the column that the user chose."""
    statements = [each for each in files.given if each.offers_labels] or files.statements
    if not (chosen := plan.source.choices.label_columns) or any(each.rank == Rank.CHOSEN for each in statements):
        return
    if not statements:
        plan.notes.append(f"no table names the pictures, so the column {chosen[0]!r} is not used")
        return
    table = max((each.table for each in statements), key=lambda table: table.width)
    places = {given: columns.place_of(given, table.header, table.width) for given in chosen}
    given = next((given for given in chosen if places[given] in (None, table.key, table.split)), chosen[0])
    if places[given] is None:
        plan.doubts.append(columns.no_such_column(given, table.header, table.width, table.file))
    else:
        choices = examples((option("label_column", table.title(place)) for place in table.others), between=" or ")
        plan.doubt(f"Column {given} of {table.file} holds the pictures or their splits. Give {choices or 'another'}.")


def _read_tables(others: list[File], files: Files, folders: ByFolders, plan: Plan) -> None:
    source, tables = plan.source, list[Table]()
    aside = set(plan.left_out).difference(source.others)
    index = PictureIndex(source.pictures, folders.splits | folders.unsure, aside)
    for file in (given := source.choices.labels):
        with plan.doubting():
            tables.append(Table(file, source.lines, index))
    files.annotations = find_annotations(others, index, plan)
    tables += filter(None, (_sort(file, index, files, plan) for file in others if file not in plan.left_out))
    with plan.doubting():
        tables = joined(tables, index, plan)
    is_voc, is_overridden = any(each.kind == "Pascal VOC" for each in files.annotations), False
    for table in tables:
        if table.file in given:
            with plan.doubting():
                _add_given(statement := Statement(table, index, folders, plan, given=True), files, plan)
                is_overridden |= statement.is_complete and bool(statement.labels)
        elif is_overridden or (
            table.file in plan.used and table.width == 2 and not splits_in(table.file.name)
        ):  # it only gives keys
            plan.used.add(table.file)
        elif not table.names_pictures:
            files.unmatched.append(table)
        else:
            table.others = [] if is_voc and "ImageSets" in table.file.parts else table.others  # 1 or -1 for a class
            with plan.doubting():
                _add_found(Statement(table, index, folders, plan, given=False), files, plan)


def read_files(folders: ByFolders, plan: Plan) -> Files:
    files, given = Files(), plan.source.choices.labels
    others = [file for file in plan.source.others if file not in given]
    plan.leave_out([file for file in others if _DOCUMENT.search(file.name)], "a document")
    if (others := [file for file in others if file not in plan.left_out]) or given:
        _read_tables(others, files, folders, plan)
    _check_column(files, plan)
    return files
