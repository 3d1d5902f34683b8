"""Which of the files in a WebDataset shard make a sample, and which of a sample's pictures is the one."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ..naming import has_picture_suffix, words
from .companions import PICTURE_WORDS, kind_named

T = TypeVar("T")


def _runs(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, T]]]:
    """Cuts a tar's files wherever no sample can go on. Each run comes with its names' part before the first dot."""
    run, start, key, last = dict[str, T](), "", "", ""
    for name, content in files:
        may_go_on = name.startswith(start) and name not in run
        if may_go_on and key and last.startswith(key) and not name.startswith(key):
            may_go_on = not any(each.startswith(key) and has_picture_suffix(each) for each in run)
        if run and not may_go_on:
            yield start[:-1], run
            run, key = {}, ""
        if not run:
            start = name[: (name + ".").index(".", name.rfind("/") + 1)] + "."
        run[last := name] = content
        if is_label(name) and not (key and name.startswith(key) and name.rpartition(".")[2] == "json"):
            key = name[: name.rfind(".") + 1]
    yield from [(start[:-1], run)] if run else []


def samples(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, T]]]:
    """Each sample's key, and its files by what follows the key.

    WebDataset ends a key at its first dot. Here it is all of a label's stem, if a picture's name begins with that.
    """
    for short, run in _runs(files, is_label):
        plain = {name[len(short) + 1 :]: content for name, content in run.items()}
        if "." not in "".join(plain):
            yield short, plain
            continue
        pictures = [name for name in run if has_picture_suffix(name)]
        stems = {name.rpartition(".")[0] for name in run if is_label(name)}
        keys = sorted((key for key in stems if any(name.startswith(key + ".") for name in pictures)), key=len)
        by_key: dict[str, dict[str, T]] = {}
        for name, content in run.items():
            own = name.rpartition(".")[0] if keys and short not in stems else short
            key = next((key for key in reversed(keys) if name.startswith(key + ".")), own or short)
            by_key.setdefault(key, {})[name[len(key) + 1 :]] = content
        yield from by_key.items()


@functools.lru_cache(256)
def main_picture(endings: tuple[str, ...]) -> tuple[str | None, list[str]]:
    """Of a sample's files, the picture to train on, and its other pictures. A mask is never the one."""
    pictures = [ending for ending in endings if has_picture_suffix("." + ending)]
    middles = {ending: ending.rpartition(".")[0] for ending in pictures}
    plain = [ending for ending, middle in middles.items() if not kind_named(middle)]
    plain.sort(key=lambda ending: (bool(set(words(middles[ending])) - PICTURE_WORDS), ending.lower().endswith("png")))
    return next(iter(plain), None), [ending for ending in pictures if ending not in plain[:1]]
