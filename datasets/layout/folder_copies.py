"""Finds a second copy of a set, inside it or beside it, as downloads and unpacking often leave."""

from ..naming import split_named
from .source import Folders, Parts, Plan

_DEEPEST = 4


def _is_copy(inside: list[Parts], folder: Parts, base: Parts, folders: Folders, plan: Plan) -> bool:
    """Whether each picture below `folder` lies at the same place below `base`, with the same bytes."""
    pairs = []
    for own in inside:
        if (other := base + own[len(folder) :]) not in folders or other[: len(folder)] == folder:
            return False
        twins = {picture.name: picture for picture in folders[other]}
        for picture in folders[own]:
            if (twin := twins.get(picture.name)) is None or twin.size != picture.size:
                return False
            pairs.append((picture, twin))
            if len(pairs) == 1 and not plan.source.same(picture, twin):  # which spares most folders the rest
                return False
    return all(plan.source.same(*pair) for pair in pairs[1:])


def leave_out_copies(folders: Folders, plan: Plan) -> Folders:
    """Returns the other folders."""
    below: dict[Parts, list[Parts]] = {}
    for folder in folders:
        for depth in range(1, min(len(folder), _DEEPEST) + 1):
            below.setdefault(folder[:depth], []).append(folder)
    gone = set[Parts]()
    alike: dict[object, Parts] = {}  # folders beside each other, by what a copy would share with them
    for folder, inside in sorted(below.items(), key=lambda item: (len(item[0]), len(item[0][-1]), item[0])):
        if not (inside := [each for each in inside if each not in gone]):
            continue
        first, bases = folders[inside[0]][0], [folder[:depth] for depth in range(len(folder)) if len(inside) > 1]
        other = alike.setdefault((folder[:-1], first.parts[len(folder) :], first.size), folder)
        renamed = folder[-1].startswith(other[-1]) and not folder[-1][len(other[-1]) :][:1].isalnum()
        if other != folder and (len(inside) > 1 or renamed) and split_named(other[-1]) == split_named(folder[-1]):
            bases.append(other)
        for base in bases:
            if _is_copy(inside, folder, base, folders, plan):
                copies = [picture for each in inside for picture in folders[each]]
                reason = f"a second copy of {'/'.join(base) or 'the folders beside it'}"
                plan.notes.append(f"left out {'/'.join(folder)} ({len(copies)} images), which is {reason}")
                plan.leave_out(copies, reason)
                gone.update(inside)
                break
    return {folder: pictures for folder, pictures in folders.items() if folder not in gone}
