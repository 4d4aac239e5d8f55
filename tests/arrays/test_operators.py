import pytest
import torch
from exact import normal
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from sigmaspace.arrays import operators
from sigmaspace.maths.stationary import Stationary, dct, inverse_dct

SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=3)


@given(SIZES, st.floats(0.2, 4))
def test_a_gaussian_blur_is_scipys_even_if_it_is_wider_than_the_image(size, std):
    x = normal(2, 2, *size)
    expected = ndimage.gaussian_filter(x.numpy(), (0, 0, *[std] * len(size)), mode="reflect")
    assert operators.blurred(x, operators.gaussian_kernel(std, len(size))).numpy() == pytest.approx(expected, abs=1e-10)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3))
def test_a_kernel_of_any_shape_is_convolved_as_in_scipy(shape):
    x, kernel = normal(1, 1, *[7] * len(shape)), normal(*shape, seed=1)
    expected = ndimage.convolve(x[0, 0].numpy(), kernel.numpy(), mode="reflect")
    assert operators.blurred(x, kernel)[0, 0].numpy() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("length", [1, 8, 513, 600])
def test_the_dct_is_scipys_at_any_length(length):
    x = normal(2, length)
    assert dct(x).numpy() == pytest.approx(fft.dct(x.numpy(), norm="ortho"), abs=1e-10)
    assert torch.allclose(inverse_dct(dct(x)), x)


def test_a_resized_spectrum_keeps_the_power_at_each_frequency():
    spectrum = Stationary(normal(2, 4, 6).exp().float(), torch.empty(0))
    assert torch.allclose(spectrum.resized((12, 12)).variances[:, ::3, ::2], spectrum.variances)
