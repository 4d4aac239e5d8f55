"""What each scheduler's settings mean, checked against that scheduler's own steps."""

import json

import numpy as np
import pytest
import torch
from checkpoints import checkpoint, recent
from exact import MEAN, ORACLE, STD, seeded
from torch.testing import assert_close

import sigmaspace as ss


def with_oracle(model, error=0.0):
    """Puts in a network that is exact for the oracle but for a constant error."""

    class Exact(torch.nn.Module):
        def forward(self, scaled, t):
            sigma = model.schedule.sigma(t)
            x = scaled / model.schedule.s(t)[:, None]
            return model.denoiser.preconditioning.from_denoised(ORACLE(x, sigma), x, sigma) + error

    model.denoiser.network, model.codec = Exact(), ss.Codec((1,))
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prediction_type": "v_prediction", "beta_schedule": "scaled_linear"},
        {"prediction_type": "sample", "beta_schedule": "squaredcos_cap_v2"},
        {"beta_schedule": "sigmoid"},
        pytest.param({"beta_schedule": "laplace"}, marks=recent),
        {"trained_betas": np.linspace(0.001, 0.03, 600).tolist(), "num_train_timesteps": 600},
        {"outputs": 2, "variance_type": "learned_range"},
        {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_clean_estimate_is_diffusers_own(tmp_path, options):
    pipeline, model = checkpoint(tmp_path, **options), ss.load(tmp_path, device="cpu")
    scaled = torch.randn(2, 1, 4, 4, generator=seeded())
    for t in (0, 17, 500):
        signal = pipeline.scheduler.alphas_cumprod[t].double()
        expected = pipeline.scheduler.step(pipeline.unet(scaled, t).sample, t, scaled).pred_original_sample
        sigma = (1 / signal - 1).sqrt().float().expand(2)
        assert_close(model.denoiser(scaled / signal.sqrt().float(), sigma), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "EDMEuler"},
        {"kind": "EDMEuler", "prediction_type": "v_prediction", "sigma_data": 0.8},
        {"kind": "EulerDiscrete", "prediction_type": "original_sample"},
        {"kind": "EulerDiscrete", "prediction_type": "v_prediction", "timestep_type": "continuous"},
        {"kind": "HeunDiscrete"},
        {"kind": "HeunDiscrete", "beta_schedule": "exp"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_clean_estimate_of_a_scheduler_that_works_in_sigma_is_its_own(tmp_path, options):
    pipeline, model = checkpoint(tmp_path, **options), ss.load(tmp_path, device="cpu")
    x, scheduler = torch.randn(1, 1, 4, 4, generator=seeded()), pipeline.scheduler
    for index in (0, 6, 9):
        scheduler.set_timesteps(10)  # its timesteps are whole, where diffusers' two interpolations agree
        scheduler.set_begin_index(index * scheduler.order)
        t, sigma = scheduler.timesteps[index * scheduler.order], scheduler.sigmas[index * scheduler.order]
        expected = scheduler.step(pipeline.unet(scheduler.scale_model_input(x, t), t).sample, t, x)
        assert_close(model.denoiser(x, sigma[None]), expected.pred_original_sample, rtol=1e-4, atol=1e-4)


def test_the_clean_estimate_of_a_flow_is_one_whole_step_of_its_scheduler(tmp_path):
    pipeline, model = checkpoint(tmp_path, kind="FlowMatchEulerDiscrete"), ss.load(tmp_path, device="cpu")
    z, scheduler = torch.randn(2, 1, 4, 4, generator=seeded()), pipeline.scheduler
    for s in (0.01, 0.5, 0.97):
        scheduler.set_timesteps(sigmas=[s])
        expected = scheduler.step(pipeline.unet(z, t := scheduler.timesteps[0]).sample, t, z).prev_sample
        assert_close(model.denoiser(z / (1 - s), torch.tensor(s / (1 - s))), expected, rtol=1e-4, atol=1e-4)


def test_the_clean_estimate_of_a_ve_model_is_the_mean_of_its_last_step(tmp_path):
    pipeline, model = checkpoint(tmp_path, kind="ScoreSdeVe", embedding="fourier"), ss.load(tmp_path, device="cpu")
    x, scheduler = torch.randn(1, 1, 4, 4, generator=seeded()), pipeline.scheduler
    for sigma in (0.05, 3.0):
        scheduler.set_sigmas(1, sigma_min=sigma, sigma_max=sigma)
        expected = scheduler.step_pred(pipeline.unet(x, torch.tensor([sigma])).sample, 0.0, x).prev_sample_mean
        assert_close(model.denoiser(x, torch.tensor([sigma])), expected, rtol=1e-4, atol=1e-4)
    assert model.codec.decode(torch.ones(1, 1, 4, 4) * 0.2).unique() == 51


def test_zero_terminal_snr_is_sampled_with_v_and_refused_with_noise(tmp_path):
    checkpoint(tmp_path / "v", prediction_type="v_prediction", rescale_betas_zero_snr=True)
    samples = with_oracle(ss.load(tmp_path / "v", device="cpu")).sample(4000)
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((MEAN, STD), abs=0.025)
    checkpoint(tmp_path / "noise", rescale_betas_zero_snr=True)
    with pytest.raises(ss.InputError, match="zero SNR"):
        ss.load(tmp_path / "noise")


def test_a_small_error_is_not_blown_up_at_the_end_of_a_cosine_table(tmp_path, run):
    checkpoint(tmp_path, beta_schedule="squaredcos_cap_v2")
    model = with_oracle(ss.load(tmp_path, device="cpu"), error=1e-3)
    noise = torch.randn(4000, *model.codec.shape, generator=torch.Generator().manual_seed(0))
    samples = model.sample(noise=(noise - noise.mean()) / noise.std(), steps=20)
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((MEAN, STD), abs=0.025)
    assert "starts at sigma 160, below the model's highest, 2.029e+04" in run(
        "sample", tmp_path, "--out", tmp_path / "s.npy"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("betas", "steps"), [("squaredcos_cap_v2", 20), ("scaled_linear", 100), ("linear", 1000), ("linear", 1001)]
)
def test_no_two_steps_share_a_timestep(tmp_path, betas, steps):
    checkpoint(tmp_path, beta_schedule=betas)
    model, times = with_oracle(ss.load(tmp_path, device="cpu")), []
    model.denoiser.network.register_forward_pre_hook(lambda _, inputs: times.append(inputs[1]))
    model.sample(1, steps=steps, solver="ddim", compile=False)
    assert len(times) == steps
    assert (torch.cat(times).diff() < 0).all()


def test_an_unknown_scheduler_is_refused_by_name(tmp_path):
    checkpoint(tmp_path)
    (tmp_path / "scheduler/scheduler_config.json").write_text(json.dumps({"_class_name": "LCMScheduler"}))
    with pytest.raises(ss.InputError, match="LCMScheduler cannot be read"):
        ss.load(tmp_path)


def test_a_network_of_continuous_time_has_the_range_that_its_config_declares(tmp_path):
    continuous = {"prediction_type": "v_prediction", "timestep_type": "continuous"}
    checkpoint(tmp_path, kind="EulerDiscrete", sigma_min=0.002, sigma_max=700.0, **continuous)
    sampler = ss.load(tmp_path).sampler
    assert (sampler.sigma_min, sampler.sigma_max) == (0.002, 700)
