"""Picture files, labelled by their folders or by a file beside them."""

from collections.abc import Iterator, Sequence

from extra.data import images

from ..members import Member
from .layout import plan
from .pictures import Picture, add_pictures, content_of
from .sink import Sink

NAME = "image folders"
OPTIONS = "labels", "label_column", "class_level"


def claims(member: Member) -> bool:
    """Knows a picture by its first bytes. That is needed only where it lacks an extension."""
    return images.looks_like_image(member.head)


def has_classes(members: list[Member]) -> bool:
    return len({member.parts[:-1] for member in members}) > 1


def read(members: list[Member], sink: Sink) -> Sequence[str]:
    classes, splits = plan(members, sink)

    def pictures() -> Iterator[Picture]:
        for split, rows in splits.items():
            yield from (Picture(split, content_of(member), label, member.path, member) for member, label in rows)

    used = [member for rows in splits.values() for member, _ in rows]
    few = [content_of(member) for member in used[:: len(used) // 8 + 1]]
    for split, labels in add_pictures(pictures, len(used), sum(member.size for member in used), sink, few).items():
        sink.add_labels(split, labels, sink.listing.where)
    return classes
