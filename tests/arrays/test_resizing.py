import json
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageOps
from runs import metrics, stopping_at, train
from tiny import MLP

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.arrays.resizing import resized
from sigmaspace.reading.conditions import read_condition, read_partners
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for

pytestmark = pytest.mark.usefixtures("blank_previews")

RANDOM = np.random.default_rng(0)
#: Four maps of 40 regions, each around a random point.
REGIONS = np.linalg.norm(np.indices((64, 64)).T[:, :, None] - RANDOM.uniform(0, 64, (4, 1, 1, 40, 2)), axis=-1).argmin(
    -1
)
COLOURS = RANDOM.integers(0, 256, (40, 3), np.uint8)
FEW = np.array([0, 1, 2, 4], np.uint8)


def save(folder, images, ending="png"):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        path = folder / f"{index:02}.{ending}"
        tifffile.imwrite(path, image) if ending == "tif" else Image.fromarray(image).save(path)
    return folder


def drawings():
    """Antialiased outlines on a flat ground."""
    for radius in range(40, 120, 20):
        ImageDraw.Draw(image := Image.new("L", (256, 256))).circle((128, 128), radius, fill=255)
        yield np.asarray(image.reduce(8))


@pytest.mark.parametrize(
    ("maps", "ending"),
    [
        pytest.param(FEW[REGIONS % 4], "png", id="few"),
        pytest.param(RANDOM.choice(FEW, REGIONS.shape), "png", id="scattered"),
        pytest.param(REGIONS.astype(np.uint8), "png", id="many"),
        pytest.param(COLOURS[REGIONS], "png", id="colour"),
        pytest.param(REGIONS.astype(np.uint16) * 1000, "png", id="16-bit"),
        pytest.param((REGIONS + 2**30 + 100 * np.arange(4)[:, None, None]).astype(np.int32), "tif", id="instances"),
        pytest.param(FEW[REGIONS % 4].astype(np.float32), "tif", id="float"),
    ],
)
def test_label_maps_are_resized_by_picking_pixels(tmp_path, maps, ending):
    data = read_dataset(save(tmp_path, maps, ending), size=16)
    assert np.array_equal(data.examples, maps[:, 2::4, 2::4])
    assert "label maps" in data.notes[-1] and "--resample" in data.notes[-1]


def test_a_palette_of_classes_keeps_its_colours_when_sizes_differ(tmp_path):
    for index, side in enumerate([64, 50, 60]):
        image = Image.fromarray(REGIONS[index, :side].astype(np.uint8))
        image.putpalette(COLOURS.tobytes())
        image.save(tmp_path / f"{index}.png")
    assert set(map(tuple, read_dataset(tmp_path).examples.reshape(-1, 3))) <= set(map(tuple, COLOURS))


@pytest.mark.parametrize(
    "pictures",
    [
        pytest.param(
            lambda: read_array(Path(str(files("sigmaspace")), "fashion/images-idx3-ubyte.gz"))[:2], id="clothes"
        ),
        pytest.param(lambda: list(drawings()), id="drawings"),
        pytest.param(lambda: [np.tile(np.arange(128, dtype=np.uint8) // 2, (128, 1))], id="gradient"),
        pytest.param(lambda: RANDOM.integers(1000, 1040, (4, 32, 32)).astype(np.uint16), id="faint"),
        pytest.param(lambda: [FEW[REGIONS[0] % 4], RANDOM.integers(0, 256, (64, 64), np.uint8)], id="one-of-each"),
    ],
)
def test_pictures_are_not_taken_for_labels(tmp_path, pictures):
    data = read_dataset(save(tmp_path, pictures()), size=12)
    assert np.array_equal(data.examples, read_dataset(tmp_path, size=12, resample=data.resample).examples)
    assert data.resample == ("lanczos" if data.examples.dtype == np.uint8 else "area")
    assert "--resample nearest" in data.notes[-1]


@pytest.mark.parametrize("resample", ["nearest", "lanczos"])
def test_either_method_can_be_asked_for_and_both_crop_alike(tmp_path, resample):
    image = COLOURS[REGIONS[0, :45]]
    expected = ImageOps.fit(Image.fromarray(image), (11, 15), Image.Resampling[resample.upper()])
    data = read_dataset(save(tmp_path, [image]), size="15x11", resample=resample)
    assert np.array_equal(data.examples[0], expected)
    assert not any("--resample" in note for note in data.notes)
    with pytest.raises(ss.InputError, match="--resample is nearest"):
        read_dataset(tmp_path, resample="cubic")


@pytest.mark.parametrize(
    ("offset", "unit", "dtype"), [(0, 1, "float32"), (2e9, 16, "uint32"), (1e9, 1, "float64"), (0, 1e-60, "float64")]
)
def test_measurements_are_averaged_and_keep_their_floor_and_their_digits(tmp_path, offset, unit, dtype):
    rain = RANDOM.integers(1, 50, REGIONS.shape) * (REGIONS < 12)
    data = read_dataset(save(tmp_path, (offset + unit * rain).astype(dtype), "tif"), size=16)
    means = rain.reshape(4, 16, 4, 16, 4).mean((2, 4))
    assert (data.examples - offset) / unit == pytest.approx(means, abs=1e-5)
    assert np.array_equal(data.examples == offset, means == 0)
    assert "by averaging" in data.notes[-1]


@pytest.mark.parametrize("size", [(7, 7), (5, 9), (13, 4)], ids=str)
def test_averaging_weighs_each_pixel_by_its_area(size):
    image = RANDOM.normal(size=(1, 18, 24, 2))
    scale = min(18 / size[0], 24 / size[1])
    fine = 2 * size[0] * size[1]  # so that every edge falls between two parts of a pixel
    expected = image
    for axis, new in enumerate(size, 1):
        parts, kept = np.moveaxis(expected, axis, -1).repeat(fine, -1), round(new * scale * fine)
        middle = parts[..., (parts.shape[-1] - kept) // 2 :][..., :kept]
        expected = np.moveaxis(middle.reshape(*middle.shape[:-1], new, -1).mean(-1), -1, axis)
    assert resized(image, size, "area") == pytest.approx(expected)


def test_enlarging_by_area_is_linear():
    enlarged = resized(np.array([0.0, 4, 8]).reshape(1, 1, 3, 1), (2, 6), "area")
    assert enlarged[0, ..., 0].tolist() == 2 * [[0, 1, 3, 5, 7, 8]]


@pytest.mark.parametrize("resample", [None, "lanczos", "nearest"])
@pytest.mark.parametrize("order", [1, -1], ids=["photos-from-maps", "maps-from-photos"])
def test_a_model_resizes_images_and_conditions_as_its_training_did(tmp_path, order, resample):
    photos = save(tmp_path / "photos", RANDOM.integers(0, 256, REGIONS.shape, np.uint8))
    data, given = [photos, save(tmp_path / "maps", FEW[REGIONS % 4])][::order]
    train(data, tmp_path / "run", condition=given, size=16, resample=resample, steps=1, batch=4, net=MLP)
    model, read = ss.load(tmp_path / "run"), partial(read_dataset, size=16, resample=resample)
    with pytest.warns(ss.Notice, match="resized"):
        later, sampled = (
            read_for(model, data, condition=given, resize=True),
            read_condition("condition", given, model.conditioners["condition"]).examples,
        )
    assert np.array_equal(later.examples, read(data).examples)
    assert np.array_equal(later.conditions["condition"].examples, read(given).examples)
    assert np.array_equal(sampled, read(given).examples)


def test_a_model_of_format_version_1_resizes_by_lanczos(tmp_path):
    codec = ss.load(Path(__file__).parents[1] / "saved/version-1/unet.safetensors").codec
    maps = save(tmp_path, COLOURS[REGIONS % 4])
    assert np.array_equal(
        read_dataset(maps, like=codec.format, size=6).examples, read_dataset(maps, size=6, resample="lanczos").examples
    )


def test_conditions_that_are_label_maps_stay_so(tmp_path):
    photos = read_dataset(save(tmp_path / "photos", RANDOM.integers(0, 256, (4, 16, 16), np.uint8)))
    maps, expected = save(tmp_path / "maps", FEW[REGIONS % 4]), FEW[REGIONS % 4][:, 2::4, 2::4]
    assert np.array_equal(read_partners(photos, maps).examples, expected)
    with pytest.warns(UserWarning) as notices:
        conditioner = ss.conditioners.Paired(ss.Codec.pixels((1, 16, 16)).resizing(None), (16, 16))
        assert np.array_equal(read_condition("condition", maps, conditioner).examples, expected)
    assert "label maps" in str(notices[-1].message)


def test_a_model_of_resized_label_maps_samples_and_edits_only_their_labels(tmp_path, run):
    maps = save(tmp_path / "maps", FEW[REGIONS % 4])
    printed = run("train", maps, "--out", tmp_path / "run", "--size", 16, "--steps", 3, "--batch", 4, "--net", MLP)
    assert "--resample lanczos" in printed
    model = ss.load(tmp_path / "run")
    assert model.sample(8, steps=3).unique().tolist() == FEW.tolist()
    with pytest.warns(ss.Notice, match="resized"):
        filled = model.inpaint(maps, np.eye(16), evals=4).numpy()
    assert np.array_equal(filled[:, np.eye(16) == 0], FEW[REGIONS % 4][:, 2::4, 2::4][:, np.eye(16) == 0])
    run("train", maps, "--out", tmp_path / "blended", "--size", 16, "--steps", 1, "--resample", "lanczos", "--net", MLP)
    assert ss.load(tmp_path / "blended").codec.format.extent[1] > FEW.max()


@pytest.mark.parametrize("as_condition", [False, True])
def test_a_run_of_format_version_1_goes_on_with_its_blended_label_maps(tmp_path, as_condition):
    maps = save(tmp_path / "maps", [FEW[one[:side, :side] % 4] for one, side in zip(REGIONS, [8, 16] * 2, strict=True)])
    data, given = (RANDOM.normal(size=(4, 2)), {"condition": maps}) if as_condition else (maps, {})
    record = tmp_path / "run/run.json"
    with stopping_at(1):
        train(data, record.parent, resample="lanczos", steps=2, batch=4, net=MLP, **given)
    document = json.loads(record.read_text()) | {"version": 1}
    del document["content"]["asked"]["resample"]
    record.write_text(json.dumps(document))
    train(data, record.parent, **given)
    assert metrics(record.parent)[-1]["step"] == "2"
