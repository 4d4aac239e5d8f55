import io
import struct

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import sigmaspace as ss
from sigmaspace.arrays.formats.decoding import decode, read_header
from sigmaspace.arrays.formats.header import UnsupportedFormat
from sigmaspace.arrays.sample_folders import ImageFolderWriter
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.sampling.job import SamplingJob

LENGTHS = {"T": 6, "Z": 5, "C": 2, "Y": 7, "X": 9, "S": 3}
PAGES = pytest.mark.parametrize("pages", [1, 5])


def random(*shape, dtype="uint8"):
    generator = np.random.default_rng(0)
    if np.dtype(dtype).kind in "fb":
        return (generator.integers(0, 256, shape) // (128 if dtype == "bool" else 1) / 256).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.fixture
def read(tmp_path):
    """Writes a TIFF, and reads it alone."""

    def read(pixels, channels=None, **options):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        return read_dataset(tmp_path / "a.tif", channels=channels)

    return read


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=["imagej", "ome", "shaped"])
@pytest.mark.parametrize(
    ("axes", "alone", "in_a_folder"),
    [
        ("TCYX", "TYXC", "1TYXC"),
        ("CYX", "1YXC", "1YXC"),
        ("ZCYX", "ZYXC", "1ZYXC"),
        ("TZCYX", "TZYXC", "TZYXC"),
        ("TZYX", "TZYX", "TZYX"),
        ("ZYX", "ZYX", "1ZYX"),
        ("TYXS", "TYXS", "1TYXS"),
    ],
)
def test_declared_axes_are_obeyed(tmp_path, read, kind, axes, alone, in_a_folder):
    pixels = random(*(LENGTHS[axis] for axis in axes))
    one = read(pixels, metadata={"axes": axes}, **kind)
    for data, order in ((one, alone), (read_dataset(tmp_path), in_a_folder)):
        expected = pixels.transpose([axes.index(axis) for axis in order.strip("1")])
        assert np.array_equal(data.examples, expected[None] if order[0] == "1" else expected)
        assert data.channel_axis == ("last" if order[-1] in "CS" else "none")
        assert f"have the axes {axes}, and were each read as" in data.notes[0]


@pytest.mark.parametrize("axes", ["CZYX", "CTYX", "YXC", "ZTCYX"])
def test_axes_may_come_in_any_order(read, axes):
    pixels = random(*(LENGTHS[axis] for axis in axes), dtype="uint16")
    expected = pixels.transpose([axes.index(axis) for axis in "TZYXC" if axis in axes])
    assert np.array_equal(read(pixels, metadata={"axes": axes}).examples, expected[None] if axes == "YXC" else expected)


def test_each_volume_of_a_time_series_has_its_files_class(tmp_path):
    for name, frames in {"early": 2, "late": 3}.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", random(frames, 5, 7, 9), imagej=True, metadata={"axes": "TZYX"})
    assert read_dataset(tmp_path).labels.tolist() == [0, 0, 1, 1, 1]


def test_a_stack_takes_a_label_for_each_page(tmp_path, read):
    read(random(5, 7, 9))
    (tmp_path / "labels.csv").write_text("a\nb\nb\na\nb\n")
    assert read_dataset(tmp_path / "a.tif", tmp_path / "labels.csv").labels.tolist() == [0, 1, 1, 0, 1]


@PAGES
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("bands", "photometric"), [(2, "minisblack"), (3, "minisblack"), (4, "minisblack"), (4, "rgb"), (6, "rgb")]
)
def test_no_band_is_lost(read, pages, planar, bands, photometric):
    pixels = random(pages, 7, 9, bands)
    data = read(
        np.moveaxis(pixels, -1, 1) if planar else pixels,
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        extrasamples=["unspecified"] * (bands - (3 if photometric == "rgb" else 1)),
    )
    assert np.array_equal(data.examples, pixels)


def test_bands_are_not_mixed_with_pictures(tmp_path, read):
    read(random(7, 9, 4), photometric="rgb", extrasamples=["unspecified"])
    Image.fromarray(random(7, 9, 3)).save(tmp_path / "b.png")
    with pytest.raises(ss.InputError, match=r"number of channels: a\.tif has 4 and b\.png has 3"):
        read_dataset(tmp_path)
    assert np.array_equal(read_dataset(tmp_path, channels=3).examples[0], random(7, 9, 4)[..., :3])


@pytest.mark.parametrize(("alpha", "laid"), [("unassalpha", 44564), ("assocalpha", 52428)])
def test_deep_alpha_is_kept_unless_it_is_to_be_laid_on_white(read, alpha, laid):
    pixels = np.full((5, 7, 9, 4), [13107, 13107, 13107, 26214], np.uint16)  # 0.2, at an opacity of 0.4
    data = read(pixels, photometric="rgb", extrasamples=[alpha])
    assert np.array_equal(data.examples, pixels)
    assert "have alpha, which was kept as a channel (--channels 3" in data.notes[0]
    assert (read(pixels, 3, photometric="rgb", extrasamples=[alpha]).examples == laid).all()


def test_grey_with_planar_alpha_is_laid_on_white(read):
    grey, opaque = random(7, 9), np.tri(7, 9, dtype=np.uint8) * 255
    options = {"photometric": "minisblack", "planarconfig": "separate", "extrasamples": [2], "compression": "lzw"}
    assert np.array_equal(read(np.stack([grey, opaque]), **options).examples[0], np.where(opaque, grey, 255))


@PAGES
@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("int16", -1), ("float32", 1)])
def test_white_is_zero_at_any_depth(read, pages, dtype, white):
    data = read(pixels := random(pages, 7, 9, dtype=dtype), photometric="miniswhite")
    assert np.array_equal(data.examples, white - pixels)
    assert "were inverted" in data.notes[0]


def test_a_stack_of_bits_obeys_its_photometric_tag(read):
    bits = random(5, 7, 9, dtype="bool")
    assert np.array_equal(read(bits, photometric="miniswhite").examples, ~bits)
    assert np.array_equal(read(bits, photometric="minisblack").examples, bits)


@PAGES
@pytest.mark.parametrize("scale", [257, 1])
def test_a_palette_gives_colours(read, pages, scale):
    indices, palette = random(pages, 7, 9), random(256, 3)
    data = read(indices, photometric="palette", colormap=palette.T.astype(np.uint16) * scale)
    assert np.array_equal(data.examples, palette[indices])


@pytest.mark.parametrize(("mode", "error"), [("P", 0), ("CMYK", 0), ("YCbCr", 2)])
def test_each_page_of_a_stack_has_the_colours_that_pillow_shows(tmp_path, mode, error):
    pictures = [Image.fromarray(page) for page in random(9, 7, 9, 4 if mode == "CMYK" else 3)]
    convert = {"P": lambda one: one.quantize(8), "CMYK": lambda one: Image.frombytes(mode, one.size, one.tobytes())}
    first, *rest = pages = [convert.get(mode, lambda one: one.convert(mode))(one) for one in pictures]
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    expected = np.stack([page.convert("RGB") for page in pages]).astype(int)
    assert np.abs(read_dataset(tmp_path / "a.tif").examples - expected).max() <= error


@PAGES
def test_deep_cmyk_and_video_range_ycbcr_become_rgb(read, pages):
    cyan = np.full((pages, 7, 9, 4), [65535, 0, 0, 13107], np.uint16)
    assert (read(cyan, photometric="separated").examples == [0, 52428, 52428]).all()
    ranges = (532, "2I", 6, (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1), False)
    red = np.full((pages, 7, 9, 3), [81, 90, 240], np.uint8)  # BT.601
    rgb = read(red, photometric="ycbcr", subsampling=(1, 1), extratags=[ranges]).examples
    assert np.abs(rgb.astype(int) - [255, 0, 0]).max() <= 1


@PAGES
@pytest.mark.parametrize("compression", ["lzw", "packbits", "zstd", "png"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_compression_changes_nothing(read, pages, compression, dtype):
    pixels = random(pages, 7, 9, 3, dtype=dtype)
    assert np.array_equal(read(pixels, photometric="rgb", compression=compression).examples, pixels)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    file.seek(0)
    return file


def picture(mode):
    rgba = Image.fromarray(random(24, 40, 4))
    if mode == "CMYK":
        return Image.frombytes(mode, rgba.size, rgba.tobytes())
    return (rgba if "A" in mode and mode != "LAB" else rgba.convert("RGB")).convert(mode)


def assert_read_as_pillow_shows(file):
    """With any channels, and resized or not, it is the PNG of what Pillow's own TIFF reader gives."""
    with Image.open(file) as image:
        shown = ImageOps.exif_transpose(image)
    shown = shown.convert("RGBA" if shown.has_transparency_data else "RGB")
    for channels in (1, 2, 3, 4):
        for size in (None, (8, 8)):
            file.seek(0)
            assert np.array_equal(decode(file, channels, size), decode(saved(shown, "PNG"), channels, size))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "tiff_lzw") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "LAB")],
        *[("1", compression) for compression in ("raw", "tiff_ccitt", "group3", "group4")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")],
    ],
)
def test_one_8_bit_page_is_read_as_pillow_shows_it(mode, compression):
    assert_read_as_pillow_shows(saved(picture(mode), "TIFF", compression=compression))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_the_orientation_tag_is_applied(orientation):
    assert_read_as_pillow_shows(saved(picture("RGB"), "TIFF", compression="tiff_lzw", tiffinfo={274: orientation}))


def test_premultiplied_alpha_is_read_as_pillow_shows_it():
    premultiplied = np.frombuffer(picture("RGBA").convert("RGBa").tobytes(), np.uint8).reshape(24, 40, 4)
    tifffile.imwrite(file := io.BytesIO(), premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert_read_as_pillow_shows(file)


def test_subsampled_colours_without_jpeg_are_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", random(8, 8, 3), photometric="ycbcr", subsampling=(1, 1))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["YCbCrSubSampling"].overwrite((2, 2))
    with (tmp_path / "a.tif").open("rb") as file, pytest.raises(UnsupportedFormat, match="colours are subsampled"):
        read_header(file)


def test_a_jpeg_stack_is_converted_once(read):
    orange = np.full((5, 16, 16, 3), [200, 100, 30], np.uint8)
    assert np.abs(read(orange, photometric="rgb", compression="jpeg").examples.astype(int) - orange).max() <= 2


@PAGES
def test_an_unsupported_codec_is_named(tmp_path, read, pages):
    read(random(pages, 7, 9), metadata=None)
    entry = struct.pack("<HHI", 259, 3, 1)
    content = (tmp_path / "a.tif").read_bytes().replace(entry + b"\1\0", entry + struct.pack("<H", 34661))
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(ss.InputError, match=r"^These files are in a form that is not supported.*\n.*compression, JBIG"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("options", [{"imagej": True}, {"metadata": None}, {"metadata": None, "compression": "lzw"}])
def test_a_stack_that_was_cut_short_is_refused(tmp_path, read, options):
    read(random(12, 16, 16), **options)
    content = (tmp_path / "a.tif").read_bytes()
    for length in range(100, len(content) - 100, 401):
        (tmp_path / "a.tif").write_bytes(content[:length])
        with pytest.raises(ss.InputError, match=r"a\.tif"):
            read_dataset(tmp_path / "a.tif")


def test_thumbnails_are_passed_over_and_other_sizes_get_a_note(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(random(3, 5), subfiletype=1, metadata=None)
        for page in (*random(2, 7, 9), random(6, 6)):
            file.write(page, metadata=None)
    data = read_dataset(tmp_path / "a.tif")
    assert np.array_equal(data.examples, random(2, 7, 9))
    assert "pages of other sizes" in data.notes[0]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("size", [(7, 9), (3, 7, 4)], ids=["image", "volume"])
def test_what_sigmaspace_writes_reads_back(tmp_path, dtype, channels, size):
    samples = random(2, *size, channels, dtype=dtype)
    codec = ss.Codec((channels, *size), "last", dtype)
    pending = PendingSamples(
        codec.format, Seeds(0, range(2)), 2, lambda _: iter([torch.from_numpy(samples)]), lambda: None
    )
    ImageFolderWriter().write([pending], tmp_path)
    with_alpha = channels in (2, 4) and any(tmp_path.glob("*.png"))
    examples = read_dataset(tmp_path, channels=channels if with_alpha else None).examples
    assert examples.dtype == dtype
    assert np.array_equal(examples, samples[..., 0] if channels == 1 else samples)


@pytest.mark.parametrize("bands", [2, 4])
def test_samples_of_8_bit_bands_are_read_back_whole(tmp_path, bands):
    pixels = random(3, 8, 8, bands)
    codec = ss.Codec.fit(pixels, "last")
    model = ss.Model(ss.GaussianMixture(codec.encode(pixels), 0.01), codec)
    ImageFolderWriter().write([SamplingJob(model, 3).samples()], tmp_path / "samples")
    assert np.array_equal(read_dataset(tmp_path / "samples", like=codec.format).examples, model.sample(3))
