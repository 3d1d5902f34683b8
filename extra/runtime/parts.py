"""Looks up tinygrad's private parts, which come and go from one version to the next.

No module imports such a part at its top. It asks here, and where the part is absent it falls back on public operations
(`has`, `or_else`) or names the version that it needs (`require`). A process gives one warning for all its fallbacks.
"""

import functools
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from extra.errors import BackendError

P = ParamSpec("P")
T = TypeVar("T")
_REMEDY = 'pip install "tinygrad==0.14.*"'
_warned = False


class _Absent:
    """Stands for a part that this tinygrad lacks. It is false, and any use of it raises AttributeError."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, _: str) -> Any:
        raise AttributeError(f"it has no {self._path}")

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise AttributeError(f"it has no {self._path}")


def find(path: str) -> Any:
    """The part at a path below `tinygrad`, such as "uop.ops.Ops", or a false stand-in that raises when it is used."""
    try:
        return pkgutil.resolve_name(f"tinygrad.{path}")
    except (ImportError, AttributeError):
        return _Absent(path)


def is_present(path: str) -> bool:
    return not isinstance(find(path), _Absent)


def _first_absent(paths: tuple[str, ...]) -> str | None:
    return next((path for path in paths if not is_present(path)), None)


def _warn(cause: object) -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(
            f"This tinygrad differs from 0.14 ({cause}), so tinyfeed falls back on its public operations, which may "
            f"be much slower. For full speed, run {_REMEDY}.",
            RuntimeWarning,
            stacklevel=3,
        )


def has(*paths: str) -> bool:
    """Whether all these parts are there. If not it gives the warning, and the caller must fall back."""
    if absent := _first_absent(paths):
        _warn(f"it has no {absent}")
    return not absent


def require(what: str, *paths: str) -> None:
    """Raises BackendError unless all these parts are there. `what` begins the message, as in "Training"."""
    if absent := _first_absent(paths):
        raise BackendError(f"{what} needs tinygrad 0.14, and the one in use has no {absent}.", f"Run {_REMEDY}.")


def require_for_models(what: str) -> None:
    """Nets, training and prediction are written for tinygrad 0.14, which changed how a model is told to train."""
    require(what, "helpers.TRAINING", "tensor.Tensor.is_param_")


def or_else(public: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorates a function that uses private parts: where one is absent or takes other arguments, `public` runs.

    The function must change nothing before its last use of such a part, and must not call the user's code.
    """

    def decorate(private: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(private)
        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            try:
                return private(*arguments, **keywords)
            except (AttributeError, ImportError, TypeError) as error:
                cause = str(error)
            result: T = public(*arguments, **keywords)  # first, since a fault in the arguments raises here too
            _warn(cause)
            return result

        return call

    return decorate


def nothing(*_: Any, **__: Any) -> None:
    """The fallback of a function that tinyfeed can do without."""
