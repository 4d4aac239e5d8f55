import os
import shlex
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from runs import VECTORS, assert_same_state, stopping_at, train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

NASTY = "<img src=x onerror=alert(1)> $a_{$ 'b'"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.pictures, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link")
        self.pictures += [dict(attributes)] if tag == "img" else []

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are filled, but not laid out or rendered, which is most of their cost."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="module")
def reported(tmp_path_factory, pictures, brief_validation):
    folder = tmp_path_factory.mktemp("report")
    for index, picture in enumerate(pictures[::4]):
        (parent := folder / "my data" / (NASTY if index < 8 else "plain")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(parent / f"{NASTY}{index}.png")
    choices = {"net": "unet:width=16", "density": ss.densities.LogNormal(-1, 1), "flip": True, "batch": 8}
    train(folder / "my data", folder / "run", steps=6, **choices)
    return ss.report(folder / "run", features="values", real_examples=True, quiet=True)


def test_the_page_stands_alone_and_names_stay_text(reported):
    page = Page(reported.read_text("utf-8"))
    assert all(picture["src"].startswith("data:image/png") for picture in page.pictures)
    shown = {picture["alt"] for picture in page.pictures}
    assert {"Samples", "Samples at step 6", "The loss over training", "The loss against sigma", "The schedule"} < shown
    assert f"2 classes: {NASTY}, plain" in page.texts
    assert any(text.startswith("A sample, and example") and NASTY in text for text in page.texts)


def test_its_command_makes_the_same_run(reported, run, monkeypatch):
    monkeypatch.chdir(reported.parents[1])
    run(*shlex.split(Page(reported.read_text("utf-8")).texts[-1])[1:], "--device", "cpu")
    assert_same_state(reported.parent.with_name("run-again"), reported.parent)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_chromium_shows_every_picture_within_a_narrow_window(reported, tmp_path):
    probe = """<script>onload = () => document.title = [
        [...document.images].every(image => image.naturalWidth > 1), document.body.scrollWidth <= innerWidth
    ]</script>"""
    # The page's own policy forbids scripts, this one too.
    (page := tmp_path / "page.html").write_text(probe + reported.read_text("utf-8"), "utf-8")
    flags = "--headless --disable-gpu --disable-background-networking --disable-component-update --window-size=500,900"
    command = [
        "chromium",
        *flags.split(),
        *["--no-sandbox"] * (os.getuid() == 0),
        f"--user-data-dir={tmp_path}/profile",
    ]
    shown = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120)
    assert "<title>true,true</title>" in shown.stdout


@pytest.mark.slow
def test_an_unfinished_run_on_a_table_gets_histograms_and_pairs(tmp_path, run, refused, unrendered):
    np.savetxt(data := tmp_path / "data.csv", VECTORS[:64], "%.4f", ",", header=f"{NASTY},b", comments="")
    with stopping_at(4):
        train(data, tmp_path / "run", steps=10)
    run("report", tmp_path / "run", "--real-examples")
    page = Page((tmp_path / "run/report.html").read_text("utf-8"))
    assert {NASTY, "detector AUC", "Impossible values", "Closest records"} < set(page.texts)
    assert {"Histograms", "Distances of pairs", "Pairs of columns"} < {picture["alt"] for picture in page.pictures}
    assert any("Unfinished, at 40%" in text for text in page.texts)
    assert "--overwrite" in refused("report", tmp_path / "run")


def test_without_its_data_a_page_says_what_is_missing(trained, tmp_path, unrendered):
    assert "the training data is not at hand" in ss.report(trained, tmp_path / "page.html").read_text("utf-8")


def test_a_page_has_no_real_picture_and_no_folder_unless_asked(reported, tmp_path, unrendered):
    html = ss.report(reported.parent, tmp_path / "page.html", features="values", quiet=True).read_text("utf-8")
    page, real = Page(html), {"Real data", "A sample and its nearest example"}
    assert real < {picture["alt"] for picture in Page(reported.read_text("utf-8")).pictures}
    assert not real & {picture["alt"] for picture in page.pictures}
    assert "Nearest training examples" in page.texts and "Samples" in page.texts
    assert str(reported.parents[2]) not in html and ".png" not in html


def test_samples_that_are_copies_are_not_shown(reported, tmp_path, monkeypatch, unrendered):
    monkeypatch.setattr("sigmaspace.scoring.memorising.Memorising.flagged", True)
    page = Page(ss.report(reported.parent, tmp_path / "page.html", features="values", quiet=True).read_text("utf-8"))
    assert not any(picture["alt"].startswith("Samples") for picture in page.pictures)
