"""Restoring whole photographs with a model of crops: quality beside classical methods, calibration, and size."""

import io
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import skimage.data
from PIL import Image
from scipy import ndimage, stats
from skimage import restoration

import sigmaspace as ss
from bench.page import PICTURES, SCRATCH, Row
from bench.scaling import watched
from sigmaspace.arrays.operators import gaussian_kernel

TRAINING = ("astronaut", "rocket", "immunohistochemistry", "stereo_motorcycle")
UNSEEN, SAMPLES = ("chelsea", "coffee"), 8
SIDES = (512, 1024, 2048)
MIDDLE = 160


def photograph(name: str) -> np.ndarray:
    image = getattr(skimage.data, name)()
    image = image[0] if isinstance(image, tuple) else image
    return image[: len(image) // 4 * 4, : image.shape[1] // 4 * 4]


def trained() -> Path:
    """The run is kept, so that the parts share it."""
    (folder := SCRATCH / "few-photographs").mkdir(parents=True, exist_ok=True)
    for name in TRAINING:
        Image.fromarray(photograph(name)).save(folder / f"{name}.png")
    ss.train(folder, run := SCRATCH / "crops-of-photographs", crop=32, minutes=5)
    return run


def psnr(estimate: np.ndarray, truth: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.square(np.clip(estimate, 0, 255) - truth).mean())


def non_local_means(noisy: np.ndarray) -> list[np.ndarray]:
    denoise = restoration.denoise_nl_means
    return [denoise(noisy, side, 11, h * 25, sigma=25, channel_axis=-1) for side in (3, 5, 7) for h in (0.4, 0.6, 0.8)]


def bicubic(small: np.ndarray) -> list[np.ndarray]:
    size = 4 * small.shape[1], 4 * len(small)
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(small, -1, 0)]
    return [np.stack([np.asarray(plane.resize(size, Image.Resampling.BICUBIC)) for plane in planes], -1)]


def wiener(blurred: np.ndarray) -> list[np.ndarray]:
    """The edges are mirrored first, which spares it their ringing."""
    kernel, margin = gaussian_kernel(2, 2).numpy(), 32
    planes = np.moveaxis(np.pad(blurred, [(margin, margin), (margin, margin), (0, 0)], "symmetric"), -1, 0)
    return [
        np.stack([restoration.wiener(plane, kernel, balance, clip=False) for plane in planes], -1)[
            margin:-margin, margin:-margin
        ]
        for balance in np.geomspace(0.003, 1, 11)
    ]


def smaller(y: np.ndarray) -> np.ndarray:
    return y.reshape(len(y) // 4, 4, -1, 4, 3).mean((1, 3))


TASKS: dict[str, tuple[dict, Callable, str, Callable]] = {
    "Noise 25": ({"noise_std": 25}, lambda y: y, "non-local means", non_local_means),
    "4 times smaller": ({"downscale": 4, "noise_std": 0}, smaller, "bicubic", bicubic),
    "Blur 2, noise 3": ({"blur": 2, "noise_std": 3}, lambda y: ndimage.gaussian_filter(y, (2, 2, 0)), "Wiener", wiener),
}


def photographs() -> list[Row]:
    model, random, rows = ss.load(trained()), np.random.default_rng(0), []
    # The truth is one more draw, so its distance from the mean over the samples' deviation has Student's t.
    half_width = stats.t.ppf(0.95, SAMPLES - 1)
    for name in UNSEEN:
        truth = photograph(name).astype(np.float64)
        for task, (options, operator, peer, estimates) in TASKS.items():
            measured = operator(truth)
            measured = measured + options["noise_std"] * random.normal(size=measured.shape)
            began, result = time.perf_counter(), model.restore(measured[None], n=SAMPLES, seed=0, **options)
            each, mean, std = (time.perf_counter() - began) / SAMPLES, result.mean[0].numpy(), result.std[0].numpy()
            if name == UNSEEN[0]:
                result.comparison().save(
                    PICTURES / f"restored-{next(iter(options)).removesuffix('_std')}.jpg", quality=90
                )
            rows.append(
                {
                    "Photograph": name,
                    "Measurement": task,
                    "PSNR of the mean": f"**{psnr(mean, truth):.2f}**",
                    "Of the peer": f"{max(psnr(one, truth) for one in estimates(measured)):.2f} ({peer})",
                    "Of a sample": f"{psnr(result.samples[0].numpy(), truth):.2f}",
                    "Covered by 90% intervals": f"{(abs(mean - truth) <= half_width * std).mean():.1%}",
                    "By 1.645 std": f"{(abs(mean - truth) <= 1.645 * std).mean():.1%}",
                    "Seconds for a sample": f"{each:.0f}",
                }
            )
            print(rows[-1], flush=True)
    return rows


def in_8_bits(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def through_jpeg(picture: np.ndarray) -> np.ndarray:
    Image.fromarray(in_8_bits(picture)).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


def blind_non_local_means(noisy: np.ndarray) -> np.ndarray:
    """As scikit-image's gallery has it, with its own estimate of the noise."""
    sigma = restoration.estimate_sigma(noisy := noisy.astype(np.float64), channel_axis=-1, average_sigmas=True)
    return restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma, channel_axis=-1)


class Case(NamedTuple):
    """What is `measured` of the `truth`, and the measurement and the noise that it is compared with."""

    truth: np.ndarray
    measured: np.ndarray
    ideal: np.ndarray | None = None
    noise_std: float = 0
    downscale: int = 1


def noisy_cases(truth: np.ndarray) -> dict[str, Case]:
    random, dark = np.random.default_rng(0), 0.15 * truth
    noise, small = 20 * random.normal(size=truth.shape), in_8_bits(smaller(truth))
    return {
        "4 times smaller, no noise": Case(truth, small, small, downscale=4),
        "Noise 20": Case(truth, truth + noise, truth + noise, 20),
        "Dark, noise 20, clipped": Case(dark, in_8_bits(dark + noise), dark + noise, 20),
        "Noise 20, JPEG 75": Case(truth, through_jpeg(truth + noise), in_8_bits(truth + noise), 20),
        "No noise, JPEG 75": Case(truth, through_jpeg(truth)),
        "Photons, variance 4 y": Case(truth, in_8_bits(4.0 * random.poisson(truth / 4))),
    }


def coverage(result: Any, truth: np.ndarray) -> str:
    """Of the darkest quarter of the values, and of the brightest."""
    is_covered = abs(result.mean[0].numpy() - truth) <= stats.t.ppf(0.95, SAMPLES - 1) * result.std[0].numpy()
    dark, bright = np.quantile(truth, [0.25, 0.75])
    return f"{is_covered[truth <= dark].mean():.1%}, {is_covered[truth >= bright].mean():.1%}"


def real_noise() -> list[Row]:
    """The middle of each photograph, with no word of its noise."""
    warnings.simplefilter("ignore", ss.Notice)
    model, rows = ss.load(trained()), []
    for name in UNSEEN:
        whole = photograph(name).astype(np.float64)
        top, left = ((side - MIDDLE) // 2 for side in whole.shape[:2])
        for task, case in noisy_cases(whole[top : top + MIDDLE, left : left + MIDDLE]).items():
            options = {"seed": 0} | ({"downscale": case.downscale} if case.downscale > 1 else {})
            has_intervals = task.startswith("Photons")
            result = model.restore(case.measured, n=SAMPLES if has_intervals else 1, **options)
            told = None if case.ideal is None else model.restore(case.ideal, n=1, noise_std=case.noise_std, **options)
            peer = bicubic(case.measured)[0] if case.downscale > 1 else blind_non_local_means(case.measured)
            rows.append(
                {
                    "Photograph": name,
                    "Measurement": task,
                    "Found": f"{', '.join(result.noise[0].kinds)} ({result.noise_std:.1f})",
                    "PSNR of the measurement": "" if case.downscale > 1 else f"{psnr(case.measured, case.truth):.2f}",
                    "Of the mean": f"**{psnr(result.mean[0].numpy(), case.truth):.2f}**",
                    "With the true noise": f"{psnr(told.mean[0].numpy(), case.truth):.2f}" if told else "",
                    "Of the peer": f"{psnr(peer, case.truth):.2f}",
                    "Dark and bright values covered": coverage(result, case.truth) if has_intervals else "",
                }
            )
            print(rows[-1], flush=True)
    return rows


def spread() -> list[Row]:
    """Gaussian pictures, whose posterior has a closed form."""
    side, random, count = 16, np.random.default_rng(0), 400
    places = np.indices((side, side)).reshape(2, -1).T
    covariance = 30**2 * np.exp(-np.linalg.norm(places[:, None] - places, axis=-1) / 4)
    truth, *data = random.multivariate_normal(np.zeros(side**2), covariance, 10_001).astype(np.float32)
    model = ss.train(np.reshape(data, (-1, side, side)), SCRATCH / "gaussian-pictures", minutes=1, overwrite=True)
    units, hole = np.eye(side**2).reshape(-1, side, side), np.pad(np.ones((8, 8), bool), 4)
    cases = {
        "Noise 15": ({"noise_std": 15}, units),
        "Blur 1.5, noise 3": ({"blur": 1.5, "noise_std": 3}, ndimage.gaussian_filter(units, (0, 1.5, 1.5))),
        "4 times smaller, noise 1": ({"downscale": 4, "noise_std": 1}, units.reshape(-1, 4, 4, 4, 4).mean((2, 4))),
        "8x8 hole, noise 1": ({"mask": hole, "noise_std": 1}, units * ~hole),
    }
    rows = []
    for name, (options, columns) in cases.items():
        matrix, noise = columns.reshape(side**2, -1).T, options["noise_std"]
        measured = matrix @ truth + noise * random.normal(size=len(matrix))
        gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + noise**2 * np.eye(len(matrix)))
        exact = np.sqrt((covariance - gain @ matrix @ covariance).diagonal())
        result = model.restore(measured.reshape(1, *columns.shape[1:]), n=count, evals=100, seed=0, **options)
        ratios, error = result.std.numpy().ravel() / exact, result.mean.numpy().ravel() - gain @ measured
        rows.append(
            {
                "Measurement": name,
                "Standard deviation over the true one": f"{ratios.mean():.3f}",
                "Pixels within 10%": f"{(abs(ratios - 1) < 0.1).mean():.0%}",
                "Error of the mean, in standard deviations": f"{np.sqrt(np.square(error / exact).mean()):.2f}",
            }
        )
    return rows


def sizes() -> list[Row]:
    """The whole command, with its start-up and its files."""
    run, rows = trained(), []
    for side in SIDES:
        truth = np.tile(photograph("coffee"), (6, 4, 1))[:side, :side]
        noisy = truth + 25 * np.random.default_rng(0).normal(size=truth.shape)
        Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8)).save(file := SCRATCH / "noisy.png")
        outputs = "--out", SCRATCH / "denoised.png", "--mean", SCRATCH / "mean.png"
        figures = watched("restore", run, file, "--noise-std", 25, "-n", 1, *outputs, memory="VmHWM")
        rate = f"{float(figures['Seconds']) / side**2 * 1e6:.0f}"
        rows.append({"Image": f"{side}x{side}", **figures, "Seconds for a million pixels": rate})
    return rows
