"""Parquet as a table. Hugging Face describes its columns in the schema, with the names of their classes."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

from extra.errors import DatasetError, importing_extra

from ..members import Member, check_limit, damaged
from ..naming import normal
from .names import is_split_word
from .table import PREVIEW, Cells, Row, Table

_BLOCK = 1 << 23  # bytes that are read at a time, about


def is_parquet(member: Member) -> bool:
    return member.head.startswith(b"PAR1")


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """Each column's description, where there is one. A list of labels is described by its element."""
    with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError, IndexError):
        found = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: (it[0] if isinstance(it, list) else it.get("feature", it)) for name, it in found.items()}
    return {}


class ParquetTable(Table):
    """`source` is the member's path, or a copy in which one can seek. The preview has nothing of `binary` columns."""

    unit = "row"

    def __init__(self, member: Member, source: str | IO[bytes]) -> None:
        super().__init__(member)
        self.member = member
        self._source = source
        with self._opened() as file:
            schema = file.schema_arrow
            about = file.metadata
            unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_limit(member, unpacked if unpacked > 2 * member.size else 0, member.size)
        self.length: int = about.num_rows
        self._block = max(1, min(PREVIEW, self.length * _BLOCK // max(unpacked, member.size)))
        self.header = schema.names
        features = dict(enumerate(_features(schema).get(name, {}) for name in self.header))
        self.declared = [place for place, own in features.items() if own.get("_type") == "ClassLabel"]
        self.classes = {
            place: [normal(str(name)) for name in own["names"]] for place, own in features.items() if own.get("names")
        }
        images = [place for place, own in features.items() if own.get("_type") == "Image"]
        self.binary = [place for place, field in enumerate(schema) if place in images or "binary" in str(field.type)]
        self.images = images or self.binary

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        with importing_extra("parquet", f"{self.origin} is Parquet, which", DatasetError):
            import pyarrow
            import pyarrow.parquet
        try:
            yield pyarrow.parquet.ParquetFile(self._source, pre_buffer=False, buffer_size=1 << 20)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise damaged(self.origin, str(error).splitlines()[0].rstrip(".")[:120]) from None

    def _values(self, batch: Any, place: int) -> Cells:
        values: Cells = batch[self.header[place]].to_pylist()
        names = self.classes.get(place)
        if names and all(map(is_split_word, names)):
            return [names[value] if value in range(len(names)) else value for value in values]
        return values

    def _blocks(self, places: Sequence[int], size: int) -> Iterator[list[Cells]]:
        """The cells of some rows at a time, by column."""
        with self._opened() as file:
            titles = list(dict.fromkeys(self.header[place] for place in places))
            for batch in file.iter_batches(size, columns=titles, use_threads=False):
                yield [self._values(batch, place) for place in places]

    @functools.cached_property
    def preview(self) -> list[Cells]:  # type: ignore[override]
        places = [place for place in range(self.width) if place not in self.binary]
        block = next(self._blocks(places, PREVIEW if self.binary else self._block), []) if places else []
        columns = dict(zip(places, block, strict=False))
        rows = range(len(block[0]) if block else 0)
        return [[columns[place][row] if place in columns else None for place in range(self.width)] for row in rows]

    def rows(self) -> Iterator[Row]:
        return self.select(range(self.width))

    def select(self, places: Sequence[int]) -> Iterator[Row]:
        blocks = self._blocks(places, self._block)
        return enumerate(itertools.chain.from_iterable(map(list, zip(*block, strict=True)) for block in blocks))
