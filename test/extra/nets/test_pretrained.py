import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from PIL import Image
from tinygrad import Tensor

from extra.cli.answers import evaluate
from extra.data.images import Rule, to_pixels
from extra.data.normalization import Normalization
from extra.errors import TinyfeedError, UsageError
from extra.nets import pretrained
from extra.nets.layers import bicubic
from extra.nets.weights import values_of
from extra.trainer.transfer.pretrained import published_run
from test.support.hub import KINDS, SIZE, relative_error, their_answers, write_model
from test.support.needs import some_slow
from test.support.processes import python
from test.support.runs import predicted
from test.support.sources import arrays, image_folder

pytestmark = pytest.mark.usefixtures("plain_kernels")


def images(height=SIZE, width=SIZE):
    return np.random.default_rng(0).normal(size=(2, 3, height, width)).astype(np.float32)


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize("kind", some_slow(KINDS, "timm-resnet50", "resnet-bottleneck"))
def test_features_and_logits_are_those_of_the_library_that_wrote_the_model(kind):
    model, x = pretrained(write_model(kind)), images()
    features, logits = their_answers(kind, x)
    assert relative_error(model.features(Tensor(x)).numpy(), features) < 1e-5
    assert relative_error(model(Tensor(x)).numpy(), features if logits is None else logits) < 1e-5


def test_a_transformer_takes_other_sizes_and_needs_no_kernel_of_ours():
    model, x = pretrained(write_model("dinov2")), images(20, 43)
    assert relative_error(model.features(Tensor(x)).numpy(), their_answers("dinov2", x)[0]) < 1e-5
    with pytest.raises(UsageError, match="sides of 8 or more"):
        model.features(Tensor(images(7, 32)))


def test_bicubic_resizing_is_pytorchs():
    for old, new in np.random.default_rng(0).integers(1, 40, (50, 2)).tolist():
        theirs = torch.nn.functional.interpolate(torch.eye(old)[None, None], (old, new), mode="bicubic")[0, 0]
        np.testing.assert_allclose(bicubic(old, new), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "processor", "changes"),
    [
        ("dinov2", "Bit", {}),
        ("vit", "ViT", {}),
        ("vit", "ViT", {"size": 40, "image_processor_type": None, "do_normalize": False}),
        ("resnet", "ConvNext", {"size": 40, "crop_pct": 0.9}),
        ("resnet", "ConvNext", {"size": 384}),
    ],
)
def test_pictures_are_prepared_as_the_repository_says(kind, processor, changes):
    edit(write_model(kind) / "preprocessor_config.json", **changes)
    model, rng = pretrained(kind), np.random.default_rng(0)
    theirs = getattr(transformers, f"{processor}ImageProcessorPil").from_pretrained(kind)
    for height, width in rng.integers(20, 150, (8, 2)):
        picture = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        pixels = to_pixels(picture, (3, model.size, model.size), rule=model.rule)
        ours = Normalization.of(model.mean, model.std, uint8=True).on_host(pixels)
        np.testing.assert_allclose(ours, theirs(picture)["pixel_values"][0], atol=1e-5)


def test_timms_file_gives_the_input_and_the_names():
    edit(write_model("timm-resnet18") / "config.json", label_names=["a", "b", "c"])
    model = pretrained("timm-resnet18")
    assert (model.size, model.mean, model.classes) == (SIZE, (0.485, 0.456, 0.406), ("a", "b", "c"))
    assert model.rule == Rule(crop=0.9, filter="bicubic", centre="round")


def test_classes_gives_a_new_head_and_draws_no_random_numbers():
    write_model("vit")
    Tensor.manual_seed(3)
    model = pretrained("vit", classes=5)
    drawn = Tensor.rand(4).numpy()
    Tensor.manual_seed(3)
    np.testing.assert_equal(drawn, Tensor.rand(4).numpy())
    assert model.head.weight.shape == (5, 32) and model.classes is None
    with pytest.raises(UsageError, match="number of classes"):
        pretrained("vit", classes=["cat", "dog"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_in_several_files_are_read(dtype):
    whole = values_of(pretrained(write_model("vit")))
    folder = write_model("vit", "parts", dtype, max_shard_size="20KB")
    rounded = {name: torch.tensor(value).to(dtype).float().numpy() for name, value in whole.items()}
    np.testing.assert_equal(values_of(pretrained(folder)), rounded)
    (lost := max(folder.glob("*.safetensors"))).unlink()
    with pytest.raises(TinyfeedError, match=lost.name):
        pretrained(folder)


def change_weight(name, value):
    weights = safetensors.numpy.load_file("m/model.safetensors") | {name: value}
    safetensors.numpy.save_file({k: v for k, v in weights.items() if v is not None}, "m/model.safetensors")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: edit("m/config.json", model_type="swin"), "is a swin. Choose another"),
        (lambda: edit("m/config.json", architecture="resnet18d"), "is timm's resnet18d"),
        (lambda: edit("m/config.json", architecture="resnet18", model_args={"avg_down": True}), "avg_down=True"),
        (lambda: edit("m/config.json", hidden_act="relu"), "hidden_act='relu'"),
        (lambda: edit("m/config.json", hidden_size="wide"), "describe no net"),
        (lambda: edit("m/config.json", num_hidden_layers=1), "weight vit.encoder.layer.1.* no place"),
        (
            lambda: edit("m/config.json", num_hidden_layers=10**7),
            "num_hidden_layers is 10,000,000, more than its weights",
        ),
        (lambda: edit("m/config.json", id2label=None, num_labels=10**9), "num_labels is 1,000,000,000"),
        (lambda: edit("m/config.json", num_channels=10**9), "num_channels is 1,000,000,000"),
        (
            lambda: edit(
                "m/config.json",
                model_type="resnet",
                hidden_act="relu",
                embedding_size=8,
                hidden_sizes=[8],
                depths=[10**7],
            ),
            "depths is 10,0",
        ),
        (lambda: edit("m/config.json", layer_norm_eps=float("nan")), "layer_norm_eps is nan"),
        (lambda: edit("m/preprocessor_config.json", image_mean=[float("nan")] * 3), r"the mean \[nan"),
        (lambda: edit("m/preprocessor_config.json", rescale_factor=float("inf")), "cannot normalise"),
        (lambda: edit("m/preprocessor_config.json", size=10**6), "the size is 1000000"),
        (lambda: Path("m/config.json").write_text("[1"), "config.json cannot be read"),
        (lambda: Path("m/config.json").unlink(), "has no config.json"),
        (lambda: Path("m/preprocessor_config.json").unlink(), "has no preprocessor_config.json"),
        (lambda: Path("m/model.safetensors").rename("m/pytorch_model.bin"), "save the model as safetensors"),
        (lambda: Path("m/model.safetensors").write_bytes(b"version https://git-lfs"), "damaged or cut short"),
        (lambda: change_weight("vit.layernorm.bias", None), "lacks the weight vit.layernorm.bias"),
        (lambda: change_weight("vit.layernorm.bias", np.zeros(3)), r"layernorm.bias .* \(3,\), not \(32,\)"),
        (lambda: change_weight("vit.layernorm.bias", np.full(32, np.nan)), "NaN"),
        (lambda: shutil.rmtree("m"), "neither a folder nor the name of a model"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused_with_the_cause(damage, said):
    write_model("vit", "m")
    damage()
    with pytest.raises(TinyfeedError, match=said):
        pretrained("m")


def test_timms_sizes_are_checked_too():
    edit(write_model("timm-resnet18", "m") / "config.json", num_classes=10**9)
    with pytest.raises(TinyfeedError, match="num_classes is 1,000,000,000, more than its weights"):
        pretrained("m")


@pytest.mark.parametrize("head", ["softmax", "many labels", "one logit"])
def test_a_published_head_gives_its_own_probabilities_and_is_scored(head, monkeypatch, capsys):
    write_model("vit", "m")
    edit("m/config.json", problem_type="multi_label_classification" if head == "many labels" else None)
    if head == "one logit":
        for name in ("classifier.weight", "classifier.bias"):
            change_weight(name, safetensors.numpy.load_file("m/model.safetensors")[name][:1])
        edit("m/config.json", id2label={"0": "ant"}, label2id={"ant": 0})
    x, y = image_folder("set", arrays((3, SIZE, SIZE), (6,), 2), ["ant", "bee"])["train"]
    run = published_run("m")
    logits = torch.tensor(their_answers("m", Normalization.of(run.model.mean, run.model.std, uint8=True).on_host(x))[1])
    expected = (logits.softmax(1) if head == "softmax" else logits.sigmoid()).numpy()
    np.testing.assert_allclose(predicted(run, x), expected, atol=1e-5)
    monkeypatch.setattr(sys, "argv", ["evaluate", "m", "set", "--json"])
    evaluate()
    said = expected[:, 0] < 0.5 if head == "one logit" else expected.argmax(1)
    assert json.loads(capsys.readouterr().out)["accuracy"] == np.mean(said == y)


def test_a_head_for_regression_gives_no_probabilities():
    edit(write_model("vit", "m") / "config.json", problem_type="regression")
    with pytest.raises(UsageError, match="trained for regression"):
        published_run("m")


def test_the_hub_is_asked_only_when_that_is_allowed_and_only_for_json_and_safetensors(hub):
    folder = write_model("vit")
    edit(folder / "config.json", auto_map={"AutoModel": "code.Model"})
    (folder / "code.py").write_text("raise SystemExit('the code of the repository ran')")
    hub.models["some/vit"] = folder
    code = """
        import os
        from extra.errors import TinyfeedError
        from extra.nets import pretrained
        for offline, name in ("1", "some/vit"), ("0", "some/other"), ("0", "some/vit"), ("1", "some/vit"):
            os.environ["TINYFEED_OFFLINE"] = offline
            try:
                print(pretrained(name).origin)
            except TinyfeedError as error:
                print(error)
    """
    forbidden, unknown, fetched, cached = python(code, env=hub.env).stdout.splitlines()
    assert "TINYFEED_OFFLINE=1 forbids a download" in forbidden and "Check the name" in unknown
    assert fetched == cached == str({"name": "some/vit", "revision": hub.COMMIT})
    files = [path.rpartition("/")[2] for method, path in hub.requests if "some/vit" in path and method == "HEAD"]
    assert files == ["config.json", "preprocessor_config.json", "model.safetensors"]


def test_offline_no_request_at_all_is_made_for_a_file_that_is_cached_absent_or_unknown(hub):
    hub.models["some/model"] = Path()
    Path("held.json").write_text("{}")
    code = """
        import sys
        from extra.errors import TinyfeedError
        from extra.system.hub import model_file
        for name, file in zip(sys.argv[1::2], sys.argv[2::2]):
            try:
                print(model_file(name, file, None))
            except TinyfeedError as error:
                print(error)
    """
    asked = "some/model", "held.json", "some/model", "absent.json", "no/such/name", "held.json"
    held, absent, wrong = python(code, *asked, env=hub.env | {"TINYFEED_OFFLINE": 0}).stdout.splitlines()
    assert Path(held).read_text() == "{}" and absent == "None" and "OWNER/NAME" in wrong
    hub.requests.clear()
    *same, unknown = python(code, *asked, "some/model", "other.json", env=hub.env).stdout.splitlines()
    assert same == [held, absent, wrong] and "TINYFEED_OFFLINE=1 forbids" in unknown and hub.requests == []
