"""Known values of rows of plain numbers."""

import numpy as np

import sigmaspace as ss
from sigmaspace.api.sampling import destination_for, plan_samples


def test_a_file_of_float32_rows_holds_the_value_that_where_fixes(tmp_path):
    model = ss.Model(ss.GaussianMixture(np.zeros((1, 3)), 0.5), ss.Codec((3,), dtype="float32"))
    options = {"where": "x1=2", "evals": 4, "seed": 0}
    (sampled,) = plan_samples(model, 5, options)
    destination_for(model, tmp_path / "made.npy").write([sampled.pending])
    written = np.load(tmp_path / "made.npy")
    assert (written[:, 1] == 2).all()
    assert np.array_equal(written, model.sample(5, **options))
