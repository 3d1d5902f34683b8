"""The table of the commands. A command's file is imported only when it runs, so that none waits for another's."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Command(NamedTuple):
    home: str  # FILE.FUNCTION in this folder, or a script in examples/
    about: str


COMMANDS = {
    "train": Command("training.train", "train from scratch on a named set or on your own images"),
    "train-cifar": Command("train_cifar.py", "the same, with CIFAR-10 as the default data"),
    "train-mnist": Command("train_mnist.py", "the same, with presets for digits"),
    "train-gpt": Command("train_gpt.py", "train a small GPT on tiny Shakespeare or on your own text"),
    "finetune": Command(
        "training.finetune", "teach a pretrained model the classes, tags or numbers of your own photos"
    ),
    "audit": Command("auditing.audit", "find wrong labels, duplicates and leaks in a set"),
    "compare": Command("comparing.compare", "set runs side by side: how they differ, and whether their scores do"),
    "evaluate": Command("answers.evaluate", "score a trained model on labelled images, or on text"),
    "predict": Command("answers.predict", "give the class, tags or numbers of images with a trained model"),
    "generate": Command("answers.generate", "have a model that was trained on text continue a prompt"),
    "export": Command("answers.export", "write a trained model as ONNX"),
    "run": Command("run.run", "run any tinygrad script or module, unedited, on fast kernels for the CPU or the GPU"),
    "doctor": Command("doctor.doctor", "say what works on this machine, and how to mend what does not"),
    "list": Command("data.list_sets", "the named sets, and what is in the cache"),
    "fetch": Command("data.fetch", "download and decode a set"),
    "info": Command("data.info", "a set's layout, splits, classes and statistics"),
    "show": Command("data.show", "draw some of a set's images as a PNG"),
    "verify": Command("data.verify", "check every byte of the cache"),
    "clean": Command("data.clean", "delete what tinyfeed has cached"),
}


def import_script(path: Path) -> ModuleType:
    """By its path, since other packages have such names too."""
    spec = importlib.util.spec_from_file_location(f"tinyfeed_script_{path.stem}", path)
    assert spec and spec.loader
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        print("usage: tinyfeed COMMAND [--help]\n")
        print("\n".join(f"{each:14}{command.about}" for each, command in COMMANDS.items()))
    elif name == "--version":
        print("tinyfeed", importlib.import_module("extra.system.version").VERSION)
    elif name not in COMMANDS:
        print(f"error: there is no command {name!r}. Choose from {', '.join(COMMANDS)}.", file=sys.stderr)
        sys.exit(2)
    else:
        sys.argv[:2] = [f"tinyfeed {name}"]
        file, function = COMMANDS[name].home.split(".")
        if function == "py":
            import_script(EXAMPLES / f"{file}.py").main()
        else:
            getattr(importlib.import_module(f"extra.cli.{file}"), function)()
