"""From a cell to a document of text."""

from typing import Any

from extra.errors import DatasetError
from extra.system.options import option

from .cells import ABSENT, nested
from .fates import Fates
from .names import CHATS

_ROLES = "role", "from", "speaker"
_CONTENTS = "content", "value", "text"


def _first_of(turn: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((turn[key] for key in keys if turn.get(key) is not None), None)


def _turn(turn: Any) -> str | None:
    """A turn's content may be a list of parts, of which some are text. One that only calls a tool has none."""
    if not isinstance(turn, dict) or not isinstance(role := _first_of(turn, _ROLES), str):
        return None
    content = _first_of(turn, _CONTENTS)
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "".join(str(part.get("text") or "") for part in content)
    if content is None and ("tool_calls" in turn or not turn.keys().isdisjoint(_CONTENTS)):
        content = ""
    return f"{role}: {content}\n" if isinstance(content, str) else None


def document_in(cell: Any, fates: Fates, row: int) -> str:
    """A chat's turns become `role: text` lines. In CSV, and under a chat's name, they may stand inside a string."""
    table = fates.table
    if isinstance(cell, str) and cell is not ABSENT:
        if cell[:2] != "[{" or not (table.separator or table.names[fates.labels[0]] in CHATS):
            return cell
        turns = [_turn(turn) for turn in nested(cell)]
        return cell if None in turns else "".join(filter(None, turns))
    if cell is None:
        return ""
    turns = [_turn(turn) for turn in cell] if isinstance(cell, list) else [None]
    if None not in turns:
        return "".join(filter(None, turns))
    what = "a nested value that is no list of a chat's turns" if isinstance(cell, list | dict) else "no string"
    raise DatasetError(
        f"{table.unit.capitalize()} {row} of {table.origin} has {what} under {fates.titles[0]!r}. "
        f"Write its text as one string, remove that {table.unit}, or give another {option('text_column')}."
    )
