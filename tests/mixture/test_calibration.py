"""The sampler that a run fits to what its network has learnt beyond its mixture."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from exact import seeded
from runs import Planned, assert_same_weights, stopping_at, train
from torch import nn

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource
from sigmaspace.mixture.boost_fitting import fitted_boost
from sigmaspace.mixture.calibration import Calibrator

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "unet:width=8,multipliers=[1]", "batch": 16, "precision": "float32", "snapshots": 0}
ONE_GAUSSIAN = {"preconditioning": "mixture:components=1", "mean": 0, "std": 0.5, "channel_axis": "first"}
TWO_CONTRASTS = ss.GaussianMixture(torch.zeros(2, 1, 4, 4), stds=[0.1, 0.7])


class Scaled(nn.Module):
    """The network that gives a share of the exact correction, for pictures of noise that is either faint or strong."""

    def __init__(self, preconditioning, share):
        super().__init__()
        self.mixture, self.share = [preconditioning], share
        self.unused = nn.Parameter(torch.zeros(1))  # a learning rate is planned by the count of parameters

    def forward(self, residual, c_noise, maps):
        sigma, skip = (4 * c_noise).exp()[:, None, None, None], maps / 2
        exact = TWO_CONTRASTS(skip + sigma * residual, sigma.flatten())
        return self.share * (exact - skip) / self.mixture[0].c_out(sigma)


@pytest.fixture(scope="module")
def planned():
    data = TWO_CONTRASTS.sample(4000, seeded()).float().numpy()
    return Planned(data, steps=1, **ONE_GAUSSIAN, **SMALL)


@pytest.mark.parametrize(("share", "least", "most"), [(1.0, 1.0, 1.03), (0.3, 1.3, 1.5)])
def test_only_a_network_that_adds_too_little_is_boosted(planned, share, least, most):
    model = planned.model
    model.denoiser.network = Scaled(model.denoiser.preconditioning, share)
    source = ArraySource(Dataset(planned.data.dataset.examples), np.arange(1000))
    found = Calibrator(model, "float32", 1e5).calibration(source, source, None)
    assert least <= found.boost <= most
    assert 0.2 < found.starts[0][1] < 0.7  # where the two kinds can still be told apart


def test_what_only_held_out_examples_lose_is_no_reason_to_boost(planned):
    model = planned.model
    model.denoiser.network = Scaled(model.denoiser.preconditioning, 1.0)
    examples = planned.data.dataset.examples
    seen = ArraySource(Dataset(examples), np.arange(1000))
    unlike = ArraySource(Dataset(2 * examples), np.arange(1000))
    calibrator = Calibrator(model, "float32", 1e5)
    assert calibrator.calibration(unlike, unlike, None).boost > 1.1
    assert calibrator.calibration(seen, unlike, None).boost <= 1.03


def test_a_loop_of_ones_own_fits_the_boost_to_its_training_examples_too(planned):
    examples = planned.data.dataset.examples
    model = ss.Model.for_data(examples, steps=1, device="cpu", **ONE_GAUSSIAN, net=SMALL["net"])
    average = ss.EMA(model).average
    average.denoiser.network = Scaled(average.denoiser.preconditioning, 1.0)
    average.calibrate(2 * examples[:1000])
    assert average.sampler.boost <= 1.03
    average.denoiser.network.share = 0.3
    average.calibrate(examples[:1000])
    assert average.sampler.boost >= 1.3


def test_a_loaded_model_fits_the_boost_to_the_examples_that_it_then_trains_on(planned, tmp_path):
    examples = planned.data.dataset.examples
    untrained = ss.Model.for_data(examples, steps=1, device="cpu", **ONE_GAUSSIAN, net=SMALL["net"])
    untrained.save(tmp_path / "mine.safetensors")
    model = ss.load(tmp_path / "mine.safetensors", device="cpu").train()
    average = ss.EMA(model).average
    average.denoiser.network = Scaled(average.denoiser.preconditioning, 1.0)
    with pytest.warns(ss.Notice, match="The boost stays at 1,"):
        average.calibrate(2 * examples[:1000])
    assert average.sampler.boost == 1

    for batch in np.split(examples[:1024], 16):
        model.loss(batch)
    with torch.no_grad():
        model.loss(2 * examples[:1000])
    average.calibrate(2 * examples[:1000])
    assert average.sampler.boost <= 1.03
    average.denoiser.network.share = 0.3
    average.calibrate(examples[:1000])
    assert average.sampler.boost >= 1.3


def trial_with(shortfalls):
    """A trial in which a boost of 1 + b adds b / 4 to the structure."""
    return SimpleNamespace(
        real_structure=lambda: torch.tensor(shortfalls),
        sampled_structure=lambda boost: torch.full([len(shortfalls)], (boost - 1) / 4),
    )


def test_the_boost_makes_up_the_shortfall():
    assert fitted_boost(trial_with([0.03, 0.05] * 200)) == 1.16


def test_a_boost_from_few_trials_leans_on_the_usual_one():
    # They ask for 1.2, with a standard error of 0.1, which is the spread of the usual boost round 1.3.
    few = trial_with([0.05 - 0.025 * 3**0.5, 0.05 + 0.025 * 3**0.5] * 2)
    assert fitted_boost(few) == 1.25


@pytest.mark.slow
def test_the_fitted_sampler_is_printed_saved_and_the_same_after_a_stop(pictures, tmp_path, capsys):
    options = {**SMALL, "steps": 12, "save_every": 99, "lr": 0.02, "boost": 1.1, "snapshots": 2}
    whole = train(pictures, tmp_path / "whole", **options | {"quiet": False})
    (_, one_step, _), *_ = whole.sampler.starts
    assert f"at sigma {one_step:g} for one step" in (printed := capsys.readouterr().err)
    assert "--boost 1.1." in printed
    with stopping_at(7):
        train(pictures, tmp_path / "broken", **options)
    assert ss.load(tmp_path / "broken").sampler.starts != whole.sampler.starts
    again = [train(pictures, tmp_path / "broken", **options) for _ in ("resumed", "finished")]
    repeated = ss.train(pictures, tmp_path / "repeat", config=tmp_path / "whole/config.toml", quiet=True, device="cpu")
    for model in (*again, repeated, ss.load(tmp_path / "broken", device="cpu")):
        assert model.sampler == whole.sampler
        assert_same_weights(model, whole)
    assert ss.load(tmp_path / "whole", ema=0.1).sampler == whole.sampler
