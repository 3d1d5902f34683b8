"""Gives each picture its split, from the tables and the folders."""

from collections import Counter

from extra.system.options import option

from .folders import ByFolders
from .label_files import Files
from .naming import examples, split_named, stem_of
from .source import File, Plan
from .statements import LEFT_OUT, Statement, as_option, family_remedy


def _merged(lists: list[Statement], plan: Plan) -> tuple[dict[File, str], tuple[str, ...] | None]:
    """The splits that they agree on, and the message of the first doubt among them."""
    splits: dict[File, str] = {}
    doubt = next((each.split_fault.args for each in lists if each.split_fault), None)
    for each in sorted(lists, key=lambda each: each.is_weak):
        for picture, split in each.named.items():
            if split is None or (first := splits.setdefault(picture, split)) == split:
                continue
            if each.is_weak and first == "val":
                continue
            if not doubt:
                other = next(other for other in lists if other.named.get(picture) == first)
                remedy = (not each.given and family_remedy(lists)) or "Keep each picture in one split."
                doubt = (
                    f"{picture} is in {first or 'no split'} by {other.file.path}, and in {split or 'no split'} by "
                    f"{each.file.path}. {remedy}",
                    plan.by_manifest,
                )
            splits[picture] = LEFT_OUT
    return splits, doubt


def stated_splits(files: Files, folders: ByFolders, plan: Plan) -> dict[File, str]:
    """The splits that the tables state. A label file that was given overrides the others in the splits that it has."""
    given, choices = [each for each in files.given if each.has_splits], plan.source.choices
    splits, doubt = _merged(given, plan)
    if doubt and not any(each.split_fault for each in given):
        plan.doubt(*doubt)
    taken = set(splits.values())
    lists = [
        each
        for each in files.found
        if each.has_splits and (each.table.split is not None or each.own_split not in taken)
    ]
    lists = [] if any(each.is_complete for each in given) else lists
    found, doubt = _merged(lists, plan)
    present = set(folders.splits.values())
    moved = (
        [p for p, split in found.items() if folders.splits.get(p, split) != split and split in present]
        if present
        else []
    )
    if moved and not doubt and folders.are_classes:
        table = next(each.file.path for each in lists if each.named.get(moved[0]) == found[moved[0]])
        doubt = (
            f"{table} puts {moved[0]} in {found[moved[0]]}, but its folder is of {folders.splits[moved[0]]}. "
            f"{option('labels', table)} takes that file, and {folders.remedy}.",
        )
    if doubt and choices.override:
        plan.notes.append(f"the splits in {examples(each.file.path for each in lists)} are in doubt, and are not used")
        found, lists = {}, []
    elif doubt:
        plan.doubt(*doubt)
    plan.used.update(each.file for each in lists)
    splits = {picture: split for picture, split in found.items() if split not in taken} | splits if splits else found
    plan.split_sources = ["the folders"] * bool(present) + [each.file.path for each in given + lists]
    return splits


def _check_names(pictures: list[File], folders: ByFolders, plan: Plan) -> dict[File, str]:
    """Pictures that are all named like train_7.jpg and test_7.jpg may be meant as splits."""
    by_name: dict[File, str] = {}
    for picture in pictures:
        if not (split := split_named(stem_of(picture.name).rstrip("0123456789"))):
            return {}
        by_name[picture] = split
    if len(set(by_name.values())) < 2 or plan.source.choices.override:
        return {}
    plan.doubt(
        f"The pictures in {plan.source.where} are in no split, but their names speak of splits, as "
        f"{examples(picture.name for picture in {split: picture for picture, split in by_name.items()}.values())} do.",
        plan.by_manifest,
    )
    return by_name


def _unlisted(loose: list[File], stated: dict[File, str], files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Decides on labelled pictures that have no split. Returns whether they are for training."""
    listed, choices, names = set(stated.values()), plan.source.choices, examples(picture.path for picture in loose)
    if "train" not in listed and "train" not in folders.splits.values():
        return True
    tables = [each for each in files.given + files.found if each.file in plan.used and each.labels]
    apart = [each for each in tables if not any(p in stated or p in folders.splits for p in each.named)]
    apart = [each for each in apart if any(picture in each.labels for picture in loose)]
    if apart or "train" not in listed:
        table = (apart or [each for each in tables if loose[0] in each.labels] or tables)[0].file
        plan.doubt(
            f"{table} labels {len(loose):,} pictures that are in no split, such as {names}, while other pictures have "
            "splits. Give it a `split` column that says train, val or test.",
            plan.by_manifest,
        )
        return False
    if len(listed - {LEFT_OUT}) > 1 or folders.splits or any(each.has_splits for each in files.given):
        return False
    if not choices.override:
        lists = [each.file.path for each in files.found if each.has_splits]
        whole = folders.remedy if folders.are_classes else f"{option('labels', tables[0].file.path)} takes all"
        plan.doubt(
            f"{examples(lists)} in {plan.source.where} lists training pictures, but {len(loose):,} others are in no "
            f"list, such as {names}. {as_option(lists)} leaves those out, and {whole}."
        )
    return True


def assign_splits(pictures: list[File], stated: dict[File, str], files: Files, folders: ByFolders, plan: Plan) -> bool:
    """Comes after the labels. Returns whether some pictures are for training only because nothing says otherwise."""
    plan.splits = folders.unsure | folders.splits | stated
    if not plan.splits and (by_name := _check_names(pictures, folders, plan)):
        plan.splits = by_name
    if blank := [picture for picture, split in stated.items() if split == LEFT_OUT and picture not in plan.left_out]:
        plan.leave_out(blank, "its split is empty in the label file")
        plan.notes.append(f"left out {len(blank):,} images with an empty split: {examples(p.path for p in blank)}")
    loose = [picture for picture in pictures if picture not in plan.splits]
    labelled = [picture for picture in loose if picture in plan.labels]
    if any(each.is_complete for each in files.given):
        loose = labelled = [picture for picture in pictures if picture not in stated and picture in plan.labels]
    elif not labelled or _unlisted(labelled, stated, files, folders, plan):
        plan.splits.update(dict.fromkeys(labelled if "train" in stated.values() else loose, "train"))
        if labelled and stated:
            plan.notes.append(
                f"{len(labelled):,} images are in no list of a split, and are taken for train: "
                + examples(picture.path for picture in labelled)
            )
        return bool(labelled)
    if labelled:
        plan.leave_out(labelled, "in no list of a split")
        names = examples(picture.path for picture in labelled)
        plan.notes.append(f"left out {len(labelled):,} images that are in no list of a split: {names}")
    return False


def note_groups(files: Files, plan: Plan) -> None:
    """Takes the groups from the tables that were used, and notes those that the splits divide."""
    tables = [each for each in files.found + files.given if each.groups and each.groups != each.labels]
    tables += [
        each for each in files.found + files.given if each.groups == each.labels != {} and each.file not in plan.used
    ]
    for each in tables:
        plan.groups |= each.groups
        plan.used.add(each.file)
        plan.left_out.pop(each.file, None)
        plan.group_sources.append(each.file.path)
    places = {
        (group, plan.splits[p]) for p, group in plan.groups.items() if p not in plan.left_out and p in plan.splits
    }
    if divided := sorted(group for group, count in Counter(group for group, _ in places).items() if count > 1):
        plan.notes.append(
            f"{len(divided):,} groups have pictures in more than one split, so the scores may be too high: "
            + examples(divided)
        )
