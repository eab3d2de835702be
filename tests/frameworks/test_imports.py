"""Which of the package's modules import which, read from their source."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import rowfold

PACKAGE = Path(__file__).resolve().parents[2] / "python" / "rowfold"
PUBLIC = {"rowfold"} | {
    f"rowfold.{name}" for name in ("__main__", "capture", "distributed", "operators", "pyg")
}


def imports_in(folder):
    """Map each module to those of its package that it imports, within functions too."""
    paths = {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts): path
        for path in [*folder.rglob("*.py"), *folder.rglob("*.pyi")]
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                members = (f"{source}.{alias.name}" for alias in node.names)
                imported |= {member if member in modules else source for member in members}
        graph[name.removesuffix(".__init__")] = imported & modules
    return graph


def test_no_module_imports_itself_through_others():
    graph = imports_in(PACKAGE)
    order = [*TopologicalSorter(graph).static_order()]
    assert order.index("rowfold._ops.reduce_gradient") < order.index("rowfold._ops.reduce")


@pytest.mark.parametrize(
    "statement", ["import p.a", "from p import a", "from .. import a", "from ..a import name"]
)
def test_a_cycle_through_a_function_would_be_found(tmp_path, statement):
    (tmp_path / "p/inner").mkdir(parents=True)
    (tmp_path / "p/a.py").write_text("from .inner.b import late")
    (tmp_path / "p/inner/b.py").write_text(f"def late():\n    {statement}")
    with pytest.raises(CycleError):
        TopologicalSorter(imports_in(tmp_path / "p")).prepare()


def layer_of(module):
    if module.startswith("rowfold.transformers"):
        return 3
    if module in PUBLIC or module in (
        "rowfold._graph",
        "rowfold._pyg_graphs",
        "rowfold._quantized",
    ):
        return 2
    return 1 if module.startswith("rowfold._ops") else 0


def test_operations_lie_below_the_public_modules_and_above_the_rest():
    upward = [
        (module, other)
        for module, imported in imports_in(PACKAGE).items()
        for other in imported
        if layer_of(other) > layer_of(module)
    ]
    assert upward == []


def test_importing_rowfold_imports_no_array_library():
    code = "import sys, rowfold; print({'torch', 'numpy', 'cupy'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "set()\n", done.stderr


def test_the_transformers_module_needs_no_import_of_its_own():
    pytest.importorskip("transformers")
    assert rowfold.__getattr__("transformers") is sys.modules["rowfold.transformers"]
    assert not hasattr(rowfold, "transformer")
