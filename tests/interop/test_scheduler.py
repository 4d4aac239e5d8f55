"""The scheduler by itself, in a pipeline's loop round a network that is exact."""

import copy
import pickle

import diffusers
import numpy as np
import pytest
import torch
from checkpoints import recent
from exact import DETERMINISTIC, MEAN, ORACLE, STD, seeded, transported
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.interop import DiffusersScheduler

SD = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}
V = {"prediction_type": "v_prediction"}
SVD = V | {"timestep_type": "continuous", "use_karras_sigmas": True, "sigma_min": 0.002, "sigma_max": 700.0}
FAMILIES = {
    "noise": diffusers.DDPMScheduler(clip_sample=False, timestep_spacing="trailing"),
    "v": diffusers.DDIMScheduler(clip_sample=False, **V),
    "euler": diffusers.EulerDiscreteScheduler(**SD),
    "edm": diffusers.EDMEulerScheduler(),
    "flow": diffusers.FlowMatchEulerDiscreteScheduler(shift=2),
}
#: Stock schedulers that take DDIM's step, with the arguments of `set_timesteps`.
FIRST_ORDER = [
    ("EulerDiscrete", SD, {}),
    ("EulerDiscrete", SD | {"timestep_spacing": "leading"}, {}),
    ("EulerDiscrete", SD | {"timestep_spacing": "trailing", "final_sigmas_type": "sigma_min"}, {}),
    ("EulerDiscrete", {"use_karras_sigmas": True, "sigma_min": 0.1, "sigma_max": 20.0}, {}),
    ("EulerDiscrete", {"use_exponential_sigmas": True, "prediction_type": "sample"}, {}),
    ("EulerDiscrete", V | {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}, {}),
    ("EulerDiscrete", SVD, {}),
    ("EulerDiscrete", SD, {"timesteps": [999, 845, 729, 545, 343, 233, 124, 24]}),
    ("EulerDiscrete", SD, {"sigmas": [14.6, 6.3, 3.8, 2.2, 1.3, 0.9, 0.6, 0.3, 0.1]}),
    ("DDIM", {}, {}),
    ("DDIM", {"clip_sample_range": 0.5, "set_alpha_to_one": False}, {}),
    ("DDIM", SD | {"thresholding": True, "sample_max_value": 1.5, "dynamic_thresholding_ratio": 0.9}, {}),
    ("DDIM", V | {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing", "clip_sample": False}, {}),
    ("DPMSolverMultistep", {"solver_order": 1, "use_karras_sigmas": True, "thresholding": True}, {}),
    ("DPMSolverMultistep", {"solver_order": 1, "use_lu_lambdas": True}, {}),
    ("DPMSolverMultistep", {"solver_order": 1, "beta_schedule": "squaredcos_cap_v2", "lambda_min_clipped": -5.1}, {}),
    ("DPMSolverMultistep", {"solver_order": 1, "flow_shift": 3.0, **FLOW}, {}),
    pytest.param(
        "DPMSolverMultistep", {"solver_order": 1, "use_dynamic_shifting": True, **FLOW}, {"mu": 0.8}, marks=recent
    ),
    ("DEISMultistep", {"solver_order": 1}, {}),
    ("EDMEuler", {"sigma_schedule": "exponential", "sigma_data": 0.8}, {}),
    ("EDMEuler", V | {"rho": 5.0, "final_sigmas_type": "sigma_min"}, {}),
    ("EDMEuler", {}, {"sigmas": torch.linspace(0, 1, 8).double() ** 2}),
    ("FlowMatchEulerDiscrete", {"shift": 3.0, "shift_terminal": 0.1}, {}),
    ("FlowMatchEulerDiscrete", {"use_karras_sigmas": True}, {}),
    ("FlowMatchEulerDiscrete", {"use_dynamic_shifting": True}, {"sigmas": [1, 0.8, 0.6, 0.5, 0.3, 0.1], "mu": 1.1}),
    ("FlowMatchEulerDiscrete", {"use_dynamic_shifting": True}, {"timesteps": [1000, 800, 600, 400, 200], "mu": 1.1}),
]
HIGHER_ORDER = [
    ("DDPM", {}, {}),
    ("EulerAncestralDiscrete", SD | {"timestep_spacing": "trailing"}, {}),
    ("UniPCMultistep", {"flow_shift": 5.0, **FLOW}, {}),
    pytest.param("UniPCMultistep", FLOW, {"sigmas": np.linspace(0.1, 0.9, 9)[::-1]}, marks=recent),
    pytest.param(
        "UniPCMultistep", {"use_karras_sigmas": True, "sigma_min": 0.01, "sigma_max": 200.0, **FLOW}, {}, marks=recent
    ),
    ("DPMSolverSinglestep", {}, {}),
    ("SASolver", {"timestep_spacing": "leading"}, {}),
    ("EDMDPMSolverMultistep", {}, {}),
    ("HeunDiscrete", {"use_karras_sigmas": True}, {}),
    ("FlowMatchHeunDiscrete", {"shift": 3.0}, {}),
]


def named(value):
    return value if isinstance(value, str) else "-".join(value)


def pair(kind, settings, asked, steps=8, **options):
    stock = getattr(diffusers, f"{kind}Scheduler")(**settings)
    ours = DiffusersScheduler.from_config(stock.config, **options)
    for scheduler in (stock, ours):
        scheduler.set_timesteps(**({} if asked.keys() - {"mu"} else {"num_inference_steps": steps}), **asked)
    return stock, ours


def any_network(scaled, t):
    return (scaled + float(t) / 500).sin() + 0.3 * scaled


def denoise(scheduler, latent, timesteps, network=any_network, **options):
    for t in timesteps:
        scaled = scheduler.scale_model_input(latent, t) if hasattr(scheduler, "scale_model_input") else latent
        latent = scheduler.step(network(scaled, t), t, latent, **options).prev_sample
    return latent


def from_noise(scheduler, **options):
    noise = torch.randn(2, 3, 4, 4, generator=seeded())
    return denoise(scheduler, noise * getattr(scheduler, "init_noise_sigma", 1), scheduler.timesteps, **options)


def img2img_start(scheduler, step):
    """The timesteps that a pipeline runs, and the weights of the image and of the noise at their start."""
    timesteps = scheduler.timesteps[step * scheduler.order :]
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(step * scheduler.order)
    image, noise = torch.eye(2)[:, None]
    if hasattr(scheduler, "add_noise"):
        return timesteps, scheduler.add_noise(image, noise, timesteps[:1].clone())
    return timesteps, scheduler.scale_noise(image, timesteps[:1].clone(), noise)


@pytest.mark.parametrize(("kind", "settings", "asked"), FIRST_ORDER + HIGHER_ORDER, ids=named)
def test_timesteps_sigmas_and_the_start_of_img2img_are_the_stock_schedulers(kind, settings, asked):
    stock, ours = pair(kind, settings, asked, solver="heun" if "Heun" in kind else "unipc")
    assert_close(ours.timesteps, stock.timesteps, rtol=0, atol=0)
    if hasattr(stock, "sigmas"):
        assert_close(ours.sigmas, stock.sigmas, rtol=0, atol=0)
    assert ours.init_noise_sigma == pytest.approx(float(getattr(stock, "init_noise_sigma", 1)))
    assert_close(img2img_start(ours, 3), img2img_start(stock, 3))


@pytest.mark.parametrize(("kind", "settings", "asked"), FIRST_ORDER, ids=named)
def test_with_the_stock_solver_nothing_changes(kind, settings, asked):
    stock, ours = pair(kind, settings, asked, solver="ddim")
    assert_close(from_noise(ours), from_noise(stock), rtol=1e-3, atol=1e-3)


def test_the_figures_of_stable_diffusion_and_its_kin():
    _, ours = pair("EulerDiscrete", SD | {"timestep_spacing": "leading"}, {}, steps=20)
    starts = [float(img2img_start(ours, 20 - int(20 * strength))[1][0, 1]) for strength in (0.3, 0.5, 0.8)]
    assert starts == pytest.approx([0.70, 1.38, 4.12], abs=0.01)
    _, turbo = pair("EulerAncestralDiscrete", SD | {"timestep_spacing": "trailing"}, {}, steps=4)
    assert turbo.timesteps.tolist() == [999, 749, 499, 249]
    for grid in (None, "karras"):
        _, video = pair("EulerDiscrete", SD | SVD, {}, grid=grid)
        assert video.sigmas[[0, -2]].tolist() == pytest.approx([700, 0.002])


@pytest.mark.parametrize("solver", ["unipc", "heun"])
@pytest.mark.parametrize("step", [0, 1, 2, 5, 7])
def test_pndms_repeated_timestep_costs_nothing_and_img2img_starts_where_it_does(solver, step):
    stock, ours = pair("PNDM", SD | {"skip_prk_steps": True}, {}, solver=solver)
    assert ours.timesteps[:: ours.order].tolist() == stock.timesteps.unique_consecutive().tolist()
    (timesteps, weights), (expected, expected_weights) = img2img_start(ours, step), img2img_start(stock, step)
    assert timesteps[:: ours.order].tolist() == expected.unique_consecutive()[: 8 - step].tolist()
    assert_close(weights, expected_weights)


@pytest.mark.parametrize("kind", ["KDPM2Discrete", "KDPM2AncestralDiscrete", "HeunDiscrete"])
def test_the_stages_of_a_stock_solver_are_left_out(kind):
    stock, ours = pair(kind, {}, {})
    assert_close(ours.timesteps, stock.timesteps[::2], check_dtype=False)
    assert_close(ours.sigmas, stock.sigmas.unique_consecutive())


def test_a_grid_tells_the_network_unshifted_timesteps_if_its_pipeline_does():
    asked = {"timesteps": [1000, 750, 500, 250], "sigmas": [1, 0.75, 0.5, 0.25], "mu": 3.0}
    shifting = {"use_dynamic_shifting": True, "time_shift_type": "linear"}
    _, ours = pair("FlowMatchEulerDiscrete", shifting, asked, solver="rk2", grid="geometric")
    times = ours.timesteps / 1000
    assert_close(ours.sigmas[:-1], 3 * times / (1 + 2 * times))


@pytest.mark.parametrize("clipped", [False, True])
@pytest.mark.parametrize("eta", [0.4, 1.0])
def test_the_pipelines_eta_is_ddims(eta, clipped):
    results = [
        from_noise(scheduler, eta=eta, use_clipped_model_output=clipped, generator=seeded(1))
        for scheduler in pair("DDIM", SD | {"set_alpha_to_one": False}, {}, solver="ddim")
    ]
    assert_close(*results, rtol=0, atol=1e-4)


def test_eta_is_never_dropped_in_silence():
    expected = from_noise(pair("DDIM", {}, {}, solver="dpmpp-2m:eta=1")[1], generator=seeded(1))
    with pytest.warns(ss.Notice, match="UniPCAuto has no eta"):
        assert_close(from_noise(pair("DDIM", {}, {})[1], eta=1.0, generator=seeded(1)), expected)
    with pytest.raises(ss.InputError, match="Heun cannot take the pipeline's eta"):
        from_noise(pair("DDIM", {}, {}, solver="heun")[1], eta=1.0)
    with pytest.warns(ss.Notice, match="PNDMScheduler ignores the pipeline's eta"):
        from_noise(pair("PNDM", {}, {})[1], eta=1.0)


def test_step_gives_the_clean_estimate_and_counts():
    stock, ours = pair("EulerDiscrete", SD, {})
    latent, t = torch.randn(1, 3, generator=seeded()) * ours.init_noise_sigma, stock.timesteps[0]
    assert ours.step_index is None
    results = [one.step(one.scale_model_input(latent, t).sin(), t, latent, return_dict=False) for one in (stock, ours)]
    assert_close(*results)
    assert ours.step_index == 1


@pytest.mark.parametrize("solver", ["unipc", "heun", "dpmpp-3m:eta=1", "churn:s_churn=3,s_tmax=5"])
def test_a_copy_made_at_any_moment_goes_on_alike(solver):
    _, ours = pair("EulerDiscrete", SD, {}, steps=4, solver=solver)
    latent = torch.randn(2, 3, generator=seeded()) * ours.init_noise_sigma
    copies = []
    for index, t in enumerate(ours.timesteps):
        copies += [(twin, latent, index) for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)))]
        latent = denoise(ours, latent, [t])
    for twin, start, index in copies:
        assert torch.equal(denoise(twin, start, twin.timesteps[index:]), latent)


def test_a_latent_may_be_edited_in_place():
    results = []
    for edit in (torch.Tensor.mul, torch.Tensor.mul_):
        _, ours = pair("EulerDiscrete", SD, {})
        latent = torch.randn(2, 3, generator=seeded()) * ours.init_noise_sigma
        for t in ours.timesteps:
            latent = edit(denoise(ours, latent, [t]), 0.9)
        results.append(latent)
    assert torch.equal(*results)


def test_a_start_between_two_stages_waits_for_the_next_step():
    _, ours = pair("FlowMatchEulerDiscrete", {}, {"sigmas": [1, 0.75, 0.5, 0.25]}, solver="heun")
    results = []
    for begin in (3, 4):
        ours.set_begin_index(begin)
        results.append(denoise(ours, torch.ones(1, 2), ours.timesteps[begin:]))
    assert_close(*results)


@pytest.mark.parametrize(
    ("kind", "settings", "options", "message"),
    [
        ("LCM", {}, {}, "LCMScheduler"),
        ("RePaint", {}, {}, "RePaintScheduler"),
        ("FlowMatchEulerDiscrete", {"invert_sigmas": True}, {}, "invert_sigmas"),
        ("UniPCMultistep", {"prediction_type": "flow_prediction"}, {}, "needs use_flow_sigmas"),
        ("DPMSolverMultistep", {"use_karras_sigmas": True, **FLOW}, {}, "use_karras_sigmas"),
        ("DDIM", {"timestep_spacing": "even"}, {}, "even is not supported"),
        ("PNDM", {}, {"use_karras_sigmas": True}, "PNDMScheduler has no setting use_karras_sigmas"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(kind, settings, options, message):
    with pytest.raises(ss.InputError, match=message):
        pair(kind, settings, {}, **options)


def test_an_argument_of_step_that_cannot_be_honoured_is_refused_by_name():
    with pytest.raises(ss.InputError, match="per_token_timesteps"):
        from_noise(pair("FlowMatchEulerDiscrete", {}, {})[1], per_token_timesteps=torch.ones(2, 3))


def test_a_setting_that_the_stock_scheduler_only_carries_has_no_effect():
    carrier = diffusers.EulerDiscreteScheduler.from_config(diffusers.DDPMScheduler(thresholding=True).config)
    ours = DiffusersScheduler.from_config(carrier.config, solver="euler")
    for scheduler in (carrier, ours):
        scheduler.set_timesteps(5)
    assert_close(from_noise(ours), from_noise(carrier), rtol=1e-3, atol=1e-3)


def test_a_stock_scheduler_made_from_ours_is_as_if_made_from_the_source():
    source = diffusers.PNDMScheduler(**SD)
    ours = DiffusersScheduler.from_config(source.config, solver="heun")
    direct, through = (diffusers.EulerDiscreteScheduler.from_config(one.config) for one in (source, ours))
    again = DiffusersScheduler.from_config(through.config)
    for scheduler in (direct, through, again):
        scheduler.set_timesteps(5)
        assert_close(scheduler.timesteps, direct.timesteps)


def test_a_change_to_the_config_is_followed():
    stock, ours = pair("DDIM", {}, {}, solver="ddim")
    for scheduler in (stock, ours):
        scheduler.register_to_config(steps_offset=1, clip_sample=False)
        scheduler.set_timesteps(5)
    assert_close(from_noise(ours), from_noise(stock), rtol=1e-3, atol=1e-3)


def test_a_prediction_type_that_is_set_afterwards_is_followed():
    stock, ours = pair("EulerDiscrete", SD, {}, solver="euler")
    for scheduler in (stock, ours):
        scheduler.register_to_config(**V)
        scheduler.set_timesteps(5)
    assert_close(from_noise(ours), from_noise(stock), rtol=1e-3, atol=1e-3)


def test_a_misspelt_option_and_an_input_that_was_not_scaled_get_a_notice():
    with pytest.warns(ss.Notice, match="no option sovler.* mean solver"):
        _, ours = pair("EulerDiscrete", SD, {}, sovler="heun")
    latent = torch.randn(2, 64, generator=seeded()) * ours.init_noise_sigma
    with pytest.warns(ss.Notice, match="needs scale_model_input"):
        ours.step(latent, ours.timesteps[0], latent)


def exact_loop(scheduler, noise, steps, scaling=True):
    """The start x, its levels, and the end. Without `scaling` the loop is DiT's, which steps the network's input."""
    scheduler.set_timesteps(steps)
    preconditioning, stated = scheduler.convention.preconditioning, scheduler.sigmas.double()
    sigmas = (stated / (1 - stated)).clamp(max=4095).float() if "Flow" in scheduler.config.source else stated.float()
    latent, starts = noise * scheduler.init_noise_sigma if scaling else noise, []
    for t, sigma in zip(scheduler.timesteps, sigmas, strict=False):
        scaled = scheduler.scale_model_input(latent, t)
        starts.append(x := scaled / preconditioning.c_in(sigma))
        output = preconditioning.from_denoised(ORACLE(x, sigma.expand(len(x))), x, sigma)
        latent = scheduler.step(output, t, latent if scaling else scaled).prev_sample
    return starts[0], torch.cat([sigmas[: -1 : scheduler.order], sigmas[-1:]]), latent


@pytest.mark.parametrize(
    ("family", "solver"), [*(("noise", solver) for solver in DETERMINISTIC), *((name, "rk2") for name in FAMILIES)]
)
def test_both_drivers_give_one_result(family, solver):
    scheduler = DiffusersScheduler.from_config(FAMILIES[family].config, solver=solver)
    x, sigmas, result = exact_loop(scheduler, torch.randn(4, 1, generator=seeded()), 9)
    assert_close(result, ss.solve(ORACLE, x, sigmas, solver, scheduler.untuned.schedule), rtol=0, atol=1e-3)


@pytest.mark.parametrize("scaling", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_our_grid_reaches_the_exact_solution_whether_or_not_the_pipeline_scales_its_noise(family, scaling):
    scheduler = DiffusersScheduler.from_config(FAMILIES[family].config, grid="budget")
    noise = torch.randn(4, 1, generator=seeded())
    _, sigmas, result = exact_loop(scheduler, noise, 50, scaling)
    x = noise / scheduler.convention.preconditioning.c_in(sigmas[0])
    assert_close(result, transported(x, sigmas[0], 0), rtol=0, atol=0.01)


@pytest.mark.parametrize("solver", ["dpmpp-2m:eta=1", "churn:s_churn=10,s_tmax=50"])
def test_a_stochastic_solver_needs_no_generator_to_be_repeatable(solver):
    scheduler = DiffusersScheduler.from_config(FAMILIES["noise"].config, solver=solver, grid="budget")
    first, second = (exact_loop(scheduler, torch.randn(4000, 1, generator=seeded()), 50)[2] for _ in range(2))
    assert torch.equal(first, second)
    assert (float(first.mean()), float(first.std())) == pytest.approx((MEAN, STD), abs=0.025)
