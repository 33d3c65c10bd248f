"""The manual: its examples run as users run them, and it names all that users can use."""

import dataclasses
import doctest
import importlib
import pkgutil
import re
import sys
from pathlib import Path

import pytest
import typer

from tsad_jax import Detector
from tsad_jax.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEN_SEEDS = PAGES[0].read_text("utf-8").split("## Ten seeds in one call")[1].split("\n## ")[0]
PACKAGES = "tsad_common", "vace_jax", "oraclead_jax", "cyfa_jax", "tsad_jax"
FORMULAS = {
    "vace_jax": "velocity_loss fit_gaussian mahalanobis_score spherical_kmeans direction_score",
    "oraclead_jax": "pairwise_distances sls_deviation_loss deviation_score root_cause_scores",
    "cyfa_jax": "cycle_loss prior_loss cycle_score",
}


def examples(text, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page.read_text("utf-8"), "(?:sh|python)")],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, as_a_user, tmp_path, tmp_path_factory):
    text = page.read_text("utf-8").replace(TEN_SEEDS, "")  # the next test runs that example
    as_a_user("bash", "-eo", "pipefail", "-c", examples(text, "sh"), folder=tmp_path)
    script = examples(text, "python")
    if page.name == "examples.md":  # each stands by itself
        each = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
        assert max(example.count("\n") for example in each) < 30
        script = "\n".join(f"exec({example!r}, {{'__name__': '__main__'}})" for example in each)
    compiled = str(tmp_path_factory.getbasetemp() / "pages")  # several fit the same detector
    as_a_user(sys.executable, "-c", script, folder=tmp_path, JAX_COMPILATION_CACHE_DIR=compiled)
    if page.name == "guide.md":
        assert '"channels": ["flow"' in (tmp_path / "live.jsonl").read_text()


def test_ten_seeds_return_again_and_again(as_a_user):
    script = f"for _ in range(5): exec({examples(TEN_SEEDS, 'python')!r}); print(scores.shape)"
    printed = as_a_user(sys.executable, "-c", script, PJRT_NPROC="2")  # few threads hang soonest
    assert printed.splitlines() == ["(10, 5000)"] * 5


def test_every_doctest_passes():
    for package in map(importlib.import_module, PACKAGES):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            source = Path(found.module_finder.find_spec(found.name).origin).read_text("utf-8")
            if written := source.count(">>> "):
                result = doctest.testmod(importlib.import_module(found.name))
                assert (result.failed, result.attempted) == (0, written), found.name


@pytest.mark.parametrize("package", FORMULAS)
def test_exports_have_docstrings_and_formulas_a_doctest(package):
    module = importlib.import_module(package)
    written = {name: getattr(module, name).__doc__ or f"{name}(" for name in module.__all__}
    # A dataclass or named tuple without a docstring is given its signature as one.
    assert not [name for name, text in written.items() if text.startswith(f"{name}(")]
    assert not [n for n in FORMULAS[package].split() if ">>>" not in getattr(module, n).__doc__]
    settings = [field.name for field in dataclasses.fields(module.Config)]
    assert not [name for name in settings if f" {name}: " not in module.Config.__doc__]


def test_the_manual_names_every_option():
    def options(command):
        own = {name for parameter in command.params for name in parameter.opts if name[0] == "-"}
        return own.union(*map(options, getattr(command, "commands", {}).values()))

    named = re.findall(r"--[\w-]+", "".join(page.read_text("utf-8") for page in PAGES[1:]))
    found = options(typer.main.get_command(app)) - {"--report"}
    assert len(found) > 25 and not found - set(named)


def test_a_detector_shows_only_what_the_manual_names(waves):
    section = (ROOT / "docs/python.md").read_text("utf-8").split("## Streams")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.M))
    named = set(re.findall(r"`(?:Detector\.)?(\w+)", cells))
    assert {name for name in dir(Detector("pca").fit(waves(300))) if name[0] != "_"} == named
