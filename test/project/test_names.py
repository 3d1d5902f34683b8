"""The names by which tinyfeed is imported, beside the other packages that use them."""

import importlib

import pytest

import datasets
import tinyfeed
from test.support.processes import ROOT, python
from test.support.sources import write


def test_every_public_name_is_in_tinyfeed():
    modules = [importlib.import_module(name) for name in tinyfeed.MODULES]
    public = {name: getattr(module, name) for module in reversed(modules) for name in module.__all__}
    assert {"load", "batches", "loaders", "fit", "load_run", "Recipe", "UsageError"} <= public.keys()
    assert {name: getattr(tinyfeed, name) for name in tinyfeed.__all__} == public and "fit" in dir(tinyfeed)
    with pytest.raises(ImportError, match="cannot import name 'fitt'"):
        from tinyfeed import fitt  # noqa: F401


def test_both_spellings_of_datasets_give_the_same_modules():
    from datasets import catalog
    from tinyfeed.datasets.catalog import CATALOG

    assert tinyfeed.datasets is datasets and CATALOG is catalog.CATALOG


def test_a_name_is_imported_when_it_is_first_used():
    code = """
        import sys, tinyfeed
        print(sorted({"tinygrad", "numpy", "datasets"} & sys.modules.keys()))
        from tinyfeed import load
        print("datasets" in sys.modules, "extra.trainer" in sys.modules)
    """
    assert python(code).stdout == "[]\nTrue False\n"


@pytest.mark.parametrize("path", [f"{ROOT}:checkout", f"checkout:{ROOT}"], ids=["ours first", "theirs first"])
def test_a_tinygrad_checkouts_extra_datasets_wins(path):
    write("checkout/extra/datasets", {"__init__.py": b"fetch_mnist = 'theirs'", "imagenet.py": b"size = 224"})
    code = "from extra.datasets import fetch_mnist; from extra.datasets.imagenet import size; print(fetch_mnist, size)"
    assert python(code, env={"PYTHONPATH": path}).stdout == "theirs 224\n"


def test_tinygrads_tutorials_get_our_fetch_mnist():
    from extra.datasets import fetch_mnist

    assert fetch_mnist is datasets.fetch_mnist


def test_transformers_writes_a_model_card_though_it_takes_our_datasets_for_its_own():
    """These are the two calls of `Trainer.create_model_card` that look at `datasets`."""
    from transformers import modelcard

    assert modelcard.is_datasets_available() and not modelcard.is_hf_dataset([1, 2])
    assert f"Datasets {tinyfeed.__version__}+tinyfeed" in modelcard.TrainingSummary("a model").to_model_card()


def test_a_name_of_hugging_faces_datasets_names_the_cause():
    with pytest.raises(ImportError, match="This `datasets` is tinyfeed's"):
        from datasets import load_dataset  # noqa: F401
    assert not hasattr(datasets, "anything_else")
