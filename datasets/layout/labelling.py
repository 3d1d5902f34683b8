"""Gives each picture its label, from the tables or the folders."""

import copy
from collections import Counter
from collections.abc import Callable

from ..naming import both_ways, examples
from ..tables.classes import commonest_pairs, meaning_of
from ..tables.fates import Evidence
from ..tables.names import KINDS
from ..tables.numbers import is_number
from .folders import ByFolders
from .label_files import Files
from .source import File, Plan
from .statements import Statement, as_option, family_remedy

Labels = dict[File, str]
Pairs = Counter[tuple[str, str]]  # of a picture's folder and its label in a table


def _classes(labels: Labels) -> set[str]:
    return set(labels.values())


def _looks_like_labels(statement: Statement, pairs: Pairs) -> bool:
    """For a table that disagrees with the class folders. It may only describe the pictures."""
    table, names, labels = statement.table, {name for name, _ in pairs}, {label for _, label in pairs}
    if statement.rank != Evidence.POSSIBLE:
        return statement.rank > Evidence.POSSIBLE
    if any(table.names[place] in KINDS for place in statement.label or statement.fates.rivals):
        return True
    if {name.casefold() for name in names} & {label.casefold() for label in labels}:
        return True
    if statement.label_fault or table.names[statement.label[0]].endswith("id"):
        return False
    is_nested = len(pairs) in (len(names), len(labels)) and 1 < len(labels) < pairs.total()
    return is_nested or not table.header


def _run_across(pairs: Pairs, pictures: int) -> bool:
    """Labels that run across the folders show that these are no classes. Finer labels do not, nor do a few slips."""
    names, labels = {name for name, _ in pairs}, {label for _, label in pairs}
    commonest = commonest_pairs(pairs)
    has_slips = commonest.total() >= 0.8 * pairs.total() and meaning_of(commonest)
    return len(pairs) > len(labels) and not names & labels and pairs.total() > pictures / 2 and not has_slips


def _is_rival(statement: Statement, labels: Labels, best: Statement) -> bool:
    """Whether a table that ranks lower still has the same kind of labels, and so must agree."""
    if best.rank == Evidence.CHOSEN or statement.rank == Evidence.CONTEXT or statement.label_fault:
        return False
    shared = _classes(statement.labels) & _classes(labels)
    alike = sum(labels.get(picture) == label for picture, label in statement.labels.items())
    return (
        not all(map(is_number, shared))
        or alike >= 0.7 * len(statement.labels)
        or (bool(shared) and not statement.table.header)
    )


def _agreement(statement: Statement, pairs: Pairs, pictures: int) -> dict[str, str]:
    """Each label's folder, if the table has the folders' classes. A few corrections are no other names for them."""
    meaning = {} if statement.label_fault else meaning_of(pairs) or {}
    renames = any(label != name.casefold() and not is_number(label) for label, name in meaning.items())
    return {} if renames and pairs.total() == len(pairs) < pictures / 2 else meaning


class _Labeller:
    def __init__(self, files: Files, folders: ByFolders, plan: Plan) -> None:
        self._files, self._folders, self._plan = files, folders, plan
        self._is_settled = plan.source.choices.override  # then a table that is in doubt is only noted

    def _pass_over(self, statement: Statement, reason: str) -> None:
        """Its splits may still be used."""
        if statement.file not in self._plan.used:
            self._plan.left_out[statement.file] = reason
        if (statement.file not in self._plan.used and not statement.groups) or statement.rank > Evidence.CONTEXT:
            self._plan.notes.append(f"the labels are not taken from {statement.file.path}: {reason}")

    def _clash(self, statement: Statement, labels: Labels, statements: list[Statement]) -> None:
        picture, label = next(
            (p, label) for p, label in statement.labels.items() if labels.get(p, label).casefold() != label.casefold()
        )
        other = next(other for other in statements if picture in other.labels and other is not statement)
        remedy = (not statement.given and family_remedy(statements)) or "Keep one label for each picture."
        self._plan.doubt(
            f"{picture} has two labels, {labels[picture]!r} in {other.file.path} and {label!r} in "
            f"{statement.file.path}. {remedy}"
        )

    def from_tables(self, statements: list[Statement]) -> Labels:
        """The labels of those that rank highest, and of others where they label other pictures."""
        plan, labels, taken = self._plan, Labels(), list[Statement]()
        statements = sorted(statements, key=lambda each: (-each.rank, all(map(is_number, _classes(each.labels)))))
        for each in statements:
            overlap = sum(picture in labels for picture in each.named) if labels else 0
            if taken and not each.given and (each.rank < taken[0].rank or each.rank == Evidence.CONTEXT):
                is_foreign = each.label_fault or not _classes(each.labels) <= _classes(labels)
                is_other = 2 * overlap >= len(each.named) and not _is_rival(each, labels, taken[0])
                if is_other or (each.rank == Evidence.CONTEXT and is_foreign):
                    self._pass_over(each, f"{taken[0].file.path} has them")
                    continue
            pairs = {(labels[p], label) for p, label in each.labels.items() if p in labels} if overlap else set()
            differs = any(first.casefold() != second.casefold() for first, second in pairs)
            # One table may have the numbers of the classes that another names.
            meaning = meaning_of(pairs) if differs and len(pairs) < overlap >= len(each.labels) / 2 else None
            clashes = differs and not meaning
            if self._is_settled and not each.given and (clashes or each.label_fault):
                self._pass_over(each, "it is in doubt, and an option says where the labels are")
                continue
            if each.label_fault and not each.given:
                plan.doubts.append(each.label_fault)
            elif clashes:
                self._clash(each, labels, statements)
            own = _translated(each.labels, meaning) if meaning else each.labels
            labels = own | labels if labels else own
            taken.append(each)
            plan.used.add(each.file)
        if taken and all(each.is_joined for each in taken):
            labels = self.named(labels, bool)
        plan.label_sources += [each.describe() for each in taken if each.labels]
        return labels

    def named(self, labels: Labels, fits: Callable[[set[str]], bool]) -> Labels:
        """Gives numbered labels their names from a list of classes, if it has them all and `fits` accepts them."""
        numbers = _classes(labels)
        for file, names in self._files.class_lists.items() if numbers and all(map(str.isdecimal, numbers)) else ():
            if isinstance(names, list):  # the numbers themselves must show whether they count from 0 or from 1
                first = 0 if "0" in numbers else 1 if str(len(names)) in numbers else None
                names = {} if first is None else {str(number): name for number, name in enumerate(names, first)}
            if numbers <= names.keys() and fits({names[number] for number in numbers}):
                self._plan.used.add(file)
                return _translated(labels, names)
        return labels

    def _from_folders(self) -> Labels:
        self._plan.notes += self._folders.notes
        self._plan.doubts += filter(None, [self._folders.doubt])
        self._plan.has_class_folders = True
        return self._folders.classes

    def _disagree(self, statement: Statement, pairs: Pairs, statements: list[Statement]) -> None:
        folders, path = self._folders, statement.file.path
        if self._is_settled or not _looks_like_labels(statement, pairs):
            self._pass_over(statement, f"the classes are the folders, and {both_ways('labels', path)} takes it instead")
        elif statement.label_fault:
            self._plan.doubt(*statement.label_fault.args, f"Or {folders.remedy}.")
        else:
            rarest = min(pairs, key=lambda pair: (pair[0] == pair[1], pairs[pair]))
            picture = next(p for p, label in statement.labels.items() if (folders.classes.get(p), label) == rarest)
            alike = [
                each for each in statements if each.rank == statement.rank and each.own_split and statement.own_split
            ]
            paths = list({each.own_split: each.file.path for each in [*alike, statement]}.values())
            self._plan.doubt(
                f"{statement.file} has other labels than the class folders: {picture.path} is {rarest[1]!r} there. "
                f"{as_option(paths)} takes the labels from it, and {folders.remedy}."
            )

    def _with_folders(self, statements: list[Statement]) -> Labels:
        """The folders are classes. Tables must agree with them, and may label the pictures that are in none."""
        own, real, plan = self._folders.classes, self._folders.real, self._plan
        pairs = {s: Counter((own[p], label) for p, label in s.labels.items() if own.get(p) in real) for s in statements}
        named = sum((pairs[each] for each in statements if each.rank >= Evidence.NAMED), Pairs())
        if not self._is_settled and _run_across(named, len(own)):
            labels, remedy = self.from_tables(statements), both_ways("class_level", self._folders.level)
            plan.notes.append(f"the labels are from {examples(plan.label_sources)}; {remedy} takes the folders")
            return labels
        labels, meaning, further = self._from_folders(), dict[str, str](), list[Statement]()
        agreements = {each: _agreement(each, pairs[each], len(own)) for each in statements}
        for each in sorted(statements, key=lambda each: (not agreements[each], -each.rank)):
            is_for_others = bool(each.named) and not any(own.get(picture) in real for picture in each.named)
            is_known = not each.label_fault and _classes(each.labels) <= real | meaning.keys()
            if agreed := agreements[each]:
                meaning |= agreed
                further.append(each)
                plan.used.add(each.file)
            elif is_for_others or (not pairs[each] and not each.label_fault):
                further += [each] * (each.rank > Evidence.CONTEXT or is_known)
            else:
                self._disagree(each, pairs[each], statements)
        further = list(map(copy.copy, further))
        for each in further:
            each.labels = _translated({p: label for p, label in each.labels.items() if own.get(p) not in real}, meaning)
        added = self.from_tables([each for each in further if each.labels or each.label_fault])
        added = self.named(added, real.issuperset) if real.isdisjoint(added.values()) else added
        return labels | added if added else labels

    def own_labels(self) -> Labels:
        """Those that the source has, without the label files that were given."""
        offered, choices = [each for each in self._files.found if each.offers_labels], self._plan.source.choices
        is_chosen = any(each.rank == Evidence.CHOSEN for each in offered)
        if choices.class_level is not None or (self._folders.are_classes and not is_chosen):
            return self._with_folders(offered)
        labels = self.from_tables(offered)
        return labels if labels or any(each.label_fault for each in offered) else self._from_folders()


def _translated(labels: Labels, meaning: dict[str, str]) -> Labels:
    return {picture: meaning.get(label.casefold(), label) for picture, label in labels.items()}


def assign_labels(pictures: list[File], stated: dict[File, str], files: Files, folders: ByFolders, plan: Plan) -> None:
    """A table speaks for the splits in which it labels pictures. The other splits keep the labels that they have."""
    labeller = _Labeller(files, folders, plan)
    given = [each for each in files.given if each.labels]
    if folders.are_classes or any(each.labels for each in files.found):
        given = [each for each in given if each.labels != each.groups]  # `group` is a label only for want of others
    labels = plan.labels = labeller.from_tables(given) if given else labeller.own_labels()
    if plan.has_class_folders or not labels or any(each.is_complete for each in given):
        return
    splits = folders.unsure | folders.splits | stated if folders.splits or folders.unsure else stated
    touched = {splits.get(picture, "train") for picture in labels}
    if not (rest := [picture for picture in pictures if splits.get(picture, "train") not in touched]):
        return
    own = labeller.own_labels() if given else {}
    in_folders = {picture: folders.classes[picture] for picture in rest if picture in folders.classes}
    if len(_classes(in_folders)) < 2 and not _classes(in_folders) <= _classes(labels):  # as in `test/images`
        in_folders = {}
    own = {p: own[p] for p in rest if p in own and (own[p] != folders.classes.get(p) or p in in_folders)}
    kept, plan.has_class_folders = own or in_folders, bool(in_folders)
    if kept and _classes(kept).isdisjoint(labels.values()):
        labels = labeller.named(labels, lambda names: not names.isdisjoint(kept.values()))
    plan.labels = labels | kept
