"""The lessons, assignments and solutions import only names that a student can rely on."""

import ast
from pathlib import Path

import pytest

import handfm

TUTORIALS = Path(__file__).parents[2] / "tutorials"
TEACHING_PACKAGES = {"course", "kernels", "reference"}


def used_names(source):
    """Yield the dotted name of each import, and of each attribute such as `handfm.a.b`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def is_allowed(name):
    package, *path = name.split(".")
    if package != "handfm" or not path or path[0] in TEACHING_PACKAGES:
        return True
    owner = handfm
    for part in path:
        if part not in getattr(owner, "__all__", [part]) or part.startswith("_"):
            return False
        owner = getattr(owner, part, None)
    return True


def private_names(source):
    return sorted({name for name in used_names(source) if not is_allowed(name)})


@pytest.mark.parametrize(
    "path", sorted(TUTORIALS.rglob("*.py")), ids=lambda path: path.relative_to(TUTORIALS).as_posix()
)
def test_tutorials_use_only_public_names_and_the_teaching_packages(path):
    assert private_names(path.read_text("utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "from handfm.data.log import query_rows",
        "from handfm import solvers",
        "from handfm.gradcheck.verdict import compare",
        "def f():\n    import handfm.data.layout",
        "import handfm\nhandfm.metrics._of_hits()",
    ],
)
def test_a_private_name_is_detected(source):
    assert private_names(source)
