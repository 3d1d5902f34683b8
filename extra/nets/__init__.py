"""The nets that tinyfeed brings, one file for each family."""

from extra.nets.airbench import Block, Head, Net, Whiten

__all__ = ["Block", "Head", "Net", "Whiten"]
