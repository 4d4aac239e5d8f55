import diffusers
import pytest
import torch
from exact import DETERMINISTIC, MEAN, ORACLE, STD, seeded, transported
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.interop import DiffusersScheduler, tune_pipeline

FAMILIES = {
    "noise": diffusers.DDPMScheduler(),
    "v": diffusers.DDIMScheduler(prediction_type="v_prediction"),
    "edm": diffusers.EDMEulerScheduler(),
    "flow": diffusers.FlowMatchEulerDiscreteScheduler(shift=2),
}


def loop(scheduler, latent, steps):
    """A pipeline's loop round a network that is exact for the oracle."""
    scheduler.set_timesteps(steps)
    preconditioning = scheduler.convention.preconditioning
    for t in scheduler.timesteps:
        sigma = scheduler._sigma_at(t).float().expand(len(latent))
        x = latent / preconditioning.c_in(sigma)[:, None]
        latent = scheduler.step(preconditioning.from_denoised(ORACLE(x, sigma), x, sigma), t, latent).prev_sample
    return latent


@pytest.mark.parametrize(
    ("family", "solver"), [*(("noise", solver) for solver in DETERMINISTIC), *((name, "heun") for name in FAMILIES)]
)
def test_both_drivers_give_one_result(family, solver):
    scheduler = DiffusersScheduler.from_config(FAMILIES[family].config, solver=solver)
    latent = torch.randn(4, 1, generator=seeded())
    result = loop(scheduler, latent, 9)
    x = latent / scheduler.convention.preconditioning.c_in(scheduler.sigmas[0])
    assert_close(result, ss.solve(ORACLE, x, scheduler.sigmas, solver, scheduler.untuned.schedule), rtol=0, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_reaches_the_exact_solution(family):
    # A flow pipeline's own levels are far apart at the ends.
    scheduler = DiffusersScheduler.from_config(FAMILIES[family].config, grid="budget" if family == "flow" else None)
    latent = torch.randn(4, 1, generator=seeded())
    result, top = loop(scheduler, latent, 50), scheduler.sigmas[0]
    assert_close(
        result, transported(latent / scheduler.convention.preconditioning.c_in(top), top, 0), rtol=0, atol=0.01
    )


@pytest.mark.parametrize("solver", ["dpmpp-2m:eta=1", "churn:s_churn=10,s_tmax=50"])
def test_a_stochastic_solver_needs_no_generator_to_be_repeatable(solver):
    scheduler = DiffusersScheduler.from_config(FAMILIES["noise"].config, solver=solver)
    first, second = (loop(scheduler, torch.randn(4000, 1, generator=seeded()), 50) for _ in range(2))
    assert torch.equal(first, second)
    assert (float(first.mean()), float(first.std())) == pytest.approx((MEAN, STD), abs=0.025)


@pytest.mark.parametrize("name", ["ddpm", "dit", "sd", "img2img", "inpaint", "sdxl", "sd3", "sd3_img2img", "flux"])
def test_in_each_pipeline_euler_gives_what_diffusers_gives_on_the_same_levels(pipeline, name):
    pipe, draw, _ = pipeline(name)
    config, options = pipe.scheduler.config, {"solver": "euler"}
    if "flux" not in name and "sd3" not in name:
        pipe.scheduler = diffusers.DDIMScheduler.from_config(config, clip_sample=False, timestep_spacing="trailing")
        pipe.scheduler.set_timesteps(4)
        levels = (1 / pipe.scheduler.alphas_cumprod[pipe.scheduler.timesteps] - 1).sqrt()
        options["grid"] = f"list:sigmas={levels.tolist()}"
    expected = draw(4)
    pipe.scheduler = DiffusersScheduler.from_config(config, **options)
    assert_close(draw(4), expected, rtol=0, atol=5e-3)
    for solver in ("unipc", "heun"):
        pipe.scheduler = DiffusersScheduler.from_config(config, solver=solver)
        assert torch.equal(draw(3), draw(3))


def test_a_consistency_scheduler_is_refused_by_name():
    with pytest.raises(ss.InputError, match="LCMScheduler"):
        DiffusersScheduler.from_config(diffusers.LCMScheduler().config)


@pytest.mark.parametrize("name", ["ddpm", "dit", "sd", "flux"])
def test_tuning_brings_a_pipeline_nearer_to_its_converged_result(pipeline, name):
    pipe, draw, asked = pipeline(name)
    pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, grid="geometric")
    converged = draw(64)
    pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, grid=None)
    untuned = draw(5)
    prompts = {"ddpm": None, "dit": [1, 2]}.get(name, {key: rows for key, rows in asked.items() if "embeds" in key})
    size = {key: asked[key] for key in ("height", "width") if key in asked}
    assert tune_pipeline(pipe, prompts, 5, teachers=10, quiet=True, **size) is pipe.scheduler
    assert (draw(5) - converged).abs().mean() < (untuned - converged).abs().mean()
    assert len(pipe.scheduler.timesteps) == 5


def test_a_tuned_scheduler_is_saved_and_falls_back_for_another_job(pipeline, tmp_path):
    pipe, draw, asked = pipeline("sd")
    plain = pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config)
    tune_pipeline(pipe, asked, 4, teachers=8, trials=1, quiet=True, guidance_scale=3).save_pretrained(tmp_path)
    tuned = draw(4, guidance_scale=3)
    pipe.scheduler = DiffusersScheduler.from_pretrained(tmp_path)
    assert torch.equal(draw(4, guidance_scale=3), tuned)
    for steps, options, message in [
        (4, {"guidance_scale": 5}, "guidance 3, not 5"),
        (4, {"guidance_scale": 3, "height": 16, "width": 8}, r"shape \[4, 8, 8\], not \[4, 16, 8\]"),
        (6, {"guidance_scale": 3}, "steps 4, not 6"),
    ]:
        with pytest.warns(ss.Notice, match=message):
            fallen_back = draw(steps, **options)
    pipe.scheduler = plain
    assert torch.equal(draw(6, guidance_scale=3), fallen_back)


def test_a_pipeline_is_saved_and_loaded_with_our_scheduler(pipeline, tmp_path):
    pipe, _, _ = pipeline("ddpm")
    pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, solver="ipndm")
    pipe.save_pretrained(tmp_path)
    assert isinstance(diffusers.DiffusionPipeline.from_pretrained(tmp_path).scheduler.solver, ss.solvers.IPNDM)
    assert ss.load(tmp_path).schedule == pipe.scheduler.convention.schedule
