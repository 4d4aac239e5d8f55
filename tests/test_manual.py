"""The examples of the manual run, at the smallest budgets."""

from pathlib import Path

import manual
import pytest
from manual import examples, run_examples
from marks import slow_except

pytestmark = pytest.mark.usefixtures("brief_validation")

DOCS = Path(__file__).parents[1] / "docs"
README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
small_world = manual.small_world


@pytest.mark.parametrize(
    "page", slow_except([page for page in PAGES if examples(page)], README), ids=lambda page: page.stem
)
def test_the_examples_run(page, small_world, run):
    run_examples(page, run)


def test_each_extension_takes_at_most_twenty_five_lines_and_a_schedule_ten():
    extensions = [code for _, code in examples(DOCS / "extending.md") if "@ss.register" in code]
    assert len(extensions) == 9
    for code in extensions:
        assert len(code.splitlines()) <= (10 if "ss.Schedule" in code else 25)
