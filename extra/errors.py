"""The errors that a user can put right. Each message gives the cause and the remedy."""

from pathlib import Path

__all__ = ["BackendError", "DatasetError", "Interrupted", "TinyfeedError", "TrainingError", "UsageError"]


class TinyfeedError(Exception):
    """The base of them all. The commands print these without a traceback."""


class DatasetError(TinyfeedError):
    """Data is absent, damaged or not what was asked for."""


class BackendError(TinyfeedError, RuntimeError):
    """The device or the compiler that was asked for cannot be used."""


class TrainingError(TinyfeedError, RuntimeError):
    """A run could not go on, or a saved one could not be opened."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, which `resume` can continue from `folder`."""

    def __init__(self, signal: int, folder: Path, step: int) -> None:
        super().__init__(f"Stopped after step {step}. Continue with fit(..., out={str(folder)!r}, resume=True).")
        self.signal, self.folder, self.step = signal, folder, step


class UsageError(TinyfeedError, ValueError):
    """An argument, a flag or a variable has a value that cannot work."""
