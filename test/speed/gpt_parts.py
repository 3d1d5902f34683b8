"""What each part of the GPT gives: a preset without it. The validation text is not used."""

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


def _changes(recipe):
    """For each, the attributes that are replaced, and the recipe."""

    class WithPlaces(Embedding):
        def __init__(self, vocab_size, width):
            super().__init__(vocab_size + recipe.context, width)

        def __call__(self, tokens):
            return super().__call__(tokens) + self.weight[-recipe.context :][: tokens.shape[1]]

    def adamw(weights, lr, *_, weight_decay):
        return AdamW(weights, lr, 0.9, 0.95, weight_decay=weight_decay)

    norm, unrotated = gpt._norm, (gpt.Window, "rotated", lambda _, x: x * gpt._SHARPNESS**0.5)
    return {
        "none": ([], recipe),
        "learnt positions in place of rotary ones": ([(gpt, "Embedding", WithPlaces), unrotated], recipe),
        **{
            f"AdamW at {rate} in place of Muon": ([(gpt, "Muon", adamw)], replace(recipe, muon_lr=rate))
            for rate in (0.001, 0.003, 0.008)
        },
        "no token shift": ([(gpt.Window, "before", lambda _, x: x)], recipe),
        "queries and keys not normalised": ([(gpt, "_norm", lambda x: x if x.ndim == 4 else norm(x))], recipe),
        "attention not sharpened": ([(gpt, "_SHARPNESS", 1)], recipe),
        "GELU in place of squared ReLU": ([(gpt, "_activation", lambda x: x.gelu())], recipe),
    }


def parts(flags):
    """The last tenth of the training text is held out."""
    whole, text = fetch_tokens(flags.text), Path(flags.scratch, "training.txt")
    text.write_text(whole.decode(whole.train))
    tokens, earlier = fetch_tokens(text, cache_dir=Path(flags.scratch, "cache")), []
    for name, (replaced, recipe) in _changes(GPT_PRESETS[flags.preset]).items():
        if replaced and flags.only not in name:
            continue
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
    options.add_argument("--preset", choices=GPT_PRESETS, default="quick")
    options.add_argument("--only", default="", help="a word of the changes to make")
    options.add_argument("--seeds", type=int, default=3)
    run_parts(options, parts)
