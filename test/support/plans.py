"""The plan that `fit` makes of its arguments, and its step, without a run."""

from extra.trainer.images.modality import ImageModality
from extra.trainer.options import FitOptions
from extra.trainer.planning import plan
from extra.trainer.step import Step
from extra.trainer.text.modality import TextModality, is_text


def modality_of(train, model=None, **keywords):
    return (TextModality if is_text(train) else ImageModality)(train, FitOptions.of(keywords, model))


def splits_of(train, **keywords):
    return modality_of(train, **keywords).split(None)


def plan_of(train, saved=None, **keywords):
    return plan(modality_of(train, **keywords), saved)


def step_of(planned):
    kind = TextModality if is_text(planned.splits.train) else ImageModality
    return Step(planned, kind(None, planned.options).feed(planned))
