"""Finds the masks, depth maps and thumbnails that pair off by name with a set's pictures."""

import functools
import re
from collections.abc import Iterator

from extra.system.options import option

from ..naming import FILLERS, other_words, split_named, stem_of, words
from .source import File, Folders, Parts, Plan, paths_of, shared_depth, with_parents

MASKS, DEPTH, THUMBNAILS = "masks", "depth maps", "thumbnails"
# Words that leave no doubt, wherever in a folder's name they stand.
_SURE = {
    **dict.fromkeys(("segmentation", "segmentations", "segmap", "segmaps", "trimap", "trimaps", "superpixels"), MASKS),
    **dict.fromkeys(("annotation", "annotations", "annot", "trainannot", "valannot", "testannot"), MASKS),
    **dict.fromkeys(("groundtruth", "labelids"), MASKS),
    **dict.fromkeys(("depthmap", "depthmaps", "disparity"), DEPTH),
    **dict.fromkeys(("thumbnail", "thumbnails"), THUMBNAILS),
}
# Words that may also name a class.
_UNSURE = {
    **dict.fromkeys(("mask", "masks", "label", "labels", "seg", "segs", "ann", "anno", "gt", "matte", "mattes"), MASKS),
    **dict.fromkeys(("depth", "depths"), DEPTH),
    **dict.fromkeys(("thumb", "thumbs", "preview", "previews"), THUMBNAILS),
}
_KINDS = _SURE | _UNSURE
_QUALIFIERS = FILLERS | {"map", "maps", "binary", "pixel", "fine", "semantic", "instance", "png"}
# What the other side is called: the pictures themselves.
PICTURE_WORDS = FILLERS | {
    *("rgb", "color", "colour", "jpeg", "jpg", "png", "photo", "picture", "pics", "frame", "frames", "scan", "scans"),
    *("slices", "tiles", "input", "inputs", "raw", "original", "originals", "orig", "full", "large", "source", "sat"),
    *("jpegimages", "left", "bit"),
}
_MARKS = "|".join(sorted(_KINDS, key=len, reverse=True))
_MARKED = re.compile(rf"^({_MARKS})[-_. ]|[-_. ]({_MARKS})(?:[-_. ]?\d\d?)?$", re.IGNORECASE)
_PLAIN = re.compile(r"^(?:image|img|rgb|colou?r)[-_. ]|[-_. ](?:image|img|rgb|colou?r|sat|orig|input)$", re.IGNORECASE)


def _kind_words(name: str) -> set[str]:
    return other_words(re.sub("(?i)ground.?truths?", " groundtruth ", name)) - _QUALIFIERS


def kind_named(name: str) -> str | None:
    """What a name says that its pictures are: `seg_masks` says masks, and `with_mask` says nothing."""
    own = _kind_words(name)
    kinds = {_SURE.get(word) for word in own if word in _SURE} or {_UNSURE.get(word) for word in own}
    return kinds.pop() if len(kinds) == 1 else None


def says_pictures(name: str) -> bool:
    """Whether a folder's name says no more than that it holds pictures, or those of a split."""
    return bool(words(name)) and not other_words(name) - PICTURE_WORDS


def _bare(name: str) -> str:
    """The part of a name that a picture and its companion share."""
    return _PLAIN.sub("", _MARKED.sub("", stem_of(name))).casefold()


class _Pairing:
    """Compares each folder that is named for masks or the like, a side, with the nearest other pictures."""

    def __init__(self, folders: Folders, plan: Plan) -> None:
        self._folders, self._plan, self._all = folders, plan, with_parents(folders)
        self.kind = functools.cache(self._kind)
        self.sides: dict[Parts, list[Parts]] = {}  # with the folders in each
        self._below: dict[Parts, list[Parts]] = {}  # the other folders, by each folder above them
        self._names = functools.cache(lambda folder: {_bare(picture.name) for picture in folders[folder]})
        top = shared_depth(folders)  # a wrapper, such as `pet_segmentation`, says nothing
        for folder in folders:
            if depth := next((depth for depth in range(top + 1, len(folder) + 1) if self.kind(folder[:depth])), 0):
                self.sides.setdefault(folder[:depth], []).append(folder)
            else:
                for depth in range(len(folder) + 1):
                    self._below.setdefault(folder[:depth], []).append(folder)

    def _kind(self, folder: Parts) -> str | None:
        """`cat_masks` beside `cat` is named for masks, but `face_mask` beside `face` may well be a class."""
        mark = re.split("[-_. ]", folder[-1])[-1]
        is_marked = (*folder[:-1], folder[-1][: -len(mark) - 1]) in self._all and mark.lower() not in ("mask", "label")
        return kind_named(folder[-1]) or (kind_named(mark) if is_marked else None)

    def _suffixes(self, folders: list[Parts]) -> set[str]:
        return {picture.name.rpartition(".")[2].lower() for folder in folders for picture in self._folders[folder]}

    def is_companion(self, side: Parts) -> bool:
        own, level, own_words = self.sides[side], len(side) - 1, _kind_words(side[-1])
        above = next((side[:depth] for depth in range(level, -1, -1) if side[:depth] in self._below), None)
        near = [] if above is None else self._below[above]
        near = [f for f in near if not any(own_words <= _kind_words(name) for name in f[len(above or ()) :])]  # no_mask
        beside = [folder for folder in near if above == side[:level] and len(folder) > level]
        names = set[str]().union(*map(self._names, own))
        shared = {folder: common for folder in near if (common := names & self._names(folder))}
        if 2 * len(paired := set[str]().union(*shared.values())) < len(names):
            return bool(beside) and all(says_pictures(f[level]) and not split_named(f[level]) for f in beside)
        depths = {len(folder) for folder in own}
        rivals = {f[level] for f in beside if f in shared and len(f) in depths and not says_pictures(f[level])}
        if not rivals or len(own_words) > 1 or own_words & _SURE.keys():
            return True
        # It stands beside its partners as one class does beside another. Classes that number their files alike all
        # share each name, whereas a mask belongs to one picture, and is often in another format.
        if self._plan.source.choices.class_level is not None:
            return False
        is_plural, one_each = side[-1].lower().endswith("s"), sum(map(len, shared.values())) == len(paired)
        if (len(rivals) > 1 and one_each) or (is_plural and self._suffixes(own).isdisjoint(self._suffixes([*shared]))):
            return True
        if len(rivals) == 1 and is_plural and not self._plan.source.choices.labels:
            self._plan.doubt(
                f"In {self._plan.source.where}, the pictures in {'/'.join(side)} have the names of those in "
                f"{rivals.pop()}, so they may be a class or {self.kind(side)}. Give {option('class_level', 1)} to "
                "make them a class, or else move that folder away."
            )
        return False


def _marked(pictures: list[File]) -> Iterator[tuple[File, str]]:
    """Those of one folder whose names are another's with a mark, as `7_mask.png` is of `7.jpg`."""
    names = "/".join([picture.parts[-1] for picture in pictures]).lower()
    if any(word in names for word in _KINDS):
        marks = {picture: _MARKED.search(stem_of(picture.name)) for picture in pictures}
        plain = {_bare(picture.name) for picture, mark in marks.items() if not mark}
        for picture, mark in marks.items():
            if mark and _bare(picture.name) in plain:
                yield picture, _KINDS[(mark[1] or mark[2]).lower()]


def leave_out_companions(folders: Folders, plan: Plan) -> tuple[Folders, set[str]]:
    """Returns the other pictures, and the kinds that were left out."""
    pairing, rest = _Pairing(folders, plan), dict(folders)
    companions: dict[str, list[File]] = {}
    for side in filter(pairing.is_companion, pairing.sides):
        for folder in pairing.sides[side]:
            companions.setdefault(str(pairing.kind(side)), []).extend(rest.pop(folder))
    for folder, pictures in rest.items():
        if marked := dict(_marked(pictures)):
            rest[folder] = [picture for picture in pictures if picture not in marked]
        for picture, kind in marked.items():
            companions.setdefault(kind, []).append(picture)
    for kind, pictures in companions.items():
        plan.leave_out(pictures, f"one of the {kind}")
        plan.notes.append(f"left out {len(pictures):,} {kind}, which go with other pictures: {paths_of(pictures, 2)}")
    return rest, set(companions)
