"""The small tools, under one name."""

from extra.download import download_file
from extra.errors import DatasetError
from extra.timer import Timer

__all__ = ["DatasetError", "Timer", "download_file"]
