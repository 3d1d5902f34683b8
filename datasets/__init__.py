"""tinyfeed's data: named sets and your own files, as numpy arrays or tinygrad Tensors. See docs/data.md."""

from typing import TYPE_CHECKING

from extra.data.dataset import Dataset
from extra.data.loader import batches
from extra.data.rows import random_split, subset
from extra.data.tokens import Tokens
from extra.data.windows import windows
from extra.errors import DatasetError
from extra.runtime import backend as _backend  # noqa: F401  (makes GPU=1 and its kin work)
from extra.system.version import VERSION as _VERSION

from .fetchers import (
    cifar_mean,
    cifar_std,
    fetch_cifar,
    fetch_cifar100,
    fetch_fashion_mnist,
    fetch_kmnist,
    fetch_mnist,
)
from .formats.coco_cse import fetch_coco_cse
from .formats.raw import fetch_raw, read_tensor_from_file
from .loading import load
from .module import loaders
from .tokens import fetch_shakespeare, fetch_tokens

__all__ = [
    "Dataset",
    "DatasetError",
    "Tokens",
    "batches",
    "cifar_mean",
    "cifar_std",
    "fetch_cifar",
    "fetch_cifar100",
    "fetch_coco_cse",
    "fetch_fashion_mnist",
    "fetch_kmnist",
    "fetch_mnist",
    "fetch_raw",
    "fetch_shakespeare",
    "fetch_tokens",
    "load",
    "loaders",
    "random_split",
    "read_tensor_from_file",
    "subset",
    "windows",
]

# Libraries such as transformers take any package of this name for Hugging Face's. They then read its version, and ask
# whether their data is a `Dataset` or an `IterableDataset`, which it never is.
__version__ = f"{_VERSION}+tinyfeed"


class IterableDataset:
    """Has no instances. It is here for the libraries that take this package for Hugging Face's."""


if not TYPE_CHECKING:  # or a type checker would take any name for one of ours

    def __getattr__(name: str) -> object:
        if name in ("load_dataset", "load_from_disk", "concatenate_datasets", "DatasetDict", "Features"):
            raise ImportError(
                f"This `datasets` is tinyfeed's, and {name} belongs to Hugging Face's, which is not installed or is "
                "hidden by a clone of tinyfeed on the path. Run `pip install datasets`; ours is then "
                "`tinyfeed.datasets`."
            )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
