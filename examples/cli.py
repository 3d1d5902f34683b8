#!/usr/bin/env python3
"""usage: tinyfeed COMMAND [--help]

train-cifar   train on CIFAR-10, or with --data on any images
train-mnist   the same, with presets for digits
predict       name the class of images with a trained model
list          the named sets, and what is in the cache
fetch         download and decode a set
info          a set's splits, classes and statistics
show          draw some of a set's images as a PNG
verify        check every byte of the cache
clean         delete what tinyfeed has cached"""

import runpy
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = ("train-cifar", "train-mnist", "predict")
DATA_COMMANDS = ("list", "fetch", "info", "show", "verify", "clean")


def main() -> None:
    sys.path.insert(0, str(HERE.parent))  # our `datasets`, even where Hugging Face's is installed
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in SCRIPTS:
        script = HERE / f"{command.replace('-', '_')}.py"
        sys.argv[:2] = [f"tinyfeed {command}"]  # which runpy would replace with the script's path
        exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__", "__file__": str(script)})
    elif command in DATA_COMMANDS:
        runpy.run_module("datasets", run_name="__main__")
    elif command == "--version":
        from extra.system.version import VERSION

        print(f"tinyfeed {VERSION}")
    elif command in ("-h", "--help"):
        print(__doc__)
    else:
        print(
            f"error: there is no command {command!r}. Choose from {', '.join(SCRIPTS + DATA_COMMANDS)}.",
            file=sys.stderr,
        )
        sys.exit(2)


if __name__ == "__main__":
    main()
