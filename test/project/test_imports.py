import ast
import graphlib
import importlib.util
import re

from test.support.processes import ROOT, python

PUBLIC_TINYGRAD = {"tinygrad", "tinygrad.nn", "tinygrad.nn.state", "tinygrad.nn.optim"}
# Each part may import the parts of a later row. `datasets` imports its own modules relatively, since that name may be
# Hugging Face's, and the rest imports it as `tinyfeed.datasets`.
LAYERS = [
    ["examples", "extra.datasets"],
    ["tinyfeed"],
    ["extra.cli"],
    ["extra.trainer"],
    ["extra.nets"],
    ["extra.nn", "extra.optim", "extra.augment", "extra.utils"],
    ["datasets"],
    ["extra.data"],
    ["extra.kernels"],
    ["extra.graph"],
    ["extra.runtime"],
    ["extra.system"],
    ["extra.errors"],
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
YARDSTICKS = {"torch", "transformers", "timm", "sklearn", "onnxruntime", "test"}
SOURCES = sorted(path for folder in ("datasets", "extra", "examples") for path in (ROOT / folder).rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"extra.{alias.name}" for alias in node.names) if node.module == "extra" else [node.module]


def part_of(name):
    words = name.replace("tinyfeed.datasets", "datasets").split(".")
    return ".".join(words[: 2 if words[0] == "extra" else 1])


def edges():
    for path in SOURCES:
        own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        yield from ((own, name, path) for name in imports(path))


def test_imports_run_one_way():
    found = {(own, part_of(name)) for own, name, _ in edges()}
    assert ("extra.trainer", "extra.nets") in found and not {other for _, other in found} & YARDSTICKS
    backwards = {(own, other) for own, other in found if other in RANKS and RANKS[other] <= RANKS[own] and own != other}
    assert {own for own, name, _ in edges() if name.split(".")[0] == "datasets"} == {"examples"}
    assert not backwards and ("datasets", "datasets") not in found
    assert not found & {("extra.nn", "extra.data"), ("extra.system", "tinygrad")}


def test_no_files_import_each_other():
    """A package's __init__.py may offer the names of its files, which in turn are imported through the package."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}
    needs = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                needs[name] |= {module, *(f"{module}.{alias.name}" for alias in node.names)} & paths.keys()
    assert (
        "extra.trainer.planning" in needs["extra.trainer.fitting"] and "datasets.catalog" in needs["datasets.loading"]
    )
    graphlib.TopologicalSorter(needs).prepare()  # which names a circle of any length


def test_only_the_task_and_its_report_know_of_classes():
    """Elsewhere the word is the name of a released keyword, attribute or key."""
    trainer = [path for path in SOURCES if "trainer" in path.parts and not {"tasks", "report"} & set(path.parts)]
    assert len(trainer) > 20
    assert [p.name for p in trainer if re.search(r"softmax|cross_?entropy|one_hot|\bClasses\b", p.read_text())] == []


def test_only_the_runtime_imports_tinygrads_insides():
    private = {own for own, name, _ in edges() if name.startswith("tinygrad") and name not in PUBLIC_TINYGRAD}
    assert private == {"extra.runtime"}


def test_only_the_seam_the_runtime_and_the_backends_touch_a_node():
    touching = [path.relative_to(ROOT) for path in SOURCES if re.search(r"\bUOp\b|\.uop\.", path.read_text())]
    assert len(touching) > 20
    assert [path for path in touching if not {"graph", "runtime", "cpu", "triton", "portable"} & set(path.parts)] == []


def test_no_net_optimizer_or_task_asks_for_its_device_or_precision():
    paths = [path for path in SOURCES if {"nets", "tasks"} & set(path.parts) or path.stem in ("optim", "optimizers")]
    asks = r"is_cpu|backend_for|Device\b|dtypes\.(half|float16|bfloat16)|\.half\(|\.device *(==|!=|\.startswith)"
    assert len(paths) > 25 and [path.name for path in paths if re.search(asks, path.read_text())] == []


def test_the_trainer_asks_no_model_for_its_class():
    assert not [path for path in SOURCES if re.search(r"isinstance\(.*\b(Net|ResNet|ViT)\)", path.read_text())]


def test_prediction_does_not_import_the_training_step():
    code = "import sys; from extra.trainer import load_run; print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "extra.trainer.run" in loaded and not loaded & {"extra.trainer.step", "extra.data.loader"}


def test_nothing_outside_a_class_of_the_trainer_uses_its_private_members():
    def private_uses(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_private = isinstance(node, ast.Attribute) and re.fullmatch(r"_(?!_|replace$).*", node.attr)
            if is_private and ast.unparse(node.value) not in ("self", "cls", "super()"):
                yield f"{path.name}: {ast.unparse(node)}"

    paths = [path for path in SOURCES if {"trainer", "cli", "examples"} & set(path.parts)]
    assert len(paths) > 50 and [use for path in paths for use in private_uses(path)] == []


def test_only_the_migration_knows_of_older_formats():
    trainer = [path for path in SOURCES if "trainer" in path.parts]
    knows = r"[Ff]ormat [123]\b|([Rr]elease|[Vv]ersion) 0\.\d|predates"
    assert [path.name for path in trainer if re.search(knows, path.read_text())] == ["migrate.py"]


def test_extra_can_merge_with_tinygrads():
    theirs = {"__init__", "models", "training", "lr_scheduler", "gemm", "optimization", "remote", "viz", "export_model"}
    assert not {path.stem for path in (ROOT / "extra").iterdir()} & theirs
    loose = sorted(path.stem for path in (ROOT / "extra").glob("*.py"))
    assert loose == ["augment", "datasets", "errors", "nn", "optim", "utils"]


def test_the_planner_opens_no_file():
    """Nor do the tables that it reads through, which are given their lines."""
    opening = "parquet", "writing", "manifest"
    planner = [p.read_text() for p in SOURCES if p.parent.name in ("layout", "tables") and p.stem not in opening]
    assert len(planner) > 30
    assert not re.findall(
        rf"from \.\.(?!naming|tables)|from [.\w]*\.({'|'.join(opening)}) |\bopen\(|pathlib|os\.path|PIL",
        "".join(planner),
    )
