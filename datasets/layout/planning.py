"""Plans how a source's pictures are read. Each file gets a fate, and what could change the answer becomes a doubt."""

from collections import Counter

from extra.system.options import option

from . import leftovers
from .companions import leave_out_companions
from .folder_copies import leave_out_copies
from .folders import ByFolders, read_folders
from .label_files import Files, read_files
from .label_names import merged_cases
from .labelling import assign_labels
from .naming import Tally, examples
from .source import File, Parts, Plan, Source, by_folder
from .splitting import assign_splits, note_groups, stated_splits


def _merge_cases(files: Files, folders: ByFolders, plan: Plan) -> None:
    """`Cat` and `cat` are one class, unless they are two folders of one split."""
    counts = Counter(plan.labels.values())
    if len({label.casefold() for label in counts}) == len(counts):
        return
    own = {(plan.splits.get(picture), label) for picture, label in plan.labels.items() if label in picture.parts}
    by_table = any(
        each.labels and not each.is_manifest and each.file in plan.used for each in files.given + files.found
    )
    if by_table or len({(split, label.casefold()) for split, label in own}) == len(own):
        spelling = merged_cases(counts, plan.notes.append)
        plan.labels = {picture: spelling[label] for picture, label in plan.labels.items()}


def _name_pictures(left: list[File], plan: Plan) -> str:
    """Names a folder that is left out whole, and of other pictures a few."""
    taken = {picture.parts[:-1] for picture in plan.labels}
    used = {folder[:depth] for folder in taken for depth in range(len(folder) + 1)}
    whole, loose = Counter[Parts](), list[File]()
    for folder, pictures in by_folder(left).items():
        if top := next((folder[:depth] for depth in range(len(folder) + 1) if folder[:depth] not in used), None):
            whole[top] += len(pictures)
        else:
            loose += pictures
    told = [f"the folder {folder[-1]} ({count} images)" for folder, count in whole.items()]
    return examples(told + [f"{len(loose)} images ({examples(picture.path for picture in loose)})"] * bool(loose), 8)


def _leave_out_unlabelled(pictures: list[File], files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Returns whether there are any."""
    left = [picture for picture in pictures if picture not in plan.labels and picture not in plan.left_out]
    by_tables, settled = not plan.has_class_folders, plan.source.choices.override
    plan.leave_out(left, "no label")
    if left and plan.labels:
        why = "with no row or no label in the label files" if by_tables else "with no class folder" + folders.hint
        plan.notes.append(f"left out {_name_pictures(left, plan)}, {why}")
    if not (by_tables or settled) and (strays := [picture for picture in folders.strays if picture not in plan.labels]):
        plan.doubt(
            f"In {plan.source.where}, {_name_pictures(strays, plan)} has class folders, but is named as no split. "
            f"Name it train, val or test, or give {option('class_level', folders.level)} to leave it out.",
            plan.by_manifest,
        )
    listed = {picture for each in files.found for picture in each.named} if folders.unsure else set()
    unsure = [picture for picture in folders.unsure if picture not in plan.labels and picture not in listed]
    if unsure and not (by_tables or settled or files.has_submission):
        plan.doubt(
            f"In {plan.source.where}, {_name_pictures(unsure, plan)} may be a class, or a split with no labels. "
            f"Give {option('class_level', 1)} to make it a class, or else move it away.",
            plan.by_manifest,
        )
    return bool(left)


def _judge_strangers(pictures: list[File], files: Files, folders: ByFolders, plan: Plan) -> None:
    """A split that shares no class with train cannot be scored."""
    rows = [picture for picture in pictures if picture not in plan.left_out]
    classes: dict[str, set[str]] = {}
    for split, label in {(plan.splits[picture], plan.labels[picture]) for picture in rows}:
        classes.setdefault(split, set()).add(label)
    trained = classes.get("train", set())
    for split in sorted(split for split in classes if trained and trained.isdisjoint(classes[split])):
        own, names = [picture for picture in rows if plan.splits[picture] == split], examples(sorted(classes[split]))
        train = next(picture for picture in rows if plan.splits[picture] == "train")
        tables = [
            next((e for e in files.given + files.found if p in e.labels and e.file in plan.used), None)
            for p in (own[0], train)
        ]
        by_option = plan.source.choices.class_level is not None
        if (tables[0] and tables[0].given and tables[1] and tables[1].given) or (by_option and not tables[0]):
            plan.notes.append(f"the {split} split shares no class with train, so it cannot be scored: it has {names}")
            continue
        table = tables[0] or (tables[1] if len(classes[split]) > 1 else None)
        if table and ((table.given and table is tables[0]) or not plan.source.choices.override):
            plan.doubt(
                f"With {table.file}, the {split} split shares no class with train: it has {names}, and train has "
                f"{examples(sorted(trained))}. Write the same labels for both.",
                plan.by_manifest,
            )
            continue
        plan.leave_out(own, "its split shares no class with train")
        plan.notes.append(
            f"left out the {split} split ({len(own)} images), which shares no class with train: it has {names}"
        )
        del classes[split]
    if trained and (untrained := sorted(set[str]().union(*classes.values()) - trained)):
        plan.notes.append(f"these classes have no training images: {examples(untrained, 20)}")


def _note_absences(files: Files, plan: Plan) -> None:
    missing = Tally()
    for each in (each for each in files.given + files.found if each.file in plan.used):
        missing.extend(each.missing)
    if missing.count:
        plan.notes.append(f"{missing.count:,} rows of the label files have no picture: {missing}")
    if plan.has_class_folders and plan.source.folders:
        filled = {folder[:depth] for folder in by_folder(plan.source.pictures) for depth in range(len(folder) + 1)}
        parents = {folder[:-1] for folder in {picture.parts[:-1] for picture in plan.labels} if folder}
        if empty := [folder for folder in plan.source.folders if folder[:-1] in parents and folder not in filled]:
            plan.notes.append(f"left out folders with no images: {examples('/'.join(folder) for folder in empty)}")


def plan_pictures(source: Source) -> Plan:
    plan = Plan(source)
    remaining, kinds = leave_out_companions(leave_out_copies(by_folder(source.pictures), plan), plan)
    folders = read_folders(remaining, plan)
    files = read_files(folders, plan)
    for picture in [p for each in files.given + files.found for p in each.labels if p in plan.left_out]:
        plan.left_out.pop(picture, None)  # a table labels it, though it looked like a copy or a mask
    pictures = [picture for picture in source.pictures if picture not in plan.left_out]

    stated = stated_splits(files, folders, plan)
    assign_labels(pictures, stated, files, folders, plan)
    lacks_splits = assign_splits(pictures, stated, files, folders, plan)
    _merge_cases(files, folders, plan)
    lacks_labels = _leave_out_unlabelled(pictures, files, folders, plan)
    _judge_strangers(pictures, files, folders, plan)
    note_groups(files, plan)
    _note_absences(files, plan)

    by_folders = plan.has_class_folders and not plan.label_sources
    lacks_classes = not plan.labels or (by_folders and not folders.are_classes)
    leftovers.judge(files, kinds, leftovers.Lacks(lacks_classes, lacks_labels, lacks_splits), folders, plan)
    if all(picture in plan.left_out for picture in pictures):
        plan.doubt(
            f"{source.where} has images but no class folders. Lay them out as CLASS/image.jpg or "
            f"train/CLASS/image.jpg, or give a file of their names and labels as {option('labels')}.",
            plan.by_manifest,
        )
    return plan
