"""Sorts the files that are no pictures, and reads those that are tables of the pictures."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .annotations import Annotations, find_annotations
from .cells import VALUE, is_number
from .folders import ByFolders
from .naming import examples, splits_in, words
from .picture_index import Numbers, PictureIndex, key_of
from .source import File, Plan
from .statements import Rank, Statement
from .table import Table, at

_TEXT = re.compile(r"\.(csv|tsv|tab|txt|lst|list|json|jsonl|ndjson|names)(\.gz)?$|^metadata\.parquet$", re.IGNORECASE)
_DOCUMENTS = {"readme", "license", "licence", "copying", "citation", "changelog", "requirements", "notice"}
_RECORDS = {"log", "logs", "history"}
_WORDY = re.compile("|".join(_DOCUMENTS | _RECORDS), re.IGNORECASE)
_CLASS_LISTS = {"classes", "classnames", "names", "categories", "synset", "synsets", "mapping", "map", "ind", "wnids"}
SAYS_LABELS = re.compile("label|annot|truth|solution|answer|target|^gt|^classes", re.IGNORECASE)


@dataclass
class Files:
    """All that are no pictures and that may yet matter."""

    given: list[Statement] = field(default_factory=list)
    found: list[Statement] = field(default_factory=list)
    class_lists: dict[File, dict[str, str] | list[str]] = field(default_factory=dict)  # by number, or in order
    unmatched: list[Table] = field(default_factory=list)  # text that names none of the pictures
    unread: dict[File, DatasetError | None] = field(default_factory=dict)  # with the reason, if it was tried
    annotations: list[Annotations] = field(default_factory=list)
    has_submission: bool = False


def _numbered_names(rows: list[list[Any]]) -> dict[str, str] | None:
    """From rows that each have a number and another name, in either order."""
    for pairs in ([(row[0], row[1:]) for row in rows], [(row[-1], row[:-1]) for row in rows]):
        names = {key_of(str(number)): " ".join(map(str, name)) for number, name in pairs}
        if len(set(names.values())) == len(rows) and all(map(str.isdecimal, names)):
            return names if all(name and not is_number(name) for name in names.values()) else None
    return None


def _class_list(table: Table, pictures: int) -> dict[str, str] | list[str] | None:
    """`0 cat` may name a class, though there is a picture 0.png."""
    own, rows = set(words(table.file.name)), table.all_rows
    is_named = bool(own & _CLASS_LISTS) or {"class", "name"} <= own or {"labelmap", "idx"} & own
    if table.has_suffixes or splits_in(table.file.name) or not rows or not (is_named or own & {"label", "labels"}):
        return None
    if names := _numbered_names(rows):
        is_titled = not table.header or {"name", "classname", "labelname", VALUE} & set(table.names)
        is_short = 2 * len(rows) <= pictures and min(map(int, names)) <= 1
        return names if is_named or (is_titled and is_short) else None
    listed = [" ".join(map(str, row)) for row in [table.header, *rows] if row]
    if len(set(listed)) < len(listed) or (table.matches and table.width > 1):
        return None
    return listed if is_named or not (table.names_pictures or re.search(r"\d", "".join(listed))) else None


def _key_column(table: Table) -> int | None:
    """The column in which a table gives each picture a number, or another key, that other tables may use."""
    for place in range(table.width):
        named = table.names[place].endswith(("id", "index", "idx", "no", "number", "key"))
        if place != table.key and (named or (place == 0 and (table.width == 2 or not table.header))):
            values = table.column(place)
            if all(values) and len(set(values)) == len(values):
                return place
    return None


def _joined(tables: list[Table], index: PictureIndex, plan: Plan) -> tuple[list[Table], set[File]]:
    """Reads again, by another table's keys, those that use them. Also returns the files that gave keys."""
    result, keyed = {table.file: table for table in tables}, set[File]()
    for keys in sorted(tables, key=lambda table: not table.has_suffixes):
        others = [
            t for t in tables if t is not keys and not t.has_suffixes and t.file not in keyed and t is result[t.file]
        ]
        if not (others and keys.matches and keys is result[keys.file]) or (place := _key_column(keys)) is None:
            continue
        pictures = {}
        for _, cells in keys.rows():
            if len(found := index.find(cells[keys.key], keys.file.parts[:-1])) == 1:
                pictures[key_of(at(cells, place))] = found[0]
        for direct in others:
            table = Table(direct.file, plan.source.lines, Numbers(pictures))
            known = sum(at(cells, table.key) in table.finder for cells in table.all_rows)
            if table.header and keys.header:
                is_meant = table.names[table.key] == keys.names[place] or not direct.matches
            else:
                is_meant = not direct.matches or (place == 0 and keys.width == 2 and not splits_in(keys.file.name))
            repeats = table.width == 1 and len({*table.column(0)}) < len(table.preview)  # labels, by line
            is_glossary = (
                len(table.all_rows) < len(pictures)
                and not splits_in(table.file.name)
                and _numbered_names(table.all_rows)
            )
            if table.matches and is_meant and 2 * known >= len(table.all_rows) and not (repeats or is_glossary):
                result[direct.file] = table
                keyed.add(keys.file)
                keys.others = [other for other in keys.others if other != place]
    return list(result.values()), keyed


def _is_about_a_picture(file: File, index: PictureIndex) -> bool:
    stem = file.name.rpartition(".")[0] or file.name
    return stem in index and not (stem.isalpha() and (splits_in(stem) or SAYS_LABELS.search(stem)))


def _sort(others: list[File], index: PictureIndex, files: Files, plan: Plan) -> list[File]:
    """Gives its fate to each file whose name is enough for that, and returns the rest."""
    beside = {file for file in others if _is_about_a_picture(file, index)}
    kinds = Counter((file.parts[:-1], file.name.rpartition(".")[2]) for file in beside)
    beside |= {
        f
        for f in others
        if kinds[f.parts[:-1], f.name.rpartition(".")[2]] > 20 and not f.name.rpartition(".")[0].isalpha()
    }
    rest = [file for file in others if file not in beside]
    files.annotations = find_annotations([file for file in others if file in beside], rest, index, plan)
    for file in rest:
        own = set(words(file.name))
        if "submission" in own or "submission" in file.name.lower():
            plan.left_out[file], files.has_submission = "a sample submission", True
            plan.notes.append(f"left out {file.path}, a sample submission, whose labels are made up")
    return [file for file in rest if file not in plan.left_out]


def _check_given(statement: Statement, plan: Plan) -> None:
    plan.used.add(statement.file)
    plan.doubts += filter(None, (statement.label_fault, statement.split_fault))
    is_list = statement.has_splits and statement.named and not (statement.label and statement.rank >= Rank.NAMED)
    if statement.named and all(split == "" for split in statement.named.values()):
        plan.doubt(f"{statement.file} leaves out every picture. Write train, val or test in its split column.")
    elif not (statement.labels or is_list or statement.groups):
        plan.doubt(
            f"{statement.file} gives a label to none of the pictures in {plan.source.where}. "
            "Give it a column of their names or paths, and one of labels."
        )


def _check_column(tables: list[Table], statements: list[Statement], plan: Plan) -> None:
    if (given := plan.source.choices.label_column) is None or any(each.rank == Rank.CHOSEN for each in statements):
        return
    if not tables:
        plan.notes.append(f"no table names the pictures, so the column {given!r} is not used")
        return
    widest = max(tables, key=lambda table: table.width)
    if columns.place_of(given, widest.header, widest.width) is None:
        plan.doubts.append(columns.no_such_column(given, widest.header, widest.width, widest.file))
    else:
        choices = examples(option("label_column", widest.title(place)) for place in widest.others)
        plan.doubt(f"Column {given} of {widest.file} holds the pictures or their splits. Give {choices or 'labels'}.")


def read_files(folders: ByFolders, plan: Plan) -> Files:
    source, files = plan.source, Files()
    chosen, others = source.choices.labels, list[File]()
    for file in source.others:
        own = words(file.name.partition(".")[0]) if _WORDY.search(file.name) else []
        if (_DOCUMENTS & set(own[:1]) or _RECORDS & set(own[-1:])) and file not in chosen:
            plan.left_out[file] = "a document or a log"
        elif file not in chosen:
            others.append(file)
    if not others and not chosen:
        _check_column([], [], plan)
        return files
    index = PictureIndex(source.pictures, folders.splits | folders.unsure, set(plan.left_out))
    tables = []
    for file in [*chosen, *_sort(others, index, files, plan)]:
        if file not in chosen and not _TEXT.search(file.name):
            files.unread[file] = None
            continue
        try:
            table = Table(file, source.lines, index)
        except DatasetError as error:
            plan.doubts += [error] * (file in chosen)
            files.unread |= {} if file in chosen else {file: error}
            continue
        if file not in chosen and (names := _class_list(table, len(source.pictures))):
            files.class_lists[file] = names
        else:
            tables.append(table)
    with plan.doubting():
        tables, keyed = _joined(tables, index, plan)
        plan.used |= keyed
    if any(each.kind == "Pascal VOC" for each in files.annotations):  # whose lists mark each class with 1 or -1
        for table in (table for table in tables if "ImageSets" in table.file.parts and table.file not in chosen):
            table.others = []
    for table in sorted(tables, key=lambda table: table.file not in chosen):
        if table.file in chosen:
            files.given.append(statement := Statement(table, index, folders, plan, given=True))
            _check_given(statement, plan)
        elif any(each.is_complete and each.labels for each in files.given) and table.file not in plan.used:
            plan.left_out[table.file] = "overridden by the label file that was given"
        elif not table.names_pictures:
            files.unmatched.append(table)
        elif (
            (statement := Statement(table, index, folders, plan, given=False)).named
            or (table.matches and statement.offers_labels and statement.label_fault)
            or statement.split_fault
        ):
            files.found.append(statement)
        elif statement.names_left_out:
            plan.left_out[table.file] = "about pictures that are left out"
        else:
            files.unmatched.append(table)
    with_labels = [each for each in files.given if each.offers_labels] or files.given + files.found
    _check_column([each.table for each in with_labels], with_labels, plan)
    return files
