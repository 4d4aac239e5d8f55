import csv
import json
import math
import shutil

import numpy as np
import pytest
import torch
from exact import MIXTURE, seeded
from marks import slow_except
from PIL import Image

import sigmaspace as ss

UNIT = ss.GaussianMixture([[0.0] * 8], 1.0)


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


@pytest.mark.parametrize("probes", [1, 8])
def test_a_unit_gaussian_costs_its_entropy_with_any_number_of_probes(probes):
    data = UNIT.sample(64, seeded())
    assert score(UNIT, data / data.square().mean().sqrt(), "ode", hutchinson_vectors=probes).bits_per_dim == pytest.approx(
        2.047, abs=1e-3
    )


def test_random_probes_are_unbiased_where_the_jacobian_is_not_diagonal():
    data = MIXTURE.sample(100, seeded())
    result = score(MIXTURE, data, "ode", hutchinson_vectors=1)
    assert result.standard_error > 0
    assert result.bits_per_dim == pytest.approx(float(true_bits(MIXTURE, data).mean()), abs=3 * result.standard_error)


@pytest.mark.slow
def test_the_standard_error_is_the_spread_between_seeds():
    data = MIXTURE.sample(40, seeded())
    results = [score(MIXTURE, data, seed=seed, error=0.1, sigma_min=0.01, sigma_max=20) for seed in range(24)]
    spread = np.std([result.bits_per_dim for result in results], ddof=1)
    assert spread == pytest.approx(np.mean([result.standard_error for result in results]), rel=0.4)


@pytest.mark.parametrize("bits", slow_except([4, 8], 4))
@pytest.mark.parametrize("options", [{"decoder": "vdm"}, {"decoder": "ddpm"}, {"steps": 3000}])
def test_uniform_noise_costs_its_own_bit_depth(bits, options):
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


def test_the_command_ranks_an_outlier_by_its_file_name(run, trained, pictures, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for index in range(28, 34):
        Image.fromarray(pictures[index]).save(folder / f"{index}.png")
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(folder / "=odd.png")
    printed = run("likelihood", trained, folder, "--json", "--error", 0.2, "--out", tmp_path / "scores.csv")
    result = json.loads(printed.splitlines()[0])
    with (tmp_path / "scores.csv").open() as file:
        scores = {row["example"]: float(row["bits_per_dim"]) for row in csv.DictReader(file)}
    assert max(scores, key=scores.get) == "'=odd.png"
    assert (result["method"], result["bits_per_dim"]) == ("elbo", pytest.approx(np.mean(list(scores.values()))))


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (np.zeros((2, 8, 9), np.uint8), "", "uint8 of shape (8, 9), but the model's are uint8 of shape (8, 8)"),
        (np.zeros((2, 8, 8), np.uint16), "", "uint16 of shape (8, 8), but the model's are uint8"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --steps 10", "no use for --steps"),
        (np.zeros((2, 8, 8), np.uint8), "--sigma-min 1e-6", "lie within 0.002"),
        (np.zeros((2, 8, 8), np.uint8), "--paper --decoder vdm", "its own steps, decoder and ends"),
        (np.zeros((2, 8, 8), np.uint8), "--seed -1", "Give another with --seed"),
        (np.zeros((2, 8, 8), np.uint8), f"--seed {10**30}", "Give another with --seed"),
        (np.zeros((2, 8, 8), np.uint8), "--steps 1000000000", "at most 1,000,000 steps"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --hutchinson-vectors 1000000000", "Lower --hutchinson-vectors"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --tolerance 1e-20", "Raise --tolerance"),
    ],
)
def test_what_cannot_be_scored_is_refused(refused, trained, tmp_path, data, flags, message):
    np.save(tmp_path / "data.npy", data)
    assert message in refused("likelihood", trained, tmp_path / "data.npy", *flags.split())


@pytest.mark.parametrize(("error", "draws"), [(1e-300, 4), (1e300, 2)])
def test_any_positive_error_can_be_asked_for(error, draws):
    assert score(MIXTURE, MIXTURE.sample(50, seeded()), error=error, max_draws=4).details["draws"] == draws


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.full(2, 2.0**63), "too large a number"),
        (np.full(2, 1e30), "too large a number"),
        (np.full(2, 2**63, np.uint64), "no class '9223372036854775808'"),
        (np.array(["9" * 5000] * 2), "no class '999"),
        (np.array([b"\xff"] * 2), "no class"),
        (np.zeros(2, complex), "names or whole numbers"),
        (np.arange(50_001), "past the limit of 50,000"),
    ],
)
def test_labels_that_name_no_class_are_refused(trained, labels, message):
    with pytest.raises(ss.InputError, match=message):
        score(ss.load(trained), np.zeros((len(labels), 8, 8), np.uint8), labels=labels)


def test_the_scores_never_replace_an_input(refused, trained, pictures, tmp_path):
    run, data, labels = shutil.copytree(trained, tmp_path / "run"), tmp_path / "data.npy", tmp_path / "labels.csv"
    np.save(data, pictures[:2])
    labels.write_text("dark\nbright\n")
    for out in (data, labels, run / "model.safetensors", run, data / "scores.csv"):
        before = out.is_file() and out.read_bytes()
        assert "--out" in refused("likelihood", run, data, "--labels", labels, "--out", out, "--overwrite")
        assert before == (out.is_file() and out.read_bytes())


def test_a_model_with_no_null_class_is_scored_only_with_labels(trained, pictures, tmp_path):
    model = ss.load(trained)
    model.has_null_condition = False
    with pytest.raises(ss.InputError, match="Give them with --labels"):
        score(model, pictures)
    assert ss.evaluate(model, pictures, features="values", evals=1, quiet=True).reference.shape == (32, 8, 8)
    with pytest.warns(ss.Notice, match="stand in"):
        assert len(ss.study(model, tmp_path, only=["loss"], n=4, quiet=True)["loss"]) == 32


def test_columns_with_a_point_mass_are_named():
    plain, wet = np.random.default_rng(0).normal(size=(2, 200))
    data = np.stack([plain, wet.clip(0), (plain > 0) + 0.5], axis=1)
    model = ss.Model(ss.GaussianMixture([[0.0] * 3], 0.5), ss.Codec.fit(data))
    assert "depends on --sigma-min. They are in: x1, x2." in str(score(model, data, max_draws=2))
