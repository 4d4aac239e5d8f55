"""Overlapping windows of a series are found, and held out by time."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from sigmaspace.arrays.windows import find_windows

LENGTH = 16


def walk(steps, channels=3, seed=0):
    return np.random.default_rng(seed).normal(size=(steps, channels)).cumsum(0).astype(np.float32)


def windows_of(series):
    """[N, channels, length]."""
    return sliding_window_view(series, LENGTH, 0)


LAYOUTS = {"channels first": lambda w: w, "channels last": lambda w: w.swapaxes(1, 2), "one": lambda w: w[:, 0]}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stride", [1, 3, LENGTH // 2])
def test_shuffled_windows_are_put_back_in_their_places(layout, stride):
    starts = stride * np.random.default_rng(0).permutation(100)
    found = find_windows(LAYOUTS[layout](windows_of(walk(900))[starts]))
    assert (found.starts == starts).all()
    assert found.length == LENGTH


def test_examples_that_do_not_overlap_are_no_windows():
    random = np.random.default_rng(0)
    strokes = np.zeros((500, 28, 28), np.float32)
    strokes[np.arange(500), random.integers(28, size=500)] = 255
    for examples in (windows_of(walk(4000))[::LENGTH], random.normal(size=(500, 32)), np.ones((50, 32)), strokes):
        assert find_windows(examples) is None


@pytest.mark.parametrize(("series", "steps"), [(1, 2000), (4, 500), (100, 35)])
def test_no_value_that_is_held_out_is_trained_on(series, steps):
    examples = np.concatenate([windows_of(walk(steps, seed=seed)) for seed in range(series)])
    count = len(examples) // 10
    kept, held = find_windows(examples).split(np.arange(len(examples)), count)
    assert len(held) == count
    assert len(kept) > 0.85 * len(examples)
    assert not np.isin(examples[held][:, 0], examples[kept][:, 0]).any()
    if series < 10:
        assert (held % (len(examples) // series) > 0.89 * len(examples) / series).all()


def test_nothing_is_held_out_of_a_series_that_is_too_short():
    kept, held = find_windows(windows_of(walk(40))).split(np.arange(25), 2)
    assert (len(kept), len(held)) == (25, 0)
