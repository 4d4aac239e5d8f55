"""Pushing to a Hub and opening from it, through the real client."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from hub.cards import QUICK, REPO, SAMPLER, card, cells, tune
from hub_server import READ_TOKEN, USER, WRITE_TOKEN, Repository
from huggingface_hub import ModelCard

import sigmaspace as ss

pytestmark = pytest.mark.filterwarnings("ignore:.* is private. Once", "ignore:Use 'content=:DeprecationWarning")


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
    with pytest.warns(ss.Notice, match="is private. Once you have read its card"):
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
