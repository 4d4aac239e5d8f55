"""Each kind of text encoder is read rightly."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import sigmaspace as ss
from sigmaspace.pretrained.reference import Reference
from sigmaspace.text.conditioners import Text
from sigmaspace.text.encoder import TextEncoder

SIZES = {"vocab_size": 64, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def encoder_of(config, t5, folder):
    """One with random weights, and T5's tokenizer, which claims 32 tokens."""
    shutil.copytree(t5, folder)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return TextEncoder(Reference(str(folder)))


@pytest.mark.parametrize(
    "config",
    [
        transformers.BertConfig(**SIZES),
        transformers.CLIPTextConfig(**SIZES),
        transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=64),
        transformers.AlbertConfig(embedding_size=4, **SIZES),
        transformers.AlbertConfig(embedding_size=12, **SIZES),
    ],
    ids=["bert", "clip", "gpt2", "a narrow input", "a wide input"],
)
def test_a_bag_is_a_sum_over_its_words_whatever_the_encoder(t5, tmp_path, config):
    captions = ["red a", "blue dark b", "red dark b", "blue a"]
    encoder = encoder_of(config, t5, tmp_path / "encoder")
    bags = torch.tensor(np.stack([embedding[-1] for embedding in encoder.embed(captions, 16)]))
    assert torch.pdist(bags).min() > 0.1
    torch.testing.assert_close(bags[0] + bags[1], bags[2] + bags[3])
    torch.testing.assert_close(torch.tensor(np.stack(list(encoder.bags(captions, 16, 8)))), bags)


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        (transformers.BertConfig(max_position_embeddings=12, **SIZES), 12),
        (transformers.RobertaConfig(max_position_embeddings=12, pad_token_id=1, **SIZES), 10),
        (transformers.MPNetConfig(max_position_embeddings=12, **SIZES), 10),
        (transformers.CLIPTextConfig(max_position_embeddings=12, **SIZES), 12),
        (transformers.GPT2Config(n_positions=12, n_embd=8, n_layer=1, n_head=2, vocab_size=64), 12),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_caption_is_cut_to_the_positions_that_its_encoder_has(t5, tmp_path, config, limit):
    encoder = encoder_of(config, t5, tmp_path / "encoder")
    encoder.pin()
    long = np.array(["red " * 40] * 8)
    text = Text.of(encoder, long)
    assert text.length == limit
    assert text.remember(long, report=lambda done: None) == 1
    prompt = np.array(["blue " * 40])
    with pytest.warns(ss.Notice, match=f"reads {limit} tokens"):
        text.notify_if_cut(prompt)
    assert text.encode(prompt)[0, :, -1].sum() == limit
    of_version_2 = Text(16, text.width, str(tmp_path / "encoder"), text.sha256)
    torch.testing.assert_close(of_version_2.encode(long)[:, :limit], text.encode(long)[:, :limit])
