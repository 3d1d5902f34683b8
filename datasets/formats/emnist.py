"""EMNIST, in IDX and in CSV: its images are stored transposed, and its letters count from 1."""

import re
import string

from extra.errors import DatasetError

from ..members import Member
from .sink import Sink
from .text import lines


def prepare(members: list[Member], sink: Sink) -> list[str] | None:
    """If the files are EMNIST's, has the sink put them right, and returns the classes where it knows them."""
    if not (
        found := re.match(r"emnist[-_ ]?(letters|digits|mnist|balanced|byclass|bymerge)?", members[0].name.lower())
    ):
        return None
    names = dict(enumerate(string.ascii_uppercase, 1)) if found[1] == "letters" else {}
    for member in sink.listing.members:
        if member.name.lower().startswith(found[0]) and "mapping" in member.name.lower():
            try:
                names = {int(row[0]): chr(int(row[1])) for line in lines(member) if (row := line.split())}
            except (ValueError, IndexError, OverflowError):
                raise DatasetError(f"{member} is not rows of a label and a character's code. Copy it again.") from None
            sink.describe("classes", member.path)
    sink.transposed, sink.first_label = True, min(names, default=0)
    counted = f", and its labels, which count from {sink.first_label}, start at 0 here" * bool(sink.first_label)
    sink.note(f"EMNIST stores its images transposed, so they were turned upright{counted}")
    return [names[label] for label in sorted(names)] or None
