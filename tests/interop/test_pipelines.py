"""The scheduler in diffusers' real pipelines."""

import functools

import diffusers
import pytest
import torch
from checkpoints import recent
from marks import slow_except
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.interop import DiffusersScheduler, tune_pipeline

FROM_NOISE = ["ddpm", "ddim", "dit", "sd", "panorama", "sdxl", "turbo", "pixart", "svd"]
FLOWS = ["sd3", "flux", "sana", *(pytest.param(name, marks=recent) for name in ("wan", "cogview4"))]
FROM_AN_IMAGE = ["img2img", "inpaint", "sd3_img2img", "flux_img2img"]


def steps_of(pipe):
    """A list that fills with the timestep and the latent of each call of the scheduler's `step`."""
    calls, step = [], pipe.scheduler.step

    @functools.wraps(step)
    def watched(output, t, latent, *rest, **options):
        calls.append((float(t), latent))
        return step(output, t, latent, *rest, **options)

    pipe.scheduler.step = watched
    return calls


def swap(pipe, **options):
    pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, **options)


@pytest.mark.parametrize("name", FROM_NOISE + FLOWS + FROM_AN_IMAGE)
def test_only_the_solver_changes(pipeline, name):
    pipe, draw, _ = pipeline(name)
    if isinstance(pipe.scheduler, diffusers.PNDMScheduler):  # its step is none of ours
        pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config)
    stock, expected = pipe.scheduler, draw(4)
    swap(pipe, solver="ddpm" if name == "ddpm" else "ddim")
    assert_close(draw(4), expected, rtol=1e-3, atol=2e-3)
    assert_close(pipe.scheduler.timesteps, stock.timesteps)
    assert_close(pipe.scheduler.sigmas, getattr(stock, "sigmas", pipe.scheduler.sigmas))
    swap(pipe, solver="heun")
    assert not torch.allclose(draw(4), expected, atol=1e-3)
    assert_close(pipe.scheduler.timesteps[::2], stock.timesteps)
    assert len(pipe.scheduler.sigmas) == 8


class Stepped(Exception):
    """Stops a pipeline, with the timestep and the latent of its first step."""


def first_step(pipe, draw):
    def stop(output, timestep, latent, *_, **__):
        raise Stepped(float(timestep), latent)

    pipe.scheduler.step = stop
    with pytest.raises(Stepped) as stopped:
        draw(6, strength=0.5)
    return stopped.value.args


@pytest.mark.parametrize("name", FROM_AN_IMAGE)
def test_img2img_starts_from_the_stock_latent(pipeline, name):
    pipe, draw, _ = pipeline(name)
    stock = pipe.scheduler
    expected = first_step(pipe, draw)
    for solver in ("unipc", "heun"):
        pipe.scheduler = DiffusersScheduler.from_config(stock.config, solver=solver)
        assert_close(first_step(pipe, draw), expected)


def test_the_ddim_pipelines_eta_and_clipping_are_honoured(pipeline):
    pipe, draw, _ = pipeline("ddim")
    expected = draw(4, eta=0.5, use_clipped_model_output=True)
    swap(pipe, solver="ddim")
    assert_close(draw(4, eta=0.5, use_clipped_model_output=True), expected, rtol=0, atol=1e-3)


def test_each_view_of_a_panorama_has_its_own_history(pipeline):
    pipe, draw, _ = pipeline("panorama")
    swap(pipe)
    noise = torch.randn(2, 4, 8, 16)
    pipe.get_views = lambda *_, **__: [(0, 8, 0, 8), (0, 8, 8, 16)]
    both = draw(4, latents=noise, width=16, output_type="latent")
    pipe.get_views = lambda *_, **__: [(0, 8, 0, 8)]
    assert_close(draw(4, latents=noise[..., 8:], width=8, output_type="latent"), both[..., 8:])


def test_pixart_takes_the_clean_estimate_of_a_single_step(pipeline):
    pipe, draw, _ = pipeline("pixart")
    pipe.scheduler = diffusers.DDPMScheduler(clip_sample=False)
    expected = draw(1, timesteps=[400])
    swap(pipe)
    assert_close(draw(1, timesteps=[400]), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ours", ["base", "refiner"])
def test_a_latent_is_handed_over_to_or_from_a_stock_scheduler(pipeline, ours):
    (base, begin, _), (refiner, end, _) = pipeline("sdxl"), pipeline("refiner")

    def both():
        return end(4, image=begin(4, denoising_end=0.6, output_type="latent"), denoising_start=0.6)

    expected = both()
    swap(base if ours == "base" else refiner, solver="euler")
    assert_close(both(), expected, rtol=0, atol=1e-3)


def test_a_refiner_that_starts_at_the_first_timestep_keeps_the_stock_scale(pipeline):
    pipe, draw, _ = pipeline("refiner")
    asked = {"image": 5 * torch.randn(2, 4, 8, 8), "denoising_start": 0.1, "output_type": "latent"}
    expected = draw(5, **asked)
    swap(pipe, solver="euler")
    assert_close(draw(5, **asked), expected, rtol=1e-3, atol=1e-3)


def test_asking_for_the_scale_of_the_noise_does_not_change_ddpms_pipeline(pipeline):
    pipe, draw, _ = pipeline("ddpm")
    pipe.scheduler = DiffusersScheduler.from_config(diffusers.EulerDiscreteScheduler().config)
    expected = draw(4)
    assert pipe.scheduler.init_noise_sigma > 100
    assert torch.equal(draw(4), expected)


@pytest.mark.parametrize(
    ("name", "factor", "options", "message"),
    [
        ("sd", torch.inf, {}, "not finite"),
        ("panorama", 1, {"height": 8, "width": 16}, "copies of its scheduler"),
        (
            "sd",
            1,
            {"generator": None, "num_images_per_prompt": 2},
            "Remove these arguments: generator, num_images_per_prompt",
        ),
    ],
)
def test_what_cannot_be_tuned_is_refused(pipeline, short_teachers, name, factor, options, message):
    pipe, _, asked = pipeline(name)
    prompts, stock = {key: factor * rows for key, rows in asked.items() if "embeds" in key}, pipe.scheduler
    with pytest.raises(ss.InputError, match=message):
        tune_pipeline(pipe, prompts, 3, teachers=4, trials=1, quiet=True, **options)
    assert pipe.scheduler is stock


def test_tuning_keeps_a_shift_that_was_set(pipeline, short_teachers):
    pipe, _, asked = pipeline("sd3")
    pipe.scheduler.set_shift(8.0)
    pipe.scheduler.set_timesteps(3)
    times = pipe.scheduler.sigmas[1:]
    tuned = tune_pipeline(pipe, asked, 3, teachers=4, trials=1, quiet=True).tuned
    assert tuned.purpose["sigmas"][1:] == pytest.approx((times / (1 - times)).tolist(), rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [*slow_except(["ddpm", "dit", "sd", "flux"], "sd"), pytest.param("cogview4", marks=[recent, pytest.mark.slow])],
)
def test_tuning_brings_a_pipeline_nearer_to_its_converged_result(pipeline, name, monkeypatch):
    monkeypatch.setattr("sigmaspace.tuning.teachers.TEACHER_STEPS", 24)
    pipe, draw, asked = pipeline(name)
    swap(pipe, grid="geometric")
    converged = draw(32)
    swap(pipe, grid=None)
    untuned = draw(5)
    prompts = {"ddpm": None, "dit": [1, 2]}.get(name, {key: rows for key, rows in asked.items() if "embeds" in key})
    size = {key: asked[key] for key in ("height", "width") if key in asked}
    assert tune_pipeline(pipe, prompts, 5, teachers=10, trials=2, quiet=True, **size) is pipe.scheduler
    assert (draw(5) - converged).abs().mean() < (untuned - converged).abs().mean()
    assert len(pipe.scheduler.timesteps) == 5


def test_a_refiner_that_shares_a_tuned_scheduler_goes_on_from_its_levels(pipeline, short_teachers):
    (base, begin, asked), (refiner, end, _) = pipeline("sdxl"), pipeline("refiner")
    refiner.scheduler = tune_pipeline(base, asked, 4, teachers=4, trials=1, quiet=True)
    base.scheduler.set_timesteps(4)
    calls, timesteps = steps_of(base), base.scheduler.timesteps.tolist()
    share = 1 - sum(timesteps[1:3]) / 2000
    latents = begin(4, denoising_end=share, output_type="latent")
    assert len(calls) == 2
    with pytest.warns(ss.Notice, match="first_step"):
        end(4, image=latents, denoising_start=share)
    assert [t for t, _ in calls] == timesteps


def test_a_tuned_scheduler_falls_back_for_another_job(pipeline, short_teachers):
    (pipe, draw, asked), (img2img, vary, _) = pipeline("sd"), pipeline("img2img")
    expected = steps_of(img2img)
    vary(4)
    swap(pipe)
    plain = draw(6, guidance_scale=3)
    img2img.scheduler = tune_pipeline(pipe, asked, 4, teachers=8, trials=1, quiet=True, guidance_scale=3)
    for steps, options, message in [
        (4, {"guidance_scale": 5}, "guidance 3, not 5"),
        (4, {"guidance_scale": 3, "height": 16, "width": 8}, r"shape \[4, 8, 8\], not \[4, 16, 8\]"),
        (4, {"guidance_scale": 3, "timesteps": [900, 600, 300, 100]}, "other noise levels"),
        (6, {"guidance_scale": 3}, "steps 4, not 6"),
    ]:
        with pytest.warns(ss.Notice, match=message):
            fallen_back = draw(steps, **options)
    assert torch.equal(fallen_back, plain)
    calls = steps_of(img2img)
    with pytest.warns(ss.Notice, match="tuned to start from pure noise"):
        vary(4)
    assert_close(calls[0], expected[0])
    with pytest.raises(ss.InputError, match="starts from an image"):
        tune_pipeline(img2img, asked, 4, teachers=4, quiet=True, image=torch.rand(4, 3, 8, 8))
