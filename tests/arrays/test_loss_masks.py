"""Mask files, which weight the loss and are never learnt as pictures."""

import shutil

import numpy as np
import pytest
import torch
from encoders import save_exact_autoencoder
from PIL import Image
from tiny import MLP

import sigmaspace as ss
from sigmaspace.data import mapped
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_training import open_source
from sigmaspace.training.batches import encoded

pytestmark = pytest.mark.usefixtures("blank_previews")

QUICK = {"steps": 4, "batch": 8, "net": MLP, "quiet": True}
MASK = np.zeros((8, 12), np.uint8)
MASK[2:, :4], MASK[2:, 4:8] = 255, 51


def save(root, files):
    for name, pixels in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)
    return root


def opened(path, **asked):
    return open_source(path, None, None, asked, None)


def noise(seed, shape=MASK.shape):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def own_masks(root, count=8, shapes=((8, 12),), channels=1):
    """Each picture is its own mask, so that the two can be compared after any change."""
    for index in range(count):
        height, width = shapes[index % len(shapes)]
        blocks = np.kron(noise(index, (height // 4, width // 4)), np.ones((4, 4), np.uint8))
        picture = blocks if channels == 1 else np.dstack([blocks, blocks, 255 - blocks])
        save(root, {f"{index}.png": picture, f"{index}-masklabel.png": blocks})
    return root


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", ["a-masklabel.png", "A-MaskLabel.PNG", "a.png-masklabel.png", "a-masklabel.tif"])
def test_a_mask_is_no_picture_and_a_picture_without_one_counts_whole(tmp_path, name, zipped):
    files = {"a.png": noise(0), name: MASK, "b.png": noise(1), "gone-masklabel.png": MASK, "b-condlabel.png": MASK}
    path = save(tmp_path / "data", files)
    path = shutil.make_archive(path, "zip", path) if zipped else path
    data = opened(path).data
    assert [str(file) for file in data.files] == ["a.png", "b.png"] and len(read_dataset(path)) == 2
    assert np.array_equal(data.masks, [MASK, np.full_like(MASK, 255)])
    assert opened(path, masks=False).data.masks is None


@pytest.mark.parametrize(
    "stored",
    [
        lambda white: white,
        lambda white: white.astype(np.uint8),
        lambda white: white.astype(np.uint16) * 65535,
        lambda white: np.dstack([white * np.uint8(255)] * 3),
        lambda white: np.dstack([np.full(white.shape, 255, np.uint8), white * np.uint8(255)]),
        lambda white: np.dstack([np.zeros(white.shape, np.uint8), ~white * np.uint8(255)]),
        lambda white: white.repeat(3, 0).repeat(3, 1),
    ],
    ids=["1-bit", "0 and 1", "16-bit", "RGB", "white on transparent", "black on transparent", "larger"],
)
def test_every_way_of_storing_a_mask_gives_the_same(tmp_path, stored):
    save(tmp_path, {"a.png": noise(0), "a-masklabel.png": stored(MASK > 0)})
    assert np.array_equal(opened(tmp_path).data.masks[0], (MASK > 0) * 255)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("train/photos/{}.png", "train/Masks/{}.png"),
        ("images/train/{}.png", "masks/train/{}.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("img/{}.png", "annotations/{}.png"),
        ("{}.png", "mask/{}.png"),
        ("{}.png", "{}_mask.png"),
    ],
)
def test_masks_that_may_be_segmentations_are_neither_a_class_nor_guessed_at(tmp_path, picture, mask):
    for index in range(2):
        save(tmp_path, {picture.format(index): noise(index), mask.format(index): MASK})
    with pytest.raises(ss.InputError, match=r"is named as a mask.*--masks.*--no-masks.*--condition"):
        opened(tmp_path)
    weighted, whole = opened(tmp_path, masks=True).data, opened(tmp_path, masks=False).data
    assert np.array_equal(weighted.masks, [MASK, MASK]) and whole.masks is None
    assert len(whole) == 2 and whole.labels is None and weighted.labels is None


@pytest.mark.parametrize(
    "files", [["mask/1.png", "no_mask/1.png"], ["hats/1.png", "masks/2.png"], ["jars/1.png", "labels/1.png"]]
)
def test_pictures_of_masks_are_a_class(tmp_path, files):
    assert len(opened(save(tmp_path, dict.fromkeys(files, MASK))).data.classes) == 2


def test_masks_with_other_names_than_their_images_are_no_class(tmp_path):
    save(tmp_path, {"images/scan-1.png": noise(0), "masks/seg-1.png": MASK})
    assert len(opened(tmp_path, masks=False).data) == 1
    with pytest.raises(ss.InputError, match="No mask has the name of a picture"):
        opened(tmp_path, masks=True)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"a-masklabel.png": MASK.T}, "a-masklabel.png: this mask is 12x8, and its picture is 8x12"),
        ({"a-masklabel.png": 0 * MASK}, "Every mask is black"),
        ({"a-masklabel.png": MASK, "a-masklabel.bmp": MASK}, "a.png has two masks"),
    ],
)
def test_masks_that_cannot_be_used_are_refused(tmp_path, masks, message):
    with pytest.raises(ss.InputError, match=message):
        opened(save(tmp_path, {"a.png": noise(0), **masks}))


def test_a_masked_region_gives_no_gradient_and_a_grey_one_gives_its_share(tmp_path):
    source = opened(save(tmp_path, {"a.png": noise(0), "a-masklabel.png": MASK}))
    batch = encoded(source.head(1), ss.Codec.fit(source.data.examples, "none"), Conditioners(), torch.device("cpu"))
    draws = ss.Draws.like(batch.y, torch.Generator().manual_seed(0))

    def gradient(batch):
        output = torch.full_like(batch.y, 9.0, requires_grad=True)
        DenoisingLoss()(lambda x, sigma: output, batch, draws)["loss"].sum().backward()
        return output.grad[0, 0]

    assert torch.allclose(gradient(batch) / gradient(batch._replace(weight=None)), torch.from_numpy(MASK / 255).float())
    assert not gradient(batch)[MASK == 0].any()


class Recording(ss.Objective):
    changes_coupling = False

    def loss(self, denoiser, batch, draws, state):
        if batch.y.any():
            SEEN.append(batch)
        sigma = torch.ones(len(batch.y))
        return batch.mean((denoiser(batch.y + draws.noise, sigma, **batch.condition) - batch.y) ** 2)


SEEN = []
ss.register("recording-weights")(Recording)


def batches_of(data, out, **options):
    SEEN.clear()
    model = ss.train(data, out, objective=Recording(), discrete=False, holdout=0.25, **QUICK, **options)
    assert len(SEEN) > QUICK["steps"]  # validation too
    return model, list(SEEN)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(8, 12)], {"flip": True}),
        ([(16, 24), (32, 16)], {"size": 4, "resample": "area"}),
        ([(8, 12), (40, 16)], {"crop": 4, "flip": True}),
        ([(8, 12)], {"augment": 0.8}),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_weights_stay_on_their_pixels(tmp_path, device, shapes, options, channels):
    data = own_masks(tmp_path / "data", shapes=shapes, channels=channels)
    model, batches = batches_of(data, tmp_path / "run", device=device, **options)
    for batch in batches:
        levels = batch.y[:, :1].cpu() * model.codec.scale[0] + model.codec.mean[0]
        assert (levels.clamp(0, 255) - 255 * batch.weight.cpu()).abs().max() < 1


@pytest.mark.slow
def test_the_weights_follow_latents_and_their_mirror_images(tmp_path):
    data = tmp_path / "data"
    for index in range(8):
        picture = np.zeros((8, 8), np.uint8)
        picture[:, :4] = 200 + index
        save(data, {f"{index}.png": picture, f"{index}-masklabel.png": (picture > 0) * np.uint8(255)})
    SEEN.clear()
    autoencoder = save_exact_autoencoder(tmp_path / "autoencoder")
    model = ss.train(data, tmp_path / "run", objective=Recording(), autoencoder=autoencoder, flip=True, **QUICK)
    y, weight = (torch.cat([getattr(batch, part) for batch in SEEN]) for part in ("y", "weight"))
    is_left = torch.as_tensor(model.codec.decode(y))[:, 0, 0] > 100
    assert weight.shape[2:] == y.shape[2:] and is_left.any() and not is_left.all()
    assert torch.equal(weight[:, 0, 0, 0], is_left.float()) and torch.equal(weight[:, 0, 0, -1], (~is_left).float())


def test_the_cache_follows_a_mask_that_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "MAX_BYTES_IN_MEMORY", 1)
    for mask in (MASK, MASK[::-1]):
        masks = opened(save(tmp_path, {"a.png": noise(0), "a-masklabel.png": mask})).data.masks
        assert isinstance(masks, np.memmap) and np.array_equal(masks[0], mask)


@pytest.mark.parametrize(("masked", "has_mixture"), [(20, True), (60, False)])
def test_neither_the_statistics_nor_the_mixture_learn_what_is_masked(tmp_path, monkeypatch, masked, has_mixture):
    for index in range(60):
        picture = noise(index) // 4
        if index < masked:
            picture[MASK == 0] = 255
            save(tmp_path / "data", {f"{index}-masklabel.png": MASK})
        save(tmp_path / "data", {f"{index}.png": picture})
    model = ss.train(tmp_path / "data", tmp_path / "run", **QUICK)
    assert model.codec.mean[0] == pytest.approx(31.5, abs=1)
    assert isinstance(model.prior, ss.MixturePrior) == has_mixture
    assert model.sample(16, seed=0).max() < 160


def test_masks_may_show_only_one_value(tmp_path):
    shapes = [np.roll(MASK == 255, shift, 1).astype(np.uint8) * 255 for shift in range(8)]
    save(tmp_path / "data", {f"{i}{end}.png": shape for i, shape in enumerate(shapes) for end in ("", "-masklabel")})
    assert ss.train(tmp_path / "data", tmp_path / "run", **QUICK).codec.scale[0] > 0
