import ast

import pytest

from test.processes import ROOT

BARRED = {"extra": {"datasets", "examples", "flags"}, "datasets": {"datasets", "examples", "flags"}, "examples": set()}
PUBLIC_TINYGRAD = {"tinygrad", "tinygrad.nn", "tinygrad.nn.state", "tinygrad.nn.optim"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@pytest.mark.parametrize("folder", BARRED)
def test_imports_run_one_way(folder):
    """`datasets` must import its own modules relatively, since that name may be Hugging Face's."""
    found = {name.split(".")[0] for path in (ROOT / folder).rglob("*.py") for name in imports(path)}
    assert "extra" in found and not found & (BARRED[folder] | {"torch", "test", "tinyfeed"})


def test_two_modules_know_tinygrads_insides():
    users = {
        str(path.relative_to(ROOT))
        for folder in BARRED
        for path in (ROOT / folder).rglob("*.py")
        if any(name.startswith("tinygrad") and name not in PUBLIC_TINYGRAD for name in imports(path))
    }
    assert users == {"extra/runtime/internals.py", "extra/runtime/program.py"}


def test_extra_can_merge_with_tinygrads():
    assert not {path.stem for path in (ROOT / "extra").iterdir()} & {
        *("__init__", "models", "training", "datasets", "lr_scheduler", "gemm")
    }
