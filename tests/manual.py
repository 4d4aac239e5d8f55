"""Runs the examples on a page of the manual."""

import re
import shlex
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.scoring.likelihood import MAX_DRAWS


def examples(page):
    return re.findall(r"(?s)(?<!<!-- needs a download -->\n)```(sh|python)\n(.*?)```", page.read_text("utf-8"))


def run_examples(page, run):
    """A page's examples run in order, and share their files and variables, which are returned."""
    names = {"__name__": "example"}
    for name, content in re.findall(r"(?s)<!-- file: (\S+) -->\n```\w+\n(.*?)```", page.read_text("utf-8")):
        Path(name).write_text(content, "utf-8")
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            run(*shlex.split(line, comments=True)[1:])
    return names


@pytest.fixture
def small_world(tmp_path, monkeypatch):
    """A working folder with the files that the examples name, and the smallest budget for every job."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name in [f"{kind}/{index}.png" for kind in ("cat", "dog") for index in range(4)]:
        image = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        for path, side in ((Path("photos", name), 8), (Path("thumbnails", name), 4)):
            path.parent.mkdir(parents=True, exist_ok=True)
            image.resize((side, side)).save(path)
    Image.fromarray(np.tri(8, dtype=bool)).save("mask.png")
    for name, side in (("noisy", 12), ("blurred", 12), ("small", 6)):
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(f"{name}.png")
    Path("scans").mkdir()
    for name in ("scans/0", "scans/1", "low"):
        nibabel.Nifti1Image(random.normal(size=(8, 8, 8)), np.eye(4)).to_filename(f"{name}.nii.gz")
    rows = [f"{random.normal(1.7, 0.1):.2f},{random.normal(70, 9):.1f},{index % 3}" for index in range(32)]
    Path("people.csv").write_text("\n".join(["height,weight,children", *rows]))
    Path("gaps.csv").write_text("height,weight,children\n1.75,,2\n")

    wandb = SimpleNamespace(__spec__=ModuleSpec("wandb", None), logged=[], init=lambda **_: wandb, finish=lambda: None)
    wandb.log = lambda figures, step: wandb.logged.append((step, figures))
    monkeypatch.setitem(sys.modules, "wandb", wandb)

    train = ss.train

    def train_briefly(*arguments, **options):
        options |= {"crop": 8} if "crop" in options else {}
        return train(*arguments, **options | {"minutes": None, "steps": 2, "batch": 4})

    monkeypatch.setattr(ss, "train", train_briefly)
    monkeypatch.setattr("sigmaspace.api.train.train", train_briefly)  # where the command looks it up
    monkeypatch.setattr("sigmaspace.arrays.metrics.features.DINO", "values")
    monkeypatch.setitem(MAX_DRAWS, "elbo", 2)
    for name in ("MIN_EVALS", "MAX_EVALS", "PARTICLE_EVALS"):
        monkeypatch.setattr(f"sigmaspace.posterior.effort.{name}", 10)
    for name in ("tuning.effort.TEACHING_SECONDS", "tuning.effort.SEARCH_SECONDS", "studies.study.NOMINAL_SECONDS"):
        monkeypatch.setattr(f"sigmaspace.{name}", 0)
