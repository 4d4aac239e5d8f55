import torch
from exact import seeded
from hypothesis import given
from hypothesis import strategies as st

from sigmaspace.networks.patches import from_patches, to_patches


@given(size=st.lists(st.integers(1, 9), min_size=1, max_size=3), patch=st.integers(1, 4), channels=st.integers(1, 3))
def test_patches_fold_and_unfold(size, patch, channels):
    x = torch.randn(2, channels, *size, generator=seeded())
    assert torch.equal(from_patches(to_patches(x, patch, 2 * patch), patch, x.shape[1:]), x)


def test_a_patch_holds_neighbours():
    assert to_patches(torch.arange(16.0).reshape(1, 1, 4, 4), 2, 2)[0, 0, 1].tolist() == [2, 3, 6, 7]
