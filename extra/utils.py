"""The small tools, under one name."""

from extra.errors import DatasetError
from extra.system.download import download_file
from extra.system.timer import Timer

__all__ = ["DatasetError", "Timer", "download_file"]
