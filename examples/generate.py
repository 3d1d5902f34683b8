#!/usr/bin/env python3
"""Have a model that was trained on text go on from a prompt. The text appears as it is drawn."""

import itertools
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from extra.errors import printable
from extra.system.command import Parser, run_command
from extra.trainer import load_run


def generate() -> None:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("run", metavar="RUN_DIR", help="the folder that train-gpt wrote")
    add("--prompt", default="", metavar="TEXT", help="how the text begins")
    add("--length", type=int, default=500, metavar="N", help="how many tokens to add (default: 500)")
    add("--temperature", type=float, default=1.0, metavar="T", help="lower is tamer, and 0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw only from the K likeliest tokens")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    flags = parser.parse_args()
    pieces = load_run(flags.run)._generating(flags.prompt, flags.length, flags.temperature, flags.top_k, flags.seed)
    for piece in itertools.chain([flags.prompt], pieces, ["\n"]):
        print(re.sub(r"[^\n\t]+", lambda text: printable(text[0]), piece), end="", flush=True)


def main() -> None:
    run_command(generate)


if __name__ == "__main__":
    main()
