"""Activation checkpointing changes what a step keeps in memory, and nothing else."""

import copy
import weakref

import pytest
import tiny
import torch
from emulation import tensors_in
from runs import Planned, assert_same_state
from tiny import IMAGES, LABELS, MLP, TABLE
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import sigmaspace as ss
from sigmaspace.networks import DiT, UNet
from sigmaspace.training import memory
from sigmaspace.training.activation_checkpointing import blocks_of, checkpointed, forwarding

pytestmark = pytest.mark.usefixtures("blank_previews")

BRIEF = {"steps": 3, "batch": 8, "lr": 0.1, "preconditioning": "edm", "precision": "float32", "snapshots": 0}


class Own(nn.Module):
    """Its blocks are in no list, draw random numbers, and keep statistics."""

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.first, self.second = (
                nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3)) for _ in range(2)
            )

    def forward(self, x, c_noise):
        return self.second(input=self.first(x))


DESIGNS = {
    "unet": (IMAGES, {"net": "unet:width=8,dropout=0.3", "labels": LABELS, "micro_batch": 3}),
    "magnitude-preserving": (IMAGES, {"net": "unet:width=8,multipliers=[1],magnitude_preserving=true"}),
    "dit": (IMAGES, {"net": "dit:width=32,blocks=2", "precision": "bfloat16"}),
    "mlp": (TABLE, {"recipe": "vdm", "preconditioning": "edm", "net": MLP}),
    "table": (TABLE, {"net": "table:width=16,dropout=0.3"}),
    "diffusers": (IMAGES, {"net": "diffusers:width=8"}),
    "own": (TABLE, {"net": Own()}),
}


@pytest.mark.filterwarnings("error::sigmaspace.Notice")
@pytest.mark.parametrize("design", DESIGNS)
def test_the_steps_are_the_same_to_the_last_bit_and_no_trace_is_left(design):
    if design == "diffusers":
        pytest.importorskip("diffusers")
    data, options = DESIGNS[design]
    plain, recomputed = (
        Planned(data, activation_checkpointing=wanted, **BRIEF | copy.deepcopy(options)).trained()
        for wanted in (False, True)
    )
    assert recomputed.gradients.checkpointed
    assert_close(recomputed.state_dict().tensors, plain.state_dict().tensors, rtol=0, atol=0)
    assert not any("forward" in vars(part) for part in (*recomputed.model.modules(), *recomputed.result.modules()))


def test_dropout_is_repeated_on_each_device(device, tmp_path):
    options = BRIEF | {"net": "table:width=16,blocks=1,dropout=0.3", "device": device}
    for wanted in (False, True):
        tiny.train(TABLE, tmp_path / str(wanted), activation_checkpointing=wanted, **options)
    assert_same_state(tmp_path / "True", tmp_path / "False")


def test_blocks_run_twice_only_if_asked(tmp_path):
    for wanted in (False, True):
        network, calls = Own(), []
        network.first[0].register_forward_hook(lambda layer, *_, calls=calls: calls.append(layer.training))
        tiny.train(TABLE, tmp_path / str(wanted), net=network, gradient_checkpointing=wanted, **BRIEF)
        assert sum(calls) == BRIEF["steps"] * (1 + wanted)


def test_a_network_without_blocks_gets_a_notice():
    with pytest.warns(ss.Notice, match="Linear has no blocks"):
        assert not checkpointed(nn.Linear(3, 3), torch.device("cpu"))


class Living(TorchDispatchMode):
    """Counts the bytes of the tensors that were made under it, and still exist."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.storages |= {tensor.untyped_storage() for tensor in tensors_in([result])}
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


@pytest.mark.parametrize(("kind", "sizes"), [(UNet, {"width": 8, "blocks": 2}), (DiT, {"width": 32, "blocks": 6})])
def test_it_saves_memory_and_the_micro_batch_knows_how_much(kind, sizes):
    network = kind((1, 16, 16), **sizes)
    model = ss.Model(ss.Denoiser(network), ss.Codec.fit(torch.randn(4, 16, 16).numpy()))

    def peak_for_an_example(forwards):
        peaks = []
        for count in (32, 64):
            model.zero_grad()
            with forwarding(forwards), Living() as living:
                model.denoiser(torch.zeros(count, 1, 16, 16), 1.0).sum().backward()
            peaks.append(living.peak)
        return (peaks[1] - peaks[0]) / 32

    plain, less = peak_for_an_example({}), peak_for_an_example(checkpointed(network, model.device))
    assert less < 0.6 * plain
    for blocks, peak in (((), plain), (blocks_of(network), less)):
        # A block's output counts twice in the estimate, as its own and as the next block's input.
        assert 0.9 <= peak / memory.activation_bytes(model, "float32", blocks) <= memory.OVERHEAD
    assert memory.micro_batch(model, "float32", blocks_of(network)) > 1.6 * memory.micro_batch(model, "float32")
