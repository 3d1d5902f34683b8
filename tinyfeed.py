"""Makes `tinyfeed.datasets` importable from a clone and from an editable install, as it is from the wheel."""

import os

__path__ = [os.path.dirname(os.path.abspath(__file__))]
