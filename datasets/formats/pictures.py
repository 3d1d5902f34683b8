"""Decodes a stream of picture files into the store, on all cores and in flat memory."""

import contextlib
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from extra.data import deep_colour, images
from extra.data.dataset import Array, Dataset
from extra.data.decoders import decode, decode_groups
from extra.data.survey import Survey
from extra.errors import DatasetError
from extra.system.limits import usable_cores
from extra.system.options import option
from extra.system.progress import progress

from ..members import Member
from ..naming import Tally, both_ways
from ..options import LoadOptions
from .sink import DEFAULT_SIZE, ChangedError, Sink

LARGEST_KEPT = 128
GROUP_FILES, GROUP_BYTES = 256, 1 << 22  # what a worker is given at a time
WORKER_FILES, WORKER_BYTES = 2000, 1 << 23  # enough work to pay for starting one
# The notes that only decoding can give, and that a stored set so keeps when it is planned again.
_OF_DECODING = re.compile(
    r": (the 16-bit images|some images are white|skipped \d+ unreadable|the images (differ|have a))"
)


class Picture(NamedTuple):
    split: str
    content: bytes | str  # the file's bytes, or why they cannot be had
    label: int
    path: str
    where: object  # names it in a message


def content_of(member: Member) -> bytes | str:
    """As `Picture.content`."""
    if member.size > images.LARGEST_FILE:
        return images.too_large(member.size)
    try:
        with member.raw() as file:
            return file.read(member.size + 1)
    except Exception as error:  # of the file system or of an archive: it is one more unreadable image
        return getattr(error, "strerror", None) or str(error)


def _groups(pictures: Iterable[Picture], shape: images.Shape, failures: Tally) -> Iterator[list[Picture]]:
    group: list[Picture] = []
    size, least = 0, shape[0] * shape[1] * shape[2]
    for picture in pictures:
        if isinstance(picture.content, str):
            failures.add(f"{picture.where} ({picture.content})")
            continue
        if group and (len(group) == GROUP_FILES or size >= GROUP_BYTES or picture.split != group[0].split):
            yield group
            group, size = [], 0
        group.append(picture)
        size += max(len(picture.content), least)
    yield from [group] if group else []


def _shape_for(seen: set[images.Shape], options: LoadOptions) -> images.Shape:
    sides = {shape[1:] for shape in seen}
    kept = len(sides) == 1 and max(max(sides)) <= LARGEST_KEPT
    channels = options.channels or max(shape[0] for shape in seen)
    return channels, *(options.size or (min(sides) if kept else DEFAULT_SIZE))


class _Pass:
    """One pass over all the pictures, at one shape and by the sink's rule."""

    def __init__(self, shape: images.Shape, sink: Sink) -> None:
        self.shape, self._sink = shape, sink
        self.labels: dict[str, array[int]] = {}
        self.failures, self.survey = Tally(200, "; "), Survey()
        self.files_differ = self.pixels_differ = False
        self._first: tuple[object, Array] | None = None

    def _compare(self, group: list[Picture], pixels: Array) -> None:
        if group and not self.pixels_differ:
            self._first = self._first or (group[0].content, pixels[0])
            self.files_differ |= any(picture.content != self._first[0] for picture in group)
            self.pixels_differ = bool((pixels != self._first[1]).any())

    def run(self, pictures: Iterable[Picture], count: int | None, workers: int, seen: set[images.Shape]) -> bool:
        """Returns False as soon as the shapes that were `seen` call for another shape."""
        sink, sent = self._sink, deque[list[Picture]]()

        def contents() -> Iterator[list[bytes]]:
            for group in _groups(pictures, self.shape, self.failures):
                sent.append(group)
                yield [picture.content for picture in group if isinstance(picture.content, bytes)]

        with (
            contextlib.closing(decode_groups(contents(), self.shape, sink.rule, workers)) as results,
            progress("decoding", count, "images", delay=1) as bar,
        ):
            for decoded in results:
                group = sent.popleft()
                seen |= (
                    decoded.natural if len(seen) < 8 else {max(decoded.natural | seen)}
                )  # only colour can still matter
                if seen and _shape_for(seen, sink.options) != self.shape:
                    return False
                bar.update(len(group))
                for position, reason in decoded.unreadable.items():
                    self.failures.add(f"{group[position].where} ({reason})")
                if not (group := [picture for at, picture in enumerate(group) if at not in decoded.unreadable]):
                    continue
                self.survey.merge(decoded.survey)
                self._compare(group, decoded.pixels)
                sink.add_pictures(group[0].split, decoded.pixels, sink.listing.where)
                sink.add_paths(group[0].split, [picture.path for picture in group], decoded.shapes)
                self.labels.setdefault(group[0].split, array("q")).extend(picture.label for picture in group)
        return True


def _better_rule(survey: Survey, sink: Sink) -> bool:
    """Changes the rule where it would lose what the pictures show, and says whether it did."""
    before = sink.rule
    if before.settled:
        return False
    if sink.rule.levels is None and (levels := survey.levels()):
        sink.rule = replace(sink.rule, levels=levels)
        sink.note(
            f"the 16-bit images use only the values {levels[0]} to {levels[1]}, so these are stretched over 0..255"
        )
    if sink.rule.ground == 255 and (ground := survey.ground()) != 255:
        sink.rule = replace(sink.rule, ground=ground)
        sink.note(f"some images are white on a transparent ground, so all are laid on {'grey' if ground else 'black'}")
    return sink.rule != before


def _as_stored(pictures: Iterable[Picture], stored: Dataset, sink: Sink) -> dict[str, Array]:
    """Decodes only those that the stored set lacks, which must be unreadable."""
    labels: dict[str, list[int]] = {}
    for picture in pictures:
        row = len(own := labels.setdefault(picture.split, []))
        if stored.paths.get(picture.split, ())[row : row + 1] == (picture.path,):
            own.append(picture.label)
        elif not sink.options.skip_unreadable or (
            isinstance(picture.content, bytes) and not decode([picture.content], (1, 1, 1), sink.rule).unreadable
        ):
            raise ChangedError
    for split, own in labels.items():
        sink.count_pictures(split, len(own))
    sink.notes += filter(_OF_DECODING.search, stored.notes)
    return {split: np.array(own, np.int64) for split, own in labels.items() if own}


def add_pictures(
    pictures: Callable[[], Iterable[Picture]], count: int | None, size: int, sink: Sink, few: Iterable[bytes | str] = ()
) -> dict[str, Array]:
    """Decodes about `count` pictures of `size` bytes in all, and returns the labels of those that were read.

    The shape is guessed from a `few` of them. If a later one proves that wrong, or the rule turns out to lose what the
    pictures show, `pictures` is called again, and we start anew.
    """
    workers = min(usable_cores(), max((count or 0) // WORKER_FILES, size // WORKER_BYTES))
    few = few or [picture.content for picture, _ in zip(pictures(), range(8), strict=False)]
    first = [content for content in few if isinstance(content, bytes)]
    if sink.stored:
        deep = decode([*filter(deep_colour.is_deep, first)], (1, 1, 1), images.DEFAULT_RULE)
        if deep.survey.levels() and not (sink.stored.rule.levels or sink.rule.settled):  # which kept the top byte
            raise ChangedError
        return _as_stored(pictures(), sink.stored, sink)
    seen = decode(first, (1, 1, 1), images.DEFAULT_RULE).natural
    while True:
        done = _Pass(_shape_for(seen or {(1, 1, 1)}, sink.options), sink)
        if done.run(pictures(), count, workers if workers > 1 else 0, seen) and not _better_rule(done.survey, sink):
            break
        sink.reset()
    if done.failures.count and not sink.options.skip_unreadable:
        raise DatasetError(
            f"Cannot read {done.failures.count} of the images: {done.failures}.",
            f"Mend or remove them, or leave them out with {both_ways('skip_unreadable', True)}.",
        )
    if done.failures.count:
        sink.note(f"skipped {done.failures.count} unreadable images: {done.failures}")
    if done.files_differ and not done.pixels_differ:
        raise DatasetError(
            f"The pictures in {sink.listing.where} differ as files, but all come out alike. Check that they "
            f"show something near their centres, save them with 8 bits, or give a larger {option('size')}."
        )
    if sink.options.size is None and (sides := {found[1:] for found in seen}) - {done.shape[1:]}:
        why = "differ in size" if len(sides) > 1 else f"have a side over {LARGEST_KEPT} pixels"
        how = "padded" if sink.rule.pad else "squashed" if sink.rule.squash else "centre-cropped"
        sink.note(f"the images {why}, so they were resized and {how} to 64 x 64; --size (size=) sets another")
    return {split: np.frombuffer(labels, np.int64) for split, labels in done.labels.items()}
