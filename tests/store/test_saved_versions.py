"""Files that each format version wrote. They are never made again: every release must open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import train

import sigmaspace as ss

VERSIONS = sorted((Path(__file__).parents[1] / "saved").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "saved"))
    return json.loads(Path("expected.json").read_text())


def test_each_model_and_tuned_sampler_gives_the_samples_that_it_gave(saved):
    for case in saved["samples"]:
        model = ss.load(case["model"], device="cpu", plugin=case.get("plugin"))
        samples = model.sample(2, precision="float32", **case["options"])
        errors = np.array(samples.tolist(), object) - np.array(case["values"], object)  # exact for any integer
        assert (abs(errors) <= case["within"]).all(), case["model"]


@pytest.mark.parametrize("saved", VERSIONS[1:], ids=lambda folder: folder.name, indirect=True)
def test_a_model_of_a_mixed_table_gives_the_rows_that_it_gave(saved, run):
    run("sample", "orders.safetensors", "--out", "again.csv", "-n", 6, "--where", "plan=team", "--eta", 0)
    assert Path("again.csv").read_text() == Path("orders.csv").read_text()


@pytest.mark.parametrize("saved", VERSIONS[2:], ids=lambda folder: folder.name, indirect=True)
def test_a_model_with_rules_gives_the_rows_that_it_gave(saved, run):
    run("sample", "ruled.safetensors", "--out", "again.csv", "-n", 6)
    assert Path("again.csv").read_text() == Path("ruled.csv").read_text()


def test_an_unfinished_run_ends_as_it_would_have(saved):
    train("table.csv", "run")
    for width, expected in saved["resumed"].items():
        samples = ss.load("run", ema=float(width), device="cpu").sample(2, solver="heun")
        assert samples.numpy() == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize("saved", VERSIONS[1:2], ids=lambda folder: folder.name, indirect=True)
@pytest.mark.parametrize("out", ["plugin-run", "repeated"])
def test_a_run_of_a_users_own_parts_resumes_and_repeats_from_its_config(saved, out):
    model = ss.train(config="plugin-run/config.toml", out=out, plugin="parts.py", quiet=True)
    samples = model.sample(2, solver="heun", condition="odd")
    assert samples.numpy() == pytest.approx(np.array(saved["from_config"]), abs=1e-3)
