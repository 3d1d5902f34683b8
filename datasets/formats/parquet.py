"""Parquet as Hugging Face writes it: a column of encoded pictures, and class names in the schema."""

import contextlib
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from extra.data.dataset import Array
from extra.errors import DatasetError, importing_extra
from extra.system.options import option

from ..layout import columns
from ..layout.cells import PREVIEW
from ..layout.label_names import tidy
from ..layout.naming import examples, normal
from ..members import Member, check_limit, damaged, list_path
from .pictures import Picture, add_pictures, content_of
from .shards import Labels, by_split
from .sink import Sink
from .targets import Targets

NAME = "Parquet"
OPTIONS = "label_column", "coarse", "task"


class _Shard(NamedTuple):
    member: Member
    source: str | IO[bytes]
    rows: int
    image: str
    label: str | None  # the column of its classes
    names: dict[str, list[str]]  # of each column that is a ClassLabel, or a list of them
    split: str | None  # the column that gives each row's split
    titles: list[str]
    others: list[str]  # the columns that hold no pictures and no splits


class _Labelling(NamedTuple):
    """How the rows get their classes, or their tags or numbers."""

    columns: Callable[[_Shard], list[str]]  # none in a shard that has no labels
    number: Callable[[list[Any], _Shard, int], int | None]  # stands for a row's cells; None if they are no label
    finish: Callable[[dict[str, Array]], Sequence[str] | None]  # from each split's numbers to the names


def claims(member: Member) -> bool:
    return member.head.startswith(b"PAR1")


@contextlib.contextmanager
def opened(member: Member, source: str | IO[bytes]) -> Iterator[Any]:
    with importing_extra("parquet", f"{member} is Parquet, which", DatasetError):
        import pyarrow
        import pyarrow.parquet
    try:
        yield pyarrow.parquet.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise damaged(member, str(error).splitlines()[0].rstrip(".")[:120]) from None


def records(member: Member) -> Iterator[dict[str, Any]]:
    """The rows of a table that only describes pictures."""
    with opened(member, io.BytesIO(member.read())) as file:
        yield from (row for batch in file.iter_batches() for row in batch.to_pylist())


def _split_column(file: Any) -> str | None:
    known = *columns.SPLIT_COLUMNS, *columns.FLAGS
    for name in (name for name in file.schema_arrow.names if columns.plain(name) in known):
        values = next(file.iter_batches(1000, columns=[name]), {name: None})[name]
        if values and columns.holds_splits(columns.plain(name), list(map(str, values.to_pylist()))):
            return str(name)
    return None


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """Each column's description, where Hugging Face wrote one. A list of labels is described by its element."""
    with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError, IndexError):
        found = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: (it[0] if isinstance(it, list) else it.get("feature", it)) for name, it in found.items()}
    return {}


def _label_column(names: list[str], features: dict[str, Any], member: Member, sink: Sink) -> str | None:
    if sink.options.has_columns:
        return None
    if (given := sink.options.first_column) is not None:
        return names[columns.chosen_column(given, names, len(names), member)]
    found = [name for name in names if features.get(name, {}).get("_type") == "ClassLabel"]
    found = found or [name for name in names if columns.plain(name) in columns.LABELS]
    if sink.options.coarse or sorted(found) == ["coarse_label", "fine_label"]:
        found = ["coarse_label" if sink.options.coarse else "fine_label"]
    if len(found) > 1:
        raise columns.which_column(member, found)
    return found[0] if found and found[0] in names else None


def _shard(member: Member, sink: Sink) -> _Shard:
    source = member.where if member.archive is None and not member.is_gzipped else sink.spool(member.blocks())
    with opened(member, source) as file:
        schema, about = file.schema_arrow, file.metadata
        groups = [about.row_group(group) for group in range(about.num_row_groups)]
        unpacked = sum(group.total_byte_size for group in groups)
        check_limit(member, unpacked if unpacked > 2 * member.size else 0, member.size)
        split = _split_column(file)
    features = _features(schema)
    pictures = [name for name in schema.names if features.get(name, {}).get("_type") == "Image"]
    pictures = pictures or [field.name for field in schema if "binary" in str(field.type)]
    if not pictures:
        raise DatasetError(
            f"{member} has no column of encoded pictures; it has {examples(schema.names, 8)}. "
            "Cast one to Hugging Face's Image, or save arrays as an .npz."
        )
    label = _label_column(schema.names, features, member, sink)
    names = {key: [normal(str(name)) for name in own["names"]] for key, own in features.items() if own.get("names")}
    others = [name for name in schema.names if name not in (*pictures, split)]
    image = next((name for name in pictures if name in ("image", "img")), pictures[0])
    if len(pictures) > 1 and (text := f"the pictures are the column {image}, of {examples(pictures)}") not in str(
        sink.notes
    ):
        sink.note(text)
    return _Shard(member, source, about.num_rows, image, label, names, split, schema.names, others)


def _split_in(cell: str, shard: _Shard, row: int) -> str:
    if not (split := columns.split_in_cell(cell, columns.plain(shard.split or ""))):
        raise columns.unknown_split(shard.member, cell, f"row {row}")
    return split


def _by_path(path: str | None, shard: _Shard, files: dict[tuple[str, ...], Member], sink: Sink) -> bytes | str:
    """A row may name its picture's file in place of holding it. A set from the hub may name only its own files."""
    parts = tuple(part for part in (path or "").replace("\\", "/").split("/") if part not in ("", "."))
    if member := files.get(shard.member.parts[:-1] + parts) or files.get(parts):
        return content_of(member)
    if path and not sink.listing.where.startswith("hf://"):
        beside = Path(shard.member.where).parent / path
        if os.path.isfile(beside):
            return content_of(list_path(beside)[0].members[0])
    return f"it holds no bytes, and there is no file {path}"


def _as_classes(shards: list[_Shard], sink: Sink) -> _Labelling:
    if not (first := next((shard for shard in shards if shard.label), None)):
        raise DatasetError(
            f"{shards[0].member} has no column of class labels. Name one with label_column (--label-column), "
            f"or give {option('task')} for tags or numbers."
        )
    own = {shard.member: shard.names.get(shard.label or "", []) for shard in shards}
    classes, labels = list(own[first.member]), Labels()
    classes += [name for name in dict.fromkeys(n for names in own.values() for n in names) if name not in set(classes)]
    places = {name: place for place, name in enumerate(classes)}

    def number_of(cells: list[Any], shard: _Shard, row: int) -> int | None:
        label, names = (
            str(cells[0]) if type(cells[0]) is int else tidy(cells[0], shard.member, f"row {row}"),
            own[shard.member],
        )
        if label is None or label == "-1":
            return None
        if names and names != own[first.member] and label.isdecimal() and int(label) < len(names):
            label = str(places[names[int(label)]])
        return labels.number(label)

    sink.describe("labels", f"the column {first.label}")
    return _Labelling(
        lambda shard: [shard.label] if shard.label else [],
        number_of,
        lambda found: labels.add(found, classes or None, first.label or "", sink),
    )


def _as_targets(shards: list[_Shard], sink: Sink) -> _Labelling:
    first = max(shards, key=lambda shard: len(shard.others) * bool(shard.rows))
    with opened(first.member, first.source) as file:
        batch = next(file.iter_batches(PREVIEW, columns=first.others), None)
        cells = batch.to_pydict() if batch else {}
    targets = Targets(cells, first.titles, first.member, sink)

    def named(cell: Any, names: list[str] | None) -> Any:
        if not names or sink.options.task == "numbers" or set(map(str.casefold, names)) <= {"0", "1", "no", "yes"}:
            return cell
        return [names[n] if n in range(len(names)) else n for n in (cell if isinstance(cell, list) else [cell])]

    def number_of(cells: list[Any], shard: _Shard, row: int) -> int:
        own = [named(cell, shard.names.get(title)) for title, cell in zip(targets.titles, cells, strict=True)]
        return targets.number(shard.member, f"row {row}", own)

    return _Labelling(lambda shard: targets.titles * ({*targets.titles} <= {*shard.others}), number_of, targets.add)


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    splits = {split: [_shard(member, sink) for member in files] for split, files in by_split(members, sink).items()}
    shards = [shard for listed in splits.values() for shard in listed]
    labelling = (_as_targets if sink.options.has_columns else _as_classes)(shards, sink)
    first = next(filter(labelling.columns, shards))
    by_column = len(splits) == 1 and first.split is not None
    if first.split and not by_column:
        sink.note(f"the splits are from the files' names, and the column {first.split} is not used")
    sink.describe("splits", f"the column {first.split}" if by_column else "the files' names")
    files, unlabelled = {member.parts: member for member in sink.listing.members}, Counter[str]()

    def rows(split: str, shard: _Shard) -> Iterator[Picture]:
        size, row = max(1, min(1024, shard.rows * (1 << 23) // shard.member.size)), -1
        with opened(shard.member, shard.source) as file:
            has_splits = by_column and shard.split is not None
            wanted = [shard.image, *labelling.columns(shard), *[shard.split] * has_splits]
            for batch in file.iter_batches(size, columns=wanted, use_threads=False):
                for image, *cells in zip(*(batch[name].to_pylist() for name in wanted), strict=True):
                    split = _split_in(str(cells.pop()), shard, row + 1) if has_splits else split
                    if (number := labelling.number(cells, shard, row := row + 1)) is None:
                        unlabelled[split] += 1
                        continue
                    content, path = (
                        (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, None)
                    )
                    content = content if isinstance(content, bytes) else _by_path(path, shard, files, sink)
                    place = f"{shard.member.path}#{row}"
                    yield Picture(split, content, number, path or place, place)

    def pictures() -> Iterator[Picture]:
        unlabelled.clear()
        for split, listed in splits.items():
            for shard in listed:
                unlabelled[split] += 0 if labelling.columns(shard) else shard.rows
                yield from rows(split, shard) if labelling.columns(shard) else ()

    found = add_pictures(pictures, sum(shard.rows for shard in shards), sum(member.size for member in members), sink)
    for split, count in (+unlabelled).items():
        sink.note(f"left out {count:,} unlabelled rows of {split}" + ", which is all of it" * (split not in found))
    return labelling.finish(found)
