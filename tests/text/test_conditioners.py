import shutil
from functools import partial
from pathlib import Path

import encoders
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import sigmaspace as ss
from sigmaspace.api.sampling import plan_samples
from sigmaspace.text.encoder import TextEncoder

pytestmark = pytest.mark.usefixtures("blank_previews")
#: A model with neither encoder.
PLAIN = Path(__file__).parents[1] / "saved/version-3/pictures.safetensors"
QUICK = {"steps": 2, "batch": 8, "net": "mlp:width=16,blocks=1", "quiet": True, "snapshots": 0, "holdout": 0}
#: The text matters only where noise hides the brightness, which the default density seldom reaches in so few steps.
HIGH_NOISE = "log-normal:mean=0.7,std=1.3"
CAPTIONS = ["dark"] * 32 + ["bright"] * 32


def save_captioned(folder, pictures, captions):
    folder.mkdir(parents=True)
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        Image.fromarray(picture).save(folder / f"{index:02}.png")
        if caption:
            (folder / f"{index:02}.txt").write_text(caption)
    return folder


@pytest.fixture(scope="module")
def photos(pictures, tmp_path_factory):
    return save_captioned(tmp_path_factory.mktemp("captioned") / "photos", pictures, CAPTIONS)


@pytest.fixture(scope="module")
def folder(photos, t5, tmp_path_factory):
    """A run that has learnt that "dark" is 60 and "bright" is 190."""
    options = QUICK | {"steps": 200, "batch": 32, "lr": 0.01, "density": HIGH_NOISE, "label_dropout": 0.3}
    ss.train(photos, folder := tmp_path_factory.mktemp("text"), text_encoder=t5, **options)
    return folder


def levels(samples):
    return np.asarray(samples, float).mean((1, 2))


def test_embeddings_are_the_encoders_own(folder, t5):
    network, tokenizer = transformers.T5EncoderModel.from_pretrained(t5), transformers.AutoTokenizer.from_pretrained(t5)
    tokens = ss.load(folder).conditioners["text"].encode(np.array([" a  red\r\ncat", "blue", ""]))
    for found, text in zip(tokens, ["a red cat", "blue"], strict=False):
        expected = network(tokenizer(text, return_tensors="pt")["input_ids"])[0][0].detach()
        torch.testing.assert_close(found[: len(expected)], torch.cat([expected, torch.ones(len(expected), 1)], dim=1))
        assert not found[len(expected) : -1].any() and found[-1, -1] == 0  # the last row holds the bag of words
    assert not tokens[2].any()


def test_each_caption_is_embedded_once(pictures, t5, tmp_path, monkeypatch):
    seen, embed, captions = [], TextEncoder.embed, [f"{'ab'[i % 2]} {'red ' * (i % 7)}cached" for i in range(64)]
    monkeypatch.setattr(TextEncoder, "embed", lambda self, texts, n: seen.extend(texts) or embed(self, texts, n))
    monkeypatch.setattr("sigmaspace.text.encoder.CAPTIONS_AT_A_TIME", 4)
    model = ss.train(pictures, tmp_path / "a", text_encoder=t5, condition={"text": captions}, **QUICK)
    assert sorted(text for text in seen if "cached" in text) == sorted(set(captions))
    seen.clear()
    ss.train(pictures, tmp_path / "a", condition={"text": captions}, steps=3, quiet=True)
    assert not seen
    cached, fresh = (one.conditioners["text"].encode(np.array(captions)) for one in (model, ss.load(tmp_path / "a")))
    torch.testing.assert_close(cached, fresh)


def test_samples_follow_their_prompts_in_turn(folder, tmp_path, run):
    run("sample", folder, "--prompt", "bright", "--prompt", "dark", "-n", 6, "--out", tmp_path / "a.npy")
    np.testing.assert_allclose(levels(np.load(tmp_path / "a.npy")), [190, 60] * 3, atol=20)
    for name, content in {
        "prompts.txt": "\ufeffbright\r\n\r\n dark \r\n",
        "prompts.csv": "id;Prompt\n1;bright\n2;dark",
    }.items():
        (tmp_path / name).write_bytes(content.encode())
        run("sample", folder, "--prompts", tmp_path / name, "-n", 6, "--out", tmp_path / "b.npy", "--overwrite")
        assert np.array_equal(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"))


def test_one_prompt_is_for_any_count_and_none_is_unconditional(folder):
    model = ss.load(folder)
    assert len(model.sample(prompt="dark", steps=1)) == 16 and len(model.sample(prompt=["dark"] * 3, steps=1)) == 3
    assert 0.3 < (levels(model.sample(200)) > 125).mean() < 0.7


def test_a_prompt_that_names_a_file_is_text(folder, photos):
    model, path = ss.load(folder), str(photos / "63.txt")
    with pytest.warns(ss.Notice, match="reads 16 tokens"):
        samples = model.sample(2, prompt=path, steps=2)
    assert torch.equal(samples, model.sample(2, condition=[path], steps=2))
    assert not torch.equal(samples, model.sample(2, prompt="bright", steps=2))


def test_a_negative_prompt_takes_the_place_of_no_text(folder):
    model, noise = ss.load(folder), torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    x, tokens = model.prior.from_noise(noise, 15.0, torch.randn_like), model.conditioners["text"].encode
    dark, bright = (model.denoiser(x, 15.0, tokens=tokens(np.array([text] * 2))) for text in ("dark", "bright"))
    job = {"noise": noise, "steps": 1, "sigma_max": 15.0, "clamp": False, "prompt": "dark", "guidance": 1.25}
    samples = model.sample(negative_prompt="bright", **job)
    assert (samples.int() - model.codec.decode(bright + 1.25 * (dark - bright))).abs().max() <= 1
    assert (samples.int() - model.sample(**job)).abs().max() > 3


def test_a_stopped_job_is_not_mistaken_for_one_with_other_prompts(folder):
    jobs = [{"prompt": "dark"}, {"prompt": "red"}, {"prompt": "red", "negative_prompt": "blue"}]
    model = ss.load(folder)
    planned = [plan_samples(model, 1, {"guidance": 2, **job})[0] for job in jobs]
    assert len({sampled.job._identity(()) for sampled in planned} - {None}) == 3


def test_an_edit_follows_its_prompt_or_else_the_images_caption(folder, photos):
    model = ss.load(folder)
    np.testing.assert_allclose(levels(model.sdedit(photos / "00.png", 1.0, n=3, prompt="bright")), 190, atol=20)
    np.testing.assert_allclose(levels(model.sdedit(photos / "63.png", 1.0, n=8)), 190, atol=20)


def test_evaluating_tuning_distilling_and_reporting_use_captions(folder, photos, pictures, tmp_path):
    model = ss.load(folder)
    dark = save_captioned(tmp_path / "dark", pictures[:16], CAPTIONS[:16])
    assert (levels(ss.evaluate(model, dark, features="values", quiet=True).samples) < 90).mean() > 0.85
    tuned = ss.tune(model, 3, tmp_path / "tuned", prompt=["dark", "bright"], teachers=16, trials=1, quiet=True)
    few, converged = (model.sample(3, prompt="dark", **job) for job in ({"sampler": tuned}, {"solver": "heun"}))
    np.testing.assert_allclose(levels(few), levels(converged), atol=20)
    student = ss.distill(folder, photos, tmp_path / "student", steps=2, batch=8, quiet=True)
    assert levels(student.sample(prompt="bright")).mean() > levels(student.sample(prompt="dark")).mean() + 50
    assert (
        "Nothing is measured"
        not in ss.report(folder, tmp_path / "a.html", features="values", n=8, quiet=True).read_text()
    )
    with pytest.raises(ss.InputError, match="Give the DATA, with its captions"):
        ss.distill(folder, out=tmp_path / "other", steps=2)


def test_uncaptioned_images_are_named_and_folders_are_no_classes(pictures, t5, tmp_path, run):
    save_captioned(tmp_path / "photos/a", pictures[:3], ["dark", "", "dark"])
    save_captioned(tmp_path / "photos/b", pictures[-2:], ["", "red " * 40])
    printed = run(
        "train", tmp_path / "photos", "--text-encoder", t5, "--steps", 1, "--net", "mlp", "--out", tmp_path / "run"
    )
    assert "no caption, and count as unconditional: a/01.png, b/00.png" in printed
    assert "1 captions were cut to their first 32 tokens" in printed
    assert not ss.load(tmp_path / "run").classes


def test_a_run_refuses_changed_captions_and_its_config_repeats_it(photos, t5, tmp_path):
    shutil.copytree(photos, data := tmp_path / "photos")
    first = ss.train(data, tmp_path / "a", text_encoder=t5, **QUICK)
    second = ss.train(out=tmp_path / "b", config=tmp_path / "a/config.toml", quiet=True)
    assert torch.equal(*(one.sample(2, prompt="dark", steps=2) for one in (first, second)))
    (data / "00.txt").write_text("red")
    with pytest.raises(ss.InputError, match="other conditions"):
        ss.train(data, tmp_path / "a", steps=3)


def test_another_encoder_in_its_place_is_refused(pictures, t5, tmp_path):
    shutil.copytree(t5, tmp_path / "t5")
    ss.train(pictures, tmp_path / "run", text_encoder=tmp_path / "t5", condition={"text": CAPTIONS}, **QUICK)
    encoders.save_text_encoder(tmp_path / "t5", seed=1)
    with pytest.raises(ss.InputError, match="is not the one that this model was trained with"):
        ss.load(tmp_path / "run").sample(1, prompt="dark")


def test_a_pipelines_clip_encoder_is_found_beside_its_tokenizer(pictures, t5, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=64, bos_token_id=0, eos_token_id=1, **sizes)
    (network := transformers.CLIPTextModel(config).eval()).save_pretrained(tmp_path / "pipeline/text_encoder")
    (tokenizer := transformers.AutoTokenizer.from_pretrained(t5)).save_pretrained(tmp_path / "pipeline/tokenizer")
    (tmp_path / "pipeline/model_index.json").write_text("{}")
    model = ss.train(pictures, tmp_path / "run", text_encoder=tmp_path / "pipeline", condition=CAPTIONS, **QUICK)
    expected = network(tokenizer("a red", return_tensors="pt")["input_ids"])[0].detach()
    torch.testing.assert_close(model.conditioners["text"].encode(np.array(["a red"]))[:, :3, :-1], expected)


def test_a_users_own_embeddings_are_tokens_and_not_pictures(pictures, tmp_path, run, refused):
    embeddings = np.zeros((64, 8, 8), np.float16)
    embeddings[:32, 0, 0] = embeddings[32:, :2, 1] = 1
    for name, array in {
        "data": pictures,
        "tokens": embeddings,
        "some": embeddings[[40, 0], :2],
        "bad": embeddings[..., :3],
    }.items():
        np.save(tmp_path / f"{name}.npy", array)
    flags = ["--steps", 150, "--batch", 32, "--lr", 0.01, "--net", QUICK["net"], "--density", HIGH_NOISE]
    run(
        "train", tmp_path / "data.npy", "--token-embeddings", tmp_path / "tokens.npy", *flags, "--out", tmp_path / "run"
    )
    sample = ["sample", tmp_path / "run", "--out", tmp_path / "s.npy"]
    assert "Pass --token-embeddings" in refused(*sample)
    assert "[N, 8, 8], or fewer tokens" in refused(*sample, "--token-embeddings", tmp_path / "bad.npy")
    assert "Give --token-embeddings instead" in refused(*sample, "--prompt", "dark")
    run(*sample, "--token-embeddings", tmp_path / "some.npy")
    np.testing.assert_allclose(levels(np.load(tmp_path / "s.npy")), [190, 60], atol=20)
    again = ss.train(out=tmp_path / "again", config=tmp_path / "run/config.toml", steps=1, quiet=True)
    assert again.conditioners == ss.load(tmp_path / "run").conditioners


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guidance": 3}, "Guidance needs a prompt"),
        ({"prompt": "a", "negative_prompt": "b"}, "Give --guidance"),
        ({"prompt": "a", "prompts": "b.txt"}, "not both"),
        ({"prompts": "nowhere.txt"}, "does not exist"),
        ({"prompt": []}, "is empty"),
        ({"prompt": [1]}, "must be one text"),
        ({"token_embeddings": np.ones((1, 2, 16))}, "Give --prompt instead"),
    ],
)
def test_mistakes_in_prompting_are_refused(folder, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.load(folder).sample(1, **options)


def test_prompts_and_captions_must_have_what_they_need(pictures, t5, tmp_path):
    with pytest.raises(ss.InputError, match="trained without --text-encoder"):
        ss.load(PLAIN).sample(1, prompt="dark")
    with pytest.raises(ss.InputError, match=r"Put a NAME\.txt or NAME\.caption beside each image"):
        ss.train(save_captioned(tmp_path / "bare", pictures[:2], ["", ""]), tmp_path / "run", text_encoder=t5, **QUICK)
    shutil.copytree(t5, tmp_path / "t5", ignore=shutil.ignore_patterns("tokenizer*", "special*"))
    with pytest.raises(ss.InputError, match="tokenizer"):
        ss.train(pictures, tmp_path / "run", text_encoder=tmp_path / "t5", condition=CAPTIONS, **QUICK)


def test_an_interpolation_between_two_captions_reaches_both_ends(folder, photos):
    frames = ss.load(folder).interpolate(photos / "00.png", photos / "63.png", n=2)
    np.testing.assert_allclose(levels(frames), [60, 190], atol=10)


def test_whole_images_keep_their_captions(folder, photos):
    model, measured = ss.load(folder), {"noise_std": 200, "n": 2, "evals": 4}
    for job in (partial(model.sdedit, strength=1.0, n=2, keep_size=True), partial(model.restore, **measured)):
        own, named, none = (job(photos / "63.png", prompt=prompt) for prompt in (None, "bright", ""))
        own, named, none = (getattr(one, "samples", one) for one in (own, named, none))
        assert torch.equal(own, named) and not torch.equal(own, none)


def test_scoring_without_captions_says_so(folder, pictures):
    result = ss.evaluate(ss.load(folder), pictures, features="values", steps=1, quiet=True)
    assert "has no captions" in result.notes[0]


def test_token_embeddings_serve_every_job_on_examples(pictures, t5, tmp_path):
    own = {"token_embeddings": np.random.default_rng(0).normal(size=(64, 2, 3))}
    model = ss.train(pictures, tmp_path / "a", **own, **QUICK)
    flagged, named = (
        ss.evaluate(model, pictures, features="values", steps=1, quiet=True, **given).samples
        for given in (own, {"condition": {"tokens": own["token_embeddings"]}})
    )
    assert np.array_equal(flagged, named)
    assert len(model.restore(pictures, noise_std=9, n=1, evals=2, **own).samples) == 64
    assert not ss.distill(model, pictures, tmp_path / "b", steps=1, batch=4, quiet=True, **own).can("denoising")
    ss.train(pictures, tmp_path / "c", init=tmp_path / "a", steps=1, batch=4, quiet=True, **own)
    assert ss.train(pictures, tmp_path / "c", steps=2, quiet=True, **own).conditioners == model.conditioners
    with pytest.raises(ss.InputError, match="not both"):
        ss.train(pictures, tmp_path / "d", text_encoder=t5, **own, **QUICK)
