"""Lets `python -m datasets list` and the other data commands run in a clone."""

from .commands import main

main()
