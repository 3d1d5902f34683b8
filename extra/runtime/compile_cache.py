"""Makes tinygrad's compile cache safe across threads and forks, and optional where it cannot be read or written."""

import contextlib
import functools
import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from typing import Any

from tinygrad import helpers

from extra.runtime import parts, patches

_lock = threading.RLock()
_connection: sqlite3.Connection | None = None


def path() -> str:
    return getattr(helpers, "CACHEDB", None) or os.path.expanduser("~/.cache/tinygrad/cache.db")


def _connect() -> sqlite3.Connection:
    """tinygrad's own connection serves only the thread that opened it."""
    global _connection
    if _connection is None:
        os.makedirs(os.path.dirname(path()), exist_ok=True)
        _connection = sqlite3.connect(path(), timeout=60, isolation_level="IMMEDIATE", check_same_thread=False)
        with contextlib.suppress(sqlite3.OperationalError):  # another process is setting it
            _connection.execute("PRAGMA journal_mode=WAL").fetchone()
        _connection.execute("PRAGMA synchronous=NORMAL")
    return _connection


def _close() -> None:
    global _connection
    if _connection is not None:
        _connection.close()
    _connection = None


def _forgiving(access: Callable[..., Any], tell: Callable[[str], None]) -> Callable[..., Any]:
    """After a failure, a read finds nothing and a write returns its value, as they do with the cache turned off."""

    @functools.wraps(access)
    def attempt(table: str, key: Any, *value: Any, **options: Any) -> Any:
        with _lock:
            try:
                return access(table, key, *value, **options)
            except (sqlite3.Error, OSError) as error:
                _close()
                tell(str(error))
            except Exception:  # unpickling a damaged entry may raise anything, and the next write replaces it
                if value:
                    raise
        return value[0] if value else None

    return attempt


def _before_fork() -> None:
    """SQLite's file locks do not pass to a child, so a connection that is open across a fork can damage the file."""
    _lock.acquire()
    _close()


@parts.or_else(parts.nothing)
def use(file: str, note: Callable[[str], None]) -> None:
    """Moves the cache to `file`, once in a process, and leaves `CACHEDB` as it is. `note` hears of a first failure."""
    failures = []

    def tell(cause: str) -> None:
        failures.append(cause)
        if len(failures) == 1:
            note(
                f"Compiled kernels cannot be kept in {file} ({cause}), so each run compiles them again. "
                "Make room there, delete that file if it is damaged, or set CACHEDB to a file on another disk."
            )

    usual = {name: getattr(helpers, name) for name in ("diskcache_get", "diskcache_put", "db_connection")}
    helpers._db_tables.clear()
    patches.put("helpers.CACHEDB", file)
    patches.put("helpers._db_connection", None)
    for name, function in usual.items():
        ours = _connect if name == "db_connection" else _forgiving(function, tell)
        for module in [module for title, module in list(sys.modules.items()) if title.startswith("tinygrad.")]:
            if vars(module).get(name) is function:
                patches.put(f"helpers.{name}", ours, module)


os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
