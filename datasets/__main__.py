"""Lets `python -m datasets list` and the other commands run in a clone."""

import runpy

runpy.run_module("tinyfeed", run_name="__main__")
