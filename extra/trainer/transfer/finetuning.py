"""`finetune`: from a few labelled photos and a pretrained model to a scored, saved run."""

import inspect
from dataclasses import replace
from typing import Any

from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.runtime import backend, keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.choices import refuse_unknown
from extra.trainer.fitting import fit
from extra.trainer.hooks import check_whole, gather_hooks
from extra.trainer.inputs import gather_inputs, normalised_for
from extra.trainer.precision import choose_precision
from extra.trainer.presets import FINETUNING
from extra.trainer.recipe import Recipe
from extra.trainer.run import Run
from extra.trainer.runs import folder
from extra.trainer.transfer.backbones import DEFAULT_MODEL, open_backbone, suit
from extra.trainer.transfer.head import fit_head

MODES = "head", "full"
_FOR_DATA, _FOR_HEAD = ("test", "val", "classes"), ("seed", "out", "resume", "overwrite", "balance")
_FOR_RECIPE = "mean", "std", "precision"


def check_options(mode: str, options: dict[str, Any]) -> None:
    """Before any download."""
    if mode not in MODES:
        raise UsageError(f"{option('mode')} is {mode!r}. Give head or full.")
    refuse_unknown(dict.fromkeys(options.keys() - inspect.signature(fit).parameters.keys(), 0), finetune)
    folder.check_options(options.get("out"), options.get("resume", False), options.get("overwrite", False))
    check_whole("seed", options.get("seed", 0), 0)


def finetune(
    data: Any,
    model: StrPath | Backbone = DEFAULT_MODEL,
    *,
    mode: str = "head",
    size: int | None = None,
    **fit_options: Any,
) -> Run:
    """Teaches a pretrained model the classes of `data`, scores it, and saves the run, as `fit` does.

        run = finetune(load("photos", size=224))
        run = finetune(load("photos", size=224), "timm/resnet18.a1_in1k", mode="full", epochs=10)

    "head" fits a classifier on frozen features, and "full" trains every weight. `model` is a name on the Hugging Face
    hub or a folder, and `size` the side at which it works. docs/photos.md says which of `fit`'s keywords apply.
    """
    parts.require_for_models("Training")
    check_options(mode, fit_options)
    with turn(), keeping.keeping_kernels():
        test, val, classes = map(fit_options.get, _FOR_DATA)
        inputs = gather_inputs(data, test, val, classes, hold_out=mode == "full")
        net = open_backbone(model, size)
        suit(net, inputs)
        if mode == "full":
            recipe = FINETUNING[net.family or ""]
            recipe = replace(recipe, batch_size=min(recipe.batch_size, len(inputs.train) * 3 // 4 // 2 * 2 or 1))
            fit_options.setdefault("recipe", recipe)
            return fit(data, model=net, **fit_options)
        used = {*_FOR_DATA, *_FOR_HEAD, *_FOR_RECIPE, "callbacks"}
        given = {key: value for key, value in fit_options.items() if value is not None}
        if idle := [key for key in given if key not in used and (key, given[key]) != ("devices", 1)]:
            note(f"{' and '.join(map(option, idle))}: no effect on a head, but only with {option('mode', 'full')}.")
        recipe = Recipe(**{key: given[key] for key in _FOR_RECIPE if key in given})
        inputs, precision = normalised_for(inputs, recipe, net), choose_precision(recipe, net, backend.default_device())
        callbacks = gather_hooks(None, None, None, None, given.get("callbacks"), None).callbacks
        return fit_head(
            inputs, net, precision, callbacks=callbacks, **{key: given[key] for key in _FOR_HEAD if key in given}
        )
