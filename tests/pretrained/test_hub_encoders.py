"""Encoders on the Hub: their commits, the cache, tokens and the Hub's failures, through the real client."""

import json
import shutil
from pathlib import Path

import encoders
import huggingface_hub
import pytest
import tiny
import torch
from hub_server import READ_TOKEN, USER

import sigmaspace as ss
from sigmaspace.arrays.metrics import features
from sigmaspace.pretrained.reference import Reference
from sigmaspace.store import tensorfile
from sigmaspace.text.encoder import TextEncoder

pytestmark = [pytest.mark.usefixtures("blank_previews"), pytest.mark.filterwarnings("ignore:.* is private. Once")]
VAE, T5 = f"{USER}/vae", f"{USER}/t5"
SAVED = Path(__file__).parents[1] / "saved/version-2"
CAPTIONS = {"condition": {"text": ["dark", "bright"] * 4}, "quiet": True}
QUICK = {"net": tiny.MLP, "steps": 2, "batch": 4, "snapshots": 0, "holdout": 0, **CAPTIONS}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    """The client sleeps between its attempts."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)


@pytest.fixture
def commits(hub, vae, t5):
    return [hub.upload(VAE, vae), hub.upload(T5, t5)]


@pytest.fixture
def expected(commits, tmp_path):
    """The samples of a run on both."""
    return sample(train(tmp_path / "run"))


def train(out, **options):
    return ss.train(tiny.IMAGES[:8], out, **{"autoencoder": VAE, "text_encoder": T5, **QUICK, **options})


def sample(model):
    return model.sample(2, prompt="dark", steps=2, seed=0)


def pinned(model):
    return [model.codec.commit, model.conditioners["text"].commit]


def replace_both(hub, folder):
    hub.upload(VAE, encoders.save_autoencoder(folder / "other-vae", seed=1))
    hub.upload(T5, encoders.save_text_encoder(folder / "other-t5", seed=1))


def forget(folder):
    """As on another machine."""
    shutil.rmtree(folder / "home")


def test_a_model_opens_resumes_and_repeats_after_upstream_commits(hub, commits, expected, tmp_path):
    replace_both(hub, tmp_path)
    forget(tmp_path)
    assert torch.equal(sample(ss.load(tmp_path / "run")), expected)
    repeated = ss.train(tiny.IMAGES[:8], tmp_path / "again", config=tmp_path / "run/config.toml", **CAPTIONS)
    assert torch.equal(sample(repeated), expected)
    assert pinned(train(tmp_path / "run", steps=3)) == commits
    assert pinned(ss.train(tiny.IMAGES[:8], tmp_path / "b", init=tmp_path / "run", steps=1, **CAPTIONS)) == commits
    assert not set(pinned(train(tmp_path / "new"))) & set(commits)


def test_a_revision_is_taken_and_a_branch_may_then_move(hub, commits, tmp_path):
    hub.repositories[VAE].branches["stable/1"] = commits[0]
    replace_both(hub, tmp_path)
    names = {"autoencoder": f"{VAE}@stable/1", "text_encoder": f"{T5}@{commits[1]}"}
    assert pinned(train(tmp_path / "run", **names)) == commits
    hub.repositories[VAE].branches["stable/1"] = hub.repositories[VAE].head()
    assert pinned(train(tmp_path / "run", steps=3, **names)) == commits
    with pytest.raises(ss.InputError, match="it has other weights"):
        ss.load(tmp_path / "run", autoencoder=f"{VAE}@main")
    with pytest.raises(ss.InputError, match="no such branch, tag or commit"):
        train(tmp_path / "b", text_encoder=f"{T5}@absent")


def test_a_model_opens_after_its_encoders_history_is_squashed(hub, expected, t5, tmp_path):
    old = hub.repositories[T5].head()
    hub.upload(T5, t5)
    del hub.repositories[T5].commits[old]
    forget(tmp_path)
    assert torch.equal(sample(ss.load(tmp_path / "run")), expected)


def test_cached_encoders_need_no_connection(hub, commits, expected, tmp_path):
    hub.is_up = False
    hub.requests.clear()
    assert torch.equal(sample(ss.load(tmp_path / "run")), expected)
    train(tmp_path / "run", steps=3)
    assert not hub.requests
    assert torch.equal(sample(train(tmp_path / "new")), expected)


@pytest.fixture
def old_model(hub, tmp_path):
    """A model of format version 2 whose encoders are on the Hub, with their commits and its samples."""
    description, weights = tensorfile.read(SAVED / "latents-and-text.safetensors", "model")
    description["codec"]["options"]["name"] = VAE
    description["conditioners"]["text"]["options"]["name"] = T5
    tensorfile.write(tmp_path / "old.safetensors", "model", description, weights)
    local = ss.load(SAVED / "latents-and-text.safetensors", autoencoder=SAVED / "vae", text_encoder=SAVED / "t5")
    return tmp_path / "old.safetensors", [hub.upload(VAE, SAVED / "vae"), hub.upload(T5, SAVED / "t5")], sample(local)


def test_a_model_without_commits_finds_its_weights_in_the_history_and_then_in_the_cache(hub, old_model, tmp_path):
    path, commits, expected = old_model
    replace_both(hub, tmp_path)
    hub.repositories[T5].commit({"model.safetensors": None})
    assert torch.equal(sample(ss.load(path)), expected)
    weights = [request for request in hub.requests if request.startswith("GET") and "safetensors" in request]
    assert [request.split("/")[4] for request in weights] == commits[::-1]
    ss.load(path).push_to_hub("model", n=0)
    assert pinned(ss.load(f"{USER}/model")) == commits
    hub.is_up = False
    assert torch.equal(sample(ss.load(path)), expected)


def test_a_model_without_commits_is_refused_if_no_commit_has_its_weights(hub, old_model, tmp_path):
    path, commits, _ = old_model
    replace_both(hub, tmp_path)
    del hub.repositories[T5].commits[commits[1]]
    with pytest.raises(ss.InputError, match="it has other weights"):
        sample(ss.load(path))


def test_a_token_reaches_private_encoders(hub, expected, tmp_path, monkeypatch):
    hub.repositories[VAE].private = hub.repositories[T5].private = True
    monkeypatch.delenv("HF_TOKEN")
    for names in ({}, {"autoencoder": f"{VAE}@main", "text_encoder": f"{T5}@main"}):
        forget(tmp_path)
        with pytest.raises(ss.InputError, match=r"private or gated.*hf auth login"):
            sample(ss.load(tmp_path / "run", **names))
        model = ss.load(tmp_path / "run", token=READ_TOKEN, **names)
        assert torch.equal(sample(model), expected)
    model.save(tmp_path / "saved.safetensors")
    assert READ_TOKEN.encode() not in (tmp_path / "saved.safetensors").read_bytes()


FAILURES = [
    (429, "", r"too many requests \(429\)"),
    (429, "safetensors", r"too many requests \(429\)"),
    (503, "safetensors", r"unavailable \(503\)"),
    (500, "GET .*config.json", r"unavailable \(500\)"),
    (401, "safetensors", "hf auth login"),
    (403, "safetensors", r"denied \(403\)"),
    ("silence", "/api/", "timed out"),
    ("cut short", "GET .*safetensors", "The transfer failed"),
    ("wrong bytes", "GET .*safetensors", "arrived damaged"),
    ("wrong bytes", "/api/", "The transfer failed"),
]


@pytest.mark.parametrize(("fault", "requests", "message"), [*FAILURES, (503, "tokenizer.json", "unavailable")])
def test_a_failure_to_fetch_an_encoder_is_named_and_leaves_nothing_wrong(
    hub, commits, tmp_path, monkeypatch, fault, requests, message
):
    def fetched_commit():
        encoder = TextEncoder(Reference(T5))
        encoder.pin()
        return encoder.reference.commit

    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.1 if fault == "silence" else 60)
        hub.fail(fault, requests)
        with pytest.raises(ss.InputError, match=message):
            train(tmp_path / "run", autoencoder=None)
        hub.fail(503)  # now the cache has a part of it
        with pytest.raises(ss.InputError, match="unavailable"):
            fetched_commit()
    hub.fail(None)
    assert not (tmp_path / "run/run.json").exists()
    assert fetched_commit() == commits[1]


@pytest.mark.parametrize(("fault", "requests", "message"), [one for one in FAILURES if one[0] not in ("silence", 500)])
def test_a_failure_to_fetch_a_model_is_named(hub, fault, requests, message):
    network = ss.networks.MLP((2,), width=8, blocks=1)
    ss.Model(ss.Denoiser(network), ss.Codec((2,))).push_to_hub("model", n=0)
    hub.fail(fault, requests)
    with pytest.raises(ss.InputError, match=message):
        ss.load(f"{USER}/model")
    hub.fail(503)
    with pytest.raises(ss.InputError, match="unavailable"):
        ss.load(f"{USER}/model")


def test_a_damaged_file_in_the_cache_is_fetched_again(expected, tmp_path):
    (weights,) = tmp_path.glob("home/hub/*t5/snapshots/*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    assert torch.equal(sample(ss.load(tmp_path / "run")), expected)


def test_what_a_model_has_downloaded_is_never_replaced(expected, tmp_path):
    ss.load(tmp_path / "run").push_to_hub("model", n=0)
    model = ss.load(f"{USER}/model")
    downloads = list(tmp_path.glob("home/hub/*/snapshots/*/*.safetensors"))
    assert len(downloads) == 3
    for file in downloads:
        with pytest.raises(ss.InputError, match="never replaced"):
            ss.export(model, file, overwrite=True)


def test_offline_mode_is_named(commits, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise huggingface_hub.errors.OfflineModeIsEnabled

    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", refuse)
    with pytest.raises(ss.InputError, match="HF_HUB_OFFLINE is set"):
        train(tmp_path / "run")


@pytest.fixture
def dino(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    Dinov2Model(config).save_pretrained(tmp_path / "dino")
    return tmp_path / "dino"


def extract(name):
    return features.extractor(name, ss.Codec.pixels((1, 8, 8)), torch.device("cpu"))(torch.ones(2, 8, 8).byte())


def test_features_come_from_a_revision_and_then_from_the_cache(hub, dino):
    commit = hub.upload(f"{USER}/dino", dino)
    hub.repositories[f"{USER}/dino"].commit({"model.safetensors": None})
    assert torch.equal(extract(f"{USER}/dino@{commit}"), extract(dino))
    hub.is_up = False
    assert torch.equal(extract(f"{USER}/dino@{commit}"), extract(dino))


@pytest.mark.parametrize("job", ["features", "text"])
def test_pickled_weights_are_refused_and_no_conversion_is_asked_for(hub, dino, t5, tmp_path, monkeypatch, job):
    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **__: asked.append(1) or 1 / 0)
    hub.upload(T5, dino if job == "features" else t5)
    hub.repositories[T5].commit({"model.safetensors": None, "pytorch_model.bin": b"a pickle"})
    with pytest.raises(ss.InputError, match="Pickled weights are not opened"):
        extract(T5) if job == "features" else train(tmp_path / "run", autoencoder=None)
    assert not asked and "pytorch_model.bin" not in hub.downloaded


def test_a_config_cannot_choose_code_or_another_repository(hub, dino):
    expected, config = extract(dino), json.loads((dino / "config.json").read_text())
    (dino / "config.json").write_text(json.dumps(config | {"attn_implementation": f"{USER}/kernel"}))
    assert torch.equal(extract(dino), expected)
    (dino / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": f"{USER}/base"}))
    with pytest.raises(ss.InputError, match="has an adapter"):
        extract(dino)
    assert not hub.requests


def test_a_network_that_gives_no_features_is_refused(t5):
    with pytest.raises(ss.InputError, match="--features values"):
        extract(t5)
