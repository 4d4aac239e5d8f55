"""How each network reads a sequence of tokens."""

import pytest
import torch

import sigmaspace as ss

NETWORKS = {
    "unet": lambda **options: ss.networks.UNet((1, 4, 4), width=8, patch=1, **options),
    "edm2": lambda **options: ss.networks.UNet((1, 4, 4), width=8, patch=1, magnitude_preserving=True, **options),
    "signal": lambda **options: ss.networks.UNet((1, 16), width=8, **options),
    "dit": lambda **options: ss.networks.DiT((1, 4, 4), width=16, blocks=1, patch=2, **options),
    "mlp": lambda **options: ss.networks.MLP((1, 4, 4), width=16, blocks=1, **options),
}


def random_network(name):
    torch.manual_seed(0)
    network = NETWORKS[name](token_width=5).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return network, torch.randn(2, 1, *([16] if name == "signal" else [4, 4])), torch.zeros(2)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("gradients", [False, True])
def test_a_network_reads_tokens_and_never_their_padding(name, gradients):
    network, x, noise = random_network(name)
    tokens = torch.cat([torch.randn(2, 3, 5), torch.ones(2, 3, 1)], dim=2)
    padding = torch.cat([torch.randn(2, 4, 5), torch.zeros(2, 4, 1)], dim=2)
    with torch.set_grad_enabled(gradients):
        plain = network(x, noise, tokens=tokens)
        torch.testing.assert_close(network(x, noise, tokens=torch.cat([tokens, padding], dim=1)), plain)
        torch.testing.assert_close(network(x, noise, tokens=padding), network(x, noise))
        assert (network(x, noise, tokens=tokens.flip(0)) - plain).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["unet", "edm2", "signal", "dit"])
def test_cross_attention_tells_apart_tokens_that_have_one_mean(name):
    network, x, noise = random_network(name)
    first, second = (torch.cat([one, -one], dim=1) for one in torch.randn(2, 2, 1, 5))
    outputs = [network(x, noise, tokens=torch.cat([one, torch.ones(2, 2, 1)], dim=2)) for one in (first, second)]
    assert (outputs[0] - outputs[1]).abs().max() > 1e-3
