"""What `restore` finds the noise of a measurement to be."""

import numpy as np
import pytest
from fields import Fields, in_8_bits, noisy, through_jpeg
from PIL import Image
from scipy import ndimage

import sigmaspace as ss
from sigmaspace.restoring.job import restoring_jobs

GREY, COLOUR = Fields((1, 64, 64)), Fields((3, 64, 64))


def found(fields, measured, **options):
    with pytest.warns(ss.Notice, match="The noise is estimated"):
        (job,) = restoring_jobs(fields.model, measured, options)
    return job.observations.noises


def smaller(pictures, factor=4):
    count, height, width, *channels = pictures.shape
    return pictures.reshape(count, height // factor, factor, width // factor, factor, *channels).mean((2, 4))


@pytest.mark.parametrize("fields", [GREY, COLOUR], ids=["grey", "colour"])
def test_the_detail_of_a_thumbnail_is_not_noise(fields):
    thumbnails = in_8_bits(smaller(fields.draw(4)))
    assert [noise.kinds for noise in found(fields, thumbnails, downscale=4)] == [("none",)] * 4


def test_texture_that_is_finer_than_the_models_is_not_noise():
    grain = ndimage.gaussian_filter(noisy(np.zeros((1, 192, 192)), 120), (0, 1.5, 1.5))
    assert found(GREY, in_8_bits(smaller(128 + grain)), downscale=4)[0].kinds == ("none",)


def test_each_measurement_has_its_own_noise_whatever_is_beside_it():
    sizes = np.array([0, 5, 12, 30])
    measured = noisy(Fields((3, 64, 64), std=20).draw(4), sizes[:, None, None, None]).round().astype(np.int16)
    noises = found(COLOUR, measured)
    assert [noise.kinds for noise in noises] == [("none",), ("white",), ("white",), ("white",)]
    assert [noise.std[0] for noise in noises] == pytest.approx(sizes, rel=0.05)
    assert found(COLOUR, measured[2:3]) == noises[2:3]


@pytest.mark.parametrize("shape", [(3, 128, 160), (1, 20000), (1, 32, 32, 32)])
def test_noise_is_estimated_beside_edges_gaps_and_saturation(shape):
    fields = Fields(shape, dtype="float32")
    widths = [min(side // 8, 100) for side in shape[1:]] + [0] * (shape[0] > 1)
    scene = ndimage.gaussian_filter(noisy(np.zeros((1, *fields.model.codec.format.data_shape)), 1), (0, *widths))
    scene = 100 + 30 * scene / scene.std() + 60 * (scene > 0)
    measured = noisy(scene, 5, seed=1).clip(max=190)
    measured[:, 3] = np.nan
    (noise,) = found(fields, measured)
    assert (noise.kinds, noise.high) == (("white", "clipped"), 190)
    assert noise.std == pytest.approx([5], rel=0.1)
    assert found(fields, scene)[0].std[0] < 0.5


def test_padding_is_not_taken_for_a_lack_of_noise():
    measured = noisy(GREY.draw(), 30)
    measured[:, :21] = 114
    assert found(GREY, measured)[0].std == pytest.approx([30], rel=0.1)


def test_noise_is_estimated_where_most_values_are_missing():
    mask = np.random.default_rng(0).random((64, 64)) < 0.7
    assert found(GREY, noisy(GREY.draw(), 15), mask=mask)[0].std == pytest.approx([15], rel=0.1)


@pytest.mark.parametrize(("stds", "expected"), [([2, 30, 9], [2, 30, 9]), ([8, 8, 8], [8])])
def test_channels_of_other_scales_may_have_their_own_noise(stds, expected):
    fields = Fields((3, 64, 64), std=10, dtype="float32")
    codec = ss.Codec((3, 64, 64), "last", mean=(128,), scale=(20, 21, 22))
    measured = noisy(fields.draw(), np.array(stds))
    fields.model = ss.Model(fields.model.denoiser, codec)
    assert found(fields, measured)[0].std == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("dtype", "unit"), [("uint8", 1), ("uint16", 257), ("float32", 1 / 255)])
def test_clipping_does_not_hide_the_noise_of_a_dark_picture(dtype, unit):
    fields = Fields((1, 64, 64), 10 * unit, 5 * unit, dtype)
    measured = noisy(fields.draw().clip(0), 20 * unit).clip(0)
    (noise,) = found(fields, (measured if dtype == "float32" else measured.round()).astype(dtype))
    assert (noise.kinds, noise.low) == (("white", "clipped"), 0)
    assert noise.std == pytest.approx([20 * unit], rel=0.06)


@pytest.mark.parametrize("shape", [(1, 96, 96), (3, 64, 64), (1, 8000)])
def test_photon_noise_has_its_gain_and_its_floor(shape):
    fields = Fields(shape, 100, 35, "float32")
    (noise,) = found(fields, noisy(np.random.default_rng(1).poisson(fields.draw().clip(0) / 3) * 3.0, 6))
    assert noise.kinds == ("photon",)
    brightness = np.array([50, 150])
    assert noise.a[0] * brightness + noise.b[0] == pytest.approx(3 * brightness + 36, rel=0.2)


def test_noise_is_found_under_each_operator():
    truth = GREY.draw()
    assert found(GREY, noisy(ndimage.gaussian_filter(truth, (0, 2, 2)), 3), blur=2)[0].std == pytest.approx(
        [3], rel=0.05
    )
    assert found(GREY, noisy(smaller(truth, 2), 10), downscale=2)[0].std == pytest.approx([10], rel=0.15)
    greyed = noisy(COLOUR.draw().mean(-1), 10)
    assert found(COLOUR, greyed, operator=lambda y: y.mean(-1))[0].std == pytest.approx([10], rel=0.1)


@pytest.mark.parametrize("size", [(32, 32), (31, 33)])
def test_the_noise_of_k_space_is_what_breaks_its_symmetry(size):
    fields, mask = Fields((1, *size)), np.tile(np.arange(size[1]) % 3 == 0, (size[0], 1))
    k_space = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(fields.draw(), (1, 2)), norm="ortho"), (1, 2))
    measured = noisy(k_space, 4) + 1j * noisy(0 * k_space.real, 4, seed=1)
    assert found(fields, measured, fourier_mask=mask)[0].std == pytest.approx([4], rel=0.15)
    assert found(fields, k_space, fourier_mask=mask)[0].kinds == ("none",)
    mask[: size[0] // 2 + 1] = True
    with pytest.raises(ss.InputError, match="opposite frequencies"):
        restoring_jobs(fields.model, measured, {"fourier_mask": mask})


@pytest.mark.parametrize(("quality", "subsampling"), [(75, "4:2:0"), (50, "4:2:2"), (92, "4:4:4")])
def test_noise_is_found_through_jpeg(quality, subsampling, tmp_path):
    through_jpeg(noisy(COLOUR.draw()[0], 20), tmp_path / "a.jpg", quality=quality, subsampling=subsampling)
    through_jpeg(COLOUR.draw()[0], tmp_path / "b.jpg", quality=quality, subsampling=subsampling)
    Image.fromarray(in_8_bits(noisy(COLOUR.draw()[0], 20))).save(tmp_path / "c.png")
    rough, clean, lossless = found(COLOUR, tmp_path)
    assert rough.std == pytest.approx([20], rel=0.15)
    assert f"JPEG at a quality of about {quality}" in str(rough)
    assert clean.kinds == ("none", "jpeg")
    assert not lossless.jpeg


@pytest.mark.parametrize("fields", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_jpeg_that_is_already_decoded_is_known_by_its_steps(fields, tmp_path):
    picture = noisy(fields.draw()[0], 15)
    decoded = through_jpeg(picture, file := tmp_path / "a.jpg", quality=83)
    assert found(fields, decoded) == found(fields, file)
    stripes = np.zeros_like(picture) + 100
    stripes[:, ::8] = 160
    assert [noise.jpeg for noise in found(fields, in_8_bits(np.stack([picture, stripes])))] == [None, None]


def test_a_grey_picture_among_coloured_ones_has_its_own_noise():
    measured = in_8_bits(noisy(COLOUR.draw(2), 15))
    measured[1] = measured[1, ..., :1]
    assert [noise.std[0] for noise in found(COLOUR, measured)] == pytest.approx([15, 15], rel=0.1)


def test_noise_is_estimated_from_a_mosaic_of_colours():
    rows, columns = np.indices((64, 64)) % 2
    is_missing = (rows + columns)[..., None] != np.arange(3)
    (noise,) = found(COLOUR, np.where(is_missing, np.nan, noisy(COLOUR.draw(), 30)))
    assert noise.std == pytest.approx([30], rel=0.15)


def test_edges_in_every_block_do_not_hide_the_noise():
    squares = 40 + 170 * ((np.indices((50, 50)) / 6.25).astype(int).sum(0) % 2)
    assert found(GREY, noisy(squares[None], 15))[0].std == pytest.approx([15], rel=0.25)
