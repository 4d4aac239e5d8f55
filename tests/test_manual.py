"""The examples of the manual run, at the smallest budgets, and its reference is complete."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace import registry
from sigmaspace.cli import app
from sigmaspace.scoring.likelihood import MOST_DRAWS
from sigmaspace.training.options import Options

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def examples(page):
    return re.findall(r"(?s)(?<!<!-- needs a download -->\n)```(sh|python)\n(.*?)```", page.read_text("utf-8"))


@pytest.fixture
def small_world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name in [f"{kind}/{index}.png" for kind in ("cat", "dog") for index in range(4)]:
        image = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        for path, side in ((Path("photos", name), 8), (Path("thumbnails", name), 4)):
            path.parent.mkdir(parents=True, exist_ok=True)
            image.resize((side, side)).save(path)
    Image.fromarray(np.tri(8, dtype=bool)).save("mask.png")
    rows = [f"{random.normal(1.7, 0.1):.2f},{random.normal(70, 9):.1f},{index % 3}" for index in range(16)]
    Path("people.csv").write_text("\n".join(["height,weight,children", *rows]))
    Path("gaps.csv").write_text("height,weight,children\n1.75,,2\n")

    def brief(**options):
        return Options(**options | {"minutes": None, "steps": 2, "batch": 4})

    monkeypatch.setattr("sigmaspace.training.launch.Options", brief)
    monkeypatch.setattr("sigmaspace.scoring.features.DINO", "values")
    monkeypatch.setitem(MOST_DRAWS, "elbo", 2)
    for name in ("tuning.tune.TEACHING_SECONDS", "tuning.tune.SEARCH_SECONDS", "studies.study.NOMINAL_SECONDS"):
        monkeypatch.setattr(f"sigmaspace.{name}", 0)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, small_world, run):
    names = {"__name__": "example"}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            run(*shlex.split(line, comments=True)[1:])


def test_a_schedule_takes_ten_lines_and_a_solver_twenty_five():
    schedule, solver = (code for _, code in examples(DOCS / "extending.md") if "@ss.register" in code)
    assert len(schedule.splitlines()) <= 10
    assert len(solver.splitlines()) <= 25


def test_the_reference_names_all_that_is_public():
    text = (DOCS / "reference.md").read_text("utf-8")
    modules = (ss.schedules, ss.preconditioning, ss.densities, ss.weights, ss.grids, ss.solvers, ss.networks)
    classes = [getattr(module, name) for module in modules for name in module.__all__]
    ours = [registry._names[cls]["name"] for cls in classes if cls in registry._names]
    wanted = [*(f"`ss.{name}" for name in ss.__all__), *(f"`{name}`" for name in ours)]
    wanted += [f"`{command.callback.__name__}" for command in app.registered_commands]
    assert [name for name in wanted if name not in text] == []
