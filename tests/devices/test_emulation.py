"""Mistakes planted in the product, each of which passes on the CPU and must fail on an emulated device."""

import pytest
import torch
from emulation import emulated
from jobs import JOBS
from tiny import TABLE, train

import sigmaspace as ss
from sigmaspace.maths import calculus, denoiser
from sigmaspace.maths.schedules import learned
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.networks import MLP

NORM = torch.nn.utils.get_total_norm


class TakesInBackward(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, x: x.take(torch.arange(x.numel()).view_as(x)))


def after_the_network(change):
    forward = MLP.forward
    return MLP, "forward", lambda *arguments, **maps: change(forward(*arguments, **maps))


def with_host_generator(batch, generator):
    return ss.Draws(
        *(torch.rand(s, generator=torch.Generator(), device=batch.device) for s in (len(batch), batch.shape))
    )


MISTAKES = {
    "levels left on the host": (
        "cuda",
        "mixes",
        (denoiser, "batched_sigma", lambda sigma, x: batched_sigma(sigma, x).cpu()),
    ),
    "a tensor made on the host": ("mps", "mixes", after_the_network(lambda y: y + torch.zeros(y.shape))),
    "a host tensor indexed": ("cuda", "mixes", after_the_network(lambda y: y + torch.zeros(3)[y.argmax(1)].sum())),
    "the host's generator": ("cuda", "generator on the wrong device", (ss.Draws, "like", with_host_generator)),
    "NumPy": ("cuda", "NumPy", after_the_network(lambda y: y + 0 * float(y.detach().numpy().sum()))),
    "float64 on MPS": ("mps", "float64", after_the_network(lambda y: y.double().float())),
    "float64 to MPS": ("mps", "float64", after_the_network(lambda y: y + torch.zeros(1).double().to(y.device))),
    "float64 from MPS": ("mps", "float64", (learned, "to_like", lambda values, like: values.to(like))),
    "foreach": ("mps", "foreach=True", (torch.nn.utils, "get_total_norm", lambda *a, foreach: NORM(*a, foreach=True))),
    "no kernel": ("mps", "take.* no MPS kernel", (calculus, "_take", lambda table, index: table.take(index))),
    "no kernel in the backward pass": ("mps", "take.* no MPS kernel", after_the_network(TakesInBackward.apply)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_fails(mistake, monkeypatch, tmp_path):
    kind, message, patch = MISTAKES[mistake]
    monkeypatch.setattr(*patch)
    recipe = {"float64 from MPS": "vdm", "no kernel": "iddpm"}.get(mistake, "edm")
    options = {"recipe": recipe, "steps": 1, "net": "mlp:width=8,blocks=1"}
    with emulated(kind), pytest.raises((pytest.fail.Exception, RuntimeError), match=message):
        train(TABLE, tmp_path, device=kind, **options)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_a_planted_mix_up_fails_every_job_and_passes_on_the_cpu(job, kind, saved, monkeypatch, tmp_path):
    source = saved("flow")
    monkeypatch.setattr(*after_the_network(lambda y: y + torch.zeros(y.shape)))
    ss.load(source, device="cpu").sample(1, steps=1)
    with emulated(kind), pytest.raises(pytest.fail.Exception, match="mixes"):
        job(ss.load(source, device=kind), tmp_path)


def test_operators_and_moves_are_counted():
    with emulated("cuda") as counts:
        x = torch.ones(2, requires_grad=True)
        x.to("cuda").sin().sum().backward()
        x.exp()
    assert not x.grad.is_cuda
    assert [counts[name] for name in ("to device", "to host")] == [1, 1]
    assert [counts[getattr(torch.ops.aten, name).default] for name in ("sin", "cos", "exp")] == [1, 1, 0]
