"""Where a pyramid is the default, and all that its model must then do."""

import numpy as np
import pytest
import torch
from fields import Fields, noisy
from runs import Planned, assert_same_weights, stopping_at, train
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import sigmaspace as ss
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.partial import PartialDenoising
from sigmaspace.mixture.window_loss import WindowDenoising

pytestmark = pytest.mark.usefixtures("blank_previews")

BRIEF = {"steps": 6, "batch": 4, "snapshots": 0, "precision": "float32"}


def fields(side, count=40):
    return Fields((3, side, side)).draw(count).round().astype(np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyramid") / "run"
    train(fields(48), folder, **BRIEF)
    return folder


@pytest.mark.parametrize(
    ("side", "options", "network", "scales"),
    [
        (16, {}, "UNet", None),
        (32, {}, "Pyramid", 1),
        (64, {}, "Pyramid", 2),
        (100, {"augment": 0.1}, "Pyramid", 3),
        (64, {"net": "pyramid:width=24"}, "Pyramid", 2),
        (64, {"net": "unet"}, "UNet", None),
        (64, {"recipe": "flow"}, "UNet", None),
        (64, {"condition": np.arange(80.0).reshape(40, 2)}, "UNet", None),
    ],
)
def test_a_pyramid_is_the_default_for_pictures_beside_a_plain_mixture(side, options, network, scales):
    model = Planned(fields(side), minutes=1, precision="float32", **options).model
    assert type(model.denoiser.network).__name__ == network
    assert isinstance(model.objective, WindowDenoising) == bool(scales and scales > 1)
    if scales:
        assert len(model.denoiser.network.switches) + 1 == scales


@pytest.mark.parametrize(("side", "network"), [(32, "UNet"), (36, "Pyramid")])
def test_small_grey_pictures_keep_the_unet(side, network):
    model = Planned(fields(side)[..., 0], minutes=1, precision="float32").model
    assert type(model.denoiser.network).__name__ == network


def test_smoother_pictures_leave_the_finest_scale_sooner():
    smooth = Fields((3, 64, 64), std=20).draw(40)
    grainy = noisy(smooth, 10)
    (of_smooth,), (of_grainy,) = (
        Planned(data.clip(0, 255).astype(np.uint8), steps=10).model.denoiser.network.switches
        for data in (smooth, grainy)
    )
    assert of_smooth < 0.8 * of_grainy


@pytest.mark.slow
def test_the_work_of_a_step_hardly_grows_with_the_picture():
    def flops(side):
        planned = Planned(data := fields(side), minutes=1, precision="float32")
        planned.model.loss(data[:1])  # which prepares what every step shares
        with FlopCounterMode(display=False) as counter:
            planned.model.loss(data[: planned.plan.batch]).backward()
        return counter.get_total_flops()

    assert flops(512) < 1.5 * flops(64)


def test_two_hundred_pictures_hold_out_enough_for_a_boost():
    assert Planned(fields(24, 200), minutes=1).split.held_out.example_count == 16
    assert Planned(fields(24, 100), minutes=1).split.held_out.example_count == 2


def test_a_stopped_run_resumes_exactly(run, tmp_path):
    with stopping_at(3):
        train(fields(48), tmp_path, **BRIEF)
    assert_same_weights(train(fields(48), tmp_path, **BRIEF), ss.load(run, device="cpu"))


def test_a_sample_does_not_depend_on_its_batch(run):
    model = ss.load(run, device="cpu")
    together, apart = (model.sample(3, steps=6, batch=batch, seed=1, on_device=True) for batch in (3, 1))
    assert_close(together, apart, rtol=0, atol=0.01)


@pytest.mark.slow
def test_an_exported_denoiser_serves_every_scale(run, tmp_path):
    model = ss.load(run, device="cpu")
    ss.export(model, tmp_path / "denoiser.pt2")
    x, sigma = torch.randn(3, 3, 48, 48), torch.tensor([0.05, 5.0, 0.1])
    assert_close(torch.export.load(tmp_path / "denoiser.pt2").module()(x, sigma), model.denoiser(x, sigma))


def test_it_is_fine_tuned_on_windows_unless_the_data_has_gaps():
    whole = fields(48).astype(np.float32)
    model = Planned(whole, steps=2).model
    assert isinstance(Planned(whole, init=model, steps=2).model.objective, WindowDenoising)
    gappy = whole.copy()
    gappy[::2, :4, :4] = np.nan
    assert isinstance(Planned(gappy, init=model, steps=2).model.objective, PartialDenoising)


def test_a_student_runs_every_scale_and_its_teacher_does_not(run, tmp_path):
    with pytest.warns(ss.Notice, match="adds nothing"):
        trainer = Planned(fields(48), init=ss.load(run), objective="distillation", steps=1, batch=2).trained()
    assert not trainer.teacher.network.cascade
    trainer.result.save(tmp_path / "student.safetensors")
    assert ss.load(tmp_path / "student.safetensors").denoiser.network.cascade


@pytest.mark.slow
def test_gaussian_pictures_get_no_boost_and_keep_their_spread_in_every_band():
    data = Fields((3, 48, 48), std=25).draw(600).round().astype(np.uint8)
    model = ss.train(data, steps=200, device="cpu", quiet=True)
    assert model.sampler.boost == 1
    real, made = model.codec.encode(data), model.codec.encode(model.sample(200, seed=0))
    bands = Bands.fit(real)
    powers = [bands.index.bincount(bands.analyse(y).square().mean(0)) for y in (made, real)]
    is_wide = bands.index.bincount() >= 8
    assert_close((powers[0] / powers[1]).sqrt()[is_wide], torch.ones(int(is_wide.sum())), rtol=0, atol=0.1)
