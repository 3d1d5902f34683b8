"""Gives each column of a table its fate.

A choice needs evidence of its own: an option, the format's own mark, or a conventional name. The only column left is
taken only if nothing else could be meant. Where two could give different answers, the fates have a doubt.
"""

import re
from collections.abc import Callable, Sequence

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import examples, has_picture_suffix, words
from . import names
from .cells import MANIFEST_COLUMNS, at
from .classes import meaning_of
from .fates import TEXT, Asked, Evidence, Fates
from .numbers import are_numbers, is_number
from .outputs import is_manifest
from .table import Table
from .tags import are_marks

Folders = Callable[[], Sequence[str | None]]  # gives the class folder of each picture in the preview, if it has one
_BINARY = {"0", "1", "0.0", "1.0"}
_ID = re.compile(r"(?=\D{0,99}\d)(?=.{0,99}[A-Za-z])[!-~]{2,100}")  # one word of letters and digits
_SMALL = re.compile(r"-?[12]?\d(\.\d*)?")  # a grade or a class's number, and no size in pixels


def choose_columns(table: Table, asked: Asked, folders: Folders | None = None) -> Fates:
    """`folders` is for a label file, whose pictures may lie in class folders."""
    fates = Fates(table, asked)
    free = sorted({*range(table.width)} - {*table.pictures, *table.ignored})
    places = [table.place_of(given) for given in asked.columns]
    chosen = [place for place in places if place is not None and place not in table.pictures]
    if len(chosen) < len(places):
        chosen = []
    if asked.group and (place := table.place_of(asked.group)) not in table.pictures:
        fates.group = place
    free = [place for place in free if place not in (*chosen, fates.group)]
    fates.split = split_column(table, free, asked.task)
    free = [place for place in free if place != fates.split]
    if chosen:
        fates.labels = chosen
        fates.evidence = Evidence.CHOSEN
    elif asked.task == TEXT:
        _choose_text(fates, free)
    elif asked.has_columns:
        _choose_targets(fates, free)
    else:
        _choose_classes(fates, free, folders)
    if asked.has_columns:
        _check_targets(fates)
    if fates.rivals and table.preview:
        fates.doubt = fates.doubt or _which_column(fates)
    if asked.group is None and asked.task != TEXT:
        is_lone = len(fates.labels) == 1 and fates.evidence == Evidence.CONTEXT  # it may yet lose to other labels
        fates.group = _group_column(fates, [place for place in free if is_lone or place not in fates.labels])
    return fates


def _which_column(fates: Fates) -> DatasetError:
    table = fates.table
    what = "text" if fates.asked.task == TEXT else "labels"
    lines = [
        f"{table.origin} has several columns that could hold the {what}. Choose one: {fates.choices(fates.rivals)}."
    ]
    for task, holds in (("tags", are_marks), ("numbers", are_numbers)):
        if fates.asked.task in (None, "classes") and all(holds(table.cells(place)) for place in fates.rivals):
            return DatasetError(*lines, f"Or give {option('task', task)} to learn them all.")
    return DatasetError(*lines)


def _is_filled(table: Table, place: int) -> bool:
    return any(cell not in (None, "") for cell in table.cells(place))


def _is_binary(table: Table, place: int) -> bool:
    return set(table.column(place)) <= _BINARY


def counts_rows(table: Table, place: int) -> bool:
    rows = len(table.preview)
    return rows > 1 and set(table.column(place)) in ({str(n + first) for n in range(rows)} for first in (0, 1))


def holds_boxes(table: Table, place: int) -> bool:
    first = str(table.cells(place)[:20])
    return bool(names.BOXES.fullmatch(table.names[place])) or "'bbox'" in first or '"bbox"' in first


def _is_named_as_key(table: Table, place: int) -> bool:
    if not table.header:
        return place == 0 and table.width > 2 and counts_rows(table, place)
    return table.names[place] in names.ROW_NUMBERS or words(table.header[place])[-1:] in (["id"], ["uid"], ["uuid"])


def _is_bookkeeping(table: Table, place: int) -> bool:
    """Whether a column is named as a group, a fold or a note."""
    return any(kind.fullmatch(table.names[place]) for kind in (names.GROUPS, names.FOLDS, names.NOTES))


# The split and the group


def split_column(table: Table, free: Sequence[int], task: str | None = None) -> int | None:
    """It may hold words that are no splits, which are then refused in their rows."""
    values = {place: set(table.column(place)) - {""} for place in free}
    flags = [place for place in free if _is_binary(table, place) or (task == "tags" and are_marks(values[place]))]
    has_labels = any(name in names.LABELS and not (task == "tags" and p in flags) for p, name in enumerate(table.names))
    for place in sorted(free, key=lambda place: table.names[place] not in names.SPLITS):
        name = table.names[place]
        if name in ("train", "test") and len(flags) > 1 and not has_labels:  # one of the classes or the tags
            continue
        if name in names.SPLITS or name in names.SPLIT_CODES:
            if any(names.split_in_cell(value, name) for value in values[place]):
                return place
        elif name not in names.LABELS and values[place] and all(map(names.is_split_word, values[place])):
            return place
    for place in free:
        name = table.names[place]
        is_few = has_labels and 1 < len(values[place]) < 5 and name not in (*names.LABELS, *names.KINDS)
        has_train = any(value[:6].casefold() == "train" for value in values[place])
        if name in ("split", "partition") or (is_few and (has_train or name in ("set", "subset"))):
            return place
    return None


def _holds_whole(table: Table, outer: int, inner: int) -> bool:
    """Whether rows that share a cell in `inner` share one in `outer`, as a study's rows share their patient."""
    pairs = {pair for pair in zip(table.column(outer), table.column(inner), strict=True) if pair[1]}
    return len(pairs) == len({own for _, own in pairs}) and all(whole for whole, _ in pairs)


def _group_column(fates: Fates, free: list[int]) -> int | None:
    table = fates.table
    named = [place for place in free if names.GROUPS.fullmatch(table.names[place])]
    named = [place for place in named if table.names[place] == "group"] or named
    named = [place for place in named if table.names[place] not in names.TAKES] or named
    widest = [place for place in named if all(_holds_whole(table, place, other) for other in named)]
    if named and not widest:
        raise DatasetError(
            f"{table.origin} has several columns that could hold the groups, and they run across each other. "
            f"Choose one: {fates.choices(named, 'group_column')}. {option('group_column', False)} takes none."
        )
    return next(iter(widest), None)


# Classes


def _are_alike(table: Table, places: list[int]) -> bool:
    """Whether the columns say the same thing, as a class's number and its name do.

    The first rows of a sorted table may all be of one class, and then any two columns seem alike. So all are read.
    """
    previewed = ([cells[place] if place < len(cells) else "" for place in places] for cells in table.preview)
    for rows in (previewed, (cells for _, cells in table.select(places))):
        distinct = {tuple(str(cell).casefold() for cell in cells) for cells in rows if any(map(str, cells))}
        if any(len(set(column)) < len(distinct) for column in zip(*distinct, strict=True)):
            return False
    return True


def _one_of(fates: Fates, places: list[int], folders: Folders | None) -> list[int]:
    """The one candidate that the values show to be the classes, if they do."""
    table = fates.table
    values = {place: table.column(place) for place in places}
    spelt = [place for place in places if not all(map(is_number, filter(None, values[place])))]
    repeats = len(set(zip(*values.values(), strict=True))) < len(table.preview)
    if (repeats or fates.evidence == Evidence.NAMED) and _are_alike(table, places):
        return ((folders and spelt) or places)[:1]
    own = folders() if folders else []
    pairs = {place: {(a, b) for a, b in zip(own, values[place], strict=False) if a} for place in places}
    same = [place for place in places if pairs[place] and all(folder == cell for folder, cell in pairs[place])]
    agreeing = same or [place for place in places if pairs[place] and meaning_of(pairs[place])]
    if agreeing or table.header or len(spelt) != 1:
        return agreeing[:1]
    numbers = [values[place] for place in places if place not in spelt]
    has_rival = any(1 < len(set(column)) < len(column) and all(map(_SMALL.fullmatch, column)) for column in numbers)
    is_box = len(numbers) == 4
    return spelt if is_box or not has_rival else []


def _named_classes(table: Table, free: list[int]) -> list[int]:
    """`y` beside `x` is a position."""
    known = [name for name in names.LABELS if name != "y" or "x" not in (table.names[place] for place in free)]
    named = [place for name in known for place in free if table.names[place] == name]
    declared = [place for place in table.declared if place in free and not _is_bookkeeping(table, place)]
    return declared if set(declared) & set(named) else declared + named


def _is_key(table: Table, place: int) -> bool:
    """Whether a column tells the rows apart, or names another file of each."""
    values = table.column(place)
    is_named = _is_named_as_key(table, place) or (table.names[place] and names.FILES.fullmatch(table.names[place]))
    return len(set(values)) == len(values) and bool(is_named or all(map(has_picture_suffix, values)))


def _choose_classes(fates: Fates, free: list[int], folders: Folders | None) -> None:
    table = fates.table
    places = _named_classes(table, free)
    if places:
        fates.evidence = Evidence.NAMED
    else:
        filled = [place for place in free if table.names[place] in names.KINDS or _is_filled(table, place)]
        binary = [place for place in filled if _is_binary(table, place)]
        filled = [p for p in filled if not (names.TECHNICAL.fullmatch(table.names[p]) or holds_boxes(table, p))]
        fates.spare = [place for place in filled if _is_bookkeeping(table, place) or _is_key(table, place)]
        places = [place for place in filled if place not in fates.spare]
        plain = [p for p in places if not (names.CONTEXT.fullmatch(table.names[p]) or _is_named_as_key(table, p))]
        is_count = folders is None and all(counts_rows(table, place) for place in plain)
        fates.evidence = Evidence.POSSIBLE if plain and not is_count else Evidence.CONTEXT
        if places and set(places) <= set(binary):
            marks = zip(*(map(float, table.column(place)) for place in binary), strict=True)
            fates.labels = binary if all(sum(row) == 1 for row in marks) else places  # a class may have any name
            return
        if len(plain) == 1 and table.names[plain[0]] in names.KINDS:
            places = plain
        places = places or [place for place in fates.spare if table.names[place] in names.GROUPS_OR_LABELS]
    fates.labels = places if len(places) <= 1 else _one_of(fates, places, folders)
    fates.rivals = [] if fates.labels else places


# Tags and numbers


def _named_targets(fates: Fates, places: list[int]) -> list[int]:
    """`y` beside any other column is a position."""
    own = {place: fates.table.names[place] for place in places}
    tags = [place for place, name in own.items() if name in names.TAGS and fates.asked.task == "tags"]
    return tags or [place for place, name in own.items() if name in names.LABELS and (name != "y" or len(own) == 1)]


def _choose_tags(fates: Fates, places: list[int]) -> None:
    table = fates.table
    marks = [place for place in places if are_marks(table.cells(place))]
    named = [place for place in _named_targets(fates, places) if place not in marks or len(marks) == 1]
    if named:
        fates.evidence = Evidence.NAMED
        fates.labels, fates.rivals = (named, []) if len(named) == 1 else ([], named)
        return
    idle = names.CONTEXT, names.TECHNICAL
    rest = [p for p in places if p not in marks and not any(kind.fullmatch(table.names[p]) for kind in idle)]
    rest = [place for place in rest if not marks or _is_filled(table, place)]
    are_numbered = len({re.sub(r"\d", "", table.names[place]) for place in rest}) == 1  # tag1, tag2, or no header
    bare = [place for place in fates.spare if len(words(at(table.header, place))) == 1]  # `group`, and not `group_id`
    unsure = [place for place in bare if are_marks(table.cells(place), strict=True)]
    if rest and len(marks) < 2 and (marks or not are_numbered):
        fates.rivals = rest + marks
    elif marks and unsure and fates.asked.group is not False and len(table.preview) > 2:
        fates.rivals = marks + unsure
        fates.doubt = DatasetError(
            f"{table.origin} says yes or no in the column {table.title(unsure[0])}, which may be a tag or not. Give "
            f"{option('group_column', False)} to make it one, or {fates.choices(unsure[:1], 'group_column')} to make "
            f"it the groups, or name each tag with {option('label_column')}."
        )
    elif marks:
        unmarked = [place for place in places if not _is_filled(table, place)]  # tags that no picture has yet
        fates.labels = sorted(marks + unmarked + (unsure if fates.asked.group is False else []))
    else:
        fates.labels = rest or (places if len(places) == 1 else [])


def _choose_numbers(fates: Fates, places: list[int]) -> None:
    numbers = [place for place in places if are_numbers(fates.table.cells(place))]
    named = [place for place in _named_targets(fates, places) if place in numbers or not numbers]
    fates.labels = named or numbers or (places if len(places) == 1 else [])
    if named:
        fates.evidence = Evidence.NAMED


def _choose_targets(fates: Fates, free: list[int]) -> None:
    table = fates.table
    if is_manifest(table):  # all that it has in place of `label`, but for the user's own remarks
        holds = are_marks if fates.asked.task == "tags" else are_numbers
        own = [p for p in free if p < table.names.index("reason") and table.names[p] not in MANIFEST_COLUMNS]
        listed = [place for place in own if table.names[place] == "label"]
        fates.labels = [place for place in own if holds(table.cells(place)) or not _is_filled(table, place)]
        fates.labels = fates.labels if set(listed) <= set(fates.labels) else listed
        fates.evidence = Evidence.NAMED
        return
    free = [place for place in free if table.names[place] or _is_filled(table, place)]
    fates.spare = [place for place in free if _is_bookkeeping(table, place) or _is_named_as_key(table, place)]
    places = [place for place in free if place not in fates.spare]
    (_choose_tags if fates.asked.task == "tags" else _choose_numbers)(fates, places)
    is_plain = not all(names.CONTEXT.fullmatch(table.names[place]) for place in fates.labels or places)
    fates.evidence = max(fates.evidence, Evidence.POSSIBLE if is_plain else Evidence.CONTEXT)


def _check_targets(fates: Fates) -> None:
    table = fates.table
    if fates.asked.task == "tags":
        marks = [are_marks(table.cells(place)) for place in fates.labels if _is_filled(table, place)]
        is_list = len(fates.labels) == 1 and table.names[fates.labels[0]] in (*names.TAGS, *names.LABELS)
        fates.marked = bool(marks) and all(marks) and not is_list
    titles = fates.titles
    if len(set(titles)) < len(titles) and (fates.marked or fates.asked.task == "numbers"):
        twice = next(title for title in titles if titles.count(title) > 1)
        fates.doubt = DatasetError(f"{table.origin} has two columns named {twice}. Give each a name of its own.")
        fates.labels = []


# Text


def _is_about_text(table: Table, place: int) -> bool:
    name = table.names[place]
    is_named = name in names.LABELS or names.ABOUT_TEXT.fullmatch(name)
    return bool(is_named or _is_named_as_key(table, place) or _is_bookkeeping(table, place))


def _holds_words(table: Table, place: int) -> bool:
    """Also inside lists or objects."""
    cells = [cell for cell in table.cells(place) if cell and isinstance(cell, str | list | dict)]
    if all(isinstance(cell, str) for cell in cells):
        return not all(_ID.fullmatch(str(cell)) for cell in cells)
    return "'" in str(cells[:20])


def _text_candidates(table: Table, free: list[int]) -> list[int]:
    """A column that is named as something else, such as a note or a source, is one only if it has the most words."""
    if table.width == 1 and table.names[0] not in names.ROW_NUMBERS[1:-1]:
        return [place for place in free if any(isinstance(cell, str | list) for cell in table.cells(place))]
    worded = [place for place in free if _holds_words(table, place)]
    spaces = {place: sum(cell.count(" ") for cell in table.column(place)) for place in worded}
    most = max((spaces[place] for place in worded if not _is_about_text(table, place)), default=0)
    return [place for place in worded if not _is_about_text(table, place) or spaces[place] > most]


def _is_alone(table: Table, place: int) -> bool:
    """Whether nothing else could be meant. Single words beside lists, which may be tokens, are names."""
    has_lists = any(isinstance(cell, list) for cell in table.preview[0])
    cells = table.column(place)
    is_name = has_lists and all(cells) and not any(" " in cell or not cell.isascii() for cell in cells)
    return not (_is_about_text(table, place) or is_name or all(map(is_number, cells)))


def _choose_text(fates: Fates, free: list[int]) -> None:
    table = fates.table
    filled = [place for place in free if _is_filled(table, place)]
    named = [place for name in names.TEXTS for place in free if table.names[place] == name]
    if named:
        fates.labels = ([place for place in named if place in filled] or named)[:1]
        fates.evidence = Evidence.NAMED
        return
    places = _text_candidates(table, filled)
    fates.evidence = Evidence.POSSIBLE
    is_sole = len(places) == 1 and (table.width == 1 or _is_alone(table, places[0]))
    if is_sole and not table.separator:  # whose first row may as well be text
        fates.labels = places
        return
    fates.rivals = places
    listed = examples(map(repr, table.titles(places or range(table.width))), 10)
    has = f"Those that could hold it are {listed}" if places else f"It has {listed or 'no columns'}"
    remedy = f"Name the one with the text: {fates.choices(places) or option('text_column')}"
    whole = ", or rename the file to .txt to learn it as it is" if table.separator else ""
    fates.doubt = DatasetError(f"{table.origin} has no column 'text'. {has}. {remedy}{whole}.")
