"""Sampling for programs: a generator, floats on the device, and gradients."""

import numpy as np
import pytest
import torch
from exact import seeded
from runs import VECTORS, train
from tiny import IMAGES, LABELS, UNET
from torch.testing import assert_close

import sigmaspace as ss

DATA = (VECTORS * [1, 5] + [0, 100]).astype(np.float32)
CONDITIONS = DATA[:, :1] + VECTORS[::-1, :1].astype(np.float32)
SMALL = {"steps": 10, "batch": 16, "lr": 0.05, "precision": "float32"}


@pytest.fixture(scope="module")
def model():
    return train(DATA, None, condition=CONDITIONS, net="mlp:width=32,blocks=1", **SMALL)


@pytest.fixture(scope="module")
def images():
    return train(IMAGES, None, labels=LABELS, net=f"{UNET},dropout=0.5", **SMALL)


def test_a_generator_decides_the_samples_and_moves_on(images, new_seeds):
    generator = seeded(5)
    first, second = (images.sample(2, evals=2, generator=generator) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(first, images.sample(2, evals=2, generator=seeded(5)))
    with pytest.raises(ss.InputError, match="seed or a generator"):
        images.sample(generator=generator, seed=1)


@pytest.mark.parametrize("options", [{}, {"guidance": 2, "label": "dark"}, {"solver": "heun", "batch": 2}], ids=str)
def test_floats_come_from_the_very_sampler_that_sample_uses(images, options):
    options = {"n": 5, "seed": 3, "evals": 6, "precision": "float32", **options}
    floats = images.sample(grad=True, **options)
    assert floats.requires_grad and floats.dtype == torch.float32
    assert_close(floats.detach(), images.sample(on_device=True, **options), atol=1e-3, rtol=0)
    assert_close(floats.detach(), images.sample(**options).float(), atol=0.501, rtol=0)


def test_the_gradients_are_the_finite_differences_of_sample(model):
    inputs = {"condition": torch.tensor([[0.5], [-1.0]]), "noise": torch.tensor([[0.3, -0.2], [1.0, 0.5]])}
    tensors = [*inputs.values(), model.denoiser.network.project.bias]
    tracked = {name: values.requires_grad_() for name, values in inputs.items()}
    gradients = torch.autograd.grad(model.sample(grad=True, evals=8, seed=1, **tracked).sum(), tensors)

    for tensor, gradient in zip(tensors, gradients, strict=True):
        totals = []
        for change in (0.01, -0.02, 0.01):
            with torch.no_grad():
                tensor.view(-1)[0] += change
            totals.append(model.sample(evals=8, seed=1, **inputs).double().sum())
        assert gradient.view(-1)[0].item() == pytest.approx((totals[0] - totals[1]).item() / 0.02, rel=0.02, abs=2e-3)


def test_the_backward_pass_repeats_the_forward_one_whatever_mode_the_model_is_in(images):
    gradients = []
    for is_training in (True, False):
        samples = images.train(is_training).sample(2, grad=True, seed=1, evals=3)
        gradients.append(torch.autograd.grad(samples.sum(), images.denoiser.network.stem.lift.weight))
    assert_close(*gradients, atol=0, rtol=0)


def test_each_step_keeps_a_few_states_and_none_of_the_networks_activations(images):
    def values_kept(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
            images.sample(4, grad=True, steps=steps, sigma_max=2)
        return sum(sizes)

    assert 0 < (values_kept(20) - values_kept(10)) / 10 < 4 * IMAGES[:4].size


def test_each_condition_gets_its_own_samples(model, images, run, tmp_path):
    conditions = torch.tensor([[-2.0], [0.0], [2.0]], requires_grad=True)
    samples = model.sample(condition=conditions, per_condition=200, seed=1)
    assert samples.shape == (3, 200, 2)
    assert samples[..., 0].mean(1) == pytest.approx([-1, 0, 1], abs=0.3)
    floats = model.sample(condition=conditions, per_condition=200, seed=1, grad=True)
    assert_close(floats.detach(), samples)
    assert torch.autograd.grad(floats[1].sum(), conditions)[0].flatten().bool().tolist() == [False, True, False]

    by_class = images.sample(label=["dark", "bright"], per_condition=3, evals=4).float().mean((2, 3))
    assert by_class[0].max() < by_class[1].min()

    model.save(tmp_path / "model.safetensors")
    np.save(tmp_path / "x.npy", conditions.detach())
    flags = ["--condition", tmp_path / "x.npy", "--per-condition", 200, "--seed", 1, "--device", "cpu"]
    run("sample", tmp_path / "model.safetensors", *flags, "--out", tmp_path / "out.npy")
    assert_close(torch.from_numpy(np.load(tmp_path / "out.npy")), samples.flatten(0, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grad": True, "guidance": lambda y: y.sum((1, 2))}, "gradient of its own"),
        ({"grad": True, "trajectory": True}, "Remove grad"),
        ({"grad": True, "compile": True}, "neither compile"),
        ({"per_condition": 2}, "needs conditions or classes"),
        ({"per_condition": 2, "n": 4, "label": "dark"}, "not both"),
    ],
)
def test_what_cannot_be_done_is_refused(images, options, message):
    with pytest.raises(ss.InputError, match=message):
        images.sample(**options)
