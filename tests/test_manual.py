"""The examples of the manual run, at the smallest budgets, and its reference is complete."""

from pathlib import Path

import manual
import pytest
from manual import examples, run_examples

import sigmaspace as ss
from sigmaspace import registry
from sigmaspace.cli import app

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
small_world = manual.small_world


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, small_world, run):
    run_examples(page, run)


def test_each_extension_takes_at_most_twenty_five_lines():
    lengths = [len(code.splitlines()) for _, code in examples(DOCS / "extending.md") if "@ss.register" in code]
    assert len(lengths) == 9
    assert max(lengths) <= 25


def test_the_reference_names_all_that_is_public():
    text = (DOCS / "reference.md").read_text("utf-8")
    modules = (ss.schedules, ss.preconditioning, ss.densities, ss.weights, ss.grids, ss.solvers, ss.networks)
    classes = [getattr(module, name) for module in modules for name in module.__all__]
    ours = [registry._names[cls]["name"] for cls in classes if cls in registry._names]
    wanted = [*(f"`ss.{name}" for name in ss.__all__), *(f"`{name}`" for name in ours)]
    wanted += [f"`{command.callback.__name__}" for command in app.registered_commands]
    assert [name for name in wanted if name not in text] == []
