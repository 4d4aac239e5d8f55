"""Pushing to a Hub and opening from it, through the real client."""

import io
import json
import shutil
import warnings
from dataclasses import replace
from html import unescape
from pathlib import Path

import encoders
import numpy as np
import pytest
import tiny
import torch
from hub_server import READ_TOKEN, USER, WRITE_TOKEN, Repository, running_hub
from huggingface_hub import ModelCard
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.pictures import contact_sheet
from sigmaspace.errors import printable
from sigmaspace.hub import markdown

pytestmark = pytest.mark.filterwarnings("ignore:.* is private. Once", "ignore:Use 'content=:DeprecationWarning")
REPO, SAMPLER = f"{USER}/model", "model.samplers/evals-2.safetensors"
SAVED = Path(__file__).parents[1] / "saved/version-2"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
NAMES = ["<img src=x> | **b**", "```\n---\n[a](http://b.c) $x$ 'q' \\"]
QUICK = {"n": 2, "evals": 2}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path / "home") as hub:
        yield hub


def tune(model, evals=2, **options):
    return ss.tune(model, evals, teachers=4, trials=1, quiet=True, **tiny.FLOAT32, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A run on a file, with a tuned sampler."""
    folder = tmp_path_factory.mktemp("private-folder")
    np.save(folder / "patients.npy", tiny.IMAGES)
    options = {"labels": tiny.LABELS, "net": tiny.MLP, "steps": 8, "batch": 8, "lr": 0.01, "snapshots": 2}
    tune(ss.train(folder / "patients.npy", folder / "run", quiet=True, **options, **tiny.FLOAT32))
    return folder / "run"


@pytest.fixture
def model(source):
    return ss.load(source)


def card(hub, name="README.md"):
    return hub.repositories[REPO].files()[name].decode()


def cells(text):
    """The rows of all the tables, as a browser shows them. A cell with any markup fails."""
    rows, tokens = [], MARKDOWN.parse(text)
    for before, token in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        rows += [[]] * (token.type == "tr_open")
        if before.type in ("th_open", "td_open"):
            assert {child.type for child in token.children} <= {"text"}
            rows[-1] = [*rows[-1], "".join(child.content for child in token.children)]
    return rows


def test_a_pushed_model_samples_as_the_original_does_with_its_tuned_sampler(hub, model):
    assert model.push_to_hub("model", **QUICK) == f"{hub.url}/{REPO}"
    repository = hub.repositories[REPO]
    assert len(repository.commits) == 2
    names = {".gitattributes", "README.md", "samples.png", "model.safetensors", SAMPLER, "sigmaspace.json"}
    assert repository.files().keys() == names
    opened = ss.load(REPO)
    assert hub.downloaded == {"model.safetensors", SAMPLER, "sigmaspace.json"}
    assert torch.equal(opened.sample(3, evals=2), model.sample(3, evals=2))
    assert not torch.equal(opened.sample(3, evals=2), model.sample(3, evals=2, tuned=False))
    hub.is_up = False
    assert torch.equal(ss.load(REPO).sample(3, evals=2), model.sample(3, evals=2))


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


def test_the_commands_push_and_open(hub, source, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("labels.npy", tiny.LABELS)
    flags = ["--features", "values", "--evals", 2, "--json", "--quiet"]
    Path("scores.json").write_text(run("evaluate", source, source.parent / "patients.npy", *flags))
    assert f"Pushed to {hub.url}/{REPO}" in run("push", source, REPO, "-n", 0, "--evaluation", "scores.json")
    score = json.loads(Path("scores.json").read_text())["scores"]["precision"]
    assert ["precision", f"{score:.4g}"] in [row[:2] for row in cells(card(hub))]
    assert "model.samplers" in run("sample", f"{REPO}@main", "--evals", 2, "--out", "a.npy")
    run(
        "train",
        source.parent / "patients.npy",
        "--init",
        REPO,
        "--labels",
        "labels.npy",
        "--steps",
        1,
        "--out",
        "b",
    )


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
    model.classes = NAMES[::-1]
    model.push_to_hub(REPO, **QUICK)
    (code,) = (token.content for token in MARKDOWN.parse(card(hub)) if token.type == "fence")
    exec(code, names := {})
    assert torch.equal(names["samples"], model.sample(4, label=NAMES[1]))
    assert ["1", *(" ".join(name.split()) for name in NAMES[::-1])] in cells(card(hub))


@given(st.text(st.sampled_from("\\`*_[]()<>|&~$#!:/;-=.awx1 \n\t\x1b\u202e"), max_size=30))
@example("www.a.org http://a.org &amp; _a_ a_b :smile:")
def test_any_text_comes_back_from_a_cell(text):
    assert cells(markdown.table(["a"], [[text]]))[1] == [" ".join(printable(text).split())]
    assert unescape(markdown.escape(text)) == " ".join(printable(text).split())
    assert not any(link in markdown.escape(text) for link in ("://", "www.", "$"))


def test_only_overwrite_replaces_a_model_and_only_what_was_pushed(hub, model):
    model.push_to_hub(REPO, **QUICK)
    repository = hub.repositories[REPO]
    repository.commit({"notes.txt": b"mine", "README.md": (edited := card(hub).encode() + b"My own words.")})
    before = repository.head()
    with pytest.raises(ss.InputError, match=r"already holds a model.*--overwrite"):
        model.push_to_hub(REPO, n=0)
    assert repository.head() == before

    ss.load(REPO)
    next(model.parameters()).data += 1
    with (
        pytest.warns(ss.Notice, match="tuned for other weights"),
        pytest.warns(ss.Notice, match="your own, so it is kept"),
    ):
        model.push_to_hub(REPO, n=0, overwrite=True)
    files = repository.files()
    assert (files["notes.txt"], files["README.md"]) == (b"mine", edited)
    assert not {SAMPLER, "samples.png"} & files.keys()
    assert "## Training" not in card(hub, "MODEL_CARD.md")  # these are no longer the run's weights
    with warnings.catch_warnings(action="error", category=ss.Notice):
        assert torch.equal(ss.load(REPO).sample(**QUICK), model.sample(tuned=False, **QUICK))


def test_another_librarys_model_is_neither_replaced_nor_downloaded(hub, model):
    hub.repositories[REPO] = Repository()
    before = hub.repositories[REPO].commit({"config.json": b"{}", "model.safetensors": b"a transformer"})
    with pytest.raises(ss.InputError, match=r"model\.safetensors, which sigmaspace did not push"):
        model.push_to_hub(REPO, n=0, overwrite=True)
    with pytest.raises(ss.InputError, match="holds no sigmaspace model"):
        ss.load(REPO)
    assert (hub.repositories[REPO].head(), hub.downloaded) == (before, {"config.json"})


def test_a_commit_that_lands_during_the_upload_is_not_lost(hub, model):
    hub.repositories[REPO] = repository = Repository()
    hub.while_uploading = lambda: repository.commit({"README.md": b"mine"})
    with pytest.raises(ss.InputError, match="Another commit came first"):
        model.push_to_hub(REPO, n=0)
    assert repository.files().keys() == {".gitattributes", "README.md"}


def test_each_revision_opens_with_its_own_weights_and_samplers(hub, model, source, tmp_path):
    model.push_to_hub(REPO, n=0)
    first = hub.repositories[REPO].head()
    shutil.copytree(source, tmp_path / "run")
    tune(other := ss.load(tmp_path / "run", ema=0.2))
    with pytest.warns(ss.Notice, match="other weights"):
        assert other.push_to_hub(REPO, n=0, revision="long/ema").endswith("/tree/long/ema")
    opened = [ss.load(f"{REPO}@long/ema"), ss.load(REPO, revision=first)]
    with warnings.catch_warnings(action="error", category=ss.Notice):
        for one, expected in zip(opened, (other, model), strict=True):
            assert torch.equal(one.sample(**QUICK), expected.sample(**QUICK))
    assert hub.repositories[REPO].head() == first
    with pytest.raises(ss.InputError, match="no such branch, tag or commit"):
        ss.load(f"{REPO}@absent")


def test_a_sampler_that_is_tuned_here_is_kept_and_preferred(hub, model):
    model.push_to_hub(REPO, n=0)
    mine = tune(ss.load(REPO), seed=5)
    samples = ss.load(REPO).sample(**QUICK)
    assert torch.equal(samples, model.sample(2, sampler=mine))
    assert not torch.equal(samples, model.sample(**QUICK))


def test_a_new_repository_is_private_and_a_push_never_changes_who_sees_one(hub, model, monkeypatch):
    model.push_to_hub(REPO, n=0)
    model.push_to_hub(f"{USER}/open", n=0, private=False)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ss.InputError, match=r"private or gated.*hf auth login"):
        ss.load(REPO)
    assert ss.load(REPO, token=READ_TOKEN).classes == ss.load(f"{USER}/open").classes == model.classes
    with pytest.raises(ss.InputError, match="exists, and is public"):
        model.push_to_hub(f"{USER}/open", private=True, overwrite=True, token=WRITE_TOKEN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": None}, "not logged in. Run `hf auth login`"),
        ({"token": "hf_old"}, "token is not valid"),
        ({"token": READ_TOKEN}, "write access"),
        ({"repo_id": "another/model"}, "write access"),
        ({"repo_id": "a/b/c"}, "must be in the form"),
        ({"n": 65}, "from 0 to 64"),
        ({"label": "cat", "n": 1}, "no class 'cat'"),
        ({"evaluation": "absent.json"}, "--evaluation must be"),
        ({"evaluation": {"frechet": 1}}, "--evaluation must be"),
    ],
    ids=str,
)
def test_what_cannot_be_pushed_is_refused_and_makes_no_repository(hub, model, monkeypatch, options, message):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ss.InputError, match=message):
        model.push_to_hub(**{"repo_id": REPO, "token": WRITE_TOKEN, "n": 0, **options})
    assert not hub.repositories


def test_a_licence_that_the_hub_refuses_can_be_corrected(hub, model):
    with pytest.raises(ss.InputError, match="license must be one of"):
        model.push_to_hub(REPO, n=0, license="mine: all\n---\n")
    assert "POST /api/repos/create" not in hub.requests
    model.push_to_hub(REPO, n=0, license="mit")
    assert ModelCard(card(hub)).data.license == "mit"


@pytest.mark.parametrize("revision", ["main", "other"])
@pytest.mark.parametrize(("fault", "requests"), [(400, "/commit/"), (403, "/batch"), (429, "/preupload/")])
def test_a_push_that_fails_leaves_no_repository_and_no_branch(hub, model, monkeypatch, revision, fault, requests):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.fail(fault, requests)
    with pytest.raises(ss.InputError, match=str(fault)):
        model.push_to_hub(REPO, n=0, revision=revision)
    assert not hub.repositories
    hub.repositories[REPO] = Repository()
    with pytest.raises(ss.InputError, match=str(fault)):
        model.push_to_hub(REPO, n=0, revision=revision)
    assert list(hub.repositories[REPO].branches) == ["main"]


@pytest.mark.parametrize("revision", ["main", "other"])
def test_a_new_repository_stays_once_a_commit_is_in_it(hub, model, revision):
    hub.fail("lost answer", "/commit/")
    with pytest.raises(ss.InputError, match="The transfer failed"):
        model.push_to_hub(REPO, n=0, revision=revision)
    assert "model.safetensors" in hub.repositories[REPO].files(revision)


def test_a_new_repository_that_cannot_be_removed_is_named(hub, model):
    hub.fail(403, "/commit/|DELETE")
    with pytest.warns(ss.Notice, match="could not be removed"), pytest.raises(ss.InputError, match="was not pushed"):
        model.push_to_hub(REPO, n=0)


def test_no_connection_is_named(hub, source, refused):
    hub.is_up = False
    assert "the connection" in refused("push", source, REPO)
    assert "the connection" in refused("sample", REPO, "--out", source / "a.npy")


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


def test_encoders_in_folders_must_be_named_on_the_hub_and_the_card_has_only_the_given_prompts(hub, tmp_path):
    folders = {
        "autoencoder": encoders.save_autoencoder(tmp_path / "private-folder/vae"),
        "text_encoder": encoders.save_text_encoder(tmp_path / "private-folder/t5"),
    }
    for name, folder in (folders | {"other": encoders.save_autoencoder(tmp_path / "other", seed=1)}).items():
        hub.repositories[f"{USER}/{name}"] = Repository()
        hub.repositories[f"{USER}/{name}"].commit({file.name: file.read_bytes() for file in folder.iterdir()})
    options = {"condition": {"text": ["patients"] * 8}, "net": tiny.UNET, "steps": 2, "batch": 4, "quiet": True}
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
