import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from exact import MIXTURE, normal, seeded

import sigmaspace as ss
from sigmaspace.arrays.metrics import features
from sigmaspace.scoring import memorising, metrics, wasserstein


def exact(mixture):
    return ss.Model(mixture, ss.Codec(tuple(mixture.means.shape[1:])))


def test_frechet_is_exact_with_fewer_vectors_than_features():
    a, shift = normal(50, 2048), normal(2048, seed=1)
    assert metrics.frechet_distance(a, a) == pytest.approx(0, abs=1e-8)
    assert metrics.frechet_distance(a, a + shift) == pytest.approx(float(shift @ shift))
    assert metrics.frechet_distance(a, 3 * a - 2 * a.mean(0)) == pytest.approx(4 * float(a.var(0).sum()))


def kernel_by_definition(a, b):
    def mean(x, y):
        pairs = (x @ y.T / x.shape[1] + 1) ** 3
        return float((pairs[~torch.eye(len(x), dtype=bool)] if x is y else pairs).mean())

    return mean(a, a) + mean(b, b) - 2 * mean(a, b)


@pytest.mark.parametrize(("count", "width"), [(9, 3), (9, 40), (1200, 3)])
def test_the_kernel_distance_is_its_definition(count, width):
    a, b = normal(count, width), 1 + normal(count - 2, width, seed=1)
    assert metrics.kid(a, b) == pytest.approx(kernel_by_definition(a, b), rel=1e-9)


def test_blocks_estimate_the_kernel_distance_without_bias(monkeypatch):
    """Against a point mass at zero, only E (x'x' / d + 1)^3 - 1 is left. For random signs that is 3 / d."""
    monkeypatch.setattr(metrics, "BLOCK", 20)
    signs = normal(20_010, 40).sign()
    assert metrics.kid(signs, torch.zeros_like(signs)) == pytest.approx(3 / 40, abs=0.005)


def test_blocks_have_one_size_and_leave_out_no_row(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK", 10)
    real = torch.arange(25.0)[:, None]
    # The blocks start at rows 0, 8 and 15, and the one stray row lies in the last alone.
    assert metrics.covered(real.where(real < 24, 1e3), real) == pytest.approx(1 - 1 / 30)
    wide = normal(25, metrics.MAX_FOR_COVARIANCES + 1)
    assert metrics.frechet_distance(wide, wide + 2) == pytest.approx(4 * wide.shape[1])


def test_the_nearest_training_example_is_that_of_a_full_search():
    codec, training, samples = ss.Codec((3,)), normal(700, 3).float(), normal(50, 3, seed=1).float()
    found = memorising.check(codec, samples.numpy(), training.numpy(), None)
    distances, rows = torch.cdist(samples.double(), training.double()).min(1)
    others = torch.cdist(training.double(), training.double()).fill_diagonal_(torch.inf).amin(1)
    assert torch.equal(found.rows, rows)
    torch.testing.assert_close(found.distances, 2 * distances / 3**0.5)
    torch.testing.assert_close(found.usual, 2 * others[np.linspace(0, 699, 50).astype(int)] / 3**0.5)


def test_a_dropped_mode_costs_recall_and_not_precision():
    real = normal(1000, 2) + 100 * (torch.arange(1000) % 2)[:, None]
    samples = normal(1000, 2, seed=1)
    assert (metrics.covered(samples, real), metrics.covered(real, samples)) == pytest.approx((1, 0.5), abs=0.04)


def test_a_shift_has_its_known_wasserstein_distances():
    a, shift = normal(500, 2), torch.tensor([3.0, 4.0])
    assert wasserstein.distance(a + shift, a) == pytest.approx(5 * 2 / np.pi, rel=0.08)
    assert metrics.marginal_distances(a + shift, a).tolist() == pytest.approx((shift / a.std(0)).tolist())


def test_the_true_model_scores_as_real_data_does_and_a_wrong_one_worse():
    data = MIXTURE.sample(2000, seeded()).numpy()
    true, wrong = (ss.evaluate(exact(m), data, quiet=True) for m in (MIXTURE, ss.GaussianMixture([[0.0, 0.0]], 0.5)))
    for name in ("frechet", "sliced_wasserstein", "worst_marginal", "worst_correlation"):
        assert true.scores[name] < wrong.scores[name] / 2
    assert true.scores["sliced_wasserstein"] < 2 * true.floor["sliced_wasserstein"]
    assert not true.memorising.flagged
    assert "1,000 samples against 1,000 real examples, in the standardised values" in str(true)
    assert "Warning" not in str(true)


def test_a_model_that_copies_its_data_is_flagged_and_one_that_generalises_is_not():
    data, held_out = normal(2, 20, 32).float()
    copying, true = ss.GaussianMixture(data, 0.02), ss.GaussianMixture(torch.zeros(1, 32), 1.0)
    for options in ({}, {"held_out": held_out}):
        assert ss.evaluate(exact(copying), data, quiet=True, **options).memorising.flagged
        assert not ss.evaluate(exact(true), data, quiet=True, **options).memorising.flagged


def test_the_output_names_the_extractor_and_the_counts_whatever_the_batch(trained, pictures, run, tmp_path):
    np.save(data := tmp_path / "data.npy", pictures)
    (tmp_path / "mine.py").write_text("def rows(images):\n    return images.float().mean(2)")
    command = ["evaluate", trained, data, "--features", f"{tmp_path}/mine.py:rows", "--precision", "float32"]
    first, second = (json.loads(run(*command, "--json", "--batch", size).splitlines()[0]) for size in (64, 24))
    assert first["scores"] == pytest.approx(second["scores"], rel=1e-2)
    assert (first["samples"], first["real_examples"]) == (32, 32)
    assert first["extractor"].endswith("mine.py:rows")
    printed = run(*command, "--evals", 2)
    assert "Warning: 32 examples are too few" in printed
    assert "FID" not in printed


def test_dino_features_are_those_of_its_published_preprocessing():
    try:
        folder = huggingface_hub.snapshot_download(features.DINO, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"The Hugging Face Hub cannot be reached ({type(error).__name__}).")
    from transformers import AutoModel

    published = json.loads(Path(folder, "preprocessor_config.json").read_text())
    image = torch.randint(256, (1, 224, 224, 3), generator=seeded(), dtype=torch.uint8)
    pixels = (image / 255 - torch.tensor(published["image_mean"])) / torch.tensor(published["image_std"])
    with torch.no_grad():
        expected = AutoModel.from_pretrained(folder)(pixels.movedim(-1, 1)).last_hidden_state[:, 0]
        ours = features.extractor(None, ss.Codec.pixels((3, 224, 224)), torch.device("cpu"))(image)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(10, 4, 4), (10, 20, 20, 3), (10, 9), (10,)])
@pytest.mark.parametrize("crop", [[], ["--crop"]])
def test_held_out_data_of_another_shape_is_refused(refused, trained, pictures, tmp_path, shape, crop):
    np.save(tmp_path / "data.npy", pictures)
    np.save(tmp_path / "other.npy", np.zeros(shape, np.uint8))
    flags = ["--features", "values", "--held-out", tmp_path / "other.npy", *crop]
    assert "the model's are uint8 of shape (8, 8)" in refused("evaluate", trained, tmp_path / "data.npy", *flags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "--seed"),
        ({"n": 10**9, "crop": True, "data": np.zeros((2, 1, 9, 9))}, "Lower -n"),
        ({"crop": True, "data": np.full((2, 1, 9, 9), np.nan)}, "holds nan"),
        ({"data": np.full((8, 1, 4, 4), 1e200)}, "standard deviations from"),
        ({"data": np.full((8, 1, 4, 4), 1e200), "held_out": np.zeros((8, 1, 4, 4))}, "standard deviations from"),
        ({"features": lambda x: 1e200 * x.flatten(1).double()}, "finite features"),
        ({"features": lambda x: x.flatten(1)[:, :0]}, "finite features"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(options, message):
    with pytest.raises(ss.InputError, match=message):
        model = exact(ss.GaussianMixture(torch.zeros(1, 1, 4, 4), 1.0))
        ss.evaluate(model, **{"data": np.zeros((8, 1, 4, 4)), **options}, evals=2, quiet=True)
