"""Lets `python -m tinyfeed` run the commands."""

import importlib

importlib.import_module("tinyfeed.examples.cli").main()
