"""Imports, packaging and the examples in the manual."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

from tsad_jax.cli.main import app
from tsad_jax.registry import METHODS

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(name for name in METHODS.values() if "." not in name)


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
    assert not loaded_by("import tsad_jax.cli") & {"jax", "numpy", "pandas"}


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


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/thresholds.md", "docs/model-format.md"]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page, "python")), {})


def test_the_guides_commands_run(tmp_path):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(examples("docs/guide.md", "sh") + examples("docs/command-line.md", "sh"))
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], check=True, cwd=tmp_path, env=os.environ | path
    )
    assert '"channels": ["flow"' in (tmp_path / "live.jsonl").read_text()


def test_the_reference_names_every_option():
    def options(command):
        own = {name for parameter in command.params for name in parameter.opts if name[0] == "-"}
        return own.union(*map(options, getattr(command, "commands", {}).values()))

    text = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    found = options(typer.main.get_command(app)) - {"--report"}
    assert len(found) > 25 and not [name for name in found if name not in text]


def examples(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert found
    return found
