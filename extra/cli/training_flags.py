"""The flags of the training commands, and the keywords of `fit` that they stand for."""

import argparse
import ast
import difflib
import re
from pathlib import Path
from typing import Any

from extra.cli.flags import add_loading_flags, add_source_flags, add_text_column
from extra.errors import UsageError
from extra.system.command import Parser
from extra.trainer.options import FitOptions
from extra.trainer.recipe import FIELDS, PRECISIONS

FIELD_FLAGS = ("widths", "epochs", "steps", "batch_size", "lr", "flip", "balance", "precision", "context")
_RUN_FLAGS = (
    "seed",
    "out",
    "resume",
    "overwrite",
    "checkpoint_every",
    "devices",
    "patience",
    "hold_out",
    "tensorboard",
)
_LISTS = ("widths", "scales", "adapt", "mean", "std")
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": None}


def _value(word: str) -> Any:
    try:
        return _WORDS[word.lower()] if word.lower() in _WORDS else ast.literal_eval(word)
    except (ValueError, SyntaxError):
        return word


def _setting(text: str) -> tuple[str, Any]:
    """FIELD=VALUE, where the value of a list is written as 16,32 or "16 32" or (16, 32)."""
    name, equals, value = (part.strip() for part in text.partition("="))
    name = name.lower().replace("-", "_")
    if name not in (*FIELDS, "lr") or not equals:
        close = difflib.get_close_matches(name, FIELDS, 1)
        hint = f"Did you mean {close[0]}=VALUE?" if close else f"Give FIELD=VALUE, with one of {', '.join(FIELDS)}."
        raise UsageError(f"--set {text} sets no field of the recipe. {hint}")
    if name in _LISTS and value.lower() != "none":
        return name, tuple(map(_value, re.findall(r"[^\s,()[\]]+", value)))
    return name, value if name == "name" else _value(value)


def _given(flags: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in vars(flags).items() if name in names and value is not None}


def recipe_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields of the recipe that the flags give."""
    by_flags = _given(flags, FIELD_FLAGS)
    by_set = dict(map(_setting, flags.set))
    if twice := by_flags.keys() & by_set.keys():
        raise UsageError(f"{min(twice)} is given by its own flag and by --set. Give one of them.")
    return by_flags | by_set


def fit_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    return _given(flags, _RUN_FLAGS) | recipe_keywords(flags)


def parse_training_flags(parser: Parser, text: bool = False) -> argparse.Namespace:
    add = parser.add_argument
    rows = "windows" if text else "images"
    add("--epochs", type=float, metavar="E", help="passes over the training data")
    add("--steps", type=int, metavar="N", help="the length of the whole schedule, in place of --epochs")
    add("--batch-size", type=int, metavar="B", help=f"{rows} in a step, over all devices and ranks")
    add("--lr", type=float, metavar="RATE", help="the main learning rate: for the presets' nets, that of Muon")
    add("--patience", type=int, metavar="E", help="stop after E epochs with no gain on val, and keep the best weights")
    add(
        "--hold-out",
        type=float,
        metavar="SHARE",
        help="with no val split, validate on this share of train, such as 0.1",
    )
    if not text:
        add("--balance", action="store_true", default=None, help="draw equally many images of each class")
        add("--flip", action=argparse.BooleanOptionalAction, help="whether to train on flipped images too")
    add("--precision", choices=PRECISIONS, help="of the matrix multiplications (default: auto)")
    add("--set", action="append", default=[], metavar="FIELD=VALUE", help="any field of the recipe; may be repeated")
    add("--seed", type=int, default=0, metavar="S", help="of the weights, the order and the augmentation (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in --out, or start it if there is none")
    add("--overwrite", action="store_true", help="replace the run in --out")
    add("--checkpoint-every", type=int, metavar="STEPS", help="(default: every 30 seconds)")
    add("--tensorboard", action="store_true", help="also write the curves for TensorBoard, as the run goes")
    add("--runs", type=int, default=1, metavar="N", help="train N seeds, and report their mean and its interval")
    add("--devices", type=int, default=1, metavar="N", help="shard each batch over N devices of this machine")
    if text:
        add("--context", type=int, metavar="TOKENS", help="the length of a window")
        add("--tokenizer", metavar="NAME|FILE", help="characters (the default), bytes, a tokenizer.json or a hub name")
        add_text_column(parser)
        add_source_flags(parser)
    else:
        add_loading_flags(parser)
    flags = parser.parse_args()
    if flags.runs < 1:
        parser.error(f"--runs is {flags.runs}, and must be 1 or more")
    FitOptions.of(fit_keywords(flags))  # which finds a mistake before a long download
    return flags
