"""The parts that a user chooses are built as they are, and are saved with the model."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from runs import VECTORS, Planned

import sigmaspace as ss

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


def saved_and_loaded(model, folder):
    model.save(folder / "model.safetensors")
    return ss.load(folder / "model.safetensors")


def test_a_preconditioning_keeps_its_own_mean_and_std(tmp_path):
    model = Planned(VECTORS, preconditioning="with-moments", **BRIEF).model
    assert saved_and_loaded(model, tmp_path).denoiser.preconditioning == WithMoments()


def test_a_network_may_have_an_option_named_features(tmp_path):
    trained = Planned(VECTORS, net="with-features:features=5", **BRIEF).trained().result
    model = saved_and_loaded(trained, tmp_path)
    assert model.denoiser.network.inner.out_features == 5
    assert torch.equal(model.sample(2), trained.sample(2))


def test_a_network_that_requires_its_label_samples_any_count(tmp_path):
    model = Planned(VECTORS, labels=LABELS, net="needs-label", **BRIEF).trained().result
    # The samples are float64, as the data is, but the denoiser rounds in float32, by the size of its batch.
    torch.testing.assert_close(model.sample(64)[:8].float(), model.sample(8).float())
    assert ss.tune(model, 2, tmp_path / "tuned.safetensors", teachers=8, trials=1, quiet=True).evals == 2


def test_a_network_that_takes_no_label_is_refused_for_data_with_classes():
    with pytest.raises(ss.InputError, match=r"WithFeatures.forward takes no `label`.*--no-classes"):
        Planned(VECTORS, labels=LABELS, net="with-features", preconditioning="edm", **BRIEF)


def test_an_objective_that_needs_a_teacher_is_refused():
    with pytest.raises(ss.InputError, match=r"needs a teacher. Name a model with --init"):
        Planned(VECTORS, objective="distillation", **BRIEF)
