"""How a model recognises its encoders, and finds their folders without holding their paths."""

import json
import shutil

import diffusers
import numpy as np
import pytest
import safetensors.torch
import tiny
import torch
import transformers

import sigmaspace as ss
from sigmaspace.store import tensorfile

pytestmark = pytest.mark.usefixtures("blank_previews")
IMAGES, PROMPTS = tiny.IMAGES[:8], np.array(["dark", "bright"] * 4)
CAPTIONS = {"condition": {"text": list(PROMPTS)}, "quiet": True}
QUICK = {"net": tiny.MLP, "steps": 2, "batch": 4, "snapshots": 0, "holdout": 0, **CAPTIONS}


@pytest.fixture
def folder(vae, t5, tmp_path, monkeypatch):
    """Where both encoders are. No other test's folders are remembered."""
    monkeypatch.setenv("SIGMASPACE_CACHE", str(tmp_path / "cache"))
    shutil.copytree(vae, tmp_path / "secret/vae")
    shutil.copytree(t5, tmp_path / "secret/t5")
    return tmp_path / "secret"


@pytest.fixture
def expected(folder, tmp_path):
    return sample(train(folder, tmp_path / "run"))


def train(folder, out, **options):
    return ss.train(IMAGES, out, autoencoder=folder / "vae", text_encoder=folder / "t5", **QUICK | options)


def sample(model):
    return model.sample(2, prompt="dark", steps=2, seed=0)


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def swap_two_words(folder):
    model = json.loads((folder / "t5/tokenizer.json").read_text())["model"]
    vocabulary = model["vocab"]
    vocabulary["dark"], vocabulary["bright"] = vocabulary["bright"], vocabulary["dark"]
    change(folder / "t5/tokenizer.json", model=model)


def nudge_a_weight(folder):
    tensors = {name: one.clone() for name, one in safetensors.torch.load_file(folder / "t5/model.safetensors").items()}
    tensors["shared.weight"][3, 0] += 1e-5
    safetensors.torch.save_file(tensors, folder / "t5/model.safetensors", {"format": "pt"})


CHANGES = {
    "vocabulary": (swap_two_words, "another tokenizer"),
    "case": (
        lambda folder: change(folder / "t5/tokenizer.json", normalizer={"type": "Lowercase"}),
        "another tokenizer",
    ),
    "cut": (lambda folder: change(folder / "t5/tokenizer_config.json", truncation_side="left"), "another tokenizer"),
    "norm": (lambda folder: change(folder / "t5/config.json", layer_norm_epsilon=0.1), "another config"),
    "reach": (lambda folder: change(folder / "t5/config.json", relative_attention_max_distance=16), "another config"),
    "activation": (lambda folder: change(folder / "vae/config.json", act_fn="relu"), "another config"),
    "groups": (lambda folder: change(folder / "vae/config.json", norm_num_groups=4), "another config"),
    "weight": (nudge_a_weight, "other weights"),
}


@pytest.fixture(scope="module")
def pristine(vae, t5, tmp_path_factory):
    """A run beside its two encoders, with a `spare` copy of all three."""
    root = tmp_path_factory.mktemp("pristine")
    shutil.copytree(vae, root / "used/vae")
    shutil.copytree(t5, root / "used/t5")
    sample(train(root / "used", root / "used/run"))
    shutil.copytree(root / "used", root / "spare")
    return root


@pytest.mark.parametrize(("alter", "message"), CHANGES.values(), ids=CHANGES)
def test_a_changed_encoder_is_refused_in_sampling_and_in_resuming(pristine, alter, message):
    folder = pristine / "used"
    shutil.rmtree(folder)
    shutil.copytree(pristine / "spare", folder)
    alter(folder)
    with pytest.raises(ss.InputError, match=f"it has {message}"):
        sample(ss.load(folder / "run"))
    with pytest.raises(ss.InputError, match=f"it has {message}"):
        train(folder, folder / "run", steps=3)


def test_encoders_that_were_saved_again_are_the_same(folder, expected, tmp_path):
    again = tmp_path / "again"
    diffusers.AutoencoderKL.from_pretrained(folder / "vae").save_pretrained(again / "vae", max_shard_size="20KB")
    transformers.T5EncoderModel.from_pretrained(folder / "t5").save_pretrained(again / "t5", max_shard_size="4KB")
    transformers.AutoTokenizer.from_pretrained(folder / "t5").save_pretrained(again / "t5")
    change(again / "t5/config.json", transformers_version="4.0.0", dropout_rate=0.3, a_later_option=None)
    change(again / "vae/config.json", scaling_factor=1.0)
    shutil.rmtree(folder)
    model = ss.load(tmp_path / "run", autoencoder=again / "vae", text_encoder=again / "t5")
    assert torch.equal(sample(model), expected)
    train(again, tmp_path / "run", steps=3)


def test_the_caches_do_not_serve_an_encoder_with_another_config(folder, tmp_path):
    first = train(folder, tmp_path / "a")
    for name in ("norm", "activation"):
        CHANGES[name][0](folder)
    second = train(folder, tmp_path / "b")
    assert second.codec.latent.mean != first.codec.latent.mean
    cached, fresh = (model.conditioners["text"].encode(PROMPTS) for model in (second, ss.load(tmp_path / "b")))
    torch.testing.assert_close(cached, fresh)


def test_a_guide_with_another_tokenizer_is_refused(folder, tmp_path):
    guide = train(folder, tmp_path / "a")
    swap_two_words(folder)
    with pytest.raises(ss.InputError, match="guide"):
        train(folder, tmp_path / "b").sample(1, prompt="dark", steps=2, guide=guide, guidance=2)


def test_a_model_file_has_no_path_and_still_opens_on_this_machine(folder, expected, tmp_path):
    ss.export(ss.load(tmp_path / "run"), shared := tmp_path / "shared.safetensors")
    for path in (shared, tmp_path / "run/model.safetensors"):
        assert b"secret" not in path.read_bytes()
    assert "secret" not in repr(ss.load(shared))
    assert torch.equal(sample(ss.load(shared)), expected)

    shutil.rmtree(tmp_path / "cache")
    assert torch.equal(sample(ss.load(tmp_path / "run")), expected)
    with pytest.raises(ss.InputError, match=r"\./t5 is not a folder here.*--text-encoder"):
        sample(ss.load(shared))
    assert torch.equal(sample(ss.load(shutil.copy(shared, folder))), expected)


def test_a_model_file_takes_the_remembered_folder_that_is_unchanged(folder, expected, tmp_path):
    ss.load(tmp_path / "run").save(shared := tmp_path / "shared.safetensors")
    ss.load(shared, text_encoder=shutil.copytree(folder, tmp_path / "copy") / "t5")
    swap_two_words(tmp_path / "copy")
    assert torch.equal(sample(ss.load(shared)), expected)


def test_a_run_that_started_from_a_model_remembers_its_encoders(folder, expected, tmp_path):
    ss.train(IMAGES, tmp_path / "b", init=tmp_path / "run", steps=1, batch=4, **CAPTIONS)
    shutil.rmtree(tmp_path / "cache")
    resumed = ss.train(IMAGES, tmp_path / "b", steps=2, **CAPTIONS)
    assert [part.name for part in resumed.pretrained] == [str(folder / "vae"), str(folder / "t5")]


def test_a_copy_of_a_model_that_has_paths_has_none(folder, expected, tmp_path):
    description, weights = tensorfile.read(tmp_path / "run/model.safetensors", "model")
    for part, name in ((description["codec"], "vae"), (description["conditioners"]["text"], "t5")):
        del part["options"]["commit"], part["options"]["fingerprint"]
        part["options"]["name"] = str(folder / name)
    tensorfile.write(tmp_path / "old.safetensors", "model", description, weights)
    ss.load(tmp_path / "old.safetensors").save(tmp_path / "new.safetensors")
    assert b"secret" not in (tmp_path / "new.safetensors").read_bytes()
    assert torch.equal(sample(ss.load(tmp_path / "new.safetensors")), expected)
