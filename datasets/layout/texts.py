"""Plans how a source of text is read. Each file gets a fate, and one that could change the text is refused."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from extra.errors import DatasetError

from ..naming import FILLERS, other_words, split_named
from ..tables.fates import Evidence, Fates
from ..tables.outputs import own_output
from .file_splits import F, Series, by_split, series_of
from .source import File, paths_of

_PLAIN_WORDS = {*FILLERS, "text", "part", "of"}
_ROWS = "jsonl", "ndjson", "parquet"  # suffixes of tables that are data wherever they lie
_TABLES = "json", "csv", "tsv"  # of those that may as well be settings or statistics
_CODE = re.compile(r"py|ipynb|sh|bat|ps1|js|ts|r|c|h|cpp|rs|go|java|ya?ml|toml|cfg|ini|lock|log|out|bak|html?|xml|css")
_ABOUT = re.compile(
    r"(readme|licen[cs]e|copying|notice)(\.\w+)?|(vocab|merges)\.txt"
    r"|(tokenizer.*|special_tokens_map|added_tokens|vocab|.*config|dataset_(infos?|dict)|state)\.json"
)
# What lies beside a set and is about it. In a plain folder of documents, these may well be some of them.
_ASIDES = re.compile(
    r"(note|source|credit|url|link|todo|about|info|log|stat|checksum|author|citation|changelog|requirement|readme)s?"
    r"|meta(data)?|datasheet|index"
)
_NOTE = 1 << 14  # bytes. Beside the splits, what is less, and under a tenth of train, is a note on them
_HELD_OUT = re.compile(r"((hold|held)[-_ ]?out|unseen)[-_\d]*(\..*)?", re.IGNORECASE)


@dataclass
class TextPlan(Generic[F]):
    splits: dict[str, list[F]] = field(default_factory=dict)  # "train", and "val" if it has files
    tables: dict[F, Fates] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)  # the splits that have files
    notes: list[str] = field(default_factory=list)

    @property
    def by_column(self) -> bool:
        """Whether the rows' own splits count, as they do where the files are all of one."""
        return len(self.named) < 2 and any(fates.split is not None for fates in self.tables.values())


def _suffix(file: File) -> str:
    return file.name.lower().removesuffix(".gz").rpartition(".")[2]


def _size(files: Iterable[File]) -> int:
    return sum(file.size for file in files)


def is_about(file: File) -> bool:
    return bool(_ABOUT.fullmatch(file.name.lower()))


def is_table(file: File) -> bool:
    return _suffix(file) in (*_ROWS, *_TABLES)


def _series(files: Sequence[F], are_prose: Callable[[F], bool]) -> dict[F, Series]:
    """As for any shards, but that `driving-test.txt` may be a story, and a split may hold folders of documents."""
    by_folder = {file: series_of(file, by_name=False) for file in files}
    by_name = {file: series_of(file) for file in files}
    folders = {series.split for series in by_folder.values()}
    families = Counter(frozenset(other_words(name)) for name, _ in {(s.name, s.split) for s in by_name.values()})
    named = [series.split for series in by_name.values() if series.split]
    is_set = len(named) == len(files) or ("train" in named and len(set(named)) > 1 and 2 * len(named) >= len(files))

    def counts(file: F) -> bool:
        own = by_name[file]
        has_folder = own.split in folders and len(folders) > 1 and by_folder[file].split
        if not own.split or file.split or has_folder or _CODE.fullmatch(_suffix(file)):
            return False
        is_plain = any(split_named(piece) and other_words(piece) <= _PLAIN_WORDS for piece in file.name.split("."))
        has_family = is_set or families[frozenset(other_words(own.name))] > 1
        return is_plain or not are_prose(file) or (has_family and not by_folder[file].split)

    def above_split(file: F) -> Series:
        depth = next((depth for depth, name in enumerate(file.parts[:-1]) if split_named(name)), 0)
        return by_folder[file] if file.split else by_folder[file]._replace(folder=file.parts[:depth])

    is_own = {file: counts(file) and by_name[file].split != by_folder[file].split for file in files}
    return {file: by_name[file] if is_own[file] else above_split(file) for file in files}


def split_files(files: Sequence[F], where: str, are_prose: Callable[[F], bool] = lambda _: False) -> TextPlan[F]:
    """Files that are all of one split are the text, whichever that is. They stay in the order of their names."""
    series = _series(files, are_prose)
    named = {own.split for own in series.values() if own.split}
    loose = [file for file in files if not series[file].split]
    held = [file for file in loose if any(map(_HELD_OUT.fullmatch, file.parts))]
    if 0 < len(held) < len(files):
        raise DatasetError(f"{held[0]} is named as no known split. Put train, val or test in its name.")
    if named == {"train"}:
        series |= dict.fromkeys(loose, next(own for own in series.values() if own.split))
    elif "train" not in named:  # so there are no subsets, each with splits of its own
        series = {file: Series(own.split, (), "") for file, own in series.items()}
    splits, spare = by_split(files, where, series.__getitem__)
    spare = [file for file in spare if series[file].split != "test"]
    if spare and _size(spare) >= min(_NOTE, _size(splits.get("train", ())) // 10):
        raise DatasetError(
            f"{where} has files for its splits, and also {paths_of(spare)}, which may be more of the text or a copy of "
            "it. Move that away, or name it like a split's other files and number them."
        )
    if len(splits) == 1:
        splits = {"train": next(iter(splits.values()))}
    if "train" not in splits:
        raise DatasetError(f"{where} has text for val and test, and none for train. Add some, or give one file's path.")
    own = {file: split for split, listed in splits.items() for file in listed}
    kept = {split: [file for file in files if own.get(file) == split] for split in splits if split != "test"}
    return TextPlan(kept, named=named | {"train"} if loose else named)


def _without_strays(files: list[F], has_rows: bool) -> list[F]:
    """Scripts and settings are the text only in a folder of code, where they outnumber and outweigh the rest."""
    texts = [file for file in files if not _CODE.fullmatch(_suffix(file))]
    rest = [file for file in texts if not _ASIDES.fullmatch(file.name.lower().partition(".")[0])]
    if rest and (has_rows or any(series_of(file).split == "train" for file in rest)):
        return rest
    is_code = 2 * len(texts) < len(files) and 2 * _size(texts) < _size(files)
    return files if is_code or not texts else texts


def _may_be_anything(file: File, fates: Fates) -> bool:
    """For a table with no column that is named as text."""
    return not series_of(file).split and (_suffix(file) in _TABLES or not (fates.labels or fates.rivals))


def plan_text(files: Sequence[F], where: str, columns_of: Callable[[F], Fates | None]) -> TextPlan[F]:
    """`files` are those that can be read as text. `columns_of` gives a table's fates, and None for prose."""
    texts = [file for file in files if (file.size or series_of(file).split) and not is_about(file)] or list(files)
    tables = {file: fates for file in texts if (fates := columns_of(file))}
    texts = [file for file in texts if file not in tables or not own_output(tables[file].table, None)] or texts
    unnamed = [file for file in texts if file in tables and tables[file].evidence < Evidence.NAMED]
    unsure = {file for file in unnamed if _may_be_anything(file, tables[file])}
    texts = _without_strays(texts, has_rows=any(file in tables and file not in unsure for file in texts))
    # Tables whose columns have no conventional name are the text where nothing else is. Beside a larger text they are
    # passed over, and beside a smaller one they are read too, or refused.
    sure = {file for file in texts if file not in unsure} or {file for file in unsure if tables[file].labels}
    size = _size(sure)
    texts = [file for file in texts if file in sure or file.size >= size]
    plan = split_files(texts, where, lambda file: file not in tables)
    plan.tables = {file: tables[file] for listed in plan.splits.values() for file in listed if file in tables}
    return plan
