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
from sigmaspace.networks import sizing
from sigmaspace.scoring.likelihood import MAX_DRAWS

#: The constants that decide how much work a job does when its example does not say.
SMALLEST_BUDGETS = {
    "posterior.effort.MIN_EVALS": 10,
    "posterior.effort.MAX_EVALS": 10,
    "posterior.effort.PARTICLE_EVALS": 10,
    "reports.measuring.NOMINAL_SECONDS": 0,
    "scoring.bound.PILOT_ELEMENTS": 2**7,
    "studies.convergence.CONVERGED_STEPS": 16,
    "studies.processes.PATH_STEPS": 16,
    "studies.quality.LOSS_LEVELS": 8,
    "studies.study.NOMINAL_SECONDS": 0,
    "tuning.effort.SEARCH_SECONDS": 0,
    "tuning.effort.TEACHING_SECONDS": 0,
}
#: In place of the sizes that a budget would give.
SMALLEST_NETWORKS = {"unet": {"width": 16, "multipliers": [1], "blocks": 1}}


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
            continue
        for line in code.splitlines():
            run(*shlex.split(line, comments=True)[1:])
    return names


@pytest.fixture
def small_world(tmp_path, monkeypatch):
    """A working folder with the files that the examples name, and the smallest budget for every job."""
    monkeypatch.chdir(tmp_path)
    _write_files()
    _imitate_wandb(monkeypatch)
    _shorten_training(monkeypatch)
    monkeypatch.setattr("sigmaspace.arrays.metrics.features.DINO", "values")
    monkeypatch.setitem(MAX_DRAWS, "elbo", 2)
    for name, value in SMALLEST_BUDGETS.items():
        monkeypatch.setattr(f"sigmaspace.{name}", value)


def _write_files():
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
    np.save("images.npy", random.integers(0, 256, (100, 8, 8), np.uint8))
    rows = [f"{random.normal(1.7, 0.1):.2f},{random.normal(70, 9):.1f},{index % 3}" for index in range(32)]
    Path("people.csv").write_text("\n".join(["height,weight,children", *rows]))
    Path("gaps.csv").write_text("height,weight,children\n1.75,,2\n")


def _imitate_wandb(monkeypatch):
    wandb = SimpleNamespace(__spec__=ModuleSpec("wandb", None), logged=[], init=lambda **_: wandb, finish=lambda: None)
    wandb.log = lambda figures, step: wandb.logged.append((step, figures))
    monkeypatch.setitem(sys.modules, "wandb", wandb)


def _shorten_training(monkeypatch):
    train = ss.train
    for_data = ss.Model.for_data
    suggested_options = sizing.suggested_options

    def smallest_options(name, workload):
        return SMALLEST_NETWORKS.get(name) or suggested_options(name, workload)

    def train_briefly(*arguments, **options):
        if "crop" in options:
            options["crop"] = 8
        if "autoencoder" in options and "size" in options:
            options["size"] = 32
        return train(*arguments, **options | {"minutes": None, "steps": 2, "batch": 4})

    def for_a_brief_loop(data, **options):
        return for_data(data, **options | {"steps": 2, "batch": 4})

    monkeypatch.setattr(ss.Model, "for_data", for_a_brief_loop)
    monkeypatch.setattr(sizing, "suggested_options", smallest_options)
    # In this order, `distill` is never first imported with the patch in place, which it would keep.
    for name in ("api.distill.train", "api.train.train", "train"):
        monkeypatch.setattr(f"sigmaspace.{name}", train_briefly)
