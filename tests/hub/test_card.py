"""Model cards, pushed through the real client."""

import io
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import encoders
import numpy as np
import pytest
import tiny
import torch
from hub.cards import MARKDOWN, QUICK, REPO, card, cells, tune
from hub_server import USER, Repository
from huggingface_hub import ModelCard
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.pictures import contact_sheet
from sigmaspace.modality import Modality

pytestmark = pytest.mark.filterwarnings("ignore:.* is private. Once", "ignore:Use 'content=:DeprecationWarning")
SAVED = Path(__file__).parents[1] / "saved/version-2"
NAMES = ["<img src=x> | **b**", "```\n---\n[a](http://b.c) $x$ 'q' \\"]


def test_the_card_has_the_runs_figures_and_the_models_samples_and_no_path(hub, model, source, tmp_path):
    (features := source.parent / "mine.py").write_text("def rows(images):\n    return images.float().mean(2)")
    result = ss.evaluate(model, source.parent / "patients.npy", features=f"{features}:rows", evals=2, quiet=True)
    model.push_to_hub(REPO, evaluation=result, license="mit", **QUICK)
    files, rows = hub.repositories[REPO].files(), cells(card(hub))
    assert not any(word in content for content in files.values() for word in (b"private-folder", b"patients"))
    metadata = ModelCard(card(hub)).data
    assert (metadata.library_name, metadata.license) == ("sigmaspace", "mit")
    loss = float((source / "metrics.csv").read_text().splitlines()[-1].split(",")[3])
    frechet = ["Frechet distance", *(f"{one['frechet']:.4g}" for one in (result.scores, result.floor))]
    for row in (["steps", "8"], ["training loss", f"{loss:.4g}"], ["lr", "0.01"], frechet, ["1", "bright", "dark"]):
        assert row in rows
    assert "32 samples against 32 real examples, in mine.py:rows" in card(hub)
    expected = contact_sheet(model.sample(label=["bright", "dark"], **QUICK).numpy()[..., None])
    assert np.array_equal(Image.open(io.BytesIO(files["samples.png"])), expected)


@pytest.mark.usefixtures("blank_previews")
def test_a_table_shows_rows_in_which_the_users_text_stays_text(hub, tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"`a` | b": NAMES * 16, "x_*y*_": np.arange(32) / 4})
    model = ss.train(frame, tmp_path / "run", steps=2, net="table:width=8,blocks=1", quiet=True)
    model.push_to_hub(REPO, **QUICK)
    rows, expected = cells(card(hub)), model.sample(**QUICK)
    start = rows.index(list(frame.columns)) + 1
    assert [[name, float(x)] for name, x in rows[start : start + 2]] == [
        [" ".join(name.split()), x] for name, x in expected.to_numpy().tolist()
    ]
    assert "samples.png" not in hub.repositories[REPO].files()


def test_the_cards_code_runs_whatever_the_classes_are_called(hub, model):
    model.conditioners.put("label", ss.conditioners.Classes(NAMES[::-1]))
    model.push_to_hub(REPO, **QUICK)
    (code,) = (token.content for token in MARKDOWN.parse(card(hub)) if token.type == "fence")
    exec(code, names := {})
    assert torch.equal(names["samples"], model.sample(4, label=NAMES[1]))
    assert ["1", *(" ".join(name.split()) for name in NAMES[::-1])] in cells(card(hub))


def test_a_model_that_copies_its_data_shows_no_samples(hub, model, source):
    result = ss.evaluate(model, tiny.IMAGES, labels=tiny.LABELS, features="values", evals=2, quiet=True)
    copying = replace(result.memorising, distances=0 * result.memorising.distances)
    with pytest.warns(ss.Notice, match="copy training examples"):
        model.push_to_hub(REPO, evaluation=replace(result, memorising=copying))
    assert "found copies" in card(hub)
    assert "samples.png" not in hub.repositories[REPO].files()


def test_a_model_file_with_a_plugin_and_a_condition_says_what_it_needs(hub):
    model = ss.load(SAVED / "parts.safetensors", plugin=SAVED / "parts.py")
    with pytest.warns(ss.Notice, match="has no samples"), pytest.warns(ss.Notice, match=r"needs parts\.py to open"):
        model.push_to_hub(REPO)
    assert f"ss.load('{REPO}', plugin=['parts.py'])" in card(hub)
    assert "## Training" not in card(hub)
    assert "parts.py" not in hub.repositories[REPO].files()
    assert torch.equal(ss.load(REPO).sample(condition="odd", **QUICK), model.sample(condition="odd", **QUICK))


@pytest.mark.parametrize("shape", [(1, 8), (1, 4, 4, 4)], ids=["signals", "volumes"])
def test_a_model_of_your_own_network_is_pushed_with_a_picture(hub, shape):
    class Mine(torch.nn.Linear):
        def forward(self, x, noise):
            return super().forward(x)

    denoiser = ss.Denoiser(Mine(shape[-1], shape[-1]), ss.preconditioning.EDM(), (0.002, 80))
    (model := ss.Model(denoiser, ss.Codec(shape))).push_to_hub(REPO, **QUICK)
    assert "network=network" in card(hub)
    assert len(Image.open(io.BytesIO(hub.repositories[REPO].files()["samples.png"])).getcolors(10**6)) > 2
    assert torch.equal(ss.load(REPO, network=Mine(shape[-1], shape[-1])).sample(**QUICK), model.sample(**QUICK))


@pytest.mark.usefixtures("blank_previews")
def test_encoders_in_folders_must_be_named_on_the_hub_and_the_card_has_only_the_given_prompts(hub, tmp_path):
    folders = {
        "autoencoder": encoders.save_autoencoder(tmp_path / "private-folder/vae"),
        "text_encoder": encoders.save_text_encoder(tmp_path / "private-folder/t5"),
    }
    for name, folder in (folders | {"other": encoders.save_autoencoder(tmp_path / "other", seed=1)}).items():
        hub.repositories[f"{USER}/{name}"] = Repository()
        hub.repositories[f"{USER}/{name}"].commit({file.name: file.read_bytes() for file in folder.iterdir()})
    options = {"condition": {"text": ["patients"] * 8}, "net": tiny.MLP, "steps": 2, "batch": 4, "quiet": True}
    model = ss.train(tiny.IMAGES[:8], tmp_path / "run", **folders, **options)
    ids = {name: f"{USER}/{name}" for name in folders}
    with pytest.raises(ss.InputError, match=r"is a folder here.*--text-encoder"):
        ss.load(tmp_path / "run", autoencoder=ids["autoencoder"]).push_to_hub(REPO)
    with pytest.raises(ss.InputError, match="is not the one that this model was trained with"):
        ss.load(tmp_path / "run", autoencoder=f"{USER}/other")
    assert REPO not in hub.repositories

    ss.load(tmp_path / "run", **ids).push_to_hub(REPO, prompt=["red | <b>", "blue"], guidance=2, evals=2)
    files = hub.repositories[REPO].files()
    assert not any(word in content for content in files.values() for word in (b"private-folder", b"patients"))
    assert ["1", "red | <b>", "blue"] in cells(card(hub))
    assert ModelCard(card(hub)).data.pipeline_tag == "text-to-image"
    assert torch.equal(*(one.sample(1, prompt="red", evals=2) for one in (model, ss.load(REPO))))
    expected = model.sample(prompt="red", **QUICK)
    shutil.rmtree(tmp_path / "private-folder")
    assert torch.equal(ss.load(REPO).sample(prompt="red", **QUICK), expected)


def test_a_modality_of_your_own_draws_its_picture_and_is_tuned_and_exported_like_any_other(hub, tmp_path):
    @ss.register("card-clouds")
    @dataclass(frozen=True)
    class Clouds(Modality):
        def preview(self, examples, format):
            return Image.new("L", examples.shape[:2])

    denoiser = ss.Denoiser(ss.networks.MLP((3, 5), classes=2, width=8, blocks=1))
    classes = {"label": ss.conditioners.Classes(["ring", "ball"])}
    model = ss.Model(denoiser, ss.Codec((3, 5)), conditioners=classes, modality=Clouds())
    with pytest.warns(ss.Notice, match=r"needs test_card\.py to open"):
        model.push_to_hub(REPO, **QUICK)
    assert Image.open(io.BytesIO(hub.repositories[REPO].files()["samples.png"])).size == (2, 3)
    assert ["2", "ball"] in cells(card(hub))

    ss.export(ss.load(REPO), tmp_path / "model.safetensors")
    exported = ss.load(tmp_path / "model.safetensors")
    assert exported.modality == Clouds()
    assert exported.sample(2, sampler=tune(exported)).shape == (2, 3, 5)
