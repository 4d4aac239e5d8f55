"""Posterior samples against closed forms."""

import warnings

import numpy as np
import pytest
import torch
from exact import MIXTURE, normal
from gaussian import COVARIANCE, MEAN, SIDE, Exact, assert_distributed_as, exact_model, matrix_of, pictures, posterior
from marks import slow_except
from scipy import ndimage

import sigmaspace as ss
from sigmaspace.maths.bands import dct_matrix
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.posterior import DPS
from sigmaspace.maths.stationary import Stationary

TRUTH = pictures(1)[0]
KERNEL = np.array([[0.1, 0.0, 0.3], [0.05, 0.4, 0.15]])
HOLE, SMALL_HOLE, LINES = np.zeros((SIDE, SIDE), bool), np.eye(SIDE // 2, dtype=bool), np.zeros((SIDE, SIDE), bool)
HOLE[1:5, 2:], LINES[[0, 1, 5]] = True, True
PROJECTION = np.random.default_rng(1).normal(size=(10, SIDE**2))


def blur(y):
    return ndimage.gaussian_filter(y, 1.0)


def halve(y):
    return y.reshape(SIDE // 2, 2, SIDE // 2, 2).mean((1, 3))


def k_space(y):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(y), norm="ortho"))


def project(y):
    return y.flatten(1) @ torch.tensor(PROJECTION.T, dtype=y.dtype)


#: Each operator's options, its own definition, what it does not measure, and the noise.
OPERATORS = {
    "noise": ({}, lambda y: y, False, 20.0),
    "blur": ({"blur": 1.0}, blur, False, 3.0),
    "kernel": ({"blur": KERNEL}, lambda y: ndimage.convolve(y, KERNEL), False, 5.0),
    "downscale": ({"downscale": 2}, halve, False, 0.0),
    "mask": ({"mask": HOLE}, lambda y: y, HOLE, 0.0),
    "combined": ({"blur": 1.0, "downscale": 2, "mask": SMALL_HOLE}, lambda y: halve(blur(y)), SMALL_HOLE, 2.0),
    "fourier": ({"fourier_mask": LINES}, k_space, LINES, 4.0),
    "function": ({"operator": project}, lambda y: PROJECTION @ y.ravel(), False, 30.0),
}


def problem(name):
    """A measurement, its options, and its posterior's mean and covariance."""
    options, operator, unknown, noise = OPERATORS[name]
    clean, random = operator(TRUTH), np.random.default_rng(2)
    errors = random.normal(size=clean.shape) + (1j * random.normal(size=clean.shape) if np.iscomplexobj(clean) else 0)
    measured = np.where(unknown, 0, clean + noise * errors)
    exact = posterior(matrix_of(lambda y: np.where(unknown, 0, operator(y))), measured, noise)
    return measured[None], options | {"noise_std": noise}, *exact


@pytest.mark.parametrize("name", slow_except(OPERATORS, "noise", "blur", "downscale"))
def test_the_default_gives_the_gaussian_posterior(name):
    measured, options, mean, covariance = problem(name)
    result = exact_model().restore(measured, n=1000, **options)
    assert_distributed_as(result.samples, mean, covariance)
    spread = np.sqrt(covariance.diagonal().clip(0).mean())
    assert float(result.std.square().mean().sqrt()) == pytest.approx(spread, rel=0.03)
    assert np.sqrt(np.square(result.mean.numpy().ravel() - mean).mean()) < 0.04 * spread


@pytest.mark.parametrize("name", ["noise", "blur", "mask"])
def test_the_mean_needs_only_one_sample(name):
    measured, options, mean, covariance = problem(name)
    found = exact_model().restore(measured, n=1, **options).mean.numpy().ravel()
    assert np.linalg.norm(found - mean) < 0.03 * np.sqrt(covariance.trace())


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice", [{"solver": "heun"}, {"solver": "unipc"}, {"solver": "adaptive"}, {"eta": 0.5}], ids=str
)
def test_any_solver_serves(choice):
    measured, options, mean, covariance = problem("blur")
    assert_distributed_as(exact_model().restore(measured, n=200, **options, **choice).samples, mean, covariance)


@pytest.mark.slow
def test_particles_and_inpainting_give_the_gaussian_posterior_too():
    measured, options, mean, covariance = problem("mask")
    assert_distributed_as(
        exact_model().restore(measured, n=100, method="particles", **options).samples, mean, covariance
    )
    filled = exact_model().inpaint(measured, HOLE, n=400, method="mmps")
    assert_distributed_as(filled, mean, covariance)
    assert (filled.numpy()[:, ~HOLE] == TRUTH[~HOLE]).all()


@pytest.mark.parametrize(
    "plain", [lambda x: torch.from_numpy(x.numpy()), torch.Tensor.detach], ids=["numpy", "detached"]
)
def test_a_denoiser_with_no_gradient_inpaints_as_well(plain):
    model, (measured, _, mean, covariance) = exact_model(), problem("mask")
    model.denoiser.register_forward_pre_hook(lambda _, arguments: (plain(arguments[0]), arguments[1]))
    assert_distributed_as(model.inpaint(measured, HOLE, n=400, method="mmps", evals=200), mean, covariance)
    assert model.denoiser.forwards <= 400 * 200


def test_a_model_that_was_loaded_in_inference_mode_inpaints(trained):
    dark = np.full((1, 8, 8), 60, np.uint8)
    expected = ss.load(trained).inpaint(dark, np.eye(8), evals=40)
    with torch.inference_mode():
        found = ss.load(trained).inpaint(dark, np.eye(8), evals=40)
    assert found.numpy() == pytest.approx(expected.int().numpy(), abs=6)


def test_the_cheap_method_is_exact_for_its_spectrum_with_no_backward_pass():
    cosines = np.kron(*[dct_matrix(SIDE, torch.float64, torch.device("cpu")).numpy()] * 2)
    prior = cosines.T * Stationary.power_law((1, SIDE, SIDE), 0.5).variances.numpy().ravel() @ cosines
    model, matrix = ss.Model(Exact(prior), ss.Codec((1, SIDE, SIDE), "none")), matrix_of(halve)
    measured = np.arange(9.0).reshape(1, 3, 3) / 10
    samples = model.restore(measured, downscale=2, noise_std=0.05, method="wiener", n=1000, evals=50).samples
    gain = prior @ matrix.T @ np.linalg.inv(matrix @ prior @ matrix.T + 0.05**2 * np.eye(9))
    assert_distributed_as(samples, gain @ measured.ravel(), prior - gain @ matrix @ prior)
    assert (model.denoiser.forwards, model.denoiser.backwards) == (50 * 1000, 0)


def test_a_nonlinear_operator_is_linearised():
    """exp(y / 400) is measured so finely that it is linear over the error."""
    measured, noise = np.exp(halve(TRUTH) / 400), 0.03

    def operator(y):
        return (torch.nn.functional.avg_pool2d(y[:, None], 2)[:, 0] / 400).exp()

    samples = exact_model().restore(measured[None], operator=operator, noise_std=noise, n=300).samples
    slopes = (measured / 400).ravel()
    assert_distributed_as(samples, *posterior(slopes[:, None] * matrix_of(halve), slopes * halve(TRUTH).ravel(), noise))


def shares_of(samples, mixture):
    nearest = torch.cdist(samples.flatten(1).double(), mixture.means.flatten(1)).argmin(1)
    return (nearest.bincount(minlength=len(mixture.means)) / len(samples)).tolist()


def true_shares(mixture, measured, known, noise):
    variances = mixture.stds**2 + noise**2
    squares = (mixture.means - torch.tensor(measured))[:, known].square().sum(1)
    return (mixture.weights.log() - (squares / variances + known.sum() * variances.log()) / 2).softmax(0).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["dpmpp-2m:eta=1", "dpmpp-3m:eta=0.7"])
def test_particles_give_each_mode_its_share(solver):
    mixture = ss.GaussianMixture([[-0.6, -0.9], [0.5, 0.0], [0.1, 0.9]], [0.15, 0.2, 0.1], [0.3, 0.5, 0.2])
    options = {"noise_std": 0.2, "method": "particles", "solver": solver, "n": 1000}
    samples = ss.Model(mixture, ss.Codec((2,))).restore([[-0.1, np.nan]], **options).samples
    expected = true_shares(mixture, [-0.1, 0], np.array([True, False]), 0.2)
    assert shares_of(samples, mixture) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_the_default_for_a_few_measured_values_is_exact_for_a_gaussian_and_right_for_modes():
    matrix = PROJECTION[:3]
    measured, options = matrix @ TRUTH.ravel(), {"operator": lambda y: project(y)[:, :3], "noise_std": 9, "n": 400}
    for budget, method in (({}, "MMPS"), ({"evals": 900}, "particles")):
        result = exact_model().restore(measured[None], **options, **budget)
        assert method in str(result)
        assert_distributed_as(result.samples, *posterior(matrix, measured, 9))
    mixture = ss.GaussianMixture([[0.5, -1.0], [0.1, 1.0]], [0.25, 0.1], [0.7, 0.3])
    samples = ss.Model(mixture, ss.Codec((2,))).restore([[0.1, np.nan]], noise_std=0.05, n=1000).samples
    expected = true_shares(mixture, [0.1, 0], np.array([True, False]), 0.05)
    assert shares_of(samples, mixture) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_inpainting_a_small_picture_gives_each_mode_its_share():
    means, known = torch.zeros(2, 1, 4, 6), np.tile(np.arange(6) < 3, (1, 4, 1))
    means[0, ..., :3], means[0, ..., 3:], means[1, ..., 3:] = 0.06, 0.7, -0.7
    mixture, picture = ss.GaussianMixture(means, 0.1, [0.2, 0.8]), np.full((1, 4, 6), 0.05, np.float32)
    samples = ss.Model(mixture, ss.Codec((1, 4, 6))).inpaint(picture[None], ~known, n=600, evals=1500)
    assert shares_of(samples, mixture) == pytest.approx(true_shares(mixture, picture, known, 0), abs=0.05)


@pytest.mark.slow
def test_the_mean_of_two_modes_lies_between_them():
    mixture = ss.GaussianMixture([[0.0, -1.0], [0.0, 1.0]], 0.1, [0.7, 0.3])
    result = ss.Model(mixture, ss.Codec((2,))).restore([[0.0, np.nan]], noise_std=0.1, n=1000)
    assert float(result.mean[0, 1]) == pytest.approx(-0.4, abs=0.08)


def test_dps_takes_the_step_of_its_paper():
    x, measured, sigmas, zeta = normal(3, 2), normal(3, 1, seed=1), torch.tensor([2.0, 1.5]).double(), 0.3
    measurement = Measurement(measured, torch.tensor(0.1), lambda y: y[:, :1] ** 3)
    guided = DPS(MIXTURE, measurement, sigmas, zeta)
    ours, plain = (ss.solve(one, x, sigmas, "ddpm", noise=torch.ones_like) for one in (guided, MIXTURE))
    scale, scale_next = (1 + sigmas**2).rsqrt()
    scaled = (scale * x).requires_grad_()
    (measured - MIXTURE(scaled / scale, sigmas[0])[:, :1] ** 3).norm(dim=1).sum().backward()
    assert torch.allclose(scale_next * ours, scale_next * plain - zeta * scaled.grad)


@pytest.mark.parametrize("method", ["mmps", "wiener", "dps", "particles"])
@pytest.mark.parametrize(
    "choice", [{"evals": 2}, {"evals": 7}, {"evals": 45}, {"evals": 45, "steps": 4}, {"evals": 500}], ids=str
)
def test_the_budget_counts_every_pass_and_is_never_exceeded(method, choice):
    model, options = exact_model(), {"downscale": 2, "noise_std": 2.0}
    step = {"step_size": 0.05} if method == "dps" else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The samples do not explain", ss.Notice)  # DPS and tiny budgets may not
        result = model.restore(halve(TRUTH)[None], n=3, method=method, **options, **choice, **step)
    spent = (model.denoiser.forwards + model.denoiser.backwards) / 3
    assert 0 < spent <= int(str(result).split("at most ")[1].split()[0]) <= choice["evals"]
    assert method != "wiener" or not model.denoiser.backwards


@pytest.mark.parametrize("method", ["mmps", "particles"])
def test_a_sample_depends_only_on_its_seed_and_its_measurement(method):
    measured, options = np.stack([halve(one) for one in pictures(2)]), {"downscale": 2, "noise_std": 2, "evals": 100}
    together = exact_model().restore(measured, n=3, seed=10, method=method, **options).samples
    alone = exact_model().restore(measured[1:], n=1, seed=10, first=4, method=method, **options).samples
    assert together[4].numpy() == pytest.approx(alone[0].numpy(), abs=0.3)
    assert (together[3] - together[4]).abs().max() > 10


def test_a_diverging_solve_is_an_error_though_clamping_would_hide_it():
    model = ss.Model(exact_model().denoiser, ss.Codec.pixels((1, SIDE, SIDE)))
    with pytest.raises(ss.InputError, match=r"diverged for sample 0 of seed 0.*Lower --step-size"):
        model.restore(np.full((1, 3, 3), 99.0), downscale=2, noise_std=1, method="dps", step_size=300, clamp=True)


def test_the_misfit_is_near_one_for_the_right_noise_and_a_poor_fit_is_named():
    measured = np.stack([blur(one) for one in pictures(40)]) + 6 * np.random.default_rng(0).normal(
        size=(40, SIDE, SIDE)
    )
    result = exact_model().restore(measured, blur=1, noise_std=6, n=2, evals=100)
    assert float(result.misfit.square().mean()) == pytest.approx(1, abs=0.1)
    with pytest.warns(ss.Notice, match=r"do not explain \d+ of 40 measurements"):
        exact_model().restore(measured, blur=2, noise_std=1, n=2, evals=100)


@pytest.mark.slow
def test_a_briefly_trained_model_has_the_true_spread(tmp_path):
    model = ss.train(pictures(4000), tmp_path, steps=30, net="unet:width=8,multipliers=[1]", quiet=True)
    for name in ("noise", "combined"):
        measured, options, mean, covariance = problem(name)
        result = model.restore(measured, n=300, evals=60, **options)
        assert result.std.numpy().ravel() == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.2)
        assert float(result.std.square().mean().sqrt()) == pytest.approx(
            np.sqrt(covariance.diagonal().mean()), rel=0.05
        )
        assert np.linalg.norm(result.mean.numpy().ravel() - mean) < 0.2 * np.sqrt(covariance.trace())


def test_channels_in_other_units_each_have_their_own_noise():
    codec = ss.Codec((2, 16), "last", "float64", (1e9, 0.0), (2.0, 2e-3))
    model = ss.Model(ss.GaussianMixture(torch.zeros(1, 2, 16), 0.5), codec)
    result = model.restore(np.full((1, 16, 2), [1e9 + 1, 1e-3]), noise_std=[1, 2e-3], n=400)
    assert (result.mean[0].mean(0).numpy() - [1e9, 0]) == pytest.approx([0.5, 0.2e-3], rel=0.05)
    assert result.std[0].mean(0).numpy() == pytest.approx([0.5**0.5, 0.8**0.5 * 1e-3], rel=0.05)


def test_a_deepinv_operator_is_used_without_its_noise_and_in_inference_mode():
    class Physics(torch.nn.Module):
        A = staticmethod(project)

        def forward(self, y):
            return project(y) + torch.randn(len(y), 10)

    (measured, options, _, _), model = problem("function"), exact_model()
    expected = model.restore(measured, evals=20, **options).samples
    with torch.inference_mode():
        assert torch.equal(model.restore(measured, evals=20, **options | {"operator": Physics()}).samples, expected)


MEASURED = TRUTH[None]
REFUSED = {
    "takes [N, height, width]": (np.zeros((1, 2, 6, 6, 1)), {}),
    "finite numbers": (MEASURED * np.inf, {}),
    "Nothing was measured": (MEASURED, {"mask": np.ones((6, 6))}),
    "zero or more": (MEASURED, {"noise_std": -1}),
    "same units": (MEASURED * 100, {}),
    "width of --blur": (MEASURED, {"blur": 1e6}),
    "below 512 pixels, not -1": (MEASURED, {"blur": -1}),
    "numbers on 2 axes": (MEASURED, {"blur": np.ones(3)}),
    "Remove --size": (MEASURED, {"size": 9}),
    "give --fourier-mask": (k_space(TRUTH)[None], {}),
    "Give k-space as a complex array": (MEASURED, {"fourier_mask": LINES}),
    "Invert it": (np.where(LINES, 0, k_space(TRUTH))[None], {"fourier_mask": ~LINES}),
    "but each measurement has shape [6, 6]": (MEASURED, {"operator": project}),
    "has no gradient": (MEASURED, {"operator": lambda y: y.detach()}),
    "another result each time": (MEASURED, {"operator": lambda y: y + torch.randn_like(y)}),
    "ZeroDivisionError": (MEASURED, {"operator": lambda y: 1 / 0}),
    "Give --noise-std": (np.ones((1, 10)), {"operator": project, "noise_std": None}),
    "Particles need fresh noise": (MEASURED, {"method": "particles", "solver": "heun"}),
    "Only DPS has a step size": (MEASURED, {"step_size": 2}),
    "at least 2 function evaluations": (MEASURED, {"method": "dps", "evals": 1}),
    "Did you mean 'noise_std'": (MEASURED, {"noise": 2}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_named(message):
    measured, options = REFUSED[message]
    with pytest.raises(ss.InputError) as error:
        exact_model().restore(measured, **{"noise_std": 5} | options)
    assert message in str(error.value)


def test_the_prior_of_these_tests_is_what_the_model_samples():
    assert_distributed_as(exact_model().sample(1000, evals=64), np.full(SIDE**2, MEAN), COVARIANCE)
