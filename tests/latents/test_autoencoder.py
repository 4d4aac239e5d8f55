import hashlib
import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import diffusers
import encoders
import numpy as np
import pytest
import safetensors.torch
import torch

import sigmaspace as ss
from sigmaspace.latents import autoencoder
from sigmaspace.latents import sources as latents
from sigmaspace.pretrained.reference import Reference

pytestmark = pytest.mark.usefixtures("blank_previews")
#: A model with neither encoder.
PLAIN = Path(__file__).parents[1] / "saved/version-3/pictures.safetensors"
WEIGHTS = "diffusion_pytorch_model.safetensors"
SMALL = {"steps": 3, "batch": 8, "net": "unet:width=8,multipliers=[1]", "quiet": True, "snapshots": 0, "holdout": 0}
SMALL |= {"precision": "float32"}
#: Each picture is one shade of orange, with a little noise.
_random = np.random.default_rng(0)
SHADES = _random.uniform(-50, 50, (96, 1, 1, 1))
PICTURES = (np.array([180, 120, 70]) + SHADES + _random.normal(0, 2, (96, 6, 8, 3))).round().astype(np.uint8)


def fresh_pictures(seed, shape=(40, 6, 8, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def by_diffusers(folder, pictures):
    network = diffusers.AutoencoderKL.from_pretrained(folder)
    with torch.no_grad():
        means = network.encode(torch.tensor(pictures).movedim(-1, 1) / 127.5 - 1).latent_dist.mean
        return means, ((network.decode(means).sample + 1) * 127.5).round().clamp(0, 255).movedim(1, -1)


@pytest.fixture(scope="module")
def folder(exact, tmp_path_factory):
    """A run on latents that lose nothing, so that what it should give in pixels is known."""
    np.save(data := tmp_path_factory.mktemp("data") / "pictures.npy", PICTURES)
    ss.train(data, folder := tmp_path_factory.mktemp("latent"), autoencoder=exact, **SMALL)
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """The pictures that have gone into the cache."""
    seen, original = [], autoencoder.Autoencoder.values
    monkeypatch.setattr(autoencoder.Autoencoder, "measured_on", lambda self, examples: self.changed(error=1.0))
    monkeypatch.setattr(autoencoder.Autoencoder, "require_round_trip", lambda self, example: None)
    monkeypatch.setattr(autoencoder.Autoencoder, "values", lambda self, x: seen.extend(x) or original(self, x))
    return seen


class Recording(ss.DenoisingLoss):
    changes_coupling = False
    seen = None

    def forward(self, denoiser, batch, *arguments, **keywords):
        Recording.seen += [batch.y] if torch.is_grad_enabled() else []
        return super().forward(denoiser, batch, *arguments, **keywords)


ss.register("recording-latents")(Recording)


def test_latents_are_diffusers_means_standardised_from_the_data(vae, tmp_path, run):
    np.save(tmp_path / "data.npy", pictures := fresh_pictures(0))
    printed = run("train", tmp_path / "data.npy", "--autoencoder", vae, "--steps", 1, "--out", tmp_path / "run")
    means, reconstructed = by_diffusers(vae, pictures)
    expected = (means - means.mean((0, 2, 3), keepdim=True)) / means.std((0, 2, 3), keepdim=True, correction=0) / 2
    torch.testing.assert_close(ss.load(tmp_path / "run").codec.encode(pictures), expected, atol=1e-4, rtol=0)
    error, psnr = map(float, re.search(r"reconstruction error is ([\d.]+) .* PSNR of ([\d.]+) dB", printed).groups())
    true = float((reconstructed - torch.tensor(pictures)).square().mean().sqrt())
    assert error == pytest.approx(true, rel=2e-3) and psnr == pytest.approx(20 * np.log10(255 / true), abs=0.06)


class Stream(ss.Source):
    def batches(self, size, seed, first_step, share):
        for step in range(first_step, 10**6):
            yield ss.Batch(fresh_pictures(1)[np.random.default_rng([seed, step]).integers(40, size=size)][share])


@pytest.mark.parametrize("data", [fresh_pictures(1), Stream()])
def test_flips_are_latents_of_mirrored_pictures_and_not_mirrored_latents(vae, tmp_path, data):
    Recording.seen = []
    model = ss.train(data, tmp_path, autoencoder=vae, flip=True, objective=Recording(), **SMALL | {"batch": 40})
    pictures = fresh_pictures(1)
    views = model.codec.encode(np.concatenate([pictures, pictures[:, :, ::-1]])).flatten(1)
    distances, nearest = (torch.cat(Recording.seen).flatten(1)[:, None] - views).abs().amax(2).min(1)
    assert len(distances) == 120 and distances.max() < 1e-4
    assert 0.35 < (nearest >= 40).float().mean() < 0.65


def test_encoding_happens_once_and_goes_on_where_it_stopped(vae, tmp_path, monkeypatch, encoded):
    pictures, original = fresh_pictures(2), autoencoder.Autoencoder.transform
    monkeypatch.setattr(latents, "BLOCK_PIXELS", 10 * 48)

    def interrupted(self, values):
        if len(encoded) > 20:
            raise KeyboardInterrupt
        return original(self, values)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(autoencoder.Autoencoder, "transform", interrupted)
        ss.train(pictures, tmp_path / "a", autoencoder=vae, **SMALL)
    encoded.clear()
    first = ss.train(pictures, tmp_path / "a", autoencoder=vae, **SMALL)
    assert np.array_equal(encoded, pictures[20:])
    encoded.clear()
    ss.train(pictures, tmp_path / "b", autoencoder=vae, **SMALL | {"steps": 2})
    resumed = ss.train(pictures, tmp_path / "b", steps=3, quiet=True)
    assert not encoded and resumed.codec.latent == first.codec.latent


def test_the_model_names_its_autoencoder_and_refuses_other_weights(vae, tmp_path, refused):
    shutil.copytree(vae, place := tmp_path / "vae")
    model = ss.train(PICTURES, tmp_path / "run", autoencoder=place, **SMALL)
    assert model.codec.sha256 == hashlib.sha256((vae / WEIGHTS).read_bytes()).hexdigest()
    assert not [name for name in safetensors.torch.load_file(tmp_path / "run/model.safetensors") if "coder" in name]
    assert torch.equal(ss.load(tmp_path / "run").sample(2, steps=2), model.sample(2, steps=2))
    encoders.save_autoencoder(place, seed=1)
    assert "is not the one that this model was trained with" in refused(
        "sample", tmp_path / "run", "--out", tmp_path / "s"
    )
    shutil.rmtree(place)
    assert "is not a folder here" in refused("sample", tmp_path / "run", "--out", tmp_path / "s")


def test_encoders_that_have_moved_are_found_by_their_flags(vae, t5, tmp_path, run, refused):
    places = {
        "autoencoder": shutil.copytree(vae, tmp_path / "old/vae"),
        "text_encoder": shutil.copytree(t5, tmp_path / "old/t5"),
    }
    captions = {"condition": {"text": ["red"] * len(PICTURES)}}
    expected = ss.train(PICTURES, tmp_path / "run", **places, **captions, **SMALL).sample(1, prompt="red", steps=2)
    shutil.rmtree(tmp_path / "old")
    flags = ["--autoencoder", vae, "--text-encoder", t5]
    run("sample", tmp_path / "run", *flags, "--prompt", "red", "--steps", 2, "-n", 1, "--out", tmp_path / "a.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), expected)
    moved = {"autoencoder": vae, "text_encoder": t5, "quiet": True, **captions}
    ss.distill(tmp_path / "run", PICTURES, tmp_path / "student", steps=1, batch=4, **moved)
    ss.train(PICTURES, tmp_path / "run", steps=4, **moved)
    for name in ("run", "student"):
        assert [part.name for part in ss.load(tmp_path / name).pretrained] == [str(vae), str(t5)]
    assert "Remove --autoencoder" in refused("sample", PLAIN, *flags, "--out", tmp_path / "b.npy")


@pytest.mark.parametrize("name", ["someone/pipeline", "someone/pipeline/vae", "someone/pipeline/vae@main"])
def test_a_pipeline_on_the_hub_lends_its_autoencoder(vae, tmp_path, hub, name):
    shutil.copytree(vae, tmp_path / "hub/vae")
    shutil.copytree(vae, tmp_path / "hub/unet")
    (tmp_path / "hub/model_index.json").write_text("{}")
    commit = hub.upload("someone/pipeline", tmp_path / "hub")
    codec = ss.train(PICTURES, tmp_path / "a", autoencoder=name, **SMALL).codec
    assert (codec.name, codec.commit) == (name, commit)
    assert hub.downloaded == {"vae/config.json", f"vae/{WEIGHTS}"}


def test_samples_are_pictures_like_the_data(folder):
    model = ss.load(folder)
    assert model.codec.error == 0
    samples = model.sample(400).double()
    assert samples.shape[1:] == PICTURES.shape[1:]
    np.testing.assert_allclose(samples.mean((0, 1, 2)), PICTURES.mean((0, 1, 2)), atol=5)
    assert samples.mean((1, 2, 3)).std() == pytest.approx(SHADES.std(), rel=0.15)


def test_a_hole_takes_the_shade_round_it_whatever_was_in_it(folder):
    model, mask = ss.load(folder), np.zeros((6, 8), bool)
    mask[1:4, 2:6] = True
    filled = model.inpaint(PICTURES[:6], mask, evals=48).numpy()
    assert np.array_equal(filled[:, ~mask], PICTURES[:6, ~mask])
    assert np.abs(filled[:, mask].mean(1) - PICTURES[:6, mask].mean(1)).max() < 4
    assert np.array_equal(model.inpaint(np.where(mask[..., None], 0, PICTURES[:6]), mask, evals=48), filled)


def test_a_latent_is_known_only_if_all_of_its_pixels_are(vae):
    network = autoencoder.DiffusersAutoencoder(Reference(str(vae)))
    pictures = fresh_pictures(3, (40, 5, 7))
    codec = autoencoder.Autoencoder.of(network, ss.Codec.fit(pictures)).fitted_to(pictures)
    known = torch.ones(1, 1, 5, 7, dtype=torch.bool)
    known[0, 0, 1, 2] = known[0, 0, 4, 6] = False
    flat = np.full((1, 5, 7), 90, np.uint8)
    y, kept = codec.encode_known(np.where(known[:, 0], flat, 255), known)
    assert (~kept[0, 0]).nonzero().tolist() == [[0, 1], [2, 3]]
    torch.testing.assert_close(y, codec.encode(flat), atol=1e-4, rtol=0)
    assert codec.decode(y).shape == (1, 5, 7)


def test_variations_and_interpolations_keep_to_their_pictures(folder):
    model = ss.load(folder)
    assert (model.sdedit(PICTURES[:4], 0.1).numpy() - PICTURES[:4].astype(int)).std() < 3
    ends = model.interpolate(PICTURES[:1], PICTURES[1:2], n=3, steps=12)[[0, -1]]
    assert (ends.numpy() - PICTURES[:2].astype(int)).std() < 3


def test_tuning_reports_its_error_in_pixels(vae, tmp_path):
    model = ss.train(PICTURES, tmp_path, autoencoder=vae, preconditioning="edm", **SMALL)
    tuned = ss.tune(model, 3, teachers=16, trials=1, quiet=True)
    same = {"n": tuned.report["held_out"], "first": tuned.report["first_held_out"]}
    converged = model.sample(solver="unipc-3", grid="geometric", steps=64, **same)
    difference = model.codec.standardise(model.sample(evals=3, **same)) - model.codec.standardise(converged)
    best = min(tuned.report[kind]["error"] for kind in ("tuned", "untuned"))
    assert best == pytest.approx(float(difference.square().mean((1, 2, 3)).sqrt().mean()), rel=1e-3)


@pytest.fixture(scope="module", params=["mixture", "edm"])
def teacher(request, exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    return ss.train(PICTURES, folder, autoencoder=exact, preconditioning=request.param, **SMALL)


@pytest.mark.parametrize("data", [None, PICTURES], ids=["no data", "data"])
def test_a_student_makes_pictures(teacher, tmp_path, data):
    is_needless = data is not None and teacher.can("boost")
    with pytest.warns(ss.Notice, match="adds nothing") if is_needless else nullcontext():
        ss.distill(teacher, data, tmp_path / "student", steps=2, batch=8, quiet=True)
    samples = ss.load(tmp_path / "student").sample(200).double()
    np.testing.assert_allclose(samples.mean((0, 1, 2)), PICTURES.mean((0, 1, 2)), atol=8)


def test_evaluating_and_reporting_compare_pictures(folder, tmp_path):
    result = ss.evaluate(ss.load(folder), PICTURES, features="values", quiet=True)
    assert result.samples.shape == (64, 6, 8, 3) and result.samples.dtype == np.uint8
    assert result.scores["frechet"] < 5 * result.floor["frechet"] + 5
    page = ss.report(folder, tmp_path / "report.html", features="values", n=8, quiet=True).read_text()
    assert "reconstruction error" in page and "Nothing is measured" not in page


def test_fine_tuning_measures_the_error_on_the_new_data(vae, tmp_path):
    first = ss.train(PICTURES, tmp_path / "a", autoencoder=vae, **SMALL)
    second = ss.train(pictures := fresh_pictures(4), tmp_path / "b", init=tmp_path / "a", steps=2, batch=4, quiet=True)
    true = float((by_diffusers(vae, pictures)[1] - torch.tensor(pictures)).square().mean().sqrt())
    assert second.codec.latent == first.codec.latent and second.codec.error == pytest.approx(true, rel=2e-3)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda model: ss.likelihood(model, PICTURES[:4], quiet=True), "no likelihood"),
        (lambda model: model.restore(PICTURES[:1], noise_std=5), "needs a model of pixels"),
        (lambda model: model.sample(1, size=16), "only its own size, 6x8"),
        (lambda model: model.sample(1, clamp=True), "no bounds"),
    ],
)
def test_jobs_that_cannot_hold_for_latents_are_refused(folder, job, message):
    with pytest.raises(ss.InputError, match=message):
        job(ss.load(folder))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (PICTURES, {"crop": 4}, "Remove --crop"),
        (PICTURES, {"augment": 0.1}, "Remove --augment"),
        (PICTURES, {"codec": "affine"}, "Remove --codec"),
        (PICTURES, {"flip": True, "condition": PICTURES}, "Remove --flip"),
        (PICTURES[:, 0, 0], {}, "Remove --autoencoder"),
        (fresh_pictures(0, (8, 6, 6, 4)), {}, "Pass --channels 3"),
    ],
)
def test_training_that_cannot_hold_for_latents_is_refused(vae, tmp_path, data, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.train(data, tmp_path, autoencoder=vae, **SMALL | options)


def without_a_tensor(folder):
    tensors = safetensors.torch.load_file(folder / WEIGHTS)
    safetensors.torch.save_file({name: one.clone() for name, one in list(tensors.items())[1:]}, folder / WEIGHTS)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_a_tensor, "lacks 1 tensors"),
        (lambda folder: (folder / WEIGHTS).write_bytes(b"cut short"), "cannot be opened"),
        (lambda folder: (folder / WEIGHTS).rename(folder / "diffusion_pytorch_model.bin"), "Pickled weights"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text('{"_class_name": "UNet2DModel"}'), "holds a UNet2DModel"),
    ],
)
def test_a_folder_that_is_no_sound_autoencoder_is_refused(vae, tmp_path, spoil, message):
    spoil(shutil.copytree(vae, tmp_path / "vae"))
    with pytest.raises(ss.InputError, match=message):
        ss.train(PICTURES, tmp_path / "run", autoencoder=tmp_path / "vae", **SMALL)


def test_both_encoders_run_on_the_models_device(vae, t5, tmp_path, device):
    chosen = {"autoencoder": vae, "text_encoder": t5, "condition": {"text": ["red", "blue"] * 48}, "flip": True}
    model = ss.train(PICTURES, tmp_path, device=device, **SMALL | chosen)
    job = {"prompt": "dark red", "negative_prompt": "blue", "guidance": 2, "steps": 2, "precision": "float32"}
    ours, theirs = (one.sample(2, **job).int() for one in (model, ss.load(tmp_path, device="cpu")))
    assert [next(part.network.parameters()).device.type for part in model.pretrained] == [device] * 2
    assert (ours - theirs).abs().max() <= 1
