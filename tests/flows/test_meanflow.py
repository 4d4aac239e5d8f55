"""MeanFlow's identity and its solver, against the exact flow map of a Gaussian."""

import numpy as np
import pytest
import torch
from exact import normal, seeded
from runs import VECTORS, assert_same_state, stopping_at, train
from tiny import IMAGES, LABELS
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.flows.meanflow import JUMP_GAIN

STD = 0.5
SMALL = {"recipe": "meanflow", "net": "mlp:width=32,blocks=2", "batch": 16}


def exact_flow_map(x, sigma, extra_values=None):
    """For N(0, STD^2), whose states scale as the root of STD^2 + sigma^2. It has no 0 / 0 where there is no jump."""
    sigma = sigma[:, None]
    t = sigma / (1 + sigma)
    r = t if extra_values is None else t * (1 - extra_values / JUMP_GAIN)
    end = r / (1 - r)
    before, after = (STD**2 + sigma**2).sqrt(), (STD**2 + end**2).sqrt()
    return x * STD**2 * (sigma + end) / (before * (sigma * after + end * before))


def plain_denoiser(x, sigma, extra_values=None):
    return exact_flow_map(x, sigma)


def losses(objective, denoiser, count=4096):
    y = STD * normal(count, 2)
    draws = objective.draw(y, seeded(1))
    return objective(denoiser, y, draws)["loss"], draws.extra["jumps"]


def test_the_exact_flow_map_meets_its_own_target_and_a_plain_denoiser_does_not():
    objective = ss.MeanFlow("log-normal")
    loss, jumps = losses(objective, exact_flow_map)
    assert loss[jumps].max() < 1e-20
    assert losses(objective, plain_denoiser)[0][jumps].mean() > 1e-3
    assert jumps.double().mean() == pytest.approx(0.5, abs=0.03)


def test_with_the_papers_noisy_target_the_exact_flow_map_has_no_gradient_on_average():
    def gradient(at):
        scale = torch.tensor(at, dtype=torch.float64, requires_grad=True)
        objective = ss.MeanFlow("log-normal:mean=0,std=0.5", jump_share=0.9, learnt_velocity=False)
        loss, _ = losses(objective, lambda *given, **more: scale * exact_flow_map(*given, **more), count=2**17)
        return abs(torch.autograd.grad(loss.mean(), scale)[0])

    assert gradient(1.0) < gradient(1.2) / 10


@pytest.mark.parametrize("sigmas", [[5, 0], [5, 2, 0.1, 0]])
def test_any_steps_of_an_exact_flow_map_end_where_the_ode_does(sigmas):
    x = normal(8, 2)
    assert_close(ss.solve(exact_flow_map, x, sigmas, "flow-map"), x * STD / (STD**2 + 25) ** 0.5)


@pytest.mark.slow
def test_one_evaluation_gives_a_skewed_law():
    data = np.random.default_rng(0).gumbel(size=(8000, 1))
    model = train(data, None, **SMALL | {"steps": 500, "batch": 512})
    assert model.sampler.evaluations == 1
    levels = np.linspace(0.05, 0.95, 10)
    # The nearest Gaussian is off by 0.4.
    assert_close(np.quantile(model.sample(8000), levels), -np.log(-np.log(levels)), atol=0.15, rtol=0)


def test_a_run_resumes_exactly_and_its_model_takes_any_solver(tmp_path):
    options = SMALL | {"steps": 4, "micro_batch": 3}
    train(VECTORS, tmp_path / "whole", **options)
    with stopping_at(2):
        train(VECTORS, tmp_path / "broken", **options)
    model = train(VECTORS, tmp_path / "broken", **options)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    assert_close(ss.load(tmp_path / "whole").sample(4), model.sample(4))
    assert model.sample(4, solver="heun").isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize("net", ["unet:width=8", "dit:width=32,blocks=1", "unet:width=8,magnitude_preserving=true"])
def test_each_network_trains_alike_with_activation_checkpointing(net):
    options = {"recipe": "meanflow", "net": net, "labels": LABELS, "steps": 2, "batch": 8}
    plain, checkpointed = (train(IMAGES, None, activation_checkpointing=on, **options) for on in (False, True))
    assert_close(plain.state_dict(), checkpointed.state_dict())
    assert plain.sample(2, label="dark", guidance=2).shape == (2, *IMAGES.shape[1:])


def test_the_papers_constants_bring_the_papers_loss():
    objective = ss.Model.for_data(VECTORS, paper=True, **SMALL).objective
    assert (objective.jump_share, objective.power, objective.learnt_velocity) == (0.25, 1, False)


def test_other_models_refuse_its_solver_and_it_refuses_gaps():
    with pytest.raises(ss.InputError, match="not trained with"):
        train(VECTORS, None, steps=1).sample(2, solver="flow-map")
    with pytest.raises(ss.InputError, match="gaps"):
        train(np.where(VECTORS > 1, np.nan, VECTORS), None, steps=1, **SMALL)


def exact_model():
    sampler = ss.Model.for_data(VECTORS, **SMALL).sampler

    def denoiser(x, sigma, **inputs):
        return exact_flow_map(x, sigma.to(x).expand(len(x)), **inputs)

    return ss.Model(denoiser, ss.Codec((2,)), sampler=sampler)


def test_an_adaptive_solver_goes_all_the_way_down():
    assert exact_model().sample(2000, solver="adaptive").std() == pytest.approx(STD, rel=0.04)
    coupled = ss.Model.for_data(VECTORS, coupling="optimal-transport").sampler
    assert coupled.changed(solver="adaptive").sigmas[-2] == pytest.approx(coupled.sigma_min)


def test_a_reward_takes_small_steps_and_moves_the_mean_as_it_should():
    model = exact_model()
    assert model.sample(2000, guidance=lambda y: y[:, 0])[:, 0].mean() == pytest.approx(STD**2, abs=0.04)
    with pytest.raises(ss.InputError, match="jumps over"):
        model.sample(2, guidance=lambda y: y[:, 0], solver="flow-map")


def test_jobs_that_need_the_ode_refuse_its_solver():
    model = train(VECTORS, None, steps=1, **SMALL)
    with pytest.raises(ss.InputError, match="solver of the ODE"):
        model.invert(VECTORS[:2], solver="flow-map", steps=4)
    with pytest.raises(ss.InputError, match="Remove --solver"):
        model.inpaint(np.array([[0.0, np.nan]]), solver="flow-map")
