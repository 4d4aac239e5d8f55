import numpy as np
import torch
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.bands import dct_matrix
from sigmaspace.model.boosting import fading


def wave(vertical, horizontal):
    """One cosine of a picture of 16x20."""
    rows, columns = (dct_matrix(length, torch.float64, torch.device("cpu")) for length in (16, 20))
    return torch.outer(rows[vertical], columns[horizontal])[None, None]


def test_only_what_weakens_a_whole_octave_is_fading():
    picture = 3 * wave(0, 1) + 2 * wave(5, 2) + wave(12, 3) + wave(1, 15)
    change = -wave(0, 1) + 0.5 * wave(5, 2) - wave(12, 3) + 4 * wave(9, 9)
    assert_close(fading(change, picture), -(wave(12, 3) + wave(1, 15)) / 2)


def test_a_blank_picture_cannot_fade():
    assert not fading(wave(12, 3), 0 * wave(0, 0)).any()


def test_a_pyramids_boost_leaves_out_the_fading():
    pictures = np.random.default_rng(0).integers(256, size=(64, 24, 24, 3), dtype=np.uint8)
    model = ss.train(pictures, steps=10, quiet=True)
    x = torch.randn(2, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    sigma = torch.full([2], 0.5)
    skip = model.preconditioning.skip(x, sigma)
    correction = model.denoiser(x, sigma) - skip
    faded = fading(correction, skip)
    assert faded.abs().max() > 1e-4
    assert_close(model.boosted(model.denoiser, 2)(x, sigma), skip + 2 * correction - faded)
