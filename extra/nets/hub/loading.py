"""`pretrained`: builds the net that a repository describes, and fills it with the repository's weights."""

import numbers
import re

import numpy as np
from tinygrad.nn.state import get_state_dict

from extra.errors import TrainingError, UsageError
from extra.nets.backbone import Backbone
from extra.nets.hub import of_timm, of_transformers
from extra.nets.hub.blueprint import KNOWN, Blueprint, Bounds, UnsupportedError, check_input
from extra.nets.hub.repository import CONFIG, WEIGHTS, Repository, open_repository
from extra.nets.weights import set_values
from extra.runtime.turns import turn
from extra.system.files import StrPath, without_folders
from extra.system.options import option

PROCESSOR = "preprocessor_config.json"
_NOT_NEEDED = re.compile(r"^(classifier|fc|pooler|decoder)\.|mask_token$|num_batches_tracked$")


def _build(repository: Repository, own_head: bool) -> tuple[Backbone, Blueprint]:
    config = repository.read_json(CONFIG, f"Give a model as transformers or timm saves it, with {WEIGHTS} beside that.")
    remedy = "It states the size, mean and deviation: save the model's image processor there too."
    bounds = Bounds(lambda: [weight.shape for weight in repository.weights.values()])
    try:
        if "architecture" in config:
            blueprint = of_timm.read(config, bounds)
        else:
            blueprint = of_transformers.read(config, lambda: repository.read_json(PROCESSOR, remedy), bounds)
        check_input(blueprint.keywords)
        classes = len(blueprint.classes) if blueprint.classes and own_head else None
        return blueprint.family(**blueprint.keywords, classes=classes, origin={}), blueprint
    except UnsupportedError as error:
        raise TrainingError(f"The model {repository.name} {error}. Choose another: tinyfeed reads {KNOWN}.") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TrainingError(
            f"The JSON files of {repository.name} describe no net ({cause}). {repository.again}"
        ) from None


def _load(model: Backbone, blueprint: Blueprint, repository: Repository) -> None:
    stored, tensors, values = dict(repository.weights), get_state_dict(model), {}
    # transformers keeps the body of a model that has a head under the family's name.
    prefix = next((found[0] for name in stored if (found := re.match(r"(vit|dinov2|resnet)\.", name))), "")
    remedy = f"The weights do not belong to its {CONFIG}. {repository.again}"
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            continue
        its_name = prefix * (not name.startswith("head.")) + blueprint.stored_name(name)
        if (value := stored.pop(its_name, None)) is None:
            raise TrainingError(f"{repository.name} lacks the weight {its_name}. {remedy}")
        if value.shape != tensor.shape:
            raise TrainingError(
                f"{its_name} of {repository.name} has the shape {value.shape}, not {tensor.shape}. {remedy}"
            )
        if not np.isfinite(value).all():
            raise TrainingError(f"{its_name} of {repository.name} holds NaN or infinite values. {repository.again}")
        values[name] = value
    if unused := sorted(name for name in stored if not _NOT_NEEDED.search(name.removeprefix(prefix))):
        raise TrainingError(f"{repository.name} has the weight {unused[0]}, for which the net has no place. {remedy}")
    set_values(model, values)


def pretrained(name_or_folder: StrPath, classes: int | None = None) -> Backbone:
    """A tinygrad ResNet or ViT with the weights of a Hugging Face repository, or of a folder that is laid out like one.

    net = pretrained("facebook/dinov2-small")           # "OWNER/NAME@REVISION" pins a revision
    net.features(x)                                     # x is NCHW at net.size, normalised by net.mean and net.std
    net = pretrained("timm/resnet18.a1_in1k", classes=5)  # with a new head, to train
    """
    if classes is not None and not (isinstance(classes, numbers.Integral) and classes > 0):
        raise UsageError(f"{option('classes')} is {classes!r}. Give the number of classes, 1 or more.")
    repository = open_repository(name_or_folder)
    with turn():
        model, blueprint = _build(repository, own_head=classes is None)
        _load(model, blueprint, repository)
        model.origin = {"name": without_folders(repository.name), "revision": repository.revision()}
        model.classes = blueprint.classes
        model.problem = blueprint.problem
        if classes is not None:
            model.new_head(int(classes))
    return model
