"""The engine names no kind of data, and the manual's map of the packages is complete."""

import re
from pathlib import Path

import pytest

import sigmaspace

SOURCE = Path(sigmaspace.__file__).parent
DOCS = Path(__file__).parents[1] / "docs"
KINDS_AND_FEATURES = re.compile(
    r"(?i)(?<![a-z])(table|tabular|column|cell|image|picture|photograph|pixel|volume|caption|prompt|shard"
    r"|latent|autoencoder|text.encoder|mixture|student|distil+(?:ed|ation)?)s?(?![a-z])"
)
#: DDPM's table of noise levels, a paper's Table 1, and the Pillow image that any preview is.
OTHER_MEANINGS = re.compile(r"\bTable\b|\bImage\b|add_image")
#: These speak of tables of noise levels throughout.
OF_SCHEDULES = ("maths/schedules/", "maths/grids.py", "maths/densities.py")


@pytest.mark.parametrize("package", ["training", "sampling", "scoring", "maths"])
def test_the_engine_names_no_kind_of_data_and_no_feature(package):
    found = set()
    for path in (SOURCE / package).rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        words = set(KINDS_AND_FEATURES.findall(OTHER_MEANINGS.sub("", path.read_text("utf-8"))))
        if name.startswith(OF_SCHEDULES):
            words.discard("table")
        found |= {f"{name}: {word}" for word in words}
    assert found == set()


def test_the_picture_has_every_package():
    modules = {path.stem for path in SOURCE.glob("[!_]*.py")}
    packages = {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    drawn = re.findall(r'"monospace"[^>]*>(\w+)<', (DOCS / "pictures/packages.svg").read_text("utf-8"))
    assert set(drawn) == modules | packages


def test_each_file_that_the_page_names_exists():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (DOCS / "architecture.md").read_text("utf-8"))
    assert len(named) > 20
    assert [name for name in named if not (SOURCE / name).exists() and not name.startswith("tests/")] == []
