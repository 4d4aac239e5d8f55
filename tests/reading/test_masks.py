import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.masks import read_mask

STROKE = np.zeros((16, 16), bool)
STROKE[4:8, 2:12] = True
PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def painted(stroke, rest, dtype=np.uint8):
    return np.where(STROKE[..., None], stroke, rest).astype(dtype).squeeze()


def read(source, size=(16, 16), data=None):
    """The mask of the first example, and what was printed."""
    with warnings.catch_warnings(record=True, action="always") as notices:
        mask = read_mask(source, data or Dataset(np.zeros((1, *size))), ss.Format((1, *size), "none"))
    return mask if data else mask[0], " ".join(str(notice.message) for notice in notices)


def saved(folder, pixels, name="mask.png", **options):
    Image.fromarray(pixels).save(folder / name, **options)
    return folder / name


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
@pytest.mark.parametrize(
    ("pixels", "guess"),
    [
        pytest.param(STROKE, "", id="1-bit"),
        pytest.param(painted(1, 0), "", id="0-and-1"),
        pytest.param(painted(255, 0, np.uint16), "", id="16-bit"),
        pytest.param(painted([255, 0, 0], 0), "", id="red"),
        pytest.param(painted(255, [0, 0, 0, 255]), "", id="opaque"),
        pytest.param(painted(255, [0, 0, 0, 0]), "", id="white-on-clear"),
        pytest.param(painted(255, [255, 255, 255, 0]), "", id="white-on-clear-white"),
        pytest.param(painted([255, 255, 255, 90], 0), "", id="faint"),
        pytest.param(painted(255, [0, 0]), "", id="grey-with-alpha"),
        pytest.param(painted([0, 0, 0, 255], 0), "strokes", id="black-on-clear"),
        pytest.param(painted([255, 0, 0, 255], 0), "strokes", id="red-on-clear"),
        pytest.param(painted(0, [0, 0, 0, 255]), "holes", id="erased-black"),
        pytest.param(np.dstack([PHOTO, painted(0, 255)]), "holes", id="erased-photo"),
        pytest.param(STROKE * (1 + np.tri(16, dtype=np.uint8) * 3), "not black", id="labels"),
        pytest.param(painted(255, 60), "half as bright", id="on-grey"),
    ],
)
def test_a_mask_marks_its_stroke_however_it_was_drawn(tmp_path, name, pixels, guess):
    mask, printed = read(saved(tmp_path, pixels, name))
    assert np.array_equal(mask, STROKE)
    assert guess in printed and "--mask" in printed if guess else not printed


@pytest.mark.parametrize("colour", ["white", "red", "grey", "pink"])
@pytest.mark.parametrize("treatment", ["lossy", "blurred", "shrunk"])
def test_a_soft_or_lossy_stroke_is_not_taken_for_a_picture(tmp_path, colour, treatment):
    ImageDraw.Draw(image := Image.new("RGBA", (128, 128))).line([(10, 20), (110, 90), (30, 110)], colour, 7)
    image = image.filter(ImageFilter.GaussianBlur(3)) if treatment == "blurred" else image
    image = image.resize((50, 50), Image.Resampling.LANCZOS) if treatment == "shrunk" else image
    image.save(path := tmp_path / ("mask.webp" if treatment == "lossy" else "mask.png"))
    alpha = np.asarray(image)[..., 3]
    assert np.array_equal(read(path, image.size)[0], alpha > alpha.max() / 2)


def test_a_picture_that_is_mostly_erased_keeps_what_is_left(tmp_path):
    assert np.array_equal(read(saved(tmp_path, np.dstack([PHOTO, painted(255, 0)])))[0], ~STROKE)


@pytest.mark.parametrize("name", ["mask.png", "mask.gif"])
def test_a_palette_mask_goes_by_its_colours_and_transparency(tmp_path, name):
    image = Image.fromarray(painted(0, 1))
    image.putpalette([255, 255, 255, 0, 0, 0])
    for options in ({}, {"transparency": 1}):
        image.save(tmp_path / name, **options)
        assert np.array_equal(read(tmp_path / name)[0], STROKE)


def test_deep_masks_with_transparency_or_a_no_data_tag(tmp_path):
    keyed = saved(tmp_path, painted(65535, 40000, np.uint16), transparency=40000)
    tifffile.imwrite(tmp_path / "alpha.tif", painted(65535, [65535] * 3 + [0], np.uint16), photometric="rgb")
    tifffile.imwrite(tmp_path / "gdal.tif", painted(1, -9999, np.float32), extratags=[(42113, "s", 0, "-9999", False)])
    for path in (keyed, tmp_path / "alpha.tif", tmp_path / "gdal.tif"):
        assert np.array_equal(read(path)[0], STROKE)


def test_what_a_masked_array_hides_does_not_decide():
    hidden = np.tri(16, k=-12, dtype=bool)
    mask, printed = read(np.ma.masked_array(STROKE, hidden))
    assert np.array_equal(mask, STROKE | hidden)
    assert "declared gaps are inpainted too" in printed


def test_each_mask_of_a_folder_is_judged_alone_and_paired_by_name(tmp_path):
    for folder in ("data", "masks"):
        (tmp_path / folder).mkdir()
    for name, pixels in {"a": painted(1, 0), "b": painted(0, 65535, np.uint16), "c": painted(0, [0] * 4)}.items():
        saved(tmp_path / "data", PHOTO[..., 0], f"{name}.bmp")
        saved(tmp_path / "masks", pixels, f"{name}.png")
    masks, _ = read(tmp_path / "masks", data=read_dataset(tmp_path / "data"))
    assert np.array_equal(masks, [STROKE, ~STROKE, STROKE & False])


def test_a_stack_masks_a_volume(tmp_path):
    volume = np.stack([np.roll(STROKE, shift) for shift in range(5)])
    tifffile.imwrite(tmp_path / "mask.tif", volume.astype(np.uint8))
    assert np.array_equal(read(tmp_path / "mask.tif", volume.shape)[0], volume)


def test_resizing_moves_no_edge_and_loses_no_thin_stroke(tmp_path):
    assert np.array_equal(read(saved(tmp_path, STROKE[::2, ::2]))[0], STROKE)
    large, expected = STROKE.repeat(8, 0).repeat(8, 1), STROKE.copy()
    large[64, 16:96] = True  # an eighth of a pixel past the edge
    large[107, :], expected[13, :] = True, True
    assert np.array_equal(read(saved(tmp_path, large))[0], expected)


def test_a_mask_that_cannot_be_understood_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "bands.tif", painted([1, 0], 0), photometric="minisblack", planarconfig="contig")
    with pytest.raises(ss.InputError, match="it has 2 bands"):
        read(tmp_path / "bands.tif")
    with pytest.raises(ss.InputError, match="must hold numbers"):
        read(STROKE.astype(str))
