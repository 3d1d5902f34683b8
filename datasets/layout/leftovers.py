"""Judges the files that the plan has not used. Where one of them could change the answer, that is a doubt."""

import re
from collections import Counter
from typing import NamedTuple

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import FILLERS, SAYS_LABELS, examples, splits_in, words
from ..tables import names as known
from ..tables.classes import commonest_pairs
from ..tables.columns import split_column
from ..tables.fates import Evidence
from ..tables.records import KEY
from .annotations import LABELS, Annotations
from .companions import THUMBNAILS, says_pictures
from .folders import ByFolders, is_container
from .label_files import Files
from .picture_tables import PictureTable
from .source import File, Plan
from .statements import Statement

_SHEETS = ".xlsx", ".xls", ".ods", ".numbers", ".mat"
_SAVED = ".npy", ".npz", ".pkl", ".pickle"  # as which programs often save the names of classes
_DATA = *_SHEETS, *_SAVED, ".h5", ".hdf5", ".xml", ".parquet", ".db", ".sqlite", ".dat"
_SAYS_SPLITS = re.compile(r"split|partition|setid|h[oe]ld.?out|unseen|query|gallery|(?<![a-z])fold(?!er)", re.I)
_LIST_WORDS = FILLERS | {"list", "lists", "ids", "id", "idx", "indices", "names"}
_OTHER_FORMAT = (
    "may hold labels or splits, but tinyfeed does not read its format. Save it as CSV, with each picture's name"
)
_ONE_CLASS = "tinyfeed learns one class for each whole picture."


class Lacks(NamedTuple):
    """What the plan still lacks, and an unused file might give."""

    classes: bool  # it has no labels, or only a lone class or the names of parts
    labels: bool  # some pictures have none
    splits: bool  # some pictures are for training only because nothing says otherwise


def _remedies(folders: ByFolders, plan: Plan, lone: bool = False) -> str:
    if lone and len(folders.trained) == 1:
        return f"{option('class_level', folders.level)} takes the lone class {min(folders.trained)}. {plan.by_manifest}"
    return f"{folders.remedy}. " * folders.are_classes + plan.by_manifest


def _follow_folders(annotations: Annotations, folders: ByFolders) -> bool:
    """Whether each folder's pictures have boxes of one class, as where a set for classification has boxes too."""
    pairs = Counter((folders.classes[p], name) for p, name in annotations.classes if p in folders.classes)
    follows = commonest_pairs(pairs).total() >= 0.9 * pairs.total()
    return follows and (bool(annotations.classes) or annotations.kind == LABELS)


def _other_task(files: Files, kinds: set[str], lacks: Lacks, folders: ByFolders, plan: Plan) -> DatasetError | None:
    """Names a set for detection or segmentation as such, unless a table or an option gives its classes."""
    by_table = any(each.offers_labels and each.rank > Evidence.CONTEXT for each in files.found)
    is_settled, where = plan.source.choices.override or (by_table and not plan.has_class_folders), plan.source.where
    for each in files.annotations:
        names = examples((file.path for file in each.files), 2)
        if is_settled or (folders.are_classes and _follow_folders(each, folders)):
            plan.notes.append(f"the annotations in {names} are not used")
        elif each.kind == LABELS:
            return DatasetError(
                f"{where} has a file of labels for each picture, such as {names}. tinyfeed reads labels from a table, "
                "or from such files in WebDataset's tar shards.",
                _remedies(folders, plan, lone=True),
            )
        else:
            return DatasetError(
                f"{where} is a detection or segmentation set, with {each.kind} boxes in {names}. {_ONE_CLASS}",
                _remedies(folders, plan),
            )
    if is_settled or not lacks.classes:
        return None
    if boxes := [each.file.path for each in files.found if each.has_boxes]:
        what = f"a detection or segmentation set, with boxes or outlines in {examples(boxes)}"
    elif kinds - {THUMBNAILS} and all(is_container(name) or says_pictures(name) for name in folders.trained):
        what = f"a set for segmentation or the like: it has {' and '.join(sorted(kinds))}, and no classes"
    else:
        return None
    return DatasetError(f"{where} is {what}. {_ONE_CLASS}", plan.by_manifest)


def _says_splits(name: str) -> bool:
    """`test.txt` and `train_list.mat` do, and `training_log.txt` does not."""
    rest = {word for word in words(name.rpartition(".")[0] or name) if not splits_in(word)}
    return bool(_SAYS_SPLITS.search(name) or (splits_in(name) and (rest <= _LIST_WORDS or SAYS_LABELS.search(name))))


def _without_labels(statement: Statement, lacks: Lacks, plan: Plan) -> str | None:
    """Why a table that names pictures, and labels none of them, is a doubt. Kaggle's test.csv is none."""
    name, named = statement.file.name.lower(), statement.named
    promises = statement.promises_labels or ("label" in name and statement.fates.split is None)
    is_test = all(plan.splits.get(picture) == "test" for picture in named)
    is_part = statement.table.width == 1 and not statement.has_splits and len(named) < len(plan.labels)  # of a class
    if lacks.classes and (spare := statement.fates.spare):
        return f"has no labels. Add a column named `label`, or if it has them give {statement.fates.choices(spare)}"
    if (promises and not is_test) or (lacks.classes and ("metadata" in name or SAYS_LABELS.search(name) or is_part)):
        return "names pictures, but gives a label to none of them. Fill in a column named `label`"
    if statement.has_splits or statement.table.width > 1 or not 0 < len(named.keys() & plan.labels) < len(plan.labels):
        return None
    is_the_rest = named.keys().isdisjoint(plan.splits)  # the other lists leave just these out
    if is_the_rest or (lacks.splits and _SAYS_SPLITS.search(statement.file.path)):
        return "lists some of the pictures, but not for which split. Put train, val or test in its name"
    return None


def _unmatched(table: PictureTable, lacks: Lacks) -> str | None:
    """Why text that names none of the pictures is a doubt."""
    name, rows = table.file.name.lower(), table.all_rows
    has_labels = SAYS_LABELS.search(name) or (table.names_pictures and {*known.LABELS, *known.KINDS} & {*table.names})
    is_settings = KEY in table.header and not re.search(r"\d", "".join(table.column(0))) and not table.has_suffixes
    others = [place for place in range(table.width) if place != table.key]
    has_column = table.names_pictures and split_column(table, others) is not None
    has_splits = (_says_splits(name) and not is_settings) or has_column
    if not (
        (lacks.classes and (has_labels or table.has_suffixes or "metadata" in name))
        or (table.matches and (has_labels or has_splits))
        or (rows and ((lacks.labels and has_labels) or (lacks.splits and has_splits)))
        or ("label" in name and not splits_in(name) and (table.names_pictures or len(rows) < 2))
    ):
        return None
    if not rows or (
        len(rows) == 1 and not table.has_suffixes and not table.header and not re.search(r"\d", str(rows[0]))
    ):
        return "has no rows. Add one for each picture, with its name and its label"
    first = table.column(table.key)[:1] or rows[0][:1]
    return f"names none of the pictures: its first row has {first[0]!r}. Begin each row with a picture's name or path"


def _unread(file: File, error: DatasetError | None, lacks: Lacks, unconfirmed: bool) -> str | None:
    """Why a file that cannot be read is a doubt. Labels are `unconfirmed` if only the folders give them."""
    name = file.name.lower()
    has_labels = SAYS_LABELS.search(name)
    if name.endswith((".yaml", ".yml")):  # which is more often a program's settings
        matters = (lacks.classes and has_labels) or (lacks.splits and _SAYS_SPLITS.search(name))
        return _OTHER_FORMAT if matters else None
    if not (error or name.endswith(_DATA)) or not (
        (lacks.classes and (has_labels or name.endswith(_SHEETS) or splits_in(name) or "metadata" in name))
        or (has_labels and (lacks.labels or unconfirmed) and not name.endswith(_SAVED))
        or (lacks.splits and _says_splits(name))
    ):
        return None
    if error:
        return f"may hold labels or splits, but cannot be read. {str(error).rstrip('.')}"
    return _OTHER_FORMAT


def _class_list(
    file: File, names: dict[str, str] | list[str], lacks: Lacks, folders: ByFolders, plan: Plan
) -> str | None:
    listed = set(names.values() if isinstance(names, dict) else names)
    if lacks.classes and len(listed) > 1 and folders.trained.isdisjoint(listed):
        return "names classes, but nothing says which pictures are of which. Add a table of pictures and labels"
    if isinstance(names, dict) and set(plan.labels.values()) <= names.keys():
        plan.notes.append(f"the classes are numbers, whose names are in {file.path}")
    return None


def _note_the_rest(plan: Plan) -> None:
    others = [file for file in plan.source.others if file not in plan.used]
    for file in others:
        plan.left_out.setdefault(file, "neither a picture nor a table of the pictures")
    if kinds := Counter(file.name[max(0, file.name.rfind(".")) :] for file in others):
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))
        plan.notes.append(f"ignored {kinds.total()} files that are not images ({listed})")


def judge(files: Files, kinds: set[str], lacks: Lacks, folders: ByFolders, plan: Plan) -> None:
    """`kinds` are those of the companions that were left out, such as masks."""
    if error := _other_task(files, kinds, lacks, folders, plan):
        plan.doubts.insert(0, error)  # which is the cause of any other
    unconfirmed = plan.has_class_folders and not any(each.labels for each in files.found)
    whys = {e.file: _without_labels(e, lacks, plan) for e in files.found if not e.labels and not e.label_fault}
    whys |= {table.file: _unmatched(table, lacks) for table in files.unmatched}
    whys |= {file: _unread(file, error, lacks, unconfirmed) for file, error in files.unread.items()}
    whys |= {
        f: _class_list(f, names, lacks, folders, plan) for f, names in files.class_lists.items() if f not in plan.used
    }
    for file in files.outputs if lacks.classes else ():
        whys[file] = f"is {plan.left_out[file]}, and nothing else has labels. {option('labels', file.path)} takes it"
    for file, why in whys.items():
        if why and plan.source.choices.override:
            plan.notes.append(f"{file.path} is not used, since an option says where the labels are")
        elif why:
            plan.doubt(f"{file} {why}.", _remedies(folders, plan, lone=True))
    _note_the_rest(plan)
