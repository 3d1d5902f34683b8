"""Tiny models with random weights, as transformers and timm write them, and those libraries' own answers."""

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers as hf

from test.support.needs import YARDSTICKS

SIZE = 32
_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
_RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 2]}
_LABELS = {"id2label": {0: "ant", 1: "bee", 2: "<cat>"}}
_MOMENTS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
_DINO = _TRANSFORMER | {"image_size": 56, "mlp_ratio": 2}  # so that the positions are resized, as the real ones are
_CROPPED = "Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": SIZE, "width": SIZE}}
_CONVNEXT = "ConvNext", {"size": {"shortest_edge": SIZE}}
OF_TRANSFORMERS = {
    "dinov2": ("Dinov2Model", _DINO, _CROPPED),
    "dinov2-gated": ("Dinov2ForImageClassification", _DINO | _LABELS | {"use_swiglu_ffn": True}, _CROPPED),
    "vit": (
        "ViTForImageClassification",
        _TRANSFORMER | _LABELS | {"image_size": SIZE, "intermediate_size": 48, "qkv_bias": False},
        ("ViT", {"size": {"height": SIZE, "width": SIZE}}),
    ),
    "resnet": ("ResNetForImageClassification", _RESNET | _LABELS | {"layer_type": "basic"}, _CONVNEXT),
    "resnet-bottleneck": ("ResNetModel", _RESNET | {"hidden_sizes": [32, 64]}, _CONVNEXT),
}
OF_TIMM = {"timm-resnet18": "resnet18", "timm-resnet50": "resnet50"}
KINDS = [*OF_TRANSFORMERS, *OF_TIMM]


@functools.cache
def import_timm():
    """timm imports torchvision, of which its models use nothing, and whose wheel suits only PyPI's build of PyTorch.

    So .ci/run installs timm alone and off the path, and a blank stands in for torchvision.
    """
    spec = importlib.machinery.PathFinder.find_spec("timm", [*sys.path, str(YARDSTICKS)])
    if spec is None:
        pytest.skip(f"needs timm, as .ci/run installs it in {YARDSTICKS}")
    parts = "", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"
    blanks = {} if importlib.util.find_spec("torchvision") else {f"torchvision{p}": mock.MagicMock() for p in parts}
    for blank in blanks.values():
        blank.FrozenBatchNorm2d = type("FrozenBatchNorm2d", (), {})
    sys.modules.update(blanks)
    try:
        sys.modules["timm"] = timm = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(timm)
        return timm
    finally:
        for name in blanks:
            del sys.modules[name]


def _stir(model):
    """First weights leave every norm, bias and scale at 0 or 1, where a mix-up between them would not show."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)))
            elif tensor.is_floating_point():
                tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim != 3 else 0.5)
    return model.eval()


def write_model(kind, folder=None, dtype=torch.float32, seed=0, **saving):
    """Gives the folder, which is named after the kind unless one is given."""
    folder = Path(folder or kind)
    torch.manual_seed(seed)
    if kind in OF_TIMM:
        timm, arguments = import_timm(), {"layers": (1, 2, 1, 1), "channels": (16, 16, 32, 32)}
        overlay = {"input_size": (3, SIZE, SIZE), "crop_pct": 0.9}
        model = timm.create_model(OF_TIMM[kind], num_classes=3, pretrained_cfg_overlay=overlay, **arguments)
        timm.models._hub.save_for_hf(_stir(model), folder, model_args=arguments, safe_serialization=True)
        return folder
    name, config, (processor, sizes) = OF_TRANSFORMERS[kind]
    maker = getattr(hf, name)
    _stir(maker(maker.config_class(**config))).to(dtype).save_pretrained(folder, **saving)
    getattr(hf, f"{processor}ImageProcessorPil")(**sizes, **_MOMENTS).save_pretrained(folder)
    return folder


@torch.no_grad()
def their_answers(source, x):
    """The features of normalised images, and the logits if the model has a head, by the library that wrote it."""
    x = torch.from_numpy(np.array(x))
    if "timm" in Path(source).name or str(source).startswith("timm/"):
        place = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{source}"
        model = import_timm().create_model(place, pretrained=True).eval()
        return model.forward_head(model.forward_features(x), pre_logits=True).numpy(), model(x).numpy()
    model = getattr(hf, hf.AutoConfig.from_pretrained(source).architectures[0]).from_pretrained(source).float().eval()
    if not hasattr(model, "classifier"):
        return model(x).pooler_output.flatten(1).numpy(), None
    seen = []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1).numpy()))
    logits = model(x).logits.numpy()
    return seen[0], logits


def relative_error(ours, theirs):
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
