import numpy as np
import pytest
import tifffile
import torch

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset

LAND = np.tri(8, k=-5, dtype=bool)  # 6 pixels
SEA = np.ma.masked_array(np.where(LAND, 1e20, 288.0).astype(np.float32), LAND)
PLAIN = np.arange(10, 74).reshape(8, 8)


class Items(torch.utils.data.Dataset):
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def write(path, pixels, no_data, **options):
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, no_data, False)], **options)
    return path


@pytest.mark.parametrize(
    "source",
    [
        np.ma.stack([SEA.filled(288), SEA]),
        [SEA.filled(288), SEA],
        [list(SEA.filled(288)), list(SEA)],
        Items(SEA.filled(288), SEA),
        Items((SEA.filled(288), 0), (SEA, 1)),
    ],
    ids=["array", "list", "nested", "items", "pairs"],
)
def test_a_masked_array_has_gaps_however_it_is_handed_in(source):
    examples = read_dataset(source, missing=True).examples
    assert type(examples) is np.ndarray
    assert np.array_equal(examples, [SEA.filled(288), SEA.filled(np.nan)], equal_nan=True)
    with pytest.raises(ss.InputError, match=r"declares gaps: 6 of its 128 values.*masked array.*Remove the examples"):
        read_dataset(source)


def test_training_refuses_gaps_in_its_conditions_and_labels(tmp_path):
    whole, gapped = np.stack([PLAIN] * 4), np.ma.stack([SEA] * 4)
    for data, options in [
        (whole, {"condition": gapped}),
        (whole, {"labels": np.ma.masked_equal([0, 1] * 2, 1)}),
    ]:
        with pytest.raises(ss.InputError, match=r"declares? gaps: (24 of its 256|2 of 4)"):
            ss.train(data, tmp_path / "run", steps=1, quiet=True, **options)


def test_with_nothing_masked_the_data_is_plain(tmp_path):
    pixels = PLAIN.astype(np.int16)
    for source in (np.ma.masked_equal(pixels[None], -1), write(tmp_path / "a.tif", pixels, "-9999")):
        examples = read_dataset(source, missing=True).examples
        assert (type(examples), examples.dtype, examples.tolist()) == (np.ndarray, np.int16, [PLAIN.tolist()])


def test_integers_with_gaps_are_never_rounded():
    assert read_dataset(np.ma.masked_equal([[2**40 + 1, -1]], -1), missing=True).examples[0, 0] == 2**40 + 1
    with pytest.raises(ss.InputError, match="would round"):
        read_dataset(np.ma.masked_equal([[2**60 + 1, -1]], -1), missing=True)


@pytest.mark.parametrize(
    ("dtype", "stored", "tag"),
    [
        ("uint8", 0, "0"),
        ("int16", -9999, "-9999.0"),
        ("uint32", 2**32 - 1, "4294967295"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", np.finfo("f4").min, "-3.40282e+38"),
        ("float64", np.nan, "nan"),
    ],
)
def test_a_no_data_tag_declares_gaps(tmp_path, dtype, stored, tag):
    write(tmp_path / "a.tif", PLAIN.astype(dtype), tag)
    write(tmp_path / "b.tif", np.where(LAND, stored, PLAIN).astype(dtype), tag)
    examples = read_dataset(tmp_path, missing=True).examples
    assert np.array_equal(examples, [PLAIN, np.where(LAND, np.nan, PLAIN)], equal_nan=True)
    with pytest.raises(ss.InputError, match=r"declares gaps: 6 of its 128 values.*b\.tif"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("masked", [[True], [True, True], [False, True, False]])
def test_a_transparency_mask_page_declares_gaps_in_its_own_image(tmp_path, metadata, masked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for has_mask in masked:
            file.write(PLAIN.astype(np.uint8), metadata=metadata)
            if has_mask:
                file.write(~LAND, photometric="mask", subfiletype=4, metadata=metadata)
    expected = [np.where(LAND & has_mask, np.nan, PLAIN) for has_mask in masked]
    assert np.array_equal(read_dataset(tmp_path / "a.tif", missing=True).examples, expected, equal_nan=True)


@pytest.mark.parametrize("resample", ["nearest", "lanczos"])
def test_resizing_neither_spreads_a_gap_nor_mixes_in_what_it_hides(tmp_path, resample):
    left = np.tile(np.arange(16) < 6, (16, 1))
    write(tmp_path / "a.tif", np.where(left, -9999, 288).astype(np.int16), "-9999")
    (small,) = read_dataset(tmp_path, size=8, missing=True, resample=resample).examples
    assert np.array_equal(small, np.where(left[::2, ::2], np.nan, 288), equal_nan=True)


def test_inpainting_fills_declared_gaps_in_integers(pictures, tmp_path):
    codec = ss.Codec.fit(pictures)
    model = ss.Model(ss.GaussianMixture(codec.encode(pictures), 0.05), codec)
    bright = pictures[-1]
    write(tmp_path / "a.tif", np.where(LAND, 0, bright), "0")
    for source in (np.ma.masked_array(np.where(LAND, 0, bright), LAND), tmp_path / "a.tif"):
        (filled,) = model.inpaint(source, evals=40).numpy()
        assert filled.dtype == np.uint8
        assert np.array_equal(filled[~LAND], bright[~LAND])
        assert filled[LAND].mean() > 125


def test_a_codec_is_never_fitted_to_what_a_mask_hides():
    sea = np.ma.masked_greater([[288.0, 1e20], [289.0, 287.0]], 1e10)
    for use in (ss.Codec.fit, ss.Codec((2,)).encode):
        with pytest.raises(ss.InputError, match="1 of its 4 values are missing"):
            use(sea)
