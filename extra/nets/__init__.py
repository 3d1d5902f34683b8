"""The nets that tinyfeed brings, one file for each family, and `pretrained`, which loads published weights."""

from extra.nets.airbench import Block, Head, Net, Whiten
from extra.nets.gpt import GPT
from extra.nets.hub.loading import pretrained

__all__ = ["GPT", "Block", "Head", "Net", "Whiten", "pretrained"]
