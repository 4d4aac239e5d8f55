"""Training on every device follows the CPU's, and resumes."""

import numpy as np
import pytest
import torch
from emulation import suspended
from marks import slow_except
from runs import PLAIN, VECTORS, Planned, assert_same_state, stopping_at
from tiny import FLOAT32, IMAGES, LABELS, RECIPES, TABLE, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.training.loss_scale import LossScale
from sigmaspace.training.optimizer import Optimizer

STEPS = 3
#: The warm-up makes these steps short, and this rate makes up for it.
BRIEF = {"steps": STEPS, "lr": 0.1}
FIELDS = np.random.default_rng(1).normal(size=(16, 2, 4, 4, 4)).astype(np.float32)
DESIGNS = {
    "dit": (IMAGES, {"net": "dit:width=32,blocks=1"}),
    "magnitude-preserving": (IMAGES, {"net": "unet:width=8,multipliers=[1],magnitude_preserving=true"}),
    "signals": (FIELDS.reshape(16, 2, 64), {"net": "unet:width=8", "channel_axis": "first"}),
    "volumes": (FIELDS, {"net": "unet:width=8,patch=1", "channel_axis": "first"}),
    "two levels": (IMAGES, {"net": "unet:width=8"}),
    "classes": (TABLE, {"labels": LABELS, "label_dropout": 0, "holdout": 0.25, "snapshots": 2}),
    "condition": (IMAGES, {"condition": IMAGES[:, ::-1].copy(), "label_dropout": 0}),
    "optimal transport": (TABLE, {"coupling": "optimal-transport"}),
    "learnt conditioner": (TABLE, {"condition": IMAGES, "conditioner": "convolutional:dropout=0", "label_dropout": 0}),
    "learned weight": (TABLE, {"weight": "learned", "optimizer": "adam", "micro_batch": 3}),
}


def use_the_hosts_noise(patch):
    """A GPU's generator gives other numbers than the CPU's for the same seed."""
    like = ss.Draws.like

    def on_the_host(batch, generator):
        return like(batch, torch.Generator().manual_seed(generator.initial_seed()))

    patch.setattr(ss.Draws, "like", on_the_host)
    patch.setattr(ss.Codec, "dequantise", lambda codec, y, generator: y)


def answer(model):
    """How the trained network answers a fixed input."""
    x = torch.randn(2, *model.codec.shape, generator=torch.Generator().manual_seed(0)).to(model.device)
    with torch.no_grad():
        output = model.denoiser.predict(x, 0.5, **model.null_condition(2)).cpu()

    return output / output.abs().max()


@pytest.fixture(scope="module", params=slow_except([*RECIPES, "ddpm", *DESIGNS], "edm", "classes"))
def case(request, saved, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("training")
    data, options = DESIGNS.get(name) or (IMAGES, {"init": saved(name)} if name == "ddpm" else {"recipe": name})
    with pytest.MonkeyPatch.context() as patch:
        use_the_hosts_noise(patch)
        expected = answer(train(data, folder, device="cpu", **BRIEF, **options))
    return data, options, expected


def test_a_run_that_is_stopped_and_resumed_ends_as_an_unbroken_one_on_the_cpu(case, device, tmp_path, monkeypatch):
    data, options, expected = case
    use_the_hosts_noise(monkeypatch)
    with stopping_at(1):
        train(data, tmp_path, device=device, **BRIEF, **options)
    model = train(data, tmp_path, device=device, **BRIEF, **options)
    assert model.device.type == device
    assert_close(answer(model), expected, rtol=0, atol=5e-3)


@pytest.mark.slow
def test_random_choices_on_the_device_depend_only_on_the_seed_and_the_step(device, tmp_path):
    options = {"labels": LABELS, "flip": True, "augment": 0.5, "net": "unet:width=8,multipliers=[1],dropout=0.3"}
    train(IMAGES, tmp_path / "whole", device=device, **BRIEF, **options)
    with stopping_at(2):
        train(IMAGES, tmp_path / "broken", device=device, **BRIEF, **options)
    train(IMAGES, tmp_path / "broken", device=device, **BRIEF, **options)
    assert_same_state(tmp_path / "broken", tmp_path / "whole", within=1e-5)


def test_wide_integers_keep_their_last_digits(device, tmp_path):
    data = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(0, 1000, (64, 2))
    samples = train(data, tmp_path, device=device, **BRIEF).sample(64, steps=3, **FLOAT32).numpy()
    assert samples.dtype == np.int64
    assert (samples - data.min()).mean() == pytest.approx(500, abs=150)
    assert len(np.unique(samples)) > 64


@pytest.mark.slow
@pytest.mark.parametrize("precisions", [("bfloat16", "float16"), ("float16", "float32")], ids="-".join)
def test_a_run_moves_to_another_device_and_precision(precisions, device, tmp_path, monkeypatch):
    use_the_hosts_noise(monkeypatch)
    with suspended():
        expected = answer(train(TABLE, tmp_path / "whole", device="cpu", **BRIEF))
        with stopping_at(2):
            train(TABLE, tmp_path / "moved", device="cpu", precision=precisions[0], **BRIEF)
    moved = train(TABLE, tmp_path / "moved", device=device, precision=precisions[1], **BRIEF)
    assert_close(answer(moved), expected, rtol=0, atol=0.1)


def test_the_loss_scale_follows_torchs_own():
    ours, theirs = LossScale(enabled=True), torch.GradScaler("cpu", init_scale=2.0**12)
    weight = torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([weight])
    for finite in [True, False, False, *[True] * 2003]:
        optimizer.zero_grad()
        theirs.scale(weight * (1.0 if finite else torch.inf)).backward()
        theirs.unscale_(optimizer)
        theirs.update()
        ours.update(torch.tensor(finite))
        assert ours.state_dict().items() <= theirs.state_dict().items()
    (restored := LossScale(enabled=True)).load_state_dict(theirs.state_dict())
    assert (restored.factor, restored.finite_steps) == (2.0**11, 3)


def test_complex_weights_which_the_fused_kernel_refuses_are_trained():
    layer = torch.nn.Linear(32, 32, dtype=torch.complex64)
    before = layer.weight.detach().clone()
    layer.weight.real.sum().backward()
    Optimizer(layer, Planned(VECTORS, lr=0.1, **PLAIN).plan).update(1.0)
    assert_close(layer.weight.detach(), before - 0.1)
