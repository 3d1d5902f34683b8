#!/usr/bin/env python3
"""Train a small GPT on tiny Shakespeare, or with --data on your own text. Copy this file and edit it.

The net follows the nanoGPT speedruns:

    Embedding   a vector for each token, RMSNorm
    Block       causal attention with rotary positions, and a two-layer net with squared ReLU
    Block       ... one for each of `widths`
    Head        RMSNorm, linear: the logits of the next token

Muon trains the blocks and Adam the two ends. The rates hold, and then fall linearly to zero.

    quick   under a minute on a CPU, and the default
    full    a larger net with a longer context and dropout, for some minutes

Afterwards, tinyfeed generate RUN --prompt TEXT has the model write.
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that a clone works without being installed

from tinyfeed import GPT_PRESETS, fetch_tokens, fit, training_command

# Any field of Recipe may be added here. One that you change is kept as it is, and the others adapt to a short text.
QUICK = replace(GPT_PRESETS["quick"], widths=(128,) * 2, context=128, batch_size=16, steps=480)
FULL = replace(GPT_PRESETS["full"], widths=(128,) * 4, context=256, batch_size=16, steps=2000)


def main() -> None:
    presets = {"quick": QUICK, "full": FULL}
    with training_command(__doc__, data="shakespeare", presets=presets, text=True) as command:
        tokens = fetch_tokens(command.data, **command.load_options)  # memory-mapped arrays: tokens.train, tokens.val
        for options in command.runs():  # one for each seed, with the flags as keywords
            run = fit(tokens, recipe=command.recipe, **options)  # model= takes any model from tokens to logits
            command.report(run)


if __name__ == "__main__":
    main()
