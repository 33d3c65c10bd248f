"""The layout of the packages, their imports, and the wheel."""

import ast
import collections
import graphlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tsad_jax.registry import METHODS

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(name for name in METHODS.values() if "." not in name)


SOURCES = {
    ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in (
        ROOT / "common/tsad_common",
        ROOT / "experiments/tsad_jax",
        *map(ROOT.joinpath, PACKAGES),
    )
    for path in folder.rglob("*.py")
}


def imports_of(path):
    """Every module that a file imports, also inside functions and for types alone."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in SOURCES else node.module for name in inner)


def test_imports_make_no_circle():
    graph = {name: set(imports_of(path)) & SOURCES.keys() for name, path in SOURCES.items()}
    assert "tsad_jax.stream" in graph["tsad_jax.detector"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError


def test_no_folder_is_crowded():
    modules = [path for path in SOURCES.values() if not path.name.startswith("__")]
    assert max(collections.Counter(path.parent for path in modules).values()) <= 20


def test_only_linalg_factorises_matrices():
    """Any other call could hand LAPACK a batch, which can hang."""
    unsafe = re.compile(r"(jnp|lax|jax\.\w+)\.linalg(?!\.(norm|multi_dot)\b)")
    found = [name for name, path in SOURCES.items() if unsafe.search(path.read_text("utf-8"))]
    assert found == ["tsad_common.linalg"]


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("package", PACKAGES)
def test_methods_import_nothing_above_or_beside_them(package):
    unchanged = "assert dict(jax.config.values).items() >= before.items()"
    loaded = loaded_by(
        f"import jax; before = dict(jax.config.values); import {package}; {unchanged}"
    )
    others = set(PACKAGES) - {package}
    assert not loaded & {"tsad_jax", "pandas", "plotly", "typer", *others}


def test_help_needs_no_numerical_library():
    assert not loaded_by("import tsad_jax.cli.main") & {"jax", "numpy", "pandas"}


def test_the_wheel_runs_beside_a_users_own_modules(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "common.py").write_text("raise RuntimeError('imported the user module')")
    (tmp_path / "experiments").mkdir()
    packages = ", ".join(["tsad_jax", "tsad_common", *PACKAGES])
    inside = f"import {packages}; assert all('site' in m.__file__ for m in [{packages}])"
    demo = "from tsad_jax.cli.main import main; main()"
    command = [sys.executable, "-c", f"{inside}; {demo}", "demo"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)
    assert (tmp_path / "tsad-demo" / "report.html").is_file()
