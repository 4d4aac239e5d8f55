import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.data.statistics import principal_std


@given(
    dtype=st.sampled_from(["uint8", "uint16", "int16", "int64", "bool"]),
    shape=st.sampled_from([(5,), (6, 7), (6, 7, 3), (3, 6, 7), (2, 9), (5, 6, 7, 1)]),
    seed=st.integers(0, 99),
)
def test_integers_come_back_exactly(dtype, shape, seed):
    examples = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 30_000, (9, *shape)).astype(dtype)
    codec = ss.Codec.fit(examples)
    decoded = codec.decode(codec.encode(examples)).numpy()
    assert decoded.dtype == examples.dtype
    assert np.array_equal(decoded, examples)


def test_each_column_is_centred_and_scaled_whatever_its_units():
    examples = np.random.default_rng(0).normal([1e9, -5], [50, 0.01], (1000, 2))
    y = ss.Codec.fit(examples).encode(examples)
    assert_close(y.mean(0), torch.zeros(2), rtol=0, atol=1e-5)
    assert_close(y.square().mean(0).sqrt(), torch.full((2,), 0.5))


def test_real_values_are_not_clamped_and_pixels_are():
    y = torch.tensor([[-40.0], [40.0]])
    assert ss.Codec.fit(np.array([[-1.0], [1.0]])).decode(y).tolist() == [[-80], [80]]
    assert ss.Codec.fit(np.array([[10], [21]], np.uint8)).decode(y).tolist() == [[0], [255]]


def test_four_bit_data_keeps_its_sixteen_levels():
    codec = ss.Codec.fit(17 * np.arange(16, dtype=np.uint8)[:, None])
    assert codec.decode(torch.linspace(-2, 2, 500)[:, None]).unique().tolist() == list(range(0, 256, 17))


def test_the_principal_spread_is_along_the_widest_direction():
    rows = torch.tensor([[3.0, 4, 0], [-3, -4, 0], [0, 0, 1], [0, 0, -1]])
    assert principal_std(rows) == pytest.approx(5 / 2**0.5)
    assert principal_std(rows[:2]) == pytest.approx(5)


def test_an_unclear_channel_axis_is_asked_for():
    with pytest.raises(ss.InputError, match="--channel-axis"):
        ss.Codec.fit(np.zeros((2, 3, 8, 3)))
    assert ss.Codec.fit(np.zeros((2, 2, 8, 3)), "last").shape == (3, 2, 8)
