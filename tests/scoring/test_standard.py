"""A published measure, of many samples against all of the data."""

import encoders
import numpy as np
import pytest
import torch
from exact import normal, seeded
from PIL import Image

import sigmaspace as ss
from sigmaspace.modality import extractors
from sigmaspace.sampling import job_cache
from sigmaspace.scoring import metrics, standard
from sigmaspace.scoring.features import Extractor

IMAGES = torch.randint(256, (9, 8, 8, 3), generator=seeded(), dtype=torch.uint8).numpy()
CODEC = ss.Codec.fit(IMAGES)
MODEL = ss.Model(ss.GaussianMixture(torch.zeros(1, 3, 8, 8), 0.3), CODEC)


@pytest.fixture
def measured(monkeypatch):
    """Makes a function's features those of a standard measure."""
    monkeypatch.setattr(extractors, "Extractor", lambda name, extract: Extractor(name, extract, "FID"))
    monkeypatch.setattr("sigmaspace.tables.metrics.trees.available", lambda: False)


@pytest.mark.parametrize(
    ("samples", "real", "warns"),
    [(50_000, 50_000, False), (50_000, 70_000, False), (10_000, 50_000, True), (50_000, 10_000, True)],
)
def test_only_the_published_counts_have_no_warning(samples, real, warns):
    assert bool(standard.StandardScore("FID", 2.0, samples, real).warnings) == warns


def test_by_default_fifty_thousand_samples_take_the_classes_of_all_the_data(measured):
    class ItsClass(torch.nn.Module):
        def forward(self, x, sigma, label):
            return label[:, None].to(x).expand_as(x)

    model = ss.Model(ItsClass(), ss.Codec((2,)), conditioners={"label": ss.conditioners.Classes(["0", "1"])})
    labels = np.repeat([0, 1], [30, 10])
    options = {"labels": labels, "features": lambda x: x, "evals": 1, "quiet": True}
    data = np.stack([labels, labels], 1).astype(np.float32)
    score = ss.evaluate(model, data, **options).standard
    assert (score.samples, score.real_examples) == (50_000, 40)
    # Both sets are ones a quarter of the time, so only Bessel's correction sets them apart.
    assert score.value == pytest.approx(2 * 3 / 16 * ((40 / 39) ** 0.5 - (50_000 / 49_999) ** 0.5) ** 2, rel=1e-3)
    with pytest.raises(ss.InputError, match="whole images"):
        ss.evaluate(model, data, crop=True, **options)


def test_a_stopped_measure_goes_on_from_its_samples_features(measured, monkeypatch):
    monkeypatch.setattr(job_cache, "SAVE_SECONDS", 0)
    monkeypatch.setattr(job_cache, "SHARE_OF_TIME", np.inf)

    def evaluate(stop_at=None):
        def extract(batch):
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            calls.append(batch)
            return batch.flatten(1).double() @ normal(192, 3)

        calls = []
        return ss.evaluate(MODEL, IMAGES, features=extract, n=40, batch=10, evals=2, quiet=True).standard, len(calls)

    expected, count = evaluate()
    with pytest.raises(KeyboardInterrupt):
        evaluate(stop_at=count - 2)  # which leaves one batch of samples, and the real images
    assert evaluate() == (expected, count - 3)


def test_a_latent_model_of_captions_is_measured_in_pixels_under_the_datas_captions(measured, tmp_path):
    captions = ["red", "blue", "dark"] * 3
    (photos := tmp_path / "photos").mkdir()
    for index, (image, caption) in enumerate(zip(IMAGES, captions, strict=True)):
        Image.fromarray(image).save(photos / f"{index}.png")
        (photos / f"{index}.txt").write_text(caption)
    parts = {
        "autoencoder": encoders.save_autoencoder(tmp_path / "vae"),
        "text_encoder": encoders.save_text_encoder(tmp_path / "t5"),
    }
    model = ss.train(
        photos, tmp_path / "run", net="unet:width=8,multipliers=[1]", steps=8, lr=0.05, quiet=True, **parts
    )
    options = {"evals": 2, "precision": "float32"}

    def distance(prompts):
        return metrics.frechet_distance(
            model.sample(9, prompt=prompts, **options).flatten(1), torch.tensor(IMAGES).flatten(1)
        )

    result = ss.evaluate(model, photos, features=lambda x: x.flatten(1), n=9, quiet=True, **options)
    shuffled = [captions[row] for row in np.random.default_rng(0).permutation(9)]
    assert result.standard.value == pytest.approx(distance(shuffled), rel=1e-6)
    assert result.standard.value != pytest.approx(distance(""), rel=1e-5)
    assert result.samples.shape[1:] == IMAGES.shape[1:]
