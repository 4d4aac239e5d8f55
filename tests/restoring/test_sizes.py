"""Models at sizes other than their own."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import sigmaspace as ss
from sigmaspace.reading.for_training import open_source

pytestmark = pytest.mark.usefixtures("blank_previews")

NET = "unet:width=8,multipliers=[1]"


def fields(count, *size, seed=0):
    """Smooth, stationary 8-bit pictures."""
    noise = np.random.default_rng(seed).normal(size=(count, *size))
    smooth = ndimage.gaussian_filter(noise, (0, *[1.5] * len(size)), mode="wrap")
    return (128 + 30 * smooth / smooth.std()).round().clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def cropped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cropped")
    ss.train(fields(16, 64, 64), folder, crop=12, steps=30, net=NET, quiet=True)
    return folder


@pytest.mark.slow
def test_samples_have_no_seams(cropped):
    samples, data = (
        ss.load(cropped).sample(24, size="40x64").double(),
        torch.tensor(fields(24, 40, 64, seed=1)).double(),
    )
    steps, expected = (one.diff(dim=2).square().mean((0, 1)).sqrt() for one in (samples, data))
    assert steps.numpy() == pytest.approx(float(expected.mean()), rel=0.25)


def test_a_whole_picture_is_denoised_and_edited_at_its_own_size(cropped, run, tmp_path):
    truth = fields(1, 30, 45, seed=1)
    noisy = (truth + 20 * np.random.default_rng(0).normal(size=truth.shape)).clip(0, 255).astype(np.uint8)
    with pytest.warns(ss.Notice, match="noise is estimated"):
        result = ss.load(cropped).restore(noisy, n=1, evals=4)
    assert result.noise_std == pytest.approx(20, rel=0.15)
    assert np.std(result.mean.numpy() - truth) < 10

    Image.fromarray(truth[0]).save(picture := tmp_path / "whole.png")
    Image.fromarray(hole := np.tile(np.arange(45) % 9 == 4, (30, 1))).save(tmp_path / "mask.png")
    edit = ["edit", cropped, picture, "--evals", 20, "--out", out := tmp_path / "out.png", "--overwrite"]
    run(*edit, "--keep-size", "--mask", tmp_path / "mask.png")
    errors = np.asarray(Image.open(out)).astype(int) - truth[0]
    assert not errors[~hole].any()
    assert 0 < errors[hole].std() < 8
    run(*edit, "--keep-size", "--strength", 0.1)
    assert 0 < np.std(np.asarray(Image.open(out)).astype(int) - truth[0]) < 10
    with pytest.warns(ss.Notice, match="resized"):
        assert ss.load(cropped).sdedit(picture, evals=2).shape == (1, 12, 12)
    ends = ss.load(cropped).interpolate(truth, truth[:, ::-1], n=2, keep_size=True, steps=12).numpy()
    assert np.std(ends[1].astype(int) - truth[0, ::-1]) < 10


def test_a_model_of_the_last_release_is_tiled():
    for file in (Path(__file__).parents[1] / "saved" / "version-1").glob("*.safetensors"):
        if len((model := ss.load(file)).codec.shape) == 3 and "condition" not in model.conditioners:
            _, height, width = model.codec.shape
            assert model.sample(1, size=(2 * height, width + 1), steps=2).shape[1:3] == (2 * height, width + 1)
            return
    pytest.fail("The release saved no model of images.")


@pytest.mark.parametrize(
    ("shape", "size"), [((8, 40, 2), (50,)), ((4, 10, 10, 10, 1), (6, 12, 9))], ids=["signals", "volumes"]
)
def test_signals_and_volumes_take_any_size(shape, size, tmp_path):
    data = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    model = ss.train(data, tmp_path, crop=8, channel_axis="last", steps=2, net=NET, quiet=True)
    assert model.sample(2, size=size, steps=2).shape == (2, *size, shape[-1])
    measured = np.ones((1, *size, shape[-1]), np.float32)
    result = model.restore(measured, blur=0.5, downscale=2, noise_std=0.01, n=1, evals=8)
    assert result.samples.shape == (1, *(2 * side for side in size), shape[-1])
    assert float(result.samples.mean()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("size", "message"), [("0x4", "such as 64x96"), ("4x4x4", "such as"), (99999, "past the limit")]
)
def test_a_size_that_cannot_be_is_refused(cropped, refused, tmp_path, size, message):
    assert message in refused("sample", cropped, "--size", size, "--out", tmp_path / "s.npy")


def save_pairs(folder, sizes, seed=0):
    """Pictures, and their negatives at half the size."""
    for side in ("large", "small"):
        (folder / side).mkdir(parents=True)
    for index, size in enumerate(sizes):
        (image := Image.fromarray(fields(1, *size, seed=seed + index)[0])).save(folder / f"large/{index}.png")
        image.reduce(2).point(lambda value: 255 - value).save(folder / f"small/{index}.tif")


@pytest.mark.slow
def test_a_model_of_cropped_pairs_is_applied_to_whole_images(run, refused, tmp_path):
    save_pairs(tmp_path, [(60, 80), (90, 70), (64, 64)])
    train = ["train", tmp_path / "large", "--condition", tmp_path / "small", "--crop", 12, "--steps", 20, "--net", NET]
    run(*train, "--out", model := tmp_path / "run")
    save_pairs(new := tmp_path / "new", [(30, 44), (30, 44), (8, 50)], seed=9)
    run("sample", model, "--condition", new / "small", "--out", tmp_path / "made")
    for index in range(3):
        made, truth = (
            np.asarray(Image.open(file)) for file in (tmp_path / f"made/{index:06}.png", new / f"large/{index}.png")
        )
        assert np.std(made.astype(int) - truth) < 8
    assert "differ in size" in refused("sample", model, "--condition", new / "small", "--out", tmp_path / "all.npy")
    run(
        "restore",
        model,
        new / "large",
        "--condition",
        new / "small",
        "--noise-std",
        9,
        "--out",
        tmp_path / "restored",
        "-n",
        1,
    )
    run(
        "evaluate",
        model,
        new / "../large",
        "--condition",
        tmp_path / "small",
        "--crop",
        "--features",
        "values",
        "-n",
        8,
    )
    run("train", *train[1:6], "--init", model, "--steps", 2, "--out", tmp_path / "tuned")
    Image.new("L", (12, 12)).save(tmp_path / "small/0.tif")
    assert "every pair needs the same factor" in refused(*train, "--out", tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize("channels", ["first", "last"])
def test_arrays_and_their_conditions_are_cropped_alike(channels, tmp_path):
    data = fields(3, 20, 26).astype(np.float32)
    partners = np.stack([data, -data], axis=1 if channels == "first" else -1)
    conditions = {"maps": partners, "tag": np.arange(3.0)[:, None]}
    source = open_source(data, None, conditions, {"crop": 6}, None)
    examples, cut = source.data.crops(np.array([2, 0]), (6, 6), np.array([[0.3, 0.9], [0.7, 0.1]]))
    assert np.array_equal(cut["maps"].take(1, 1 if channels == "first" else -1), -examples)
    assert cut["tag"].tolist() == [[2], [0]]
    model = ss.train(data, tmp_path, condition=conditions, crop=6, steps=2, net=NET, quiet=True)
    assert np.std(model.sample(condition=conditions).numpy() - data) < 5
