import math

import pytest
import torch
from exact import MEAN, MIXTURE, ORACLE, PREDICTIONS, STD, Zero, double, ideal, normal, seeded
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.objectives import squared_error
from sigmaspace.registry import create

SIGMAS = double(0.002, 0.05, 0.5, 3, 80)


def score(x, sigma):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(MIXTURE.log_density(x, sigma).sum(), x)[0]


def test_one_gaussian_shrinks_towards_its_mean():
    x = normal(5, 1)
    assert_close(ORACLE(x, SIGMAS), MEAN + STD**2 * (x - MEAN) / (STD**2 + SIGMAS[:, None] ** 2))


def test_the_mixtures_density_is_torchs():
    components = torch.distributions.Normal(MIXTURE.means, (MIXTURE.stds[:, None] ** 2 + 0.7**2).sqrt())
    mixture = torch.distributions.MixtureSameFamily(
        torch.distributions.Categorical(MIXTURE.weights), torch.distributions.Independent(components, 1)
    )
    assert_close(MIXTURE.log_density(normal(9, 2), 0.7), mixture.log_prob(normal(9, 2)))


def test_tweedies_formula_reads_the_score_from_a_denoiser():
    x = normal(5, 2)
    read = ss.preconditioning.Score(ss.schedules.EDM()).from_denoised(MIXTURE(x, SIGMAS), x, SIGMAS)
    assert_close(read, score(x, SIGMAS))


def test_the_density_obeys_the_heat_equation():
    x, sigma = normal(5, 2).requires_grad_(), double(0.1, 0.3, 0.5, 1, 2).requires_grad_()
    gradient, rate = torch.autograd.grad(MIXTURE.log_density(x, sigma).exp().sum(), (x, sigma), create_graph=True)
    laplacian = sum(torch.autograd.grad(gradient[:, i].sum(), x, retain_graph=True)[0][:, i] for i in range(2))
    assert_close(rate, sigma * laplacian, rtol=1e-9, atol=0)


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_any_denoiser_reads_as_any_type(prediction):
    x, typed = normal(5, 2), ideal(MIXTURE, prediction)
    assert_close(typed(x, SIGMAS), MIXTURE(x, SIGMAS))
    assert_close(typed.preconditioning.from_denoised(MIXTURE(x, SIGMAS), x, SIGMAS), typed.predict(x, SIGMAS))


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_the_loss_does_not_depend_on_the_prediction_type(prediction):
    y, noise = normal(5, 2), normal(5, 2, seed=1)
    direct = (MIXTURE(y + SIGMAS[:, None] * noise, SIGMAS) - y).square().mean(1)
    assert_close(squared_error(ideal(MIXTURE, prediction), y, noise, SIGMAS).mean(1), direct, rtol=1e-6, atol=0)


@pytest.mark.parametrize("sigma", SIGMAS)
@pytest.mark.parametrize("sigma_data", [0.5, 3.0])
def test_edms_c_skip_minimises_c_out(sigma, sigma_data):
    """c_out is the standard deviation of y - c_skip x, which the network must supply."""
    edm = ss.preconditioning.EDM(sigma_data)
    skips = edm.c_skip(sigma) + double(-1e-4, 0, 1e-4)
    stds = ((1 - skips) ** 2 * sigma_data**2 + skips**2 * sigma**2).sqrt()
    assert stds.argmin() == 1
    assert_close(edm.c_out(sigma), stds[1])


@pytest.mark.parametrize("sigma_data", [0.5, 50.0])
def test_a_network_that_outputs_zero_has_loss_one_at_every_sigma(sigma_data):
    # Data and noise of exactly the right power, and exactly uncorrelated, leave no sampling error.
    y, noise = sigma_data * double(1, 1, -1, -1).expand(64, 4), double(1, -1, 1, -1).expand(64, 4)
    objective = ss.DenoisingLoss(ss.densities.LogUniform(0.002, 300), ss.weights.EDM(sigma_data))
    draws = ss.Draws(torch.linspace(0, 1, 64).double(), noise)
    loss = objective(ss.Denoiser(Zero(), ss.preconditioning.EDM(sigma_data)), y, draws)["loss"]
    assert_close(loss, torch.ones_like(loss))


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_the_native_weight_gives_the_plain_error_of_the_output(prediction):
    denoiser, y, noise = ss.Denoiser(Zero(), prediction), normal(5, 2), normal(5, 2, seed=1)
    target = ideal(lambda x, sigma: y, prediction).predict(y + SIGMAS[:, None] * noise, SIGMAS)
    weighted = ss.weights.Native(denoiser.preconditioning)(SIGMAS) * squared_error(denoiser, y, noise, SIGMAS).mean(1)
    assert_close(weighted, target.square().mean(1))


def test_weights():
    sigma = double(0.1, 2)
    expected = {"edm": [104, 4.25], "snr": [100, 0.25], "min-snr": [5, 0.25], "constant": [1, 1]}
    for name, values in expected.items():
        assert_close(create("weight", name)(sigma), double(*values))


def test_densities():
    u = (torch.arange(100_000).double() + 0.5) / 100_000
    logs = ss.densities.LogNormal().quantile(u).log()
    assert (float(logs.mean()), float(logs.std())) == pytest.approx((-1.2, 1.2), abs=1e-4)
    assert_close(ss.densities.LogUniform(0.01, 100).quantile(double(0, 0.5, 1)), double(0.01, 1, 100))
    assert_close(ss.densities.Uniform(ss.schedules.Flow(0.2, 0.8)).quantile(double(0, 0.5, 1)), double(0.25, 1, 4))
    table = ss.schedules.Table([0.1, 0.2, 0.3, 0.4])
    levels, counts = ss.densities.Discrete(table).quantile(u).unique(return_counts=True)
    assert_close(levels, table.sigmas)
    assert counts.tolist() == [25_000] * 4


def test_a_batch_covers_the_levels_evenly():
    uniform = ss.Draws.like(torch.zeros(8, 3), seeded()).uniform
    assert_close(uniform.sort().values.diff(), torch.full((7,), 1 / 8))


def shifted(x, sigma, label):
    """Class k is the oracle moved by k. The null class, 2, is not moved."""
    shift = (label % 2)[:, None] * 1.0
    return ORACLE(x - shift, sigma) + shift


def test_guidance_extrapolates_from_the_guide():
    x, label = normal(5, 1), torch.ones(5, dtype=torch.long)
    main, guide = shifted(x, SIGMAS, label), ORACLE(x, SIGMAS)
    free = ss.guidance.ClassifierFree(shifted, 3.0, null={"label": 2})
    auto = ss.guidance.Autoguidance(shifted, 3.0, lambda x, sigma, label: ORACLE(x, sigma))
    for guided in (free, auto):
        assert_close(guided(x, SIGMAS, label=label), guide + 3 * (main - guide))


def test_an_interval_guides_only_inside_and_skips_the_guide_outside():
    x = normal(5, 1)
    mixed = ss.guidance.Interval(lambda x, sigma: x, ORACLE, 0.05, 3)(x, SIGMAS)
    assert_close(mixed[[2, 3]], x[[2, 3]])
    assert_close(mixed[[0, 1, 4]], ORACLE(x, SIGMAS)[[0, 1, 4]])
    assert_close(ss.guidance.Interval(None, ORACLE, 0.05, 3)(x, 5.0), ORACLE(x, 5.0))


@pytest.mark.parametrize(("width", "exponent"), [(0.05, 16.9722), (0.1, 6.9372), (12**-0.5, 0)])
def test_the_ema_weights_steps_by_a_power_of_time(width, exponent):
    module = torch.nn.Linear(1, 1, bias=False).double()
    ema, values = ss.EMA(module, width), normal(200)
    for value in values:
        module.weight.data.fill_(value)
        ema.update()
    assert ema.exponent == pytest.approx(exponent, abs=1e-4)
    shares = (torch.linspace(0, 1, 201, dtype=torch.float64) ** (ema.exponent + 1)).diff()
    assert float(ema.average.weight) == pytest.approx(float(shares @ values))


def test_the_ema_of_a_16_bit_module_is_float32_and_copies_buffers():
    module = torch.nn.BatchNorm1d(2).bfloat16()
    ema = ss.EMA(module)
    module.running_mean.fill_(math.pi)
    ema.update()
    assert ema.average.weight.dtype == torch.float32
    assert torch.equal(ema.average.running_mean, module.running_mean.float())


def test_an_operator_converts_under_the_condition_that_its_skip_depends_on():
    class AtItsLabel(ss.preconditioning.Operator):
        def skip(self, x, sigma, label=None):
            return x if label is None else label[:, None].expand_as(x)

    operator = AtItsLabel()
    y, noise, prediction = torch.randn(3, 4, 2, generator=torch.Generator().manual_seed(0))
    sigma = torch.full((4,), 0.7)
    label = torch.arange(4.0)
    x = y + 0.7 * noise
    expected = label[:, None] + operator.c_out(sigma)[:, None] * prediction
    assert_close(operator.to_denoised(prediction, x, sigma, label=label), expected)
    assert_close(operator.from_denoised(expected, x, sigma, label=label), prediction)
    assert_close(operator.to_denoised(operator.target(y, noise, sigma, label=label), x, sigma, label=label), y)
