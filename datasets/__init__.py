"""tinyfeed's data: named sets and your own files, as numpy arrays or tinygrad Tensors. See docs/data.md."""

from extra.data.dataset import Dataset
from extra.data.loader import batches
from extra.data.rows import random_split, subset
from extra.errors import DatasetError
from extra.runtime import backend as _backend  # noqa: F401  (makes GPU=1 and its kin work)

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

__all__ = [
    "Dataset",
    "DatasetError",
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
    "load",
    "loaders",
    "random_split",
    "read_tensor_from_file",
    "subset",
]
