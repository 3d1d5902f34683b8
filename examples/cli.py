#!/usr/bin/env python3
"""usage: tinyfeed COMMAND [--help]

train         train from scratch on a named set or on your own images
train-cifar   the same, with CIFAR-10 as the default data
train-mnist   the same, with presets for digits
train-gpt     train a small GPT on tiny Shakespeare or on your own text
finetune      teach a pretrained model the classes, tags or numbers of your own photos
audit         find wrong labels, duplicates and leaks in a set
evaluate      score a trained model on labelled images, or on text
predict       give the class, tags or numbers of images with a trained model
generate      have a model that was trained on text go on from a prompt
export        write a trained model as ONNX
run           run any tinygrad script or module, unedited, on fast kernels for the CPU or the GPU
doctor        say what works on this machine, and how to mend what does not
list          the named sets, and what is in the cache
fetch         download and decode a set
info          a set's layout, splits, classes and statistics
show          draw some of a set's images as a PNG
verify        check every byte of the cache
clean         delete what tinyfeed has cached"""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
TRAINING = "train", "train-cifar", "train-mnist", "train-gpt", "finetune"
SCRIPTS = *TRAINING, "audit", "evaluate", "predict", "generate", "export", "run", "doctor"
DATA_COMMANDS = ("list", "fetch", "info", "show", "verify", "clean")


def script_main(command: str) -> Callable[[], None]:
    """The `main` of a command's script. It is found by its path, since other packages have such names too."""
    name = command.replace("-", "_")
    spec = importlib.util.spec_from_file_location(f"tinyfeed_{name}", HERE / f"{name}.py")
    assert spec and spec.loader
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    found: Callable[[], None] = script.main
    return found


def main() -> None:
    sys.path.insert(0, str(HERE.parent))  # our `datasets`, even where Hugging Face's is installed
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in SCRIPTS:
        sys.argv[:2] = [f"tinyfeed {command}"]
        script_main(command)()
    elif command in DATA_COMMANDS:
        from datasets import commands

        commands.main()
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
