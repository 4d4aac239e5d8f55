"""The examples of the manual run, at the smallest budgets."""

from pathlib import Path

import chirps
import encoders
import manual
import pytest
import torch
from manual import examples, run_examples

pytestmark = pytest.mark.usefixtures("brief_validation")

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
AUTOENCODER = "stabilityai/sd-vae-ft-mse"
TEXT_ENCODER = "google-t5/t5-small"
small_world = manual.small_world


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The samples do not explain:sigmaspace.Notice")  # the models have learnt nothing
@pytest.mark.filterwarnings("ignore:::lightning")  # it advises on workers, and calls what torch deprecates
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, small_world, run):
    code = "\n".join(code for _, code in examples(page))
    if "--with-sampler" in code and torch.__version__ < "2.13":
        pytest.skip("Exporting a loop is tested from torch 2.13.")
    # A folder is preferred to the Hub id that it shares its name with.
    if AUTOENCODER in code:
        encoders.save_autoencoder(AUTOENCODER, stride=8)
    if TEXT_ENCODER in code:
        encoders.save_text_encoder(TEXT_ENCODER)
    if "recordings" in code:
        chirps.save_chirps("recordings", files=4, clips=2)
    for image in Path("photos").rglob("*.png"):
        image.with_suffix(".txt").write_text(f"a {image.parent.name}")
    run_examples(page, run)


def test_each_extension_takes_at_most_twenty_five_lines_and_a_schedule_ten():
    extensions = [code for _, code in examples(DOCS / "extending.md") if "@ss.register" in code]
    assert len(extensions) == 13
    for code in extensions:
        assert len(code.splitlines()) <= (10 if "ss.Schedule" in code else 25)
