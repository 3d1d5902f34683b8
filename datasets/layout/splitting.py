"""Gives each picture its split and its group, from the tables and the folders."""

from extra.system.options import option

from ..naming import examples, split_named, stem_of
from .folders import ByFolders
from .label_files import Files
from .source import File, Plan, paths_of
from .statements import LEFT_OUT, Statement, as_option, family_remedy

Splits = dict[File, str]


def _merged(lists: list[Statement], plan: Plan) -> tuple[Splits, tuple[str, ...]]:
    """The splits that they agree on, and the lines of the first doubt among them."""
    splits, doubt = Splits(), next((each.split_fault.args for each in lists if each.split_fault), ())
    for each in sorted(lists, key=lambda each: each.is_weak):
        yields_to = "val" if each.is_weak else None
        for picture, split in each.named.items():
            if split is None or (first := splits.setdefault(picture, split)) in (split, yields_to):
                continue
            if not doubt:
                other = next(other for other in lists if other.named.get(picture) == first)
                remedy = (not each.given and family_remedy(lists)) or "Keep each picture in one split."
                where = f"{first or 'no split'} by {other.file.path}, and in {split or 'no split'} by {each.file.path}"
                doubt = f"{picture} is in {where}. {remedy}", plan.by_manifest
            splits[picture] = LEFT_OUT
    return splits, doubt


def _against_folders(splits: Splits, lists: list[Statement], folders: ByFolders, plan: Plan) -> tuple[str, ...]:
    """A list may make a split that has no folder, as in taking val out of train. Otherwise it must agree."""
    if not splits:
        return ()
    present = set(folders.splits.values())
    moved = [picture for picture, own in folders.splits.items() if splits.get(picture, own) not in (own, LEFT_OUT)]
    if not moved:
        return ()
    picture = next((picture for picture in moved if splits[picture] in present), moved[0])
    table = next(each for each in lists if each.named.get(picture) == splits[picture])
    if splits[picture] not in present or not (folders.are_classes or not table.labels):
        plan.notes.append(f"{table.file.path} puts {len(moved):,} images in another split than their folder's")
        return ()
    remedy = folders.remedy if folders.are_classes else "without it the folders count"
    return (
        f"{table.file.path} puts {picture} in {splits[picture]}, but its folder is of {folders.splits[picture]}. "
        f"{option('labels', table.file.path)} takes that file, and {remedy}.",
    )


def stated_splits(files: Files, folders: ByFolders, plan: Plan) -> Splits:
    """The splits that the tables state. A label file that was given overrides the others in the splits that it has."""
    given = [each for each in files.given if each.has_splits]
    splits, doubt = _merged(given, plan)
    if doubt and not any(each.split_fault for each in given):
        plan.doubt(*doubt)
    taken, lists = set(splits.values()), [each for each in files.found if each.has_splits]
    lists = [each for each in lists if each.fates.split is not None or each.own_split not in taken]
    is_complete = any(each.is_complete for each in given)
    lists = [] if is_complete else lists
    others, doubt = _merged(lists, plan)
    doubt = doubt or _against_folders(others, lists, folders, plan)
    if doubt and plan.source.choices.override:
        plan.notes.append(f"the splits in {examples(each.file.path for each in lists)} are in doubt, and are not used")
        others, lists = {}, []
    elif doubt:
        plan.doubt(*doubt)
    plan.used.update(each.file for each in lists)
    plan.split_sources = ["the folders"] * bool(folders.splits and not is_complete) + [
        each.file.path for each in given + lists
    ]
    return {picture: split for picture, split in others.items() if split not in taken} | splits if splits else others


def _by_names(pictures: list[File], plan: Plan) -> Splits:
    """Pictures that are all named like train_7.jpg and test_7.jpg may be meant as splits."""
    splits = Splits()
    for picture in pictures:
        if not (split := split_named(stem_of(picture.name).rstrip("0123456789"))):
            return {}
        splits[picture] = split
    if len(names := {split: picture.name for picture, split in splits.items()}) < 2 or plan.source.choices.override:
        return {}
    plan.doubt(
        f"The pictures in {plan.source.where} are in no split, but their names speak of splits, as "
        f"{' and '.join(names.values())} do.",
        plan.by_manifest,
    )
    return splits


def _are_for_training(loose: list[File], stated: Splits, files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Decides on labelled pictures that have no split."""
    listed = set(stated.values())
    if "train" not in listed and "train" not in plan.splits.values():
        return True
    tables = [each for each in files.statements if each.file in plan.used and not each.labels.keys().isdisjoint(loose)]
    apart = [each for each in tables if each.named.keys().isdisjoint(plan.splits)]
    if apart or (tables and "train" not in listed):
        plan.doubt(
            f"{(apart or tables)[0].file} labels {len(loose):,} pictures that are in no split, such as "
            f"{paths_of(loose)}, while others have splits. Give it a `split` column that says train, val or test.",
            plan.by_manifest,
        )
        return False
    if "train" not in listed:
        return True
    if len(listed - {LEFT_OUT}) > 1 or folders.splits or any(each.has_splits for each in files.given):
        return False
    lists = [each.file.path for each in files.found if each.has_splits]
    if (tables or folders.are_classes) and not plan.source.choices.override and LEFT_OUT not in listed:
        whole = folders.remedy if folders.are_classes else f"{option('labels', tables[0].file.path)} takes all"
        plan.doubt(
            f"{examples(lists)} in {plan.source.where} lists training pictures, but {len(loose):,} others are in no "
            f"list, such as {paths_of(loose)}. {as_option(lists)} leaves those out, and {whole}."
        )
    return True


def _by_other_folders(stated: Splits, folders: ByFolders, plan: Plan) -> Splits:
    """For folders that are named as splits, but lie where the others' layout has none."""
    if folders.split_doubt and not stated:
        plan.doubts.insert(0, folders.split_doubt)
    names = {p: name for p, name in folders.unexplained.items() if plan.labels.get(p, name) != name and p not in stated}
    splits = {picture: str(split_named(name)) for picture, name in names.items()}
    if not (plan.has_class_folders or folders.splits):
        plan.split_sources += ["the folders"] * bool(splits)
        return splits
    odd = [picture for picture, split in splits.items() if split != folders.splits.get(picture, "train")]
    if odd and not plan.source.choices.override:
        remedy = f", or give {option('class_level', folders.level)} to ignore that name" * folders.are_classes
        plan.doubt(
            f"{odd[0]} lies in a folder named {names[odd[0]]}, but the other folders put it in "
            f"{folders.splits.get(odd[0], 'train')}. Lay the pictures out as SPLIT/CLASS/picture{remedy}.",
            plan.by_manifest,
        )
        return splits
    return {}


def assign_splits(pictures: list[File], stated: Splits, files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Comes after the labels. Returns whether some pictures are for training only because nothing says otherwise."""
    plan.splits = folders.unsure | folders.splits | _by_other_folders(stated, folders, plan) | stated
    plan.splits = plan.splits or _by_names(pictures, plan)
    if blank := [picture for picture, split in stated.items() if split == LEFT_OUT and picture not in plan.left_out]:
        plan.leave_out(blank, "its split is empty in the label file")
        plan.notes.append(f"left out {len(blank):,} images with an empty split: {paths_of(blank)}")
    is_complete = any(each.is_complete for each in files.given)
    loose = [picture for picture in pictures if picture not in (stated if is_complete else plan.splits)]
    labelled = [picture for picture in loose if picture in plan.labels]
    if labelled and (is_complete or not _are_for_training(labelled, stated, files, folders, plan)):
        plan.leave_out(labelled, "in no list of a split")
        plan.notes.append(f"left out {len(labelled):,} images that are in no list of a split: {paths_of(labelled)}")
        return False
    plan.splits.update(dict.fromkeys(labelled if "train" in stated.values() else loose, "train"))
    if labelled and stated:
        plan.notes.append(f"{len(labelled):,} images are in no list, and are taken for train: {paths_of(labelled)}")
    return bool(labelled)


def assign_groups(files: Files, plan: Plan) -> None:
    """A label file that was given overrides the others. A `group` column that has become the labels gives none."""

    def has_groups(each: Statement) -> bool:
        is_label = each.label == [each.fates.group] and each.describe() in plan.label_sources
        if is_label:
            each.fates.group = None
        return bool(each.groups) and not is_label

    found = list(filter(has_groups, files.found + files.overridden))
    given = list(filter(has_groups, files.given))
    kinds = {each.table.names[each.fates.group or 0]: each for each in found}
    for each in found + given:
        differ = len(kinds) > 1 and any(plan.groups.get(p, group) != group for p, group in each.groups.items())
        if differ and not given:
            choices = " or ".join(own.fates.choices([own.fates.group or 0], "group_column") for own in kinds.values())
            plan.doubt(f"{examples(plan.group_sources)} and {each.file} give other groups. Choose: {choices}.")
        plan.groups |= each.groups
        plan.used.add(each.file)
        plan.left_out.pop(each.file, None)
        plan.group_sources.append(each.file.path)
    rows = ((plan.groups.get(picture, ""), label) for picture, label in plan.labels.items())
    if plan.groups and not (found + given)[-1].fates.keeps_groups(rows, plan.notes.append):
        plan.groups = {}
        plan.group_sources = []
