"""The examples of the manual run, at the smallest budgets."""

from pathlib import Path

import manual
import pytest
from manual import examples, run_examples

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
small_world = manual.small_world


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, small_world, run):
    run_examples(page, run)


def test_a_schedule_takes_ten_lines_and_a_solver_twenty_five():
    schedule, solver = (code for _, code in examples(DOCS / "extending.md") if "@ss.register" in code)
    assert len(schedule.splitlines()) <= 10
    assert len(solver.splitlines()) <= 25
