import math

import numpy as np
import pytest
import torch
from exact import MIXTURE, seeded
from marks import slow_except

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")
UNIT = ss.GaussianMixture([[0.0] * 8], 1.0)


@pytest.fixture
def small_pilot(monkeypatch):
    """The pilot only chooses among true bounds, and would be most of the work for so few dimensions."""
    monkeypatch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**10)


def score(model, data, method="elbo", **options):
    return ss.likelihood(model, data, method, quiet=True, **options)


def true_bits(mixture, data):
    return -mixture.log_density(data) / data.shape[1] / math.log(2)


def uniform_model(levels, dtype="uint8"):
    """The ideal model of independent, uniformly distributed levels."""
    codec = ss.Codec((1,), dtype=dtype, mean=(levels / 2,), scale=(levels / 2,), bounds=(0, levels - 1), step=1)
    return ss.Model(ss.GaussianMixture(codec.encode(np.arange(levels)[:, None]), 0.1 / levels), codec)


def test_the_bound_of_an_exact_denoiser_is_the_true_likelihood():
    data = MIXTURE.sample(200, seeded())
    result = score(MIXTURE, data)
    assert result.standard_error < 0.01
    assert result.bits_per_dim == pytest.approx(float(true_bits(MIXTURE, data).mean()), abs=3 * result.standard_error)
    assert sum(mean for mean, _ in result.terms.values()) == pytest.approx(result.bits_per_dim)


def test_the_ode_gives_each_example_its_true_density():
    data = MIXTURE.sample(20, seeded())
    result = score(MIXTURE, data, "ode", tolerance=1e-6)
    assert [row["bits_per_dim"] for row in result.per_example] == pytest.approx(true_bits(MIXTURE, data), abs=2e-3)
    assert (result.standard_error, result.details["draws"]) == (0, 1)


@pytest.mark.parametrize("vectors", [1, 8])
def test_a_unit_gaussian_costs_its_entropy_with_any_number_of_vectors(vectors):
    data = UNIT.sample(64, seeded())
    result = score(UNIT, data / data.square().mean().sqrt(), "ode", hutchinson_vectors=vectors)
    assert result.bits_per_dim == pytest.approx(2.047, abs=1e-3)


def test_hutchinson_vectors_are_unbiased_where_the_jacobian_is_not_diagonal():
    data = MIXTURE.sample(100, seeded())
    result = score(MIXTURE, data, "ode", hutchinson_vectors=1)
    assert result.standard_error > 0
    assert result.bits_per_dim == pytest.approx(float(true_bits(MIXTURE, data).mean()), abs=3 * result.standard_error)


@pytest.mark.slow
def test_the_standard_error_is_the_spread_between_seeds(small_pilot):
    data = MIXTURE.sample(40, seeded())
    results = [score(MIXTURE, data, seed=seed, error=0.1, sigma_min=0.01, sigma_max=20) for seed in range(24)]
    spread = np.std([result.bits_per_dim for result in results], ddof=1)
    assert spread == pytest.approx(np.mean([result.standard_error for result in results]), rel=0.4)


@pytest.mark.parametrize("bits", slow_except([4, 8], 4))
@pytest.mark.parametrize("options", [{"decoder": "vdm"}, {"decoder": "ddpm"}, {"steps": 3000}])
def test_uniform_noise_costs_its_own_bit_depth(bits, options, monkeypatch):
    monkeypatch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 64 * 2**bits)  # so many draws of each value
    data = np.arange(2**bits, dtype=np.uint8)[:, None]
    result = score(uniform_model(2**bits), data, error=0.03, **options)
    assert bits - 3 * result.standard_error < result.bits_per_dim < bits + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("bits", [4, 8])
def test_no_trained_model_compresses_noise(tmp_path, bits):
    data, held_out = np.random.default_rng(0).integers(0, 2**bits, (2, 128, 6, 6), np.uint8)
    model = ss.train(data, tmp_path, recipe="vdm", steps=10, batch=16, net="mlp:width=32", quiet=True)
    for method in ("elbo", "ode"):
        result = score(model, held_out[:32], method, error=0.05)
        assert bits - 3 * result.standard_error < result.bits_per_dim < bits + 0.6, method


@pytest.mark.slow
def test_real_values_are_scored_in_their_own_units_without_constant_columns(tmp_path):
    a, b = np.random.default_rng(1).normal(size=(2, 4000))
    data = np.stack([1000 + 50 * a, -5 + 0.01 * (0.8 * a + 0.6 * b), np.full(4000, 7.0)], axis=1)
    ss.train(data[500:], tmp_path, recipe="vdm", steps=150, net="mlp:width=32,blocks=2", quiet=True)
    nats = np.mean(a[:500] ** 2 + b[:500] ** 2) / 2 + math.log(2 * math.pi * 50 * 0.006)
    for method in ("elbo", "ode"):
        result = score(ss.load(tmp_path), data[:500], method)
        assert result.bits_per_dim == pytest.approx(nats / 2 / math.log(2), abs=0.05), method
        assert "constant in training: x2" in str(result)


def test_precision_that_biases_the_bound_is_replaced():
    class Fragile(torch.nn.Module):
        def forward(self, x, sigma):
            return x / (1 + 4 * sigma[:, None, None] ** 2) + 0.01 * torch.is_autocast_enabled("cpu")

    model = ss.Model(Fragile(), ss.Codec((1, 8)))
    data = 0.5 * torch.randn(8, 1, 8, generator=seeded())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
        result = score(model, data, error=0.1)
    assert result.details["precision"] == "float32"
    assert "bfloat16 biased the bound" in str(result)


@pytest.mark.parametrize(("error", "draws"), [(1e-300, 4), (1e300, 2)])
def test_any_positive_error_can_be_asked_for(error, draws):
    assert score(MIXTURE, MIXTURE.sample(50, seeded()), error=error, max_draws=4).details["draws"] == draws
