"""What a call of `load` asks for: as keywords for type checkers, and as one checked value."""

import codecs
import contextlib
import operator
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

from extra.data.dataset import TASKS
from extra.data.images import DEFAULT_RULE, Rule
from extra.errors import UsageError
from extra.system.files import StrPath
from extra.system.options import option

if TYPE_CHECKING:
    from .tables.fates import Asked


class SourceKeywords(TypedDict, total=False):
    """The keywords of `load`, but for the two that `finetune` and `audit` have of their own."""

    skip_unreadable: bool
    cache_dir: StrPath | None
    download: bool
    coarse: bool
    resize: Rule | str | None
    labels: StrPath | Sequence[StrPath] | None
    label_column: str | int | Sequence[str | int] | None
    group_column: str | int | Literal[False] | None
    class_level: int | None
    config: str | None
    encoding: str | None


class LoadKeywords(SourceKeywords, total=False):
    size: int | tuple[int, int] | None
    task: str | None


def _label_files(labels: StrPath | Sequence[StrPath] | None) -> str | tuple[str, ...] | None:
    """Each one's full path, if there is such a file. Otherwise it may be a file inside the source."""
    listed = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
    paths = [
        os.path.realpath(p) if os.path.isfile(p := os.path.expanduser(each)) else os.fspath(each) for each in listed
    ]
    return tuple(paths) if len(paths) > 1 else next(iter(paths), None)


def _size(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    with contextlib.suppress(TypeError, ValueError):
        height, width = map(operator.index, size if isinstance(size, tuple | list) else (size, size))
        if min(height, width) >= 1:
            return height, width
    raise UsageError(f"The size is {size!r}. Give a number of pixels, 1 or more, or (height, width).")


def resize_for(task: str | None, resize: Rule | str | None, rule: Rule) -> Rule:
    """`rule`, as `resize` changes it. A tag or a number may lie anywhere, so by default nothing is cut away."""
    resize = "squash" if resize is None and task in TASKS[1:] else resize
    return rule if resize is None else rule.by(resize)


def _columns(given: Any, task: str | None) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(listed := tuple(dict.fromkeys(given))) > 1 and task not in TASKS[1:]:
        raise UsageError(
            f"{option('label_column')} names {len(listed)} columns, and classes have one. "
            f"Give {option('task', 'tags')} or {option('task', 'numbers')}, or one column."
        )
    return listed if len(listed) > 1 else next(iter(listed), None)


def checked_encoding(encoding: str | None) -> str | None:
    """Its usual name."""
    try:
        "".encode(encoding or "utf-8")  # which refuses a codec that is not for text
        return None if encoding is None else codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise UsageError(f"{option('encoding')} is {encoding!r}. Give one such as utf-8, cp1251 or gb18030.") from None


class TextOptions(NamedTuple):
    """The arguments of `fetch_tokens` that say how its source is read."""

    column: str | None = None
    config: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load` that change what is stored."""

    size: tuple[int, int] | None
    skip_unreadable: bool
    coarse: bool
    resize: Rule | None = None
    labels: str | tuple[str, ...] | None = None
    label_column: str | int | tuple[str | int, ...] | None = None  # several are for tags or numbers
    class_level: int | None = None
    channels: int | None = None  # of pictures, for a run that reads them again. None takes colour if any has it
    config: str | None = None
    task: str | None = None  # None takes the labels as classes, unless they are plainly none
    group_column: str | int | Literal[False] | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, **keywords: Unpack[LoadKeywords]) -> "LoadOptions":
        level = keywords.get("class_level")
        if level is not None and not isinstance(level, int):
            raise UsageError(f"{option('class_level')} is {level!r}. Give a whole number, such as 2 or -1.")
        task = keywords.get("task")
        if task not in (None, *TASKS):
            raise UsageError(f"{option('task')} is {task!r}. Give classes, tags or numbers.")
        group = keywords.get("group_column")
        if group is True or not isinstance(group, str | int | None):
            raise UsageError(f"{option('group_column')} is {group!r}. Give a column's name or number, or False.")
        rule = resize_for(task, keywords.get("resize"), DEFAULT_RULE)
        config = keywords.get("config")
        return cls(
            size=_size(keywords.get("size")),
            skip_unreadable=keywords.get("skip_unreadable", False),
            coarse=keywords.get("coarse", False),
            resize=None if rule == DEFAULT_RULE else rule,
            labels=_label_files(keywords.get("labels")),
            label_column=_columns(keywords.get("label_column"), task),
            class_level=level,
            config=None if config is None else str(config),
            task=task,
            group_column=group,
            encoding=checked_encoding(keywords.get("encoding")),
        )

    @property
    def has_columns(self) -> bool:
        """Whether `y` has a column for each tag or number."""
        return self.task in ("tags", "numbers")

    @property
    def label_columns(self) -> tuple[str | int, ...]:
        given = self.label_column
        return given if isinstance(given, tuple) else () if given is None else (given,)

    @property
    def asked(self) -> "Asked":
        from .tables.fates import Asked  # which a warm load does not wait for

        return Asked(task=self.task, columns=self.label_columns, group=self.group_column)

    @property
    def label_files(self) -> tuple[str, ...]:
        return (self.labels,) if isinstance(self.labels, str) else self.labels or ()

    def key(self) -> dict[str, object]:
        """What names a set's folder in the cache. A default is left out, so that a new option keeps the old names."""
        values = asdict(self) | {"resize": self.resize and self.resize.for_cache()}
        return {field.name: values[field.name] for field in fields(self) if getattr(self, field.name) != field.default}
