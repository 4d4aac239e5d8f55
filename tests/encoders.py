"""Autoencoders and a text encoder that are small enough for any test, saved as their libraries save them."""

import string

import torch


def save_autoencoder(folder, seed=0, stride=2):
    """A diffusers AutoencoderKL with random weights and four latent channels."""
    import diffusers

    levels = stride.bit_length()
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * levels, "up_block_types": ["UpDecoderBlock2D"] * levels}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = diffusers.AutoencoderKL(block_out_channels=[8] * levels, norm_num_groups=2, **blocks)
    network.save_pretrained(folder)
    return folder


def save_exact_autoencoder(folder):
    """One whose latents are the first three channels of a picture, with no loss for values from -1 to 1.

    It is diffusers' AutoencoderTiny, whose residual blocks are the identity on positive values once they are zero.
    """
    import diffusers

    widths = {"encoder_block_out_channels": [3], "decoder_block_out_channels": [3]}
    network = diffusers.AutoencoderTiny(latent_channels=3, num_encoder_blocks=[1], num_decoder_blocks=[1], **widths)
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    for half in (network.encoder, network.decoder):
        for layer in half.layers:
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.dirac_(layer.weight)
    # The decoder begins with 3 tanh(z / 3), which is the identity for small z.
    network.encoder.layers[-1].weight.data /= 100
    network.decoder.layers[0].weight.data *= 100
    network.save_pretrained(folder)
    return folder


def save_text_encoder(folder, seed=0):
    """A T5 encoder of width 16 with random weights. It knows a few words, and spells any other."""
    import tokenizers
    import transformers

    words = ["<pad>", "</s>", "<unk>", "dark", "bright", "red", "blue", *string.ascii_lowercase]
    vocabulary = {word: index for index, word in enumerate([*words, *(f"##{one}" for one in string.ascii_lowercase)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "model_max_length": 32}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    config = transformers.T5Config(vocab_size=len(vocabulary), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        transformers.T5EncoderModel(config).save_pretrained(folder)
    return folder
