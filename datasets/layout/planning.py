"""Plans how a source's pictures are read. Each file gets a fate, and what could change the answer becomes a doubt."""

import functools
from collections import Counter

from extra.errors import printable
from extra.system.limits import without_collector
from extra.system.options import option

from ..naming import Tally, examples
from ..tables.spelling import merged_cases
from . import leftovers
from .companions import THUMBNAILS, leave_out_companions
from .folder_copies import leave_out_copies
from .folders import ByFolders, read_folders
from .label_files import Files, read_files
from .labelling import assign_labels
from .source import NO_LABEL, File, Folders, Parts, Plan, Source, by_folder, paths_of, with_parents
from .splitting import assign_groups, assign_splits, stated_splits
from .statements import Statement
from .targets import assign_targets, note_untrained


def _merge_cases(files: Files, plan: Plan) -> None:
    """`Cat` and `cat` are one class, unless they are two folders of one split."""
    counts = Counter(plan.labels.values())
    if len({label.casefold() for label in counts}) == len(counts):
        return
    own = {(plan.splits.get(picture), label) for picture, label in plan.labels.items() if label in picture.parts}
    by_table = any(not each.is_manifest and each.describe() in plan.label_sources for each in files.statements)
    if by_table or len({(split, label.casefold()) for split, label in own}) == len(own):
        spelling = merged_cases(counts, plan.notes.append)
        plan.labels = {picture: spelling[label] for picture, label in plan.labels.items()}


def _name_pictures(left: list[File], plan: Plan) -> str:
    """Names a folder that is left out whole, and of other pictures a few."""
    used, whole, loose = with_parents(picture.parts[:-1] for picture in plan.labels), Counter[Parts](), list[File]()
    for folder, pictures in by_folder(left).items():
        if top := next((folder[:depth] for depth in range(len(folder) + 1) if folder[:depth] not in used), None):
            whole[top] += len(pictures)
        else:
            loose += pictures
    told = [f"the folder {folder[-1]} ({count} images)" for folder, count in whole.items()]
    return examples(told + [f"{len(loose)} images ({paths_of(loose)})"] * bool(loose), 8)


def _leave_out_unlabelled(pictures: list[File], files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Returns whether there are any."""
    left = [picture for picture in pictures if picture not in plan.labels and picture not in plan.left_out]
    plan.leave_out(left, NO_LABEL)
    if left and plan.labels:
        why = "no class folder" + folders.hint if plan.has_class_folders else "no row or no label in the label files"
        plan.notes.append(f"left out {_name_pictures(left, plan)}, with {why}")
    if not left or not plan.has_class_folders or plan.source.choices.override:
        return bool(left)
    if strays := [picture for picture in folders.strays if picture not in plan.labels]:
        plan.doubt(
            f"In {plan.source.where}, {_name_pictures(strays, plan)} has class folders, but is named as no split. "
            f"Name it train, val or test, or give {option('class_level', folders.level)} to leave it out.",
            plan.by_manifest,
        )
    unsure = [p for p in left if p in folders.unsure and not any(p in each.named for each in files.found)]
    if unsure and not files.has_submission:
        plan.doubt(
            f"In {plan.source.where}, {_name_pictures(unsure, plan)} may be a class, or a split with no labels. "
            f"Give {option('class_level', 1)} to make it a class, or else move it away.",
            plan.by_manifest,
        )
    return True


def _check_splits_share_classes(pictures: list[File], files: Files, has_masks: bool, plan: Plan) -> None:
    """A split that shares none with train cannot be scored. That is a doubt if a table or masks give the labels."""
    kept = [picture for picture in pictures if picture not in plan.left_out] if plan.left_out else pictures
    classes: dict[str, set[str]] = {}
    for split, label in sorted(
        set(zip(map(plan.splits.__getitem__, kept), map(plan.labels.__getitem__, kept), strict=True))
    ):
        classes.setdefault(split, set()).add(label)
    rows = functools.cache(lambda split: [picture for picture in kept if plan.splits[picture] == split])
    trained, choices = classes.get("train", set()), plan.source.choices

    def table_of(split: str) -> Statement | None:
        used = (each for each in files.statements if each.describe() in plan.label_sources)
        return next((each for each in used if rows(split)[0] in each.labels), None)

    for split in [split for split in classes if trained and trained.isdisjoint(classes[split])]:
        its, trains, names = table_of(split), table_of("train"), examples(sorted(classes[split]))
        table = its or (trains if len(classes[split]) > 1 else None)
        if (its and its.given and trains and trains.given) or (choices.class_level is not None and not its):
            plan.notes.append(f"the {split} split shares no class with train, so it cannot be scored: it has {names}")
        elif table and ((its and its.given) or not choices.override):
            plan.doubt(
                f"With {table.file}, the {split} split shares no class with train: it has {names}, and train has "
                f"{examples(sorted(trained))}. Write the same labels for both.",
                plan.by_manifest,
            )
        elif has_masks and not choices.override and len(classes[split]) + len(trained) > 2:
            plan.doubt(
                f"{plan.source.where} has masks, and each split has folders of its own, such as {names} in {split}. So "
                "it is a set for segmentation, and these are no classes.",
                plan.by_manifest,
            )
        else:
            plan.leave_out(rows(split), "its split shares no class with train")
            what = f"the {split} split ({len(rows(split))} images)"
            plan.notes.append(f"left out {what}, which shares no class with train: it has {names}")
            del classes[split]
    if trained and (untrained := sorted(set[str]().union(*classes.values()) - trained)):
        plan.notes.append(f"these classes have no training images: {examples(untrained, 20)}")


def _note_absences(files: Files, folders: Folders, plan: Plan) -> None:
    missing = Tally()
    for each in (each for each in files.statements if each.file in plan.used):
        missing.extend(each.missing)
    if missing.count:
        plan.notes.append(f"{missing.count:,} rows of the label files have no picture: {missing}")
    if plan.has_class_folders:
        filled = with_parents([*folders, *(file.parts[:-1] for file in plan.source.others)])
        parents = {folder[:-1] for folder, pictures in folders.items() if folder and pictures[0] in plan.labels}
        if empty := [folder for folder in plan.source.folders if folder[:-1] in parents and folder not in filled]:
            plan.notes.append(f"left out folders with no images: {examples('/'.join(folder) for folder in empty)}")


def _take_back(files: Files, plan: Plan) -> None:
    """A picture that a table labels is a row, though it looked like a copy or a mask."""
    if labelled := [p for p in plan.left_out if any(p in each.labels for each in files.statements)]:
        plan.notes.append(f"{len(labelled):,} of those are taken all the same, since a label file labels them")
        for picture in labelled:
            del plan.left_out[picture]


@without_collector()
def plan_pictures(source: Source) -> Plan:
    plan, listed = Plan(source), by_folder(source.pictures)
    remaining, kinds = leave_out_companions(leave_out_copies(listed, plan), plan)
    folders = read_folders(remaining, plan)
    files = read_files(folders, plan)
    _take_back(files, plan)
    pictures = [picture for picture in source.pictures if picture not in plan.left_out]

    stated = stated_splits(files, folders, plan)
    if source.choices.has_columns:
        assign_targets(files, folders, plan)
    else:
        assign_labels(pictures, stated, files, folders, plan)
    lacks_splits = assign_splits(pictures, stated, files, folders, plan)
    _merge_cases(files, plan)
    lacks_labels = _leave_out_unlabelled(pictures, files, folders, plan)
    _check_splits_share_classes(pictures, files, bool(kinds - {THUMBNAILS}), plan)
    note_untrained(plan)
    assign_groups(files, plan)
    _note_absences(files, listed, plan)

    used = (each for each in files.statements + files.overridden if each.file in plan.used and each.table.width > 1)
    plan.columns = [f"{printable(each.file.path)}: {each.fates.describe()}" for each in used]

    by_folders = plan.has_class_folders and not plan.label_sources
    lacks_classes = not plan.labels or (by_folders and not folders.are_classes)
    leftovers.judge(files, kinds, leftovers.Lacks(lacks_classes, lacks_labels, lacks_splits), folders, plan)
    if all(picture in plan.left_out for picture in pictures):
        plan.doubt(
            f"{source.where} has images but no class folders. Lay them out as CLASS/image.jpg or "
            f"train/CLASS/image.jpg, or give a file of their names and labels as {option('labels')}.",
            plan.by_manifest,
        )
    if plan.doubts and lacks_classes:  # a manifest would offer the lone folder as each picture's label
        plan.leave_out([picture for picture in pictures if picture not in plan.left_out], NO_LABEL)
        plan.labels = {}
    return plan
