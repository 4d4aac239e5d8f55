"""Finding which axis of an array holds its channels."""

from pathlib import Path

import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.data.layout import axis_of_units

pytestmark = pytest.mark.usefixtures("blank_previews")


def random():
    return np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["last", "first"])
def test_sensors_in_their_own_units_get_a_scale_each_and_the_run_says_so(tmp_path, run, axis):
    means, stds = np.array([21, 1013, 55, 0.4, 400, 5000]), np.array([1, 8, 10, 0.1, 40, 900])
    data = random().normal(means, stds, (300, 24, 6))
    np.save(tmp_path / "sensors.npy", data if axis == "last" else data.swapaxes(1, 2))
    printed = run("train", tmp_path / "sensors.npy", "--out", tmp_path / "run", "--steps", 2, "--batch", 4)
    assert f"--channel-axis     {axis}: each example is read as a signal of 24, with 6 channels" in printed
    samples = ss.load(tmp_path / "run").sample(50, solver="heun", evals=35).numpy()
    samples = (samples if axis == "last" else samples.swapaxes(1, 2)).reshape(-1, 6)
    assert (samples.mean(0) - means) / stds == pytest.approx(np.zeros(6), abs=0.15)
    assert samples.std(0) == pytest.approx(stds, rel=0.15)


@pytest.mark.parametrize("large", [1, 6])
def test_sensors_in_two_groups_are_channels(large):
    is_large = np.arange(12) < large
    assert (
        axis_of_units(random().normal(np.where(is_large, 0, 20), np.where(is_large, 1000, 1), (300, 64, 12))) == "last"
    )


@pytest.mark.parametrize("profile", [abs(np.arange(16) - 8), (np.arange(16) - 7.5) ** 2, np.arange(16)])
def test_a_field_with_a_steep_slope_is_a_picture(profile):
    assert axis_of_units(random().normal(288 - 3 * profile[:, None], 0.3, (300, 16, 32))) is None


@pytest.mark.parametrize("option", [{"flip": True}, {"crop": 6}, {"std": 1}, {"net": "diffusers"}], ids=str)
def test_striped_pictures_stay_pictures_where_the_options_show_that_they_are(tmp_path, option):
    stripes = random().normal([1, -1] * 4, 0.1, (16, 8, 8))
    assert ss.Codec.fit(stripes).shape == (1, 8, 8)
    assert ss.train(stripes, tmp_path, steps=1, batch=2, quiet=True, **option).codec.format.channel_axis == "none"


def test_grey_pictures_in_floats_stay_pictures_and_the_run_says_so(tmp_path, run):
    clothes = read_array(Path(ss.__file__).parent / "fashion/images-idx3-ubyte.gz")[:100] / 255
    np.save(tmp_path / "clothes.npy", clothes)
    printed = run("train", tmp_path / "clothes.npy", "--out", tmp_path / "run", "--steps", 1, "--batch", 2)
    assert "--channel-axis     none: each example is read as an image of 28x28" in printed
