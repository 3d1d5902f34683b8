"""Sorts the files that are no pictures, and reads those that are tables of the pictures."""

import contextlib
import re
from dataclasses import dataclass, field

from extra.errors import DatasetError

from ..naming import both_ways, other_words, splits_in, words
from ..tables.fates import unmet_option
from ..tables.outputs import PREDICTIONS, own_output
from .annotations import Annotations, find_annotations
from .folders import ByFolders
from .joins import ClassList, class_list, joined
from .picture_index import PictureIndex
from .picture_tables import PictureTable
from .source import File, Plan
from .statements import LEFT_OUT, Statement

_TEXT = re.compile(r"\.(csv|tsv|tab|txt|lst|list|json|jsonl|ndjson|names|parquet)(\.gz)?$", re.IGNORECASE)
_BARE = re.compile(r"(^|\.)(train|trainval|val|valid|test|labels?|splits?)(_list|_labels)?$", re.IGNORECASE)
_DOCUMENT = re.compile(r"readme|^(licen[cs]e|copying|citation|changelog|requirements|notice)s?(\.|-|$)", re.IGNORECASE)
_LOGS = {"log", "logs", "history"}
_PREDICTED = re.compile("predictions?|predicted|preds?")


@dataclass
class Files:
    """All that are no pictures and that may yet matter."""

    given: list[Statement] = field(default_factory=list)  # by the user
    found: list[Statement] = field(default_factory=list)  # among the source's files
    overridden: list[Statement] = field(default_factory=list)  # of which only the groups count
    class_lists: dict[File, ClassList] = field(default_factory=dict)
    unmatched: list[PictureTable] = field(default_factory=list)  # text that names none of the pictures
    unread: dict[File, DatasetError | None] = field(default_factory=dict)  # with the reason, if it was tried
    outputs: list[File] = field(default_factory=list)  # of our own commands
    annotations: list[Annotations] = field(default_factory=list)
    has_submission: bool = False

    @property
    def statements(self) -> list[Statement]:
        return self.given + self.found


def _sort(file: File, index: PictureIndex, files: Files, plan: Plan) -> PictureTable | None:
    """Gives the file as a table if it may be one of the pictures."""
    if "submission" in file.name.lower():
        files.has_submission = True
        plan.left_out[file] = "a sample submission"
        plan.notes.append(f"left out {file.path}, a sample submission, whose labels are made up")
        return None
    if not (_TEXT.search(file.name) or _BARE.search(file.name)):
        files.unread[file] = None
        return None
    try:
        table = PictureTable(file, plan.source, index)
    except DatasetError as error:
        files.unread[file] = error
        return None
    own = set(words(file.name))
    is_named_so = _PREDICTED.fullmatch("".join(other_words(file.name.partition(".")[0])))
    if kind := own_output(table, plan.source.choices.task) or (is_named_so and PREDICTIONS):
        files.outputs.append(file)
        plan.left_out[file] = kind
        plan.notes.append(f"left out {file.path}, {kind}; {both_ways('labels', file.path)} takes it")
    elif own & _LOGS and not table.has_suffixes:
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


def _check_options(files: Files, plan: Plan) -> None:
    choices = plan.source.choices
    statements = files.statements + files.overridden
    if choices.group and not statements:
        plan.doubt(f"No table in {plan.source.where} names its pictures. Add one with the column {choices.group!r}.")
    elif choices.columns and not statements:
        plan.notes.append(f"no table names the pictures, so the column {choices.columns[0]!r} is not used")
    elif choices.columns or choices.group:
        labelling = [each for each in files.given if each.offers_labels] or statements
        fates = [each.fates for each in statements if each in labelling or each.groups]
        plan.doubts += filter(None, [unmet_option(fates)])


def _read_tables(others: list[File], files: Files, folders: ByFolders, plan: Plan) -> None:
    source = plan.source
    given = source.choices.labels
    aside = set(plan.left_out).difference(source.others)
    index = PictureIndex(source.pictures, folders.splits | folders.unsure, aside)
    tables = []
    for file in given:
        with plan.doubting():
            tables.append(PictureTable(file, source, index))
    files.annotations = find_annotations(others, index, plan)
    tables += filter(None, (_sort(file, index, files, plan) for file in others if file not in plan.left_out))
    with plan.doubting():
        tables = joined(tables, index, plan)
    is_voc = any(each.kind == "Pascal VOC" for each in files.annotations)
    for table in tables:
        only_gives_keys = table.file in plan.used and table.width == 2 and not splits_in(table.file.name)
        if table.file in given:
            with plan.doubting():
                _add_given(Statement(table, index, folders, plan, given=True), files, plan)
        elif any(each.is_complete and each.labels for each in files.given):
            plan.left_out[table.file] = "a label file that is given speaks for the whole set"
            if table.matches and not any(each.groups for each in files.given):
                with contextlib.suppress(DatasetError):
                    files.overridden.append(Statement(table, index, folders, plan, given=False))
        elif not table.names_pictures and not only_gives_keys:
            files.unmatched.append(table)
        elif not only_gives_keys:
            if is_voc and "ImageSets" in table.file.parts:  # 1 or -1 for a class
                table.ignored = range(table.width)
            with plan.doubting():
                _add_found(Statement(table, index, folders, plan, given=False), files, plan)


def read_files(folders: ByFolders, plan: Plan) -> Files:
    files = Files()
    given = plan.source.choices.labels
    others = [file for file in plan.source.others if file not in given]
    plan.leave_out([file for file in others if _DOCUMENT.search(file.name)], "a document")
    others = [file for file in others if file not in plan.left_out]
    if others or given:
        _read_tables(others, files, folders, plan)
    _check_options(files, plan)
    return files
