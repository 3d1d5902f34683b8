"""Saves and scores a model that was trained on text, and has it write a sample for its report."""

import math

from extra.errors import html_text
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.plan import Solution
from extra.trainer.run import Scored
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.text.passes import Cover
from extra.trainer.text.planning import TextPlan
from extra.trainer.text.run import TextRun

SAMPLE_TOKENS, SAMPLE_TEMPERATURE = 400, 0.8
OVERFITTED = 1.05  # times the lowest validation loss


def _sample(run: TextRun) -> str:
    if not run._tokenizer.is_known:
        return "<h2>A sample</h2><p>There is none, since the tokenizer is not known.</p>"
    length = SAMPLE_TOKENS if run._tokenizer.size < 1000 else SAMPLE_TOKENS // 4  # a subword is about four characters
    lines = run.generate("", length, temperature=SAMPLE_TEMPERATURE).expandtabs(4).split("\n")
    about = f"The model wrote this with no prompt, at a temperature of {SAMPLE_TEMPERATURE}."
    return f"<h2>A sample</h2><p>{about}</p><pre>\n{chr(10).join(map(html_text, lines))}</pre>"


def _say_if_overfitted(history: History) -> None:
    best, last = history.values[[history.best_step - 1, len(history) - 1], 3].tolist()
    if last > OVERFITTED * best:
        note(
            f"The validation loss rose from {best:.4g} at step {history.best_step} to {last:.4g}, so the model has "
            f"learnt its text by heart. Give more text, fewer {option('steps')}, or {option('patience', 2)}."
        )


def score_text(plan: TextPlan, solution: Solution, folder: Folder) -> Scored:
    """The model is saved before it is scored, so that nothing can then lose it."""
    run, inputs, tokenizer = TextRun(plan.model, plan.preparation, folder.path), plan.inputs, plan.preparation.tokenizer
    folder.write_model(run._contents)
    scores = {"scored_on": inputs.scored_on, **run._scores(Cover(inputs.scored), plan.world)}
    scores |= {"val_loss": scores["loss"]} if inputs.scored is inputs.val else {}
    scores |= {"seen_in_training": None, "context": run.context, "vocab_size": tokenizer.size}
    scores["tokens_per_second"] = solution.facts["windows_per_second"] * run.context
    if not plan.hooks.patience:
        _say_if_overfitted(solution.history)
    guessing = math.log(tokenizer.size)
    near_chance = (
        f"its loss is no better than the {guessing:.4g} of guessing" if scores["loss"] > 0.99 * guessing else None
    )
    return Scored(run, scores, near_chance, "Check that the tokens are those of a text", lambda: _sample(run))
