"""Text: the presets against nanoGPT's own script, its `get_batch`, and how tokenising scales."""

import ast
import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from datasets import batches, fetch_tokens, windows
from test.speed.harness import KEEP_MEMORY, alternate, in_slices, parser, run_measured, run_parts, verdict
from test.support.processes import ROOT
from test.support.texts import mean_loss

# The command for a CPU in nanoGPT's README.
FOR_A_CPU = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 --log_interval=1 "
    "--block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 --max_iters=2000 --lr_decay_iters=2000 "
    "--dropout=0.0"
)


def _ours(flags, preset, *others):
    script, out = ROOT / "examples/train_gpt.py", Path(flags.scratch, preset)
    options = "--data", flags.text, "--preset", preset, "--precision", flags.precision, "--out", out, "--overwrite"
    return sys.executable, script, *options, *others


def _in(folder, words):
    return "env", f"--chdir={folder}", sys.executable, *words.split()


def _nanogpt(flags):
    """A copy of its repository, with the text prepared by its own script, and warmed up."""
    folder = shutil.copytree(flags.nanogpt, Path(flags.scratch, "nanoGPT"))
    shutil.copy(flags.text, folder / "data/shakespeare_char/input.txt")
    run_measured(*_in(folder, "data/shakespeare_char/prepare.py"))
    run_measured(*_in(folder, FOR_A_CPU + " --max_iters=2"))
    return folder


def _loss_of_nanogpt(folder, flags, length=64):
    sys.path.insert(0, str(folder))
    from model import GPT, GPTConfig

    saved = torch.load(folder / "out-shakespeare-char/ckpt.pt")
    (net := GPT(GPTConfig(**saved["model_args"])).eval()).load_state_dict(saved["model"])
    val = fetch_tokens(flags.text).val
    assert np.array_equal(val, np.fromfile(folder / "data/shakespeare_char/val.bin", np.uint16))
    with torch.no_grad():  # it gives the logits of every place only where it has targets
        return mean_loss(lambda x: net(*[torch.tensor(x)] * 2)[0], val, length)


def _result(flags, preset):
    return json.loads(Path(flags.scratch, preset, "result.json").read_text())


def presets(flags):
    """Whole commands with warm caches. nanoGPT's runs beside each of ours, in alternate slices."""
    folder = _nanogpt(flags)
    for preset, seeds, loss, share in (("quick", 3, 1.70, 1 / 3), ("full", flags.full_seeds, 1.46, 5)):
        losses, shares = [], []
        memory = max(run_measured(*_ours(flags, preset, "--steps", 20)).resident) if seeds else 0
        for seed in range(seeds):
            theirs, ours = in_slices(
                [(_in(folder, FOR_A_CPU), KEEP_MEMORY), (_ours(flags, preset, "--seed", seed), {})]
            )
            losses.append((result := _result(flags, preset))["loss"]), shares.append(ours / theirs)
            score = f"{result['loss']:.4f} ({result['bits_per_byte']:.3f} bits a byte) in {result['precision']}"
            print(
                f"{preset}, seed {seed}: {score}, {ours:.1f} s, {memory / 1e6:.0f} MB; nanoGPT {theirs:.1f} s",
                flush=True,
            )
        if seeds:
            verdict(f"{preset}: mean loss", statistics.mean(losses), loss, at_most=True)
            verdict(f"{preset}: share of nanoGPT's time", statistics.mean(shares), round(share, 3), at_most=True)
    verdict("nanoGPT's loss, scored as ours", _loss_of_nanogpt(folder, flags))


def _get_batch(flags):
    """nanoGPT's own function, without the script around it."""
    tree = ast.parse(Path(flags.nanogpt, "train.py").read_text())
    [function] = [node for node in tree.body if getattr(node, "name", "") == "get_batch"]
    names = {"np": np, "os": os, "torch": torch, "data_dir": flags.scratch, "block_size": 1024, "batch_size": 32}
    exec(ast.unparse(function), names := names | {"device_type": "cpu", "device": "cpu"})
    return names["get_batch"]


def loader(flags):
    """Batches of 32 windows of 1,024 tokens, as Tensors on both sides, from 2 GB that the system has cached."""
    block = np.random.default_rng(0).integers(0, 50257, 10**7, np.uint16)
    with open(Path(flags.scratch, "train.bin"), "wb") as file:
        for _ in range(100):
            file.write(block)
    block[:9999].tofile(Path(flags.scratch, "val.bin"))
    started = time.perf_counter()
    tokens = fetch_tokens(flags.scratch, cache_dir=Path(flags.scratch, "cache"))
    print(f"checking every token took {time.perf_counter() - started:.1f} s")
    ours, theirs, held = iter(batches(windows(tokens.train, 1024), 32, shuffle=True)), _get_batch(flags), []

    def each(batch):
        started = time.perf_counter()
        for _ in range(2000):
            batch()
        held.append(psutil.Process().memory_info().rss / 1e6)
        return (time.perf_counter() - started) / 2000 * 1e6

    took = alternate(9, ours=lambda: each(lambda: next(ours)), theirs=lambda: each(lambda: theirs("train")))
    print(f"a batch: {took['ours']:.0f} us, and {took['theirs']:.0f} us for get_batch")
    verdict("times as fast", took["theirs"] / took["ours"], 3)
    verdict("resident memory gained over 16,000 batches", max(held) - held[1], 10, at_most=True, unit=" MB")


TOKENISE = """
import sys, time
from datasets import fetch_tokens
fetch_tokens(sys.argv[1], tokenizer=sys.argv[3], cache_dir=sys.argv[4])
started = time.perf_counter()
fetch_tokens(sys.argv[2], tokenizer=sys.argv[3], cache_dir=sys.argv[4])
print(time.perf_counter() - started)
"""


def tokenising(flags):
    """The text is repeated. The imports and a first, small text are not timed."""
    text, cache = Path(flags.text).read_bytes(), Path(flags.scratch, "cache")
    for tokenizer, times in (("characters", 90), ("bytes", 90), (flags.tokenizer, 9)):
        measured = {times: [], 10 * times: []}
        for count in measured:
            with open(Path(flags.scratch, f"{count}.txt"), "wb") as file:
                file.writelines([text] * count)
        for count in [*measured] * 5:
            arguments = flags.text, Path(flags.scratch, f"{count}.txt"), tokenizer, cache
            done = run_measured(sys.executable, "-c", TOKENISE, *arguments)
            measured[count].append((float(done.output), max(done.resident) / 1e6))
            shutil.rmtree(cache)
        (short, little), (long, much) = (np.median(each, 0) for each in measured.values())
        size = times * len(text) / 1e6
        print(f"{tokenizer}: {size:.0f} MB in {short:.2f} s, {little:.0f} MB; ten times in {long:.2f} s, {much:.0f} MB")
        verdict("  times the time", long / short, 12, at_most=True)
        verdict("  times the memory", much / little, 1.1, at_most=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--text", required=True, type=os.path.abspath, help="tiny Shakespeare's input.txt")
    options.add_argument("--nanogpt", required=True, help="a checkout of karpathy/nanoGPT")
    options.add_argument("--precision", default="auto")
    options.add_argument("--full-seeds", type=int, default=1)
    options.add_argument("--tokenizer", default="openai-community/gpt2", help="for the subwords")
    run_parts(options, presets, loader, tokenising)
