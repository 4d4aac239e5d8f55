"""A model of a series' overlapping windows gives intervals that cover later times."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

import sigmaspace as ss


@pytest.mark.slow
def test_intervals_cover_the_later_windows_of_a_gaussian_process(tmp_path):
    steps = np.random.default_rng(0).normal(size=(6000, 4))
    series = lfilter([1], [1, -0.995], steps, axis=0).astype(np.float32)
    windows = sliding_window_view(series, 24, 0).swapaxes(1, 2)
    model = ss.train(windows[:2500].copy(), tmp_path, steps=10, net="unet:width=8,multipliers=[1]", quiet=True)
    later, future = windows[2600::100], np.broadcast_to(np.arange(24)[:, None] >= 16, (24, 4))
    samples = model.inpaint(later, future, n=9, evals=60).numpy().reshape(len(later), 9, 24, 4)
    is_covered = (samples.min(1) < later) & (later < samples.max(1))  # for 80% of exchangeable draws
    assert is_covered[:, future].mean() == pytest.approx(0.8, abs=0.06)
