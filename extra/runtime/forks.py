"""Gives a forked process a tinygrad of its own, or an error where the backend cannot survive a fork."""

import os

from tinygrad import Device

from extra.errors import BackendError

_SURVIVORS = {"CPU", "DISK", "NPY", "NULL", "PYTHON"}
_lost: set[str] = set()  # backends whose drivers belong to an ancestor of this process


def check_backend() -> None:
    if _lost and (backend := Device.DEFAULT.split(":")[0]) in _lost:
        raise BackendError(
            f"This process was forked after its parent had opened the {backend} backend, which cannot survive a fork.\n"
            'Start workers with multiprocessing.get_context("spawn"), use threads, or set CPU=1.'
        )


def _in_child() -> None:
    _lost.update({device.split(":")[0] for device in Device._opened_devices} - _SURVIVORS)


os.register_at_fork(after_in_child=_in_child)
