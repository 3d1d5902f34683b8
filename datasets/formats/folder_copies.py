"""Finds a second copy of a set, inside it or beside it, as downloads and unpacking often leave."""

import itertools

from ..members import Member
from .naming import split_named
from .pictures import content_of
from .sink import Sink

Parts = tuple[str, ...]
_DEEPEST = 4


def _is_copy(inside: list[Member], folder: Parts, base: Parts, files: dict[Parts, Member]) -> bool:
    """Whether each picture in `folder` lies at the same place below `base`, with the same bytes."""

    def twin(member: Member) -> Member | None:
        found = files.get(base + member.parts[len(folder) :])
        return found if found and found.size == member.size and found.parts[: len(folder)] != folder else None

    return all(map(twin, inside)) and all(content_of(m) == content_of(twin(m) or m) for m in inside)


def without_copies(members: list[Member], sink: Sink) -> list[Member]:
    below: dict[Parts, list[Member]] = {}
    for folder, group in itertools.groupby(members, lambda member: member.parts[:-1]):
        listed = list(group)
        for depth in range(1, min(len(folder), _DEEPEST) + 1):
            below.setdefault(folder[:depth], []).extend(listed)
    files, gone = {member.parts: member for member in members}, set[Member]()
    alike: dict[object, Parts] = {}  # folders beside each other, by what a copy would share with them
    for folder, inside in sorted(below.items(), key=lambda item: (len(item[0]), len(item[0][-1]), item[0])):
        if not (inside := [member for member in inside if member not in gone]):
            continue
        several = len({member.parts[len(folder) : -1] for member in inside}) > 1
        bases = [folder[:depth] for depth in range(len(folder)) if several]
        other = alike.setdefault((folder[:-1], inside[0].parts[len(folder) :], inside[0].size), folder)
        renamed = folder[-1].startswith(other[-1]) and not folder[-1][len(other[-1]) :][:1].isalnum()
        if other != folder and (several or renamed) and split_named(other[-1]) == split_named(folder[-1]):
            bases.append(other)
        for base in bases:
            if _is_copy(inside, folder, base, files):
                of = "/".join(base) or "the folders beside it"
                sink.note(f"left out {'/'.join(folder)} ({len(inside)} images), which is a second copy of {of}")
                gone.update(inside)
                break
    return [member for member in members if member not in gone]
