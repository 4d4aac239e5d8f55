"""A run with its real previews, on the least data of each shape."""

import numpy as np
import pytest
from runs import train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((17, 23), {}),
        ((20, 200, 3), {}),
        ((2, 33), {}),
        ((1, 6, 7, 8), {}),
        ((9, 9), {"net": "dit"}),
        ((9, 9), {"net": "unet:magnitude_preserving=true", "optimizer": "adam"}),
        ((9, 9), {"precision": "bfloat16"}),
        ((5,), {"precision": "float16"}),
    ],
)
def test_one_example_of_any_shape_is_enough_to_start(tmp_path, shape, options):
    data = np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8)
    model = train(data, tmp_path, steps=2, batch=4, snapshots=0, **options)
    assert (tmp_path / "preview.png").exists()
    assert ss.load(tmp_path).sample(2, steps=2).shape == (2, *shape)
    assert model.denoiser.network.passthrough.gain.weight.any()
