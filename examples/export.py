#!/usr/bin/env python3
"""Write a trained model as one ONNX file, with its normalisation, test-time views and temperature inside."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from extra.system.command import Parser, run_command, say
from extra.trainer.transfer.backbones import open_classifier


def command() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR", help="the folder that training wrote")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the file to write")
    flags = parser.parse_args()
    say(f"Wrote {open_classifier(flags.run).export(flags.out)}")


def main() -> None:
    run_command(command)


if __name__ == "__main__":
    main()
