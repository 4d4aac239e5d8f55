"""Restoring under noise that is not told, and is not white."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from fields import Fields, decibels, in_8_bits, noisy, through_jpeg
from PIL import Image
from scipy import ndimage, stats

import sigmaspace as ss
from sigmaspace.maths.measurement import Innovation, Measurement
from sigmaspace.maths.stationary import Stationary
from sigmaspace.restoring.job import restoring_jobs
from sigmaspace.restoring.real_noise import RealNoise
from sigmaspace.sampling.reporting import no_report

GREY, COLOUR = Fields((1, 64, 64)), Fields((3, 48, 48))


def estimating():
    return pytest.warns(ss.Notice, match="The noise is estimated")


def restore(model, measured, **options):
    with estimating():
        return model.restore(measured, **options)


def mean_of(fields, measured, **options):
    """With one sample the mean is the centre, so the sample is not made."""
    with nullcontext() if "noise_std" in options else estimating():
        (job,) = restoring_jobs(fields.model, measured, {"n": 1, "seed": 0, "evals": 24, **options})
    return job.values(job.centres(slice(0, 1), no_report), np.arange(1))


def test_a_clipped_value_updates_a_gaussian_exactly():
    """y is N(p, 0.6^2), and y + 0.5 e was below zero."""
    priors, one = torch.tensor([-0.5, 0.1, 1.2]).view(3, 1, 1), torch.ones(3, 1, 1)
    noise = RealNoise(0 * one, 0 * one, 0 * one, 0 * one, np.inf * one, one)
    measurement = Measurement(0 * one, 0.5 * one, lambda y: y, lambda y: y, noise=noise)
    innovation = Innovation(measurement, priors, Stationary(torch.tensor([[0.36]]), torch.empty(0)))
    y = np.linspace(-6, 6, 4001)
    joint = stats.norm.pdf(y, priors.view(3, 1), 0.6) * stats.norm.cdf(-y / 0.5) * (y[1] - y[0])
    solved = innovation.solve(innovation.residual)
    assert (priors + innovation.gain(solved)).flatten() == pytest.approx(joint @ y / joint.sum(1), abs=1e-4)
    log_likelihood = innovation.log_offset - ((innovation.residual * solved).flatten() + innovation.log_determinant) / 2
    assert log_likelihood == pytest.approx(np.log(joint.sum(1)), abs=1e-4)


def test_a_clean_thumbnail_is_enlarged_as_if_it_were_known_to_be_clean():
    truth = GREY.draw()
    small = in_8_bits(truth.reshape(1, 16, 4, 16, 4).mean((2, 4)))
    told = decibels(mean_of(GREY, small, downscale=4, noise_std=0), truth)
    assert decibels(mean_of(GREY, small, downscale=4), truth) > told - 0.05


def test_pictures_of_one_size_are_each_denoised_at_their_own_level():
    truth, sizes = GREY.draw(3), [6, 15, 40]
    measured = noisy(truth, np.reshape(sizes, (3, 1, 1)))
    result = restore(GREY.model, measured, n=6, seed=0)
    for index, size in enumerate(sizes):
        told = mean_of(GREY, measured[index], noise_std=size)
        assert decibels(result.mean[index], truth[index]) > decibels(told, truth[index]) - 0.1
        same = GREY.model.restore(measured[index], n=6, seed=0, first=6 * index, noise_std=result.noise[index].std)
        assert float(result.std[index].norm() / same.std.norm()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("blur", [0, 1])
def test_clipping_does_not_brighten_a_dark_picture(blur):
    dark = Fields((1, 64, 64), 12, 5)
    truth = dark.draw()
    measured, options = noisy(ndimage.gaussian_filter(truth, (0, blur, blur)), 20), {"blur": blur} if blur else {}
    result = restore(dark.model, in_8_bits(measured), n=2, seed=0, evals=30, **options)
    assert abs((result.mean.numpy() - truth).mean()) < 0.7
    assert abs((result.samples.numpy() - truth).mean()) < 1
    assert decibels(result.mean, truth) > decibels(mean_of(dark, measured, noise_std=20, **options), truth) - 0.3


def test_what_saturated_well_within_the_datas_range_is_filled_in():
    signals = Fields((1, 2000), 0, 1, "float32")
    truth = signals.draw()
    level = np.quantile(truth, 0.9)
    measured = noisy(truth, 0.2).clip(max=level)
    errors = [
        (mean_of(signals, measured, **told) - truth)[measured == level].mean() for told in ({}, {"noise_std": 0.2})
    ]
    assert abs(errors[0]) < 0.4 * abs(errors[1])


@pytest.mark.parametrize(
    ("fields", "quality"), [(GREY, 75), (COLOUR, 75), (COLOUR, 90)], ids=["grey", "colour", "fine"]
)
def test_a_noisy_jpeg_gains_half_of_what_its_png_does(fields, quality, tmp_path):
    truth = fields.draw()
    lossless = in_8_bits(noisy(truth, 20))
    decoded = through_jpeg(lossless[0], file := tmp_path / "noisy.jpg", quality=quality)
    gain = decibels(mean_of(fields, lossless), truth) - decibels(lossless, truth)
    assert decibels(mean_of(fields, file), truth) - decibels(decoded, truth) > gain / 2


@pytest.mark.parametrize("quality", [30, 75, 95])
def test_a_clean_jpeg_is_not_harmed(quality, tmp_path):
    truth = COLOUR.draw()
    decoded = through_jpeg(truth[0], file := tmp_path / "clean.jpg", quality=quality)
    assert decibels(mean_of(COLOUR, file), truth) > decibels(decoded, truth)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["photon", "jpeg"])
def test_intervals_cover_bright_and_dark_pixels_alike(kind):
    fields = Fields((1, 64, 64), 90, 45)
    truth = fields.draw(seed=1)
    if kind == "photon":
        measured = in_8_bits(np.random.default_rng(0).poisson(truth / 2) * 2.0)
    else:
        measured = through_jpeg(noisy(truth[0], 15), quality=75)
    result = restore(fields.model, measured, n=8, seed=0, evals=60)
    assert kind in result.noise[0].kinds
    is_covered = abs(result.mean.numpy() - truth) <= stats.t.ppf(0.95, 7) * result.std.numpy()
    dark, bright = np.quantile(truth, [0.15, 0.85])
    assert [is_covered[truth <= dark].mean(), is_covered[truth >= bright].mean()] == pytest.approx([0.9] * 2, abs=0.05)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A model, and a folder of pictures of one size that each have another kind of noise."""
    fields = Fields((3, 32, 32))
    truth = fields.draw(5)
    folder = tmp_path_factory.mktemp("mixed")
    photons = np.random.default_rng(0).poisson(truth[3] / 5) * 5.0
    for name, picture in {"a": truth[0], "b": noisy(truth[1], 9), "c": noisy(truth[2], 10), "d": photons}.items():
        Image.fromarray(in_8_bits(picture)).save(folder / f"{name}.png")
    through_jpeg(noisy(truth[4], 20), folder / "e.jpg", quality=80)
    return fields.model, folder


def test_a_sample_depends_on_neither_its_batch_nor_the_other_measurements(mixed):
    model, folder = mixed
    together = restore(model, folder, n=2, seed=3, evals=8, batch=7)
    assert [noise.kinds[0] for noise in together.noise] == ["none", "white", "white", "photon", "white"]
    assert (together.mean[0].numpy() == np.asarray(Image.open(folder / "a.png"))).all()
    for index, file in enumerate(sorted(folder.iterdir())):
        alone = restore(model, file, n=2, seed=3, evals=8, first=2 * index)
        assert (alone.samples.float() - together.samples[2 * index : 2 * index + 2]).abs().max() <= 1
        assert alone.mean[0].numpy() == pytest.approx(together.mean[index].numpy(), abs=0.05)


@pytest.mark.parametrize("evals", [1, 2, 5])
def test_the_mean_keeps_to_the_budget(mixed, evals):
    model, folder = mixed
    result = restore(model, folder / "e.jpg", n=1, evals=evals)
    model.denoiser.forwards = 0
    assert result.mean.isfinite().all()
    assert model.denoiser.forwards == min(evals, 3)


def test_it_says_what_it_found_unless_it_is_told(mixed):
    model, folder = mixed
    words = r"white noise with a standard deviation of [\d.]+, .*passed through JPEG at a quality of about 80"
    with pytest.warns(ss.Notice, match=f"The noise is estimated: {words}"):
        result = model.restore(folder / "e.jpg", n=1, evals=2)
    assert str(result).startswith(f"Noise: {result.noise[0]}.\n")
    assert "for 1 of them, no noise; for " in str(restore(model, folder, n=1, evals=2))
    told = model.restore(folder / "e.jpg", n=1, evals=2, noise_std=20)
    assert (told.noise[0].kinds, told.noise_std) == (("white",), 20)
    assert "reverse SDE" in str(told)
