import torch
from exact import seeded
from torch.testing import assert_close

from sigmaspace.networks.attention import attend


def test_attention_is_the_same_in_training_and_in_sampling():
    qkv = torch.randn(2, 10, 192, generator=seeded())
    assert_close(attend(qkv.clone().requires_grad_()), attend(qkv))
