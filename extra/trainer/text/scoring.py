"""Saves and scores a model that was trained on text, and has it write a sample for its report."""

import math

from extra.errors import html_text
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.modality import Scored
from extra.trainer.plan import Plan, Solution
from extra.trainer.run import learnt_by
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.text.passes import Cover
from extra.trainer.text.run import TextPreparation, TextRun
from extra.trainer.text.seen import SeenText
from extra.trainer.text.splits import TextSplits

TextPlan = Plan[TextSplits, TextPreparation]
SAMPLE_TOKENS = 400
SAMPLE_TEMPERATURE = 0.8
OVERFITTED = 1.05  # times the lowest validation loss


def _sample(run: TextRun) -> str:
    if not run.tokenizer.is_known:
        return "<h2>A sample</h2><p>There is none, since the tokenizer is not known.</p>"
    length = SAMPLE_TOKENS if run.tokenizer.size < 1000 else SAMPLE_TOKENS // 4  # a subword is about four characters
    lines = run.generate("", length, temperature=SAMPLE_TEMPERATURE).expandtabs(4).split("\n")
    about = f"The model wrote this with no prompt, at a temperature of {SAMPLE_TEMPERATURE}."
    return f"<h2>A sample</h2><p>{about}</p><pre>\n{chr(10).join(map(html_text, lines))}</pre>"


def _say_if_overfitted(history: History) -> None:
    best = history.val_score(history.best_step)
    last = history.val_score(len(history))
    if last > OVERFITTED * best:
        note(
            f"The validation loss rose from {best:.4g} at step {history.best_step} to {last:.4g}, so the model has "
            f"overfitted its text. Give more text, fewer {option('steps')}, or {option('patience', 2)}."
        )


def score(plan: TextPlan, solution: Solution, folder: Folder) -> Scored:
    splits = plan.splits
    learnt = learnt_by(plan.model)
    inherited = learnt.seen if learnt else SeenText()
    run = TextRun(plan.model, folder.path, plan.preparation, inherited and inherited.with_text(Cover(splits.train)))
    folder.write_model(run.model, run.to_json() | plan.to_json())
    scores = {
        "scored_on": splits.scored_on,
        **run.scores(splits.scored, plan.world),
        "context": run.context,
        "vocab_size": run.tokenizer.size,
        "tokens_per_second": solution.facts["windows_per_second"] * run.context,
    }
    if splits.scored is splits.val:
        scores["val_loss"] = scores["loss"]
    if not plan.hooks.patience:
        _say_if_overfitted(solution.history)
    guessing = math.log(run.tokenizer.size)
    near_chance = None
    if scores["loss"] > 0.99 * guessing:
        near_chance = f"its loss is no better than the {guessing:.4g} of guessing"
    return Scored(run, scores, near_chance, "Check that the tokens are those of a text", lambda: _sample(run))
