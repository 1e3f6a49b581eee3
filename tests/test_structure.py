"""The direction of imports, those inside functions included."""

import ast
import graphlib
from pathlib import Path

import pytest

import handfm
from handfm.models.base import Model

PACKAGE = Path(handfm.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if "_handout" not in path.parts
}
# A part imports only from the layers after its own.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"course"},
    {"plots"},
    {"gradcheck", "datasets", "export"},
    {"estimators"},
    {"storage"},
    {"training", "io"},
    {"solvers", "encoding"},
    {"models", "losses"},
    {"reference", "kernels", "metrics"},
    {"data"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in FILES else node.module


IMPORTS = {
    name: set(imported(path.read_text(encoding="utf-8"))) & FILES.keys() - {name}
    for name, path in FILES.items()
}


@pytest.mark.parametrize("part", sorted({name.split(".")[1] for name in FILES if "." in name}))
def test_a_part_imports_only_from_below(part):
    for name, targets in IMPORTS.items():
        if name.split(".")[1:2] == [part]:
            others = {target.split(".")[1] for target in targets if "." in target} - {part}
            assert [other for other in others if DEPTH[other] <= DEPTH[part]] == [], name


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_solvers_and_estimators_compare_no_name_of_a_model_or_a_loss():
    names = {"fm", "ffm", "afm", "logistic", "squared", "poisson"}
    for path in [
        PACKAGE / "training.py",
        *PACKAGE.glob("solvers/**/*.py"),
        *PACKAGE.glob("estimators/*.py"),
    ]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare):
                compared = {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}
                assert not compared & names, f"{path.name}, line {node.lineno}"


@pytest.mark.parametrize("part", ["io", "encoding"])
def test_reading_the_input_knows_no_model(part):
    for name, targets in IMPORTS.items():
        if name.split(".")[1:2] == [part]:
            used = {target.split(".")[1] for target in targets}
            assert used <= {"io", "encoding", "data", "kernels"}, name


def test_only_the_public_name_and_the_command_depend_on_the_export():
    users = {name for name, targets in IMPORTS.items() if any(".export" in t for t in targets)}
    assert {name for name in users if not name.startswith("handfm.export")} == {
        "handfm",
        "handfm.cli.export",
    }


def test_the_training_loop_knows_only_the_interface_of_a_solver():
    solvers = {name for name in IMPORTS["handfm.training"] if name.startswith("handfm.solvers")}
    assert {name.rpartition(".")[2] for name in solvers} == {"base", "hyperparameters", "progress"}


def test_a_new_model_inherits_no_formula():
    class Incomplete(Model):
        name = "incomplete"

    with pytest.raises(TypeError, match="abstract") as refusal:
        Incomplete(n_factors=4)
    for name in ("shapes", "reference", "factor_unit", "partners", "work", "interaction_terms"):
        assert name in str(refusal.value)
