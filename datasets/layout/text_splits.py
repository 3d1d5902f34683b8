"""Which files of a text are for training and which for validation, by their names."""

from collections.abc import Sequence

from .naming import FILLERS, other_words, split_named

_PLAIN_WORDS = {*FILLERS, "txt", "text", "md", "raw", "json", "jsonl", "ndjson", "parquet", "bin", "of", "part"}


def _split(path: tuple[str, ...], plainly: bool) -> str | None:
    """The split that its outermost folder, or else its own name, speaks of. A plain name speaks of nothing else."""
    names = (name for name in path if not plainly or other_words(name) <= _PLAIN_WORDS)
    return next(filter(None, (split_named(name, hub=True) for name in names)), None)


def split_files(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """For each path "train", "val" or "test". If none would be for training, they all are.

    A name such as wiki.valid.txt counts only where every file has such a name, since driving-test.txt may be a story.
    """
    plainly = not all(_split(path, plainly=False) for path in paths)
    splits = [_split(path, plainly) or "train" for path in paths]
    return splits if "train" in splits else ["train"] * len(paths)
