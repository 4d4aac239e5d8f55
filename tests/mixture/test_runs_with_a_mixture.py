"""The mixture as a run's default, and the sampler that is fitted to it."""

import functools
import itertools
import json
from importlib.resources import files

import numpy as np
import pytest
import torch
from exact import seeded
from runs import assert_same_weights, stopping_at, train
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.maths.bands import Bands
from sigmaspace.mixture.calibration import Calibrator
from sigmaspace.training.optimizers import affordable_block, orthogonalise

pytestmark = pytest.mark.usefixtures("brief_validation")

SMALL = {"net": "unet:width=8,multipliers=[1]", "batch": 16, "precision": "float32", "snapshots": 0}
SPECTRUM = Bands((1, 16, 16), torch.empty(0))
#: From 70 grey levels in the coarsest band down to 2 in the finest.
STDS = 70 / (1 + 10 * SPECTRUM.radius.float()) ** 1.3
TWO_CONTRASTS = ss.GaussianMixture(torch.zeros(2, 1, 4, 4), stds=[0.1, 0.7])
COVARIANCE = np.array([[1.0, 0.9], [0.9, 1.0]])


def gaussian_pictures(count, seed=0):
    values = SPECTRUM.synthesise(STDS * torch.randn(count, 256, generator=seeded(seed)))[:, 0]
    return (128 + values).round().clamp(0, 255).byte().numpy()


def spreads(pictures):
    variances = SPECTRUM.analyse(torch.as_tensor(pictures)[:, None].float()).var(0)
    return SPECTRUM.index.bincount(variances).sqrt()


@functools.cache
def true_spreads():
    return spreads(gaussian_pictures(20_000, 1))


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    train(gaussian_pictures(4000), folder := tmp_path_factory.mktemp("gaussian"), steps=30, **SMALL)
    return folder


@pytest.fixture(scope="module")
def clothes():
    return np.array(read_array(files("sigmaspace") / "fashion" / "images-idx3-ubyte.gz"))


def test_default_samples_of_gaussian_pictures_have_the_true_spread_in_each_band(gaussian):
    ratios = spreads(ss.load(gaussian, device="cpu").sample(1500, precision="float32")) / true_spreads()
    assert (ratios - 1).abs().max() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"preconditioning": "edm"}, {"paper": True}, {"recipe": "flow"}], ids=str)
def test_the_default_sampler_of_other_designs_is_true_on_an_exact_denoiser(options, tmp_path):
    model = train(gaussian_pictures(256), tmp_path, steps=1, **SMALL, **options)
    assert not isinstance(model.denoiser.preconditioning, ss.MixturePreconditioning)
    assert isinstance(model.prior, ss.priors.Isotropic)
    variances = (STDS / model.codec.scale[0]) ** 2

    def exact(x, sigma):
        return SPECTRUM.synthesise(SPECTRUM.analyse(x) * variances / (variances + sigma[:, None] ** 2))

    samples = ss.Model(exact, model.codec, sampler=model.sampler).sample(4000)
    assert (spreads(samples) / true_spreads() - 1).abs().max() < 0.06


def test_given_noise_and_inversion_go_from_sigma_max(gaussian):
    model, noise = ss.load(gaussian, device="cpu"), torch.randn(8, 1, 16, 16, generator=seeded())
    options = {"solver": "heun", "steps": 40, "clamp": False, "precision": "float32"}
    samples, others = (model.sample(noise=noise, seed=seed, **options) for seed in (0, 100))
    assert torch.equal(samples, others)
    # A Gaussian's ODE scales each of its principal directions, which here are the frequencies.
    expected = 128 + SPECTRUM.synthesise(STDS * SPECTRUM.analyse(noise))[:, 0]
    assert (samples - expected).square().mean().sqrt() < 0.2 * expected.std()
    assert (model.invert(samples, **options) - noise).square().mean().sqrt() < 0.15
    few = model.sample(noise=noise, evals=2, solver="ddim", precision="float32")
    assert (few - expected).square().mean().sqrt() < 0.5 * expected.std()


@pytest.mark.slow
def test_both_likelihoods_give_a_gaussians_entropy(tmp_path):
    data = np.random.default_rng(0).multivariate_normal([0, 0], COVARIANCE, 6000)
    model, unseen = train(data[:4000], tmp_path, steps=2), data[4000:]
    truth = torch.distributions.MultivariateNormal(torch.zeros(2).double(), torch.tensor(COVARIANCE))
    expected = -float(truth.log_prob(torch.tensor(unseen)).mean()) / 2 / np.log(2)
    found = [ss.likelihood(model, unseen, method, quiet=True).bits_per_dim for method in ("elbo", "ode")]
    assert found == pytest.approx([expected] * 2, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 1000])
def test_the_mixture_of_a_small_data_set_copies_none_of_it(count, clothes, tmp_path):
    model = train(clothes[:count], tmp_path, steps=1, **SMALL)
    result = ss.evaluate(model, clothes[:count], held_out=clothes[-400:], features="values", evals=1, quiet=True)
    assert not result.memorising.flagged


@pytest.mark.slow
def test_a_stream_that_repeats_itself_is_not_copied_and_may_hold_a_bad_example(clothes, tmp_path):
    class Cycling(ss.Source):
        def batches(self, size, seed, first_step, share):
            for step in itertools.count(first_step):
                rows = step * size + np.arange(size)
                yield ss.Batch(np.where(rows[:, None, None] == 4500, np.nan, clothes[rows % 100] / 255)).rows(share)

    model = train(Cycling(), tmp_path, steps=1, preconditioning="mixture:examples=8000", **SMALL)
    assert model.prior.density.sizes["components"] == 1


def test_a_network_of_the_users_own_gets_edms_input(tmp_path):
    class Watching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, x, c_noise):
            self.seen = x
            return self.layer(x)

    model, x = (
        train(np.random.default_rng(0).normal(size=(256, 2)), tmp_path, steps=1, net=Watching()),
        torch.ones(1, 2),
    )
    model.denoiser(x, 2.0)
    assert isinstance(model.denoiser.preconditioning, ss.MixturePreconditioning)
    assert_close(model.denoiser.network.seen, x / 4.25**0.5)


@pytest.mark.slow
def test_a_program_computes_the_mixture_and_starts_from_plain_noise(gaussian, tmp_path):
    ss.export(model := ss.load(gaussian, device="cpu"), tmp_path / "denoiser.pt2")
    program = torch.export.load(tmp_path / "denoiser.pt2", extra_files=(extra := {"sigmaspace.json": ""})).module()
    x, sigma, facts = torch.randn(3, 1, 16, 16), torch.tensor([0.1, 1, 5]), json.loads(extra["sigmaspace.json"])
    assert_close(program(x, sigma), model.denoiser(x, sigma), rtol=0, atol=1e-4)
    assert (facts["prior"]["name"], facts["sigmas"][0]) == ("isotropic", pytest.approx(model.denoiser.sigma_range[1]))


@pytest.mark.slow
def test_tuning_starts_from_the_mixture_and_beats_the_untuned_sampler(gaussian, tmp_path):
    model = ss.load(gaussian, device="cpu")
    tuned = ss.tune(model, 3, tmp_path / "tuned.safetensors", teachers=32, trials=3, quiet=True, precision="float32")
    assert tuned.sampler.sigma_max == pytest.approx(model.sampler.changed(steps=3).narrowed().sigma_max)
    assert tuned.report["tuned"]["error"] < 0.5 * tuned.report["untuned"]["error"]
    ratios = spreads(model.sample(1500, sampler=tuned.path, precision="float32")) / true_spreads()
    assert (ratios - 1).abs().max() < 0.1


def test_the_boost_multiplies_what_the_network_adds(gaussian):
    model = ss.load(gaussian, device="cpu")
    options = {"steps": 1, "clamp": False, "precision": "float32", "trajectory": True, "sigma_max": 0.3}
    model.codec = ss.Codec((1, 16, 16), "first")
    (x, plain), (_, boosted) = (model.sample(4, boost=boost, **options) for boost in (1, 3))
    skip = model.denoiser.preconditioning.skip(x, torch.full([4], 0.3))
    assert (plain - skip).abs().max() > 1e-3
    assert_close(boosted - skip, 3 * (plain - skip), rtol=0, atol=1e-5)


def test_a_model_with_no_mixture_refuses_a_boost(tmp_path):
    with pytest.raises(ss.InputError, match="Remove --boost"):
        train(gaussian_pictures(64), tmp_path, steps=1, preconditioning="edm", boost=1.2, **SMALL)


class Scaled(nn.Module):
    """The network that gives a share of the exact correction, for pictures of noise that is either faint or strong."""

    def __init__(self, preconditioning, share):
        super().__init__()
        self.mixture, self.share = [preconditioning], share

    def forward(self, residual, c_noise, maps):
        sigma, skip = (4 * c_noise).exp()[:, None, None, None], maps / 2
        exact = TWO_CONTRASTS(skip + sigma * residual, sigma.flatten())
        return self.share * (exact - skip) / self.mixture[0].c_out(sigma)


@pytest.mark.parametrize(("share", "least", "most"), [(1.0, 1.0, 1.03), (0.3, 1.3, 1.5)])
def test_only_a_network_that_adds_too_little_is_boosted(share, least, most, tmp_path):
    data, unchanged = (
        TWO_CONTRASTS.sample(4000, seeded()).float().numpy(),
        {"mean": 0, "std": 0.5, "channel_axis": "first"},
    )
    model = train(data, tmp_path, steps=1, preconditioning="mixture:components=1", **unchanged, **SMALL)
    model.denoiser.network = Scaled(model.denoiser.preconditioning, share)
    source = ss.data.source.ArraySource(ss.data.dataset.Dataset(data), np.arange(1000))
    found = Calibrator(model, "float32", 1e5).calibration(source, source, None)
    assert least <= found.boost <= most
    assert 0.2 < found.starts[0][1] < 0.7  # where the two kinds can still be told apart


@pytest.mark.slow
def test_the_fitted_sampler_is_printed_saved_and_the_same_after_a_stop(clothes, tmp_path, capsys):
    options = {**SMALL, "steps": 40, "lr": 0.02, "boost": 1.1, "snapshots": 2}
    whole = train(clothes[:500], tmp_path / "whole", **options | {"quiet": False})
    (_, one_step, _), *_ = whole.sampler.starts
    assert f"at sigma {one_step:g} for one step" in (printed := capsys.readouterr().err)
    assert "--boost 1.1." in printed
    with stopping_at(15):
        train(clothes[:500], tmp_path / "broken", **options)
    assert ss.load(tmp_path / "broken").sampler.starts != whole.sampler.starts
    again = [train(clothes[:500], tmp_path / "broken", **options) for _ in ("resumed", "finished")]
    repeated = ss.train(
        clothes[:500], tmp_path / "repeat", config=tmp_path / "whole/config.toml", quiet=True, device="cpu"
    )
    for model in (*again, repeated, ss.load(tmp_path / "broken", device="cpu")):
        assert model.sampler == whole.sampler
        assert_same_weights(model, whole)
    assert ss.load(tmp_path / "whole", ema=0.1).sampler == whole.sampler


@pytest.mark.parametrize(
    ("changes", "keep", "expected"),
    [
        ({"steps": 1}, False, (0.5, 0.25)),
        ({"steps": 4}, False, (2.0, 0.1)),
        ({"steps": 16}, False, (8.0, 0.02)),
        ({"steps": 17}, False, (80.0, 0.002)),
        ({"steps": 4}, True, (2.0, 0.1)),
        ({"steps": 16}, True, (80.0, 0.02)),
        ({"steps": 4, "sigma_max": 30}, False, (30.0, 0.002)),
        ({"steps": 4, "sigma_min": 0.01}, False, (2.0, 0.01)),
        ({"steps": 4, "grid": "karras"}, False, (80.0, 0.002)),
        ({"solver": "adaptive"}, False, (80.0, 0.002)),
    ],
)
def test_the_range_follows_the_steps_unless_the_user_sets_it(changes, keep, expected):
    parts = ss.solvers.DDIM(), ss.grids.Geometric(), ss.schedules.EDM()
    sampler = (
        ss.Sampler(*parts, 0.002, 80.0, 20, starts=[(1, 0.5, 0.5), (16, 8, 0.02)]).changed(**changes).narrowed(keep)
    )
    assert (sampler.sigma_max, sampler.sigma_min) == pytest.approx(expected)


def test_muon_takes_blocks_where_whole_matrices_would_cost_more_than_the_step():
    from torch.utils.flop_counter import FlopCounterMode

    layer = nn.Linear(512, 256, bias=False)
    step = 6 * 64 * layer.weight.numel()
    assert affordable_block(layer, 32, 100 * step) is None
    with FlopCounterMode(display=False) as counter:
        result = orthogonalise(layer.weight.detach()[None], block := affordable_block(layer, 32, step))
    assert step / 2 < counter.get_total_flops() <= step
    assert (torch.linalg.svdvals(result.view(-1, block, 512)) - 1).abs().max() < 0.35
