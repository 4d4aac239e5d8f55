"""What sigmaspace adds to the work of its networks: for a small model, and for a short fine-tuning."""

import shutil
import statistics
import time
from collections.abc import Callable

import diffusers
import numpy as np
import psutil
import torch
from sklearn.datasets import make_moons

import sigmaspace as ss
from bench import data
from bench.page import SCRATCH, Row

TRAINING_STEPS = 5000
CHECKPOINT = "google/ddpm-cifar10-32"
TUNING_STEPS = 20
TUNING_BATCH = 8


def seconds_of(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def row(job: str, ours: float, plain: float, unit: str = "s") -> Row:
    times = {"sigmaspace": f"{ours:.3g} {unit}", "The network alone": f"{plain:.3g} {unit}"}
    return {"Job": job, **times, "Ratio": f"{ours / plain:.2f}"}


def one_sample(model: ss.Model, evals: int) -> Row:
    """The two take turns, and each figure is a median."""
    x = torch.randn(1, 2)
    c_noise = torch.zeros(1)

    @torch.no_grad()
    def bare() -> None:
        for _ in range(evals):
            model.denoiser.network(x, c_noise, maps=x)

    turns = [(seconds_of(lambda: model.sample(1, evals=evals, seed=1)), seconds_of(bare)) for _ in range(200)]
    ours, plain = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
    return row(f"One sample of a small MLP at {evals} NFE", ours, plain, "ms")


def plain_steps(network: torch.nn.Module, output: Callable[[], torch.Tensor], steps: int) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5)
    for _ in range(steps):
        optimizer.zero_grad()
        output().square().mean().backward()
        optimizer.step()


def small_model() -> list[Row]:
    points = make_moons(10_000, noise=0.05, random_state=0)[0].astype(np.float32)
    run = SCRATCH / "overhead"
    ours = seconds_of(lambda: ss.train(points, run, steps=TRAINING_STEPS, overwrite=True, quiet=True))
    samples = [one_sample(ss.load(run), evals) for evals in (1, 10, 32)]

    untrained = ss.Model.for_data(points, steps=TRAINING_STEPS)
    network = untrained.denoiser.network
    x = torch.randn(untrained.plan.batch, 2)
    plain = seconds_of(lambda: plain_steps(network, lambda: network(x, x[:, 0], maps=x) - x, TRAINING_STEPS))
    return [*samples, row(f"Training it for {TRAINING_STEPS:,} steps", ours, plain)]


def short_fine_tuning() -> Row:
    pictures = data.crops(2200)[0][:, :32, :32]
    unet = diffusers.UNet2DModel.from_pretrained(CHECKPOINT).train()
    x = torch.randn(TUNING_BATCH, 3, 32, 32)
    t = torch.randint(1000, [TUNING_BATCH])
    plain = seconds_of(lambda: plain_steps(unet, lambda: unet(x, t).sample - x, TUNING_STEPS))

    run = SCRATCH / "short-fine-tuning"
    shutil.rmtree(run, ignore_errors=True)
    before = psutil.Process().io_counters().write_chars
    options = {"init": CHECKPOINT, "steps": TUNING_STEPS, "batch": TUNING_BATCH, "quiet": True}
    ours = seconds_of(lambda: ss.train(pictures, run, **options))
    written = psutil.Process().io_counters().write_chars - before
    return row(f"{TUNING_STEPS} steps on `{CHECKPOINT}`, which wrote {written / 1e9:.1f} GB", ours, plain)


def measure() -> list[Row]:
    return [*small_model(), short_fine_tuning()]
