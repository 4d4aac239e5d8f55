"""What a user chooses is what a run does, and what its model remembers."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from runs import VECTORS, metrics, stopping_at, train

import sigmaspace as ss
from sigmaspace.store import tensorfile

pytestmark = pytest.mark.usefixtures("blank_previews")

BRIEF = {"steps": 2, "batch": 8}
LABELS = np.arange(len(VECTORS)) % 2


@ss.register("with-features")
class WithFeatures(torch.nn.Module):
    def __init__(self, shape, features=4):
        super().__init__()
        self.inner, self.outer = torch.nn.Linear(shape[0], features), torch.nn.Linear(features, shape[0])

    def forward(self, x, c_noise):
        return self.outer(self.inner(x))


@ss.register("needs-label")
class NeedsLabel(torch.nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.centres = torch.nn.Embedding(classes + 1, shape[0])

    def forward(self, x, c_noise, label):
        return self.centres(label)


@ss.register("with-moments")
@dataclass(frozen=True)
class WithMoments(ss.preconditioning.EDM):
    mean: float = 7.0
    std: float = 9.0


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_that_never_learnt_the_null_class_is_not_asked_for_it(tmp_path, version):
    train(VECTORS, tmp_path, labels=LABELS, label_dropout=0, preconditioning="edm", **BRIEF)
    if version == 1:  # which has the fact only among the run's settings
        description, weights = tensorfile.read(tmp_path / "model.safetensors", "model")
        record = json.loads((tmp_path / "run.json").read_text())
        del description["has_null_condition"], record["content"]["model"]["has_null_condition"]
        tensorfile.write(tmp_path / "model.safetensors", "model", description, weights)
        (tmp_path / "run.json").write_text(json.dumps(record))
    model = ss.load(tmp_path)
    for job in (lambda: model.sample(1, label=0, guidance=2), lambda: model.vary(VECTORS[:1])):
        with pytest.raises(ss.InputError, match="--label-dropout 0"):
            job()
    assert not torch.equal(*(model.vary(VECTORS[:1], label=0, seed=seed, steps=2) for seed in (0, 1)))


def test_a_preconditioning_keeps_its_own_mean_and_std(tmp_path):
    train(VECTORS, tmp_path, preconditioning="with-moments", **BRIEF)
    assert ss.load(tmp_path).denoiser.preconditioning == WithMoments()


@pytest.mark.parametrize(("flags", "count"), [([], "1,000"), (["--holdout", 0.2], "12,000")])
def test_only_the_default_share_of_held_out_examples_is_capped(run, tmp_path, flags, count):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(60_000, 1)))
    plain = ["--preconditioning", "edm"]  # a mixture takes seconds to fit to so many examples
    printed = run("train", tmp_path / "data.npy", "--out", tmp_path / "run", "--steps", 1, *plain, *flags)
    assert f"--holdout          {count} examples" in printed


def test_a_network_may_have_an_option_named_features(tmp_path):
    trained = train(VECTORS, tmp_path, net="with-features:features=5", **BRIEF)
    model = ss.load(tmp_path)
    assert model.denoiser.network.inner.out_features == 5
    assert torch.equal(model.sample(2), trained.sample(2))


def test_a_network_that_requires_its_label_samples_any_count(tmp_path):
    model = train(VECTORS, tmp_path, labels=LABELS, net="needs-label", **BRIEF)
    torch.testing.assert_close(model.sample(64)[:8], model.sample(8))
    assert ss.tune(model, 2, tmp_path / "tuned.safetensors", teachers=8, trials=1, quiet=True).evals == 2


def test_a_run_goes_on_without_the_compiler_and_remembers_that(tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    with stopping_at(1):
        train(VECTORS, tmp_path, steps=3, batch=8, compile=True)
    with stopping_at(2):
        train(VECTORS, tmp_path, compile=False, precision="bfloat16")
    train(VECTORS, tmp_path)
    assert len(compiled) == 1
    assert metrics(tmp_path)[-1]["step"] == "3"
    assert json.loads((tmp_path / "run.json").read_text())["content"]["settings"]["precision"] == "bfloat16"
