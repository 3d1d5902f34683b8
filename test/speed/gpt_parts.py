"""What each part of the GPT gives: the `quick` preset without it. The validation text is not used."""

import statistics
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from tinygrad.nn.optim import AdamW

from datasets import fetch_tokens
from extra.nets import gpt
from extra.nets.layers import Embedding
from extra.trainer import GPT_PRESETS, fit
from test.speed.harness import parser, run_parts

QUICK, NORM = GPT_PRESETS["quick"], gpt._norm


class WithLearntPositions(Embedding):
    """Its last rows are for the places."""

    def __init__(self, vocab_size, width):
        super().__init__(vocab_size + QUICK.context, width)
        self.first_place = vocab_size

    def __call__(self, tokens):
        return super().__call__(tokens) + self.weight[self.first_place :][: tokens.shape[1]]


def _adamw(rate):
    def optimizer(weights, lr, *_, weight_decay):
        return AdamW(weights, lr, 0.9, 0.95, weight_decay=weight_decay)

    return [(gpt, "Muon", optimizer)], replace(QUICK, muon_lr=rate)


# For each, the attributes that are replaced, and the recipe.
CHANGES = {
    "none": ([], QUICK),
    "learnt positions in place of rotary ones": (
        [(gpt, "Embedding", WithLearntPositions), (gpt.Window, "rotated", lambda _, x: x * gpt._SHARPNESS**0.5)],
        QUICK,
    ),
    **{f"AdamW at {rate} in place of Muon": _adamw(rate) for rate in (0.001, 0.003, 0.008)},
    "no token shift": ([(gpt.Window, "before", lambda _, x: x)], QUICK),
    "queries and keys not normalised": ([(gpt, "_norm", lambda x: x if x.ndim == 4 else NORM(x))], QUICK),
    "attention not sharpened": ([(gpt, "_SHARPNESS", 1)], QUICK),
    "GELU in place of squared ReLU": ([(gpt, "_activation", lambda x: x.gelu())], QUICK),
}


def parts(flags):
    """The last tenth of the training text is held out."""
    whole, text = fetch_tokens(flags.text), Path(flags.scratch, "training.txt")
    text.write_text(whole.decode(whole.train))
    tokens, earlier = fetch_tokens(text, cache_dir=Path(flags.scratch, "cache")), []
    for name, (replaced, recipe) in CHANGES.items():
        gpt._rotations.cache_clear()
        for attribute in replaced:
            patch.object(*attribute).start()
        out = {"out": Path(flags.scratch, "run"), "overwrite": True}
        losses = [fit(tokens, recipe=recipe, seed=seed, **out).result["loss"] for seed in range(flags.seeds)]
        patch.stopall()
        assert losses not in earlier, f"{name} had no effect"
        earlier.append(losses)
        print(f"{name}: {statistics.mean(losses):.3f}, from {min(losses):.3f} to {max(losses):.3f}", flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--text", required=True, help="tiny Shakespeare's input.txt")
    options.add_argument("--seeds", type=int, default=3)
    run_parts(options, parts)
