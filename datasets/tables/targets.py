"""Tags and numbers: from the cells of all the rows to `y`. They are read together, since one may hide its format."""

from collections.abc import Callable, Sequence

from extra.data.dataset import Array

from .fates import Evidence, Fates
from .numbers import read_numbers
from .table import Entry
from .tags import read_tags


def read_targets(fates: Fates, rows: Sequence[Entry], note: Callable[[str], None]) -> tuple[Sequence[str], Array]:
    """The names of the tags or the numbers, and a row of `y` for each of `rows`."""
    task, table = fates.asked.task, fates.table
    has_others = table.width > len({*table.pictures, *fates.wanted, *fates.spare})
    if fates.evidence < Evidence.NAMED and (has_others or (task == "numbers" and len(fates.labels) > 1)):
        note(f"the {task} are the {fates.describe_labels()}; label_column (--label-column) chooses others")
    if task == "tags":
        return read_tags(fates.titles, rows, fates.marked, note)
    return read_numbers(fates.titles, rows, table.separator == ";", note)
