"""Runs on captions: prompts whose words were never together, and pictures without speckle."""

import itertools

import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.networks import sizing
from sigmaspace.text.encoder import TextEncoder

pytestmark = pytest.mark.usefixtures("blank_previews")
QUICK = {"steps": 20, "batch": 8, "net": "unet:width=8,patch=4", "quiet": True, "snapshots": 0, "holdout": 0}
TINTS = {"red": (200, 30, 30), "blue": (30, 30, 200), "bright": (200, 200, 30)}
PLACES = {"a": np.s_[:8, :8], "b": np.s_[8:], "c": np.s_[:, 8:], "d": np.s_[4:12, 4:12]}
UNSEEN = ["red a", "blue b", "bright c"]
SEEN = [caption for caption in map(" ".join, itertools.product(TINTS, PLACES)) if caption not in UNSEEN]


def drawn(captions):
    pictures = np.full((len(captions), 16, 16, 3), 100)
    for picture, (tint, place) in zip(pictures, map(str.split, captions), strict=True):
        picture[PLACES[place]] = TINTS[tint]
    return pictures


def photographed(captions, seed=0):
    """Each picture has a brightness of its own."""
    return (drawn(captions) + np.random.default_rng(seed).integers(-10, 11, (len(captions), 1, 1, 1))).astype(np.uint8)


@pytest.fixture(scope="module")
def model(t5, tmp_path_factory):
    folder, captions = tmp_path_factory.mktemp("composing"), SEEN * 30
    ss.train(photographed(captions), folder, text_encoder=t5, condition={"text": captions}, **QUICK)
    return ss.load(folder)


def test_a_prompt_whose_words_were_never_together_draws_that_combination(model):
    samples = model.sample(prompt=UNSEEN * 8, seed=0).numpy()
    assert np.abs(samples - drawn(UNSEEN * 8)).mean((1, 2, 3)).max() < 20
    guided = model.sample(prompt=UNSEEN * 8, guidance=2, seed=0).numpy()
    distances = np.abs(guided[:, None] - drawn(UNSEEN + SEEN)).mean((2, 3, 4))
    assert distances.argmin(1).tolist() == [0, 1, 2] * 8


@pytest.mark.parametrize("guidance", [1, 3, 7])
def test_a_flat_part_has_no_speckle_though_the_network_is_too_narrow_for_its_patches(model, guidance):
    samples = model.sample(prompt=SEEN, guidance=guidance, seed=0).float()
    assert np.abs(samples.numpy() - drawn(SEEN)).mean() < 20
    assert samples[:, 12:, :4].std((1, 2)).mean() < 3


def test_captions_bring_more_noise_in_training_and_sampling_than_classes_do(model, tmp_path):
    """A mixture has a Gaussian for each class, but one for all captions, so the network has more to learn."""
    captions = SEEN * 30
    by_class = ss.train(photographed(captions), tmp_path, labels=captions, **QUICK | {"steps": 1})
    assert model.objective.density.mean > by_class.objective.density.mean + 0.5
    assert model.sampler.solver.eta > by_class.sampler.solver.eta


def test_a_network_with_captions_is_wider_than_one_that_only_corrects_detail():
    def width(learns_structure):
        workload = sizing.Workload((3, 32, 32), 1e8, is_residual=True, learns_structure=learns_structure)
        return sizing.suggested_options("unet", workload)["width"]

    assert width(learns_structure=True) > width(learns_structure=False)


def test_a_streams_captions_are_not_embedded_for_the_mixture(t5, tmp_path, monkeypatch):
    class Stream(ss.Source):
        def batches(self, size, seed, first_step, share):
            for step in itertools.count(first_step):
                rows = np.arange(step * size, (step + 1) * size)[share]
                captions = [SEEN[row % len(SEEN)] for row in rows]
                noise = np.random.default_rng(step).integers(0, 3, (len(rows), 16, 16, 3), np.uint8)
                yield ss.Batch(photographed(captions, step) + noise, {"text": np.array(captions)})

    def embed(self, captions, length):
        assert not fitting, "The encoder ran."
        return plain_embed(self, captions, length)

    def fit_stream(self, batches):
        fitting.append(self)
        return plain_fit(fitting[0], batches), fitting.clear()

    fitting, plain_embed, plain_fit = [], TextEncoder.embed, ss.MixturePreconditioning.fit_stream
    monkeypatch.setattr("sigmaspace.text.conditioners.Text.remember", lambda *_: 0)
    monkeypatch.setattr(TextEncoder, "embed", embed)
    monkeypatch.setattr(ss.MixturePreconditioning, "fit_stream", lambda *arguments: fit_stream(*arguments)[0])
    model = ss.train(Stream(), tmp_path, text_encoder=t5, **QUICK | {"steps": 1})
    assert np.abs(model.sample(prompt=UNSEEN, seed=0).numpy() - drawn(UNSEEN)).mean() < 20
