"""Training on arrays with gaps, and being given any part of an example."""

import numpy as np
import pytest
import torch
from exact import normal, seeded
from runs import assert_same_state, stopping_at, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.partial import random_parts
from sigmaspace.mixture.factors import Factors

LENGTH = 12
TIMES = np.arange(LENGTH)
COVARIANCE = np.exp(-abs(TIMES[:, None] - TIMES) / 5)
SMALL = {"net": "mlp:width=32,blocks=1", "batch": 64}


def windows(count, seed=0, share_missing=0.3):
    random = np.random.default_rng(seed)
    values = random.multivariate_normal(np.full(LENGTH, 10), 4 * COVARIANCE, count).astype(np.float32)
    return np.where(random.random(values.shape) < share_missing, np.nan, values)


def covariance_of(factors):
    return factors.loadings @ factors.loadings.T + factors.own_variances.diag()


def test_the_estimate_is_the_gaussians_exact_posterior():
    factors = Factors(5, 2).double()
    factors.mean, factors.loadings, factors.own_variances = normal(5), normal(5, 2, seed=1), normal(5, seed=2).exp()
    x, variances = normal(3, 5, seed=3), (3 * normal(3, 5, seed=4)).exp()
    covariance = covariance_of(factors)
    gain = covariance @ torch.linalg.inv(covariance + variances.diag_embed())
    estimate = factors.estimate(x, variances)
    assert_close(estimate.mean, factors.mean + (gain @ (x - factors.mean)[..., None])[..., 0])
    assert_close(estimate.std**2, (covariance - gain @ covariance).diagonal(dim1=1, dim2=2))


def test_the_fit_finds_the_covariance_though_half_of_the_values_are_missing():
    y = torch.from_numpy(windows(8000, share_missing=0.5) - 10) / 2
    factors = Factors.fit(y.nan_to_num(), ~y.isnan(), rank=LENGTH)
    assert_close(covariance_of(factors), torch.tensor(COVARIANCE).float(), atol=0.06, rtol=0)


def test_a_gap_says_nothing_even_beside_values_at_the_highest_noise_level():
    factors = Factors(4, 1).double()
    factors.loadings += 1
    is_present = torch.tensor([[True, False, True, False]]).expand(8, 4)
    batch = ss.Batch(normal(8, 4) * is_present, {}, mask=is_present)
    objective = ss.PartialDenoising(ss.densities.LogUniform(4.9, 5.0), sigma_max=5.0, given=0)
    inputs = []

    def denoiser(x, sigma):
        inputs.extend([x, sigma**2])
        return x

    objective.loss(denoiser, batch, objective.draw(batch.y, seeded()), None)
    x, variances = inputs
    without_gaps = factors.estimate(x * is_present, variances.where(is_present, 1e12))
    with_gaps = factors.estimate(x * is_present, variances)
    assert_close(with_gaps.mean[is_present], without_gaps.mean[is_present], atol=0, rtol=0.005)


@pytest.fixture(scope="module")
def model():
    return train(windows(16000), None, steps=100, lr=5e-4, **SMALL)


def test_windows_with_gaps_give_a_gaussian_processs_correlations_and_no_false_bound(model):
    samples = model.sample(8000).numpy()
    assert abs(np.corrcoef(samples.T) - COVARIANCE).max() < 0.05
    assert samples.std() == pytest.approx(2, rel=0.04)
    assert model.codec.is_affine


def test_given_values_give_the_conditional_law_in_plain_passes(model):
    example = windows(1, seed=5, share_missing=0)[0]
    hole = slice(3, 9)
    known = np.delete(TIMES, hole)
    example[hole] = np.nan
    calls = []
    hook = model.denoiser.network.register_forward_hook(lambda *call: calls.append(call[2].requires_grad))
    filled = model.inpaint(example[None], n=2000, evals=20, batch=2000, compile=False).numpy()
    hook.remove()
    assert calls == [False] * 20
    assert (filled[:, known] == example[known]).all()

    slopes = COVARIANCE[hole][:, known] @ np.linalg.inv(COVARIANCE[known][:, known])
    std = 2 * np.sqrt(np.diag(COVARIANCE[hole, hole] - slopes @ COVARIANCE[known][:, hole]))
    assert abs(filled[:, hole].mean(0) - 10 - slopes @ (example[known] - 10)).max() < 0.15
    assert filled[:, hole].std(0) == pytest.approx(std, rel=0.1)


def test_what_stands_in_a_gap_reaches_neither_the_loss_nor_its_gradient(model):
    examples = windows(16, seed=1)
    is_present = ~np.isnan(examples)
    losses = [
        model.loss(batch, generator=seeded())
        for batch in (examples, ss.Batch(np.nan_to_num(examples, nan=1e6), mask=is_present))
    ]
    assert losses[0] == losses[1]
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(losses[0], list(model.parameters())))


def test_a_run_with_gaps_says_so_resumes_exactly_and_is_reported(tmp_path, capsys):
    data = np.ma.masked_invalid(windows(200))[..., None]
    options = {"steps": 4, "net": "unet:width=8,multipliers=[1]", "batch": 8}
    first = train(data, tmp_path / "whole", quiet=False, **options)
    assert f"{np.ma.count_masked(data):,} values are missing" in capsys.readouterr().err
    np.save(tmp_path / "data.npy", data.filled(np.nan))
    with stopping_at(2):
        train(tmp_path / "data.npy", tmp_path / "broken", **options)
    train(tmp_path / "data.npy", tmp_path / "broken")
    assert_same_state(tmp_path / "whole", tmp_path / "broken")
    assert torch.equal(ss.load(tmp_path / "whole", device="cpu").sample(2), first.sample(2))
    assert "training data has gaps" in ss.report(tmp_path / "broken", quiet=True).read_text("utf-8")


def test_examples_of_one_value_may_have_gaps():
    model = train(windows(200)[:, :1], None, steps=3, **SMALL)
    assert model.inpaint(np.array([[np.nan], [9.0]])).isfinite().all()


def test_a_stray_gap_keeps_the_mixture_and_fine_tuning_on_gaps_hides_them():
    data = windows(400, share_missing=0)
    complete = train(data, None, steps=1, **SMALL)
    data[7, 3] = np.nan
    for model in (train(data, None, steps=2, **SMALL), train(windows(400), None, steps=2, init=complete)):
        assert isinstance(model.preconditioning, ss.MixturePreconditioning)
        assert (type(model.objective), model.objective.given) == (ss.PartialDenoising, 0)
        assert model.sample(4).isfinite().all()


class Plain(torch.nn.Linear):
    def __init__(self):
        super().__init__(LENGTH + 1, LENGTH)

    def forward(self, x, c_noise):
        return super().forward(torch.cat([x, c_noise[:, None]], dim=1))


def test_a_network_that_takes_one_noise_level_learns_the_correlations_too():
    network = Plain()
    torch.nn.init.zeros_(network.weight)
    torch.nn.init.zeros_(network.bias)
    samples = train(windows(16000), None, steps=100, lr=5e-4, net=network, batch=64).sample(8000).numpy()
    assert abs(np.corrcoef(samples.T) - COVARIANCE).max() < 0.05
    with pytest.warns(ss.Notice, match="weakens correlations"):
        ss.Model.for_data(windows(64), net=Plain(), preconditioning="edm")
    with pytest.raises(ss.InputError, match="set takes_noise_maps"):
        ss.Model.for_data(windows(64), net=Plain(), objective="partial")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.full((40, 3), np.nan), {}, "Every value of the data is missing"),
        (np.where(np.eye(40, 3), np.inf, windows(40)[:, :3]), {}, "holds inf"),
        (windows(64), {"coupling": "optimal-transport"}, "these have gaps"),
        (windows(64), {"recipe": "meanflow"}, "these have gaps"),
    ],
)
def test_what_cannot_learn_from_gaps_is_refused(data, options, message):
    with pytest.raises(ss.InputError, match=message):
        train(data, None, steps=1, **SMALL, **options)


def test_the_given_parts_include_halves_holes_whole_channels_and_scattered_values():
    parts = random_parts(torch.Size([4000, 2, 4]), seeded())
    found = {tuple(map(tuple, part)) for part in parts.int().tolist()}
    for wanted in [
        ((1, 1, 0, 0),) * 2,
        ((1, 0, 0, 1),) * 2,
        ((1, 1, 1, 1), (0, 0, 0, 0)),
        ((1, 0, 1, 0), (0, 1, 0, 1)),
    ]:
        assert wanted in found
