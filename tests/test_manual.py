"""The examples of the manual run, at the smallest budgets."""

from pathlib import Path

import encoders
import manual
import pytest
import torch
from manual import examples, run_examples

pytestmark = pytest.mark.usefixtures("brief_validation")

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
small_world = manual.small_world


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, small_world, run):
    if "--with-sampler" in page.read_text("utf-8") and torch.__version__ < "2.13":
        pytest.skip("Exporting a loop is tested from torch 2.13.")
    # A folder is preferred to the Hub id that it shares its name with.
    encoders.save_autoencoder("stabilityai/sd-vae-ft-mse", stride=8)
    encoders.save_text_encoder("google-t5/t5-small")
    for image in Path("photos").rglob("*.png"):
        image.with_suffix(".txt").write_text(f"a {image.parent.name}")
    run_examples(page, run)


def test_each_extension_takes_at_most_twenty_five_lines_and_a_schedule_ten():
    extensions = [code for _, code in examples(DOCS / "extending.md") if "@ss.register" in code]
    assert len(extensions) == 9
    for code in extensions:
        assert len(code.splitlines()) <= (10 if "ss.Schedule" in code else 25)
