"""Reads a source of text: which files can be read as that, their tables, and the documents in them."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from extra.errors import DatasetError
from extra.system.outputs import is_page

from ..archives import Spool, is_archive
from ..layout.texts import TextPlan, is_about, is_table, plan_text
from ..members import Member
from ..naming import examples
from ..tables import names
from ..tables.columns import choose_columns
from ..tables.delimited import Delimited, sniff
from ..tables.fates import TEXT, Asked, Fates, unmet_option
from ..tables.parquet import is_parquet
from ..tables.records import json_table
from ..tables.table import Table, plain
from ..tables.texts import document_in
from . import text
from .labelled_rows import split_in_row
from .parquet import parquet_table

_WHOLE = 1 << 16  # characters of the longest row that is tokenised in one piece


def is_readable(member: Member) -> bool:
    is_other = is_archive(member) or member.head.startswith(b"%PDF") or is_page(member.head)
    return is_parquet(member) or (text.is_text(member) and not is_other)


def is_data(member: Member) -> bool:
    return is_readable(member) and not is_about(member)


def _csv_table(member: Member, wanted: Sequence[str]) -> Table:
    """The header is the first row that names the text's column. With none, it is the first of the widest."""

    def named_row(table: Delimited) -> list[str]:
        return next((cells for cells in table.preview[:20] if set(wanted).intersection(map(plain, cells))), [])

    def weigh(table: Delimited) -> tuple[int, int]:
        widths = Counter(map(len, table.preview))
        width = len(named_row(table))
        return width, widths[width] if width else max((widths[own] for own in widths if own > 1), default=0)

    table = sniff(member, functools.partial(text.lines, member, prose=True), weigh, verbatim=True)
    header = named_row(table) or max(table.preview[:20], key=len, default=[])
    table.find_header(lambda _: False, lambda cells: cells is header)
    return table


def _columns_of(member: Member, asked: Asked, spool: Spool) -> Fates | None:
    wanted = [plain(str(given)) for given in asked.columns] or names.TEXTS
    table: Table
    if is_parquet(member):
        table = parquet_table(member, spool)
    elif not is_table(member):
        return None
    elif re.search(r"\.[ct]sv(\.gz)?$", member.name, re.IGNORECASE):
        table = _csv_table(member, wanted)
    else:
        lines = functools.partial(text.lines, member, prose=True)
        table = json_table(member, lines, lambda _: False, lambda keys: any(plain(key) in wanted for key in keys))
    fates = choose_columns(table, asked)
    table.preview = [[cell[:100] if isinstance(cell, str) else cell for cell in row] for row in table.preview[:20]]
    return fates


def plan(members: Sequence[Member], where: str, column: str | None, spool: Spool) -> TextPlan[Member]:
    readable = [member for member in members if is_readable(member)]
    if not readable:
        has = f"only binary files: {examples(member.name for member in members)}" if members else "no file"
        raise DatasetError(f"{where} holds no text, but {has}. Give text, JSON, CSV, Parquet or token files.")
    asked = Asked(task=TEXT, columns=[] if column is None else [column])
    planned = plan_text(readable, where, lambda member: _columns_of(member, asked, spool))
    for fates in planned.tables.values():
        if fates.table.width and (error := unmet_option([fates]) or fates.doubt):
            raise error
    if column is not None and not planned.tables:
        planned.notes.append("no file has columns, so the one that is named is not used")
    return planned


def _blocks(document: str) -> Iterator[str]:
    """JSON can spell half of a surrogate pair, which is no character."""
    size = _WHOLE if len(document) <= _WHOLE else text.BLOCK
    for start in range(0, len(document), size):
        block = document[start : start + size]
        yield block if block.isascii() else block.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def documents(member: Member, split: str, planned: TextPlan[Member]) -> Iterator[Iterable[str]]:
    """Those of one split, each as blocks of its text. A file of prose is one, and so is each row of a table."""
    fates = planned.tables.get(member)
    if fates is None:
        yield text.blocks(member)
        return
    by_column = planned.by_column and fates.split is not None
    own = min(planned.named, default="train")
    for number, cells in fates.table.select(fates.wanted) if fates.labels else ():
        if by_column:
            named = split_in_row(cells[-1], fates, member, f"{fates.table.unit} {number}") or own
            if ("train" if named == own else named) != split:
                continue
        if document := document_in(cells[0], fates, number):
            yield (document,) if len(document) <= _WHOLE and document.isascii() else _blocks(document)
