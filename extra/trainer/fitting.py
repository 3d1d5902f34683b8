"""The life of a run: plan, claim the folder, solve, score, save. `finetune` is `fit` with a model from elsewhere."""

import time
from collections.abc import Sequence
from typing import Any, Unpack

from tinygrad.nn.optim import Optimizer

from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.progress import note
from extra.trainer.building import Builder
from extra.trainer.hooks import Augment, Callback, Loss, Schedule
from extra.trainer.images.modality import ImageModality
from extra.trainer.loading import rebuild
from extra.trainer.modality import Modality
from extra.trainer.options import FIT_KEYWORDS, FitKeywords, FitOptions, refuse_unknown
from extra.trainer.planning import plan
from extra.trainer.presets import DEFAULT_MODEL
from extra.trainer.recipe import Recipe, RecipeKeywords
from extra.trainer.results import conclude
from extra.trainer.run import NotFiniteError, Run
from extra.trainer.runs.folder import Folder
from extra.trainer.tasks import Task
from extra.trainer.text.modality import TextModality, is_text
from extra.trainer.transfer.pretrained import Pretrained
from extra.trainer.transfer.tuning import mode_named
from tinyfeed.datasets.options import SourceKeywords


def train_on(modality: Modality[Any, Any]) -> Run:
    started = time.perf_counter()
    with turn(), keeping.keeping_kernels(), Folder(modality.options) as folder:
        saved = folder.saved_plan()
        planned = plan(modality, saved)
        folder.claim(planned.identity, saved)
        if folder.finished:
            note(f"The run in {folder.path} is finished.")
            return rebuild(folder.path, folder.finished, planned.model, planned.splits.task)
        with planned.memory_errors():
            solution = modality.solve(planned, folder)
            contract(planned.model).trained_for(planned.splits.task.names)
            try:
                scored = modality.score(planned, solution, folder)
            except NotFiniteError:
                folder.discard_model()
                raise planned.diverged("the trained model gives NaN or infinite logits", folder.saved_step) from None
        conclude(planned, solution, scored, folder, time.perf_counter() - started)
    return scored.run


def fit(
    train: Any,
    *,
    test: Any = None,
    val: Any = None,
    recipe: Recipe | str = "quick",
    model: Model | Builder | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    checkpoint_every: int | None = None,
    devices: int = 1,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    schedule: Schedule | None = None,
    loss: Loss | None = None,
    augment: Augment | None = None,
    callbacks: Sequence[Callback] = (),
    patience: int | None = None,
    overwrite: bool = False,
    task: Task | str | None = None,
    hold_out: float | None = None,
    tensorboard: bool = False,
    **recipe_fields: Unpack[RecipeKeywords],
) -> Run:
    """Trains a model, scores it on every image of `test` (else `val`, else a hold-out), and saves the run in `out`.

        run = fit(load("sample"), epochs=2)
        run = fit((x, y), val=(x_val, y_val), model=model, optimizer=SGD(get_parameters(model), 0.1), patience=3)

    `train` is a `Dataset`, which brings its splits, or like `test` and `val` a pair of NCHW images and labels. `model`
    is any tinygrad model, or a function that builds one under the run's seed. By default it is the recipe's `Net`.
    Any field of `Recipe` may be a keyword, and so may `lr`. `task` is "classes", "tags", "numbers" or a `Task`, and by
    default the Dataset's. For text, `train` is `Tokens` or `windows`, and the model is by default a `GPT`.
    Under an MPI launcher every rank makes this same call. docs/training.md describes the other keywords.
    """
    keywords = {name: value for name, value in locals().items() if name in FIT_KEYWORDS}
    refuse_unknown("fit", recipe_fields, FIT_KEYWORDS)
    options = FitOptions.of({**keywords, **recipe_fields}, model)
    parts.require_for_models("Training")
    return train_on(TextModality(train, options) if is_text(train) else ImageModality(train, options))


class FinetuneKeywords(FitKeywords, SourceKeywords, total=False):
    """Those of `fit`, and those of `load` for a set that is given by its name or path."""


def finetune(
    data: Any,
    model: StrPath | Backbone | Run = DEFAULT_MODEL,
    *,
    mode: str = "head",
    size: int | None = None,
    drop_class: str | Sequence[str] | None = None,
    **keywords: Unpack[FinetuneKeywords],
) -> Run:
    """Teaches a pretrained model the classes, tags or numbers of `data`, scores it, and saves the run, as `fit` does.

        run = finetune("photos", out="pets")
        run = finetune(load("photos", size=224), "timm/resnet18.a1_in1k", mode="full", epochs=10)

    `data` is what `fit` takes, or a name or path for `load`, whose keywords apply too. "head" fits a linear layer on
    frozen features, and "full" trains every weight. `model` is a name on the Hugging Face hub or a folder, and `size`
    the side at which it works. It may also be a run or its folder, to continue from: `data` must then have every class
    that the run knows, but for those in `drop_class`. docs/photos.md says which of `fit`'s keywords apply.
    """
    refuse_unknown("finetune", keywords, [*FinetuneKeywords.__annotations__, "mode", "size", "drop_class"])
    kind = mode_named(mode)
    options = kind.options_of({name: value for name, value in keywords.items() if name in FIT_KEYWORDS})
    parts.require_for_models("Training")
    pretrained, data = Pretrained.with_data(model, size, data, keywords)
    pretrained.check_continuing(drop_class, options.out)
    before = dict(vars(pretrained.net))
    try:
        return train_on(kind(data, options, pretrained))
    except UsageError:
        vars(pretrained.net).update(before)  # a call that is refused leaves the model its head and its size
        raise
