"""Which files make which subset and split, by the `configs` in a repository's card or by the files' names."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import both_ways, examples, other_words, split_named
from .source import File, Parts


class Config(NamedTuple):
    name: str
    patterns: dict[str | None, list[str]]  # by the card's name for the split, or by None where it names none
    others: list[str]  # the names of the card's other subsets


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    """YAML's aliases can nest a list until its text would fill the memory."""
    if isinstance(value, list | dict):
        raise TypeError
    return str(value)


def _patterns(entry: dict[str, Any]) -> dict[str | None, list[str]]:
    files, folder = entry.get("data_files") or "**", _text(entry.get("data_dir") or "")
    if isinstance(files, dict) and "path" not in files:
        files = [{"split": split, "path": paths} for split, paths in files.items()]
    patterns: dict[str | None, list[str]] = {}
    for item in _listed(files):
        split, paths = (_text(item["split"]), item["path"]) if isinstance(item, dict) else (None, item)
        parts = (
            [part for part in f"{folder}/{_text(path)}".split("/") if part not in ("", ".")] for path in _listed(paths)
        )
        patterns.setdefault(split, []).extend(map("/".join, parts))
    return patterns


def choose_config(configs: Any, wanted: str | None, card: object) -> Config:
    """`configs` is that key of the card."""
    try:
        entries = {_text(entry.get("config_name", "default")): entry for entry in _listed(configs)}
        patterns = {name: _patterns(entry) for name, entry in entries.items()}
    except (AttributeError, KeyError, TypeError):
        raise DatasetError(
            f"The `configs` of {card} cannot be read. Give each a config_name, and data_files with a split and a path."
        ) from None
    marked = [name for name, entry in entries.items() if entry.get("default") in (True, "true", "True")]
    usual = marked or [name for name in entries if name == "default" or len(entries) == 1]
    if (name := (usual[0] if len(usual) == 1 else None) if wanted is None else wanted) not in entries:
        problem = "several subsets, and no default" if wanted is None else f"no subset {wanted!r}"
        choices = examples((option("config", name) for name in entries), 20, " or ")
        raise DatasetError(f"{card} has {problem}. Choose one: {choices}.")
    return Config(str(name), patterns[str(name)], [other for other in entries if other != name])


def _matches(pattern: list[str], parts: Parts) -> bool:
    """Whether a glob, in its parts, names this file or a folder above it. `**` stands for any folders."""
    depths = {0}
    for piece in pattern:
        if piece == "**":
            depths = set(range(min(depths), len(parts) + 1))
        else:
            depths = {depth + 1 for depth in depths if depth < len(parts) and fnmatchcase(parts[depth], piece)}
        if not depths:
            return False
    return True


def _files_of(config: Config, card: File, files: Sequence[File], notes: list[str]) -> dict[str | None, list[File]]:
    """By the card's names for the splits."""
    top, by_name = len(card.parts) - 1, dict[str | None, list[File]]()
    for name, patterns in config.patterns.items():
        globs = [re.sub(r"\*\*(?=[^/])", "**/*", pattern).split("/") for pattern in patterns]
        by_name[name] = [f for f in files if f is not card and any(_matches(glob, f.parts[top:]) for glob in globs)]
    for name in [name for name, matched in by_name.items() if not matched]:
        absent = f"has {examples(config.patterns[name])} in the subset {config.name}, but there is no such file"
        if split_named(name or "train") == "train" or not any(by_name.values()):
            raise DatasetError(f"{card} {absent}. Download it, or mend the card.")
        notes.append(f"the split {name} is missing: {card.name} {absent}")
    return {name: matched for name, matched in by_name.items() if matched}


def select(config: Config, card: File, files: Sequence[File], notes: list[str]) -> dict[File, str | None]:
    """The files of a subset, each with its split if the card names one."""
    by_name, taken = _files_of(config, card, files, notes), set[str]()
    chosen: dict[File, str | None] = dict.fromkeys(by_name.pop(None, []))
    for name in sorted(map(str, by_name), key=lambda name: len(other_words(name))):
        split, own = split_named(name) or ("train" if len(by_name) == 1 else None), by_name[name]
        if split is None or split in taken:
            notes.append(f"left out the split {name} ({len(own)} files), which is no further train, val or test")
        elif twice := [file for file in own if chosen.get(file)]:
            raise DatasetError(f"{card} has {twice[0].path} in both {chosen[twice[0]]} and {name}. Keep it in one.")
        else:
            taken.add(split)
            chosen |= dict.fromkeys(own, split)
    if config.others:
        remedy = f"{both_ways('config', config.others[0])} takes another"
        notes.append(f"read the subset {config.name}, and not {examples(config.others, 20)}; {remedy}")
    return chosen


def select_by_name(wanted: str, files: Sequence[File], where: str) -> dict[File, str | None]:
    """With no card, a subset is a folder, or else a word in the files' names."""
    word = re.compile(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])")
    chosen = [file for file in files if wanted in file.parts[:-1]] or [file for file in files if word.search(file.name)]
    if not chosen:
        raise DatasetError(
            f"{where} has no subset {wanted!r}: it has no card with `configs`, and no folder or file of that name. "
            f"Leave {option('config')} out."
        )
    return dict.fromkeys(chosen)
