"""Tables that do not name pictures: lists of classes, and tables that use another one's numbers for them."""

import re
from typing import Any

from ..naming import splits_in, words
from ..tables.cells import at
from ..tables.numbers import is_number
from ..tables.records import VALUE
from .picture_index import Numbers, PictureIndex, key_of
from .picture_tables import PictureTable
from .source import File, Plan

ClassList = dict[str, str] | list[str]  # by number, or in order
_LIST_WORDS = {"classes", "classnames", "names", "categories", "synset", "synsets", "wnids"}
_LIST_WORDS |= {"mapping", "map", "labelmap", "ind", "idx"}


def _numbered_names(rows: list[list[Any]]) -> dict[str, str] | None:
    """From rows that each have a number and a name of their own, in either order."""
    for pairs in ([(row[0], row[1:]) for row in rows], [(row[-1], row[:-1]) for row in rows]):
        names = {key_of(str(number)): " ".join(map(str, name)) for number, name in pairs}
        if len(set(names.values())) == len(rows) and all(map(str.isdecimal, names)):
            return names if all(name and not is_number(name) for name in names.values()) else None
    return None


def class_list(table: PictureTable, pictures: int) -> ClassList | None:
    """`0 cat` may name a class, though there is a picture 0.png."""
    own, rows = set(words(table.file.name)), table.all_rows
    is_named = (own & _LIST_WORDS or {"class", "name"} <= own) and not own & {"image", "images", "img", "file"}
    if table.has_suffixes or splits_in(table.file.name) or not rows or not (is_named or own & {"label", "labels"}):
        return None
    if names := _numbered_names(rows):
        is_titled = not table.header or {"name", "classname", "labelname", VALUE} & set(table.names)
        is_short = 2 * len(rows) <= pictures and min(map(int, names)) <= 1
        return names if is_named or (is_titled and is_short) else None
    listed = [" ".join(map(str, row)) for row in [table.header, *rows] if row]
    if len(set(listed)) < len(listed) or (table.matches and table.width > 1):
        return None
    return listed if is_named or not (table.names_pictures or re.search(r"\d", "".join(listed))) else None


def _key_column(table: PictureTable) -> int | None:
    """The column in which a table gives each picture a number, or another key, that other tables may use."""
    for place in range(table.width):
        is_named = table.names[place].endswith(("id", "index", "idx", "no", "number", "key"))
        if place != table.key and (is_named or (place == 0 and (table.width == 2 or not table.header))):
            values = table.column(place)
            if all(values) and len(set(values)) == len(values):
                return place
    return None


def _uses_keys(table: PictureTable, direct: PictureTable, keys: PictureTable, place: int, count: int) -> bool:
    """`table` and `direct` are one file, read by the `count` keys in `place` and by the pictures' own names."""
    rows = table.all_rows
    if not table.matches or 2 * sum(at(cells, table.key) in table.finder for cells in rows) < len(rows):
        return False
    if table.width == 1 and len({*table.column(0)}) < len(table.preview):  # labels, one on each line
        return False
    if len(rows) < count and not splits_in(table.file.name) and _numbered_names(rows):  # the names of other things
        return False
    if table.header and keys.header:
        has_own_column = direct.key != table.key and direct.is_titled
        return (table.names[table.key] == keys.names[place] and not has_own_column) or not direct.matches
    return not direct.matches or (place == 0 and keys.width == 2 and not splits_in(keys.file.name))


def joined(tables: list[PictureTable], index: PictureIndex, plan: Plan) -> list[PictureTable]:
    """The tables, of which those that use another's keys are read again by these."""
    result, keyed = {table.file: table for table in tables}, set[File]()
    for keys in sorted(tables, key=lambda table: not table.has_suffixes):
        others = [t for t in tables if not (t is keys or t.has_suffixes or t.file in keyed) and t is result[t.file]]
        if not (others and keys.matches and keys is result[keys.file]) or (place := _key_column(keys)) is None:
            continue
        beside = keys.file.parts[:-1]
        numbers = Numbers(
            (at(cells, place), match[0])
            for _, cells in keys.rows()
            if len(match := index.find(cells[keys.key], beside)) == 1
        )
        for direct in others:
            table = PictureTable(direct.file, plan.source, numbers)
            if _uses_keys(table, direct, keys, place, len(numbers)):
                result[direct.file] = table
                keyed.add(keys.file)
                keys.ignored = [place]
    plan.used |= keyed
    return list(result.values())
