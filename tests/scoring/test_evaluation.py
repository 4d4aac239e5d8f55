import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from exact import MIXTURE, normal, seeded

import sigmaspace as ss
from sigmaspace.scoring import features, metrics, wasserstein


def exact(mixture):
    return ss.Model(mixture, ss.Codec(tuple(mixture.means.shape[1:])))


def test_frechet_is_exact_with_fewer_vectors_than_features():
    a, shift = normal(50, 2048), normal(2048, seed=1)
    assert metrics.frechet(a, a) == pytest.approx(0, abs=1e-8)
    assert metrics.frechet(a, a + shift) == pytest.approx(float(shift @ shift))
    assert metrics.frechet(a, 3 * a - 2 * a.mean(0)) == pytest.approx(4 * float(a.var(0).sum()))


def test_the_kernel_distance_is_its_definition(monkeypatch):
    monkeypatch.setattr(metrics, "ROWS_AT_A_TIME", 4)
    a, b = normal(9, 3), 1 + normal(7, 3, seed=1)

    def mean(x, y):
        return np.mean([(u @ v / 3 + 1) ** 3 for i, u in enumerate(x) for j, v in enumerate(y) if x is not y or i != j])

    assert metrics.kernel(a, b) == pytest.approx(mean(a, a) + mean(b, b) - 2 * mean(a, b))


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
