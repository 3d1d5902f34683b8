"""Gives tinygrad's tutorials their `from extra.datasets import fetch_mnist`, unless a tinygrad checkout does."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

_checkouts = [folder for folder in sys.modules["extra"].__path__ if Path(folder, "datasets/__init__.py").is_file()]
if (_spec := importlib.machinery.PathFinder.find_spec(__name__, _checkouts)) and _spec.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)  # which the import statement then gives
    _spec.loader.exec_module(sys.modules[__name__])
else:
    from tinyfeed import cifar_mean, cifar_std, fetch_cifar, fetch_mnist

__all__ = ["cifar_mean", "cifar_std", "fetch_cifar", "fetch_mnist"]
