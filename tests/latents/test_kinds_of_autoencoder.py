"""Each kind of autoencoder is used rightly, or refused before the data goes through it."""

import diffusers
import numpy as np
import pytest
import tiny
import torch

import sigmaspace as ss
from sigmaspace.text.encoder import CachedEmbeddings

pytestmark = pytest.mark.usefixtures("blank_previews")
PICTURES = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
QUICK = {"net": tiny.MLP, "steps": 1, "batch": 4, "snapshots": 0, "holdout": 0, "quiet": True}
DOWN, UP = {"down_block_types": ["DownEncoderBlock2D"] * 3}, {"up_block_types": ["UpDecoderBlock2D"] * 3}
SMALL = {"block_out_channels": [8] * 3, "norm_num_groups": 2, **DOWN, **UP}
RAE = {"encoder_hidden_size": 64, "encoder_num_hidden_layers": 1, "decoder_num_hidden_layers": 1}
RAE |= {"decoder_hidden_size": 16, "decoder_num_attention_heads": 2, "decoder_intermediate_size": 16}
RAE |= {"encoder_patch_size": 4, "encoder_input_size": 16}


def save(folder, kind, options):
    if not hasattr(diffusers, kind):
        pytest.skip(f"This diffusers has no {kind}.")
    torch.manual_seed(0)
    network = getattr(diffusers, kind)(**options).eval()
    network.save_pretrained(folder)
    return network


@pytest.mark.parametrize(
    ("kind", "options", "decoding"),
    [
        ("AutoencoderKLTemporalDecoder", {"block_out_channels": [32] * 3, **DOWN}, {"num_frames": 1}),
        ("AutoencoderKLFlux2", {"latent_channels": 4, **SMALL}, {}),
        ("VQModel", SMALL, {}),
    ],
)
def test_an_autoencoder_gives_what_it_gives_each_picture_alone(tmp_path, kind, options, decoding):
    network = save(tmp_path / "vae", kind, options)
    ss.train(PICTURES, tmp_path / "run", autoencoder=tmp_path / "vae", **QUICK)
    model = ss.load(tmp_path / "run")
    for picture, found in zip(PICTURES, model.codec.to_data(model.codec.encode(PICTURES)), strict=True):
        encoded = network.encode(torch.tensor(picture).movedim(-1, 0)[None] / 127.5 - 1)[0]
        decoded = network.decode(encoded if kind == "VQModel" else encoded.mode(), **decoding).sample
        torch.testing.assert_close(found, (decoded[0].movedim(0, -1) + 1) * 127.5, atol=0.05, rtol=0)
    assert model.sample(3, steps=2).shape == (3, 16, 16, 3)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("AutoencoderRAE", RAE | {"patch_size": 16}, "give its size back"),
        ("AutoencoderRAE", RAE | {"patch_size": 4}, "give its size back"),  # whose one size is that of the data
        ("AutoencoderKL", SMALL | {"out_channels": 1}, "give its size back"),
        ("AutoencoderKLWan", {"base_dim": 4, "z_dim": 4, "num_res_blocks": 1}, "may be for video"),
    ],
)
def test_an_autoencoder_that_cannot_serve_is_refused_before_any_encoding(
    t5, tmp_path, monkeypatch, kind, options, message
):
    save(tmp_path / "vae", kind, options)
    monkeypatch.setattr("sigmaspace.latents.training.cached_latents", lambda *_: pytest.fail("Pictures were encoded."))
    monkeypatch.setattr(CachedEmbeddings, "cached", lambda *_: pytest.fail("Captions were embedded."))
    text = {"text_encoder": t5, "condition": {"text": ["dark"] * 8}}
    with pytest.raises(ss.InputError, match=f"{kind}.*{message}"):
        ss.train(PICTURES, tmp_path / "run", autoencoder=tmp_path / "vae", **text, **QUICK)
