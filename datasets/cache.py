"""Which of the files in the cache are ours."""

import re
from pathlib import Path

from extra.system.cache import FEATURES as FEATURES

from .catalog import CATALOG

SETS, DOWNLOADS, STATISTICS = "sets", "downloads", "coco-cse"
_UNFINISHED = r"\..+\.(part|from|lock)"
_NAMES = {
    SETS: (r".+-[0-9a-f]{16}", rf"manifest\.json|lock|[0-9a-f]{{32}}\.bin|{_UNFINISHED}"),
    FEATURES: (r"[0-9a-f]{16}", rf"[0-9a-f]{{32}}\.npz|{_UNFINISHED}"),
    STATISTICS: (r"[0-9a-f]{16}", rf"statistics\.npz|{_UNFINISHED}"),
}


def own_folders(root: Path, kind: str) -> list[Path]:
    """Our folders of one kind. The cache may be a folder that the user keeps other things in."""
    pattern = "|".join(map(re.escape, CATALOG)) if kind == DOWNLOADS else _NAMES[kind][0]
    found = sorted((root / kind).glob("*"))
    return [path for path in found if re.fullmatch(pattern, path.name) and path.is_dir() and not path.is_symlink()]


def own_files(folder: Path) -> list[Path]:
    """The files that we wrote in one of `own_folders`."""
    if folder.parent.name == DOWNLOADS:
        pattern = "|".join([_UNFINISHED, *(re.escape(file.name) for file in CATALOG[folder.name].files)])
    else:
        pattern = _NAMES[folder.parent.name][1]
    return [path for path in sorted(folder.iterdir()) if re.fullmatch(pattern, path.name) and path.is_file()]
