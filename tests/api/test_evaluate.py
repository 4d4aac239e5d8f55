import json

import numpy as np
import pytest
import torch
from exact import MIXTURE, normal, seeded

import sigmaspace as ss


@pytest.fixture(autouse=True)
def no_trees(monkeypatch):
    """Vectors are measured as a table too, and its boosted trees would be most of the work."""
    monkeypatch.setattr("sigmaspace.tables.metrics.trees.available", lambda: False)


def exact(mixture):
    return ss.Model(mixture, ss.Codec(tuple(mixture.means.shape[1:])))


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
        ({"seed": -1}, "seed must be from 0"),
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
