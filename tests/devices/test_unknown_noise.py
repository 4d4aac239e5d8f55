"""Noise that is worked out from a measurement is used on every device as it is on the CPU."""

import numpy as np
import pytest
from emulation import suspended
from fields import Fields, in_8_bits, noisy, through_jpeg
from marks import on_accelerators
from tiny import FLOAT32, train
from torch.testing import assert_close

import sigmaspace as ss

TRUTH = Fields((1, 24, 24), 100, 60).draw()[0]
MEASURED = {
    "clipped": lambda: in_8_bits(noisy(0.2 * TRUTH, 20)),
    "photon": lambda: np.random.default_rng(0).poisson(np.linspace(2, 200, 24**2).reshape(24, 24) / 4) * 4.0,
    "jpeg": lambda: through_jpeg(noisy(TRUTH, 25), quality=80),
}


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    """A model of pictures that noise can be told from."""
    folder = tmp_path_factory.mktemp("smooth")
    train(in_8_bits(Fields((1, 8, 8)).draw(64)), folder, device="cpu")
    return folder


@pytest.mark.filterwarnings("ignore::sigmaspace.Notice")
@on_accelerators
@pytest.mark.parametrize("kind", MEASURED)
def test_restoring_gives_what_it_gives_on_the_cpu(smooth, device, kind):
    def restored(place):
        return ss.load(smooth, device=place).restore(MEASURED[kind](), n=1, seed=0, evals=2, **FLOAT32)

    with suspended():
        expected = restored("cpu")
    found = restored(device)
    assert kind in found.noise[0].kinds
    assert_close(found.samples, expected.samples, rtol=0, atol=1)
    assert_close(found.mean, expected.mean, rtol=0, atol=0.1)
