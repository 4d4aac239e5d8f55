"""By default each mode of a posterior has its share, and only a measurement that leaves modes pays for particles."""

import functools

import numpy as np
import pytest
import torch
from gaussian import SIDE, exact_model, pictures

import sigmaspace as ss
from bench.two_modes import first_share, problem
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.scouting import scout
from sigmaspace.maths.stationary import Stationary

#: An operator, a shape, the first mode's share before and after the measurement, the modes' form, and a count.
CASES = {
    "rare, with many values": ("half", (1, 16, 17), 0.5, 0.012, {}, 30),
    "correlated, in colour": ("downscale", (3, 8, 8), 0.5, 0.98, {"length": 3, "stds": (0.3, 0.3)}, 30),
    "told apart by their widths": ("half", (1, 32, 32), 0.5, 0.999, {"stds": (0.1, 0.12), "gap": 0}, 8),
    "rare before it": ("half", (1, 4, 4), 0.02, 0.5, {}, 200),
    "far from both": ("half", (1, 4, 4), 0.15, 0.15, {"gap": 14}, 200),
    "blurred": ("blur", (1, 6, 6), 0.6, 0.05, {}, 100),
    "rare and far away": ("downscale", (1, 12, 12), 0.03, 0.5, {}, 60),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_each_mode_has_its_share(case):
    name, shape, prior, share, form, count = CASES[case]
    model, measured, options, exact = problem(name, shape, prior, share, **form)
    assert exact == pytest.approx(share, abs=1e-3)
    if name == "half":
        samples = model.inpaint(measured, options["mask"], n=count)
    else:
        samples = model.restore(measured, n=count, **options).samples
    by_chance = np.sqrt(share * (1 - share) / count)
    assert first_share(model, samples) == pytest.approx(share, abs=0.05 + 2 * by_chance)


@pytest.mark.parametrize("size", [4, 40])
def test_the_scout_finds_the_direction_between_two_modes(size):
    model, measured, options, _ = problem("hole", (1, 8, size + 4), 0.05, 0.5)
    known, sigmas = torch.from_numpy(~options["mask"])[None], 80 / 2.0 ** torch.arange(12)
    measurement = Measurement(torch.from_numpy(measured), torch.tensor(1e-3), torch.clone, torch.clone, known, True)
    spectrum, centre = Stationary.power_law(known.shape[1:], 0.5), torch.zeros(known.shape)
    choices = scout(lambda x, sigma: model.denoiser(x, sigma[None]), measurement, spectrum, centre, sigmas)
    between = model.denoiser.means.diff(dim=0).flatten()
    assert (choices.directions[0] @ between).norm() > 0.999 * between.norm()
    assert between.norm() / 16 < sigmas[: choices.levels.shape[1]][choices.levels[0]].min() < between.norm() / 2


@pytest.mark.parametrize("prior", [0.02, 0.98])
@pytest.mark.parametrize(("name", "side"), [("downscale", 12), ("blur", 8), ("hole", 20)])
def test_particles_look_for_a_rare_mode_until_the_modes_are_well_apart(name, side, prior):
    model, measured, options, _ = problem(name, (1, side, side), prior, 0.5)
    sigmas = []
    model.denoiser.register_forward_pre_hook(lambda _, arguments: sigmas.append(arguments[1]))
    model.restore(measured, n=1, seed=0, **options)
    with_particles = [float(sigma[0]) for sigma in sigmas if len(sigma) > 10]
    assert min(with_particles) < model.denoiser.means.diff(dim=0).norm() / 5


@pytest.mark.parametrize("batch", [8, 2])
def test_a_gaussian_takes_no_particles_and_the_samples_of_a_measurement_share_a_scout(batch):
    hole, truth = np.eye(SIDE, dtype=bool), pictures(1)
    default, plain = exact_model(), exact_model()
    options = {"n": 8, "batch": batch}
    assert torch.equal(default.inpaint(truth, hole, **options), plain.inpaint(truth, hole, method="mmps", **options))
    assert 0 < default.denoiser.forwards - plain.denoiser.forwards < 60


def test_a_denoiser_that_bends_everywhere_takes_no_particles():
    """Each pixel chooses between two values by itself, as the fine detail of a photograph does."""

    class Speckle(torch.nn.Module):
        passes = 0

        def forward(self, x, sigma):
            self.passes += len(x)
            return 0.1 * (0.1 * x / sigma[:, None, None, None] ** 2).tanh()

    model = ss.Model(Speckle(), ss.Codec((1, 32, 32)))
    picture = 0.1 * np.random.default_rng(0).choice([-1.0, 1.0], (1, 1, 32, 32))
    model.inpaint(picture, np.eye(32, dtype=bool)[None])
    assert model.denoiser.passes < 400


@pytest.mark.parametrize("evals", [150, 333, 1200])
@pytest.mark.parametrize("shape", [(1, 4, 4), (1, 12, 12)], ids=str)
def test_the_scout_and_the_particles_keep_to_the_budget(shape, evals):
    model, measured, options, _ = problem("half", shape, 0.3, 0.5)
    result = model.restore(measured, n=1, evals=evals, **options)
    assert evals / 2 < model.denoiser.passes <= int(str(result).split("at most ")[1].split()[0]) <= evals


def test_whether_a_sample_takes_particles_does_not_depend_on_its_batch():
    """The second picture shows a part in which the modes differ, and so leaves no choice."""
    model, measured, options, _ = problem("half", (1, 6, 6), 0.5, 0.5)
    open_one = np.where(options["mask"], np.nan, measured)
    settled = model.denoiser.means[:1].numpy().copy()
    settled[..., 0, 0] = np.nan
    examples, passes = np.concatenate([open_one, settled, open_one]), []
    together = model.inpaint(examples, n=2, evals=300)
    assert model.inpaint(examples, n=2, evals=300, batch=1).numpy() == pytest.approx(together.numpy(), abs=0.02)
    for index, example in enumerate(examples):
        model.denoiser.passes = 0
        alone = model.inpaint(example[None], first=2 * index + 1, evals=300)
        assert alone[0].numpy() == pytest.approx(together[2 * index + 1].numpy(), abs=0.02)
        passes.append(model.denoiser.passes)
    assert passes[1] < min(passes[0], passes[2])


@functools.cache
def inpainted_on_the_cpu():
    return inpainted_on("cpu")


def inpainted_on(device):
    mixture = ss.GaussianMixture(0.7 * torch.tensor([1.0, -1.0]).view(2, 1, 1, 1) * torch.eye(6), 0.1)
    model = ss.Model(mixture, ss.Codec((1, 6, 6))).to(device)
    return model.inpaint(np.zeros((1, 1, 6, 6), np.float32), np.eye(6, dtype=bool)[None], n=2, evals=200).numpy()


@pytest.mark.parametrize("device", ["cuda", "mps"], indirect=True)
def test_particles_give_on_every_device_what_they_give_on_the_cpu(device):
    assert inpainted_on(device) == pytest.approx(inpainted_on_the_cpu(), abs=0.01)
