"""Cheaper evaluations: the time that a whole call takes, for each image and evaluation."""

import statistics
import time
from collections.abc import Callable

import diffusers
import torch

import sigmaspace as ss
from bench.page import DEVICE, PRECISION, Row
from bench.steps import CIFAR
from sigmaspace.devices import PRECISIONS

BATCH, EVALS, ROUNDS = 16, 4, 5


def seconds(call: Callable[[], object]) -> float:
    """Every call ends by copying its images to the host, so a GPU has finished."""
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def pipeline(quickest: bool) -> Callable[[], object]:
    pipe = diffusers.DDPMPipeline.from_pretrained(CIFAR).to(DEVICE)
    pipe.set_progress_bar_config(disable=True)
    if quickest:
        pipe.unet.to(memory_format=torch.channels_last)

    def call() -> object:
        with torch.autocast(DEVICE.type, PRECISIONS[PRECISION], enabled=quickest and PRECISION != "float32"):
            return pipe(BATCH, num_inference_steps=EVALS, output_type="np")

    return call


def measure() -> list[Row]:
    model = ss.load(CIFAR).requires_grad_(False)
    calls = {
        "diffusers, its default pipeline": pipeline(quickest=False),
        "diffusers, channels-last at the quickest precision": pipeline(quickest=True),
        "sigmaspace": lambda: model.sample(BATCH, evals=EVALS, batch=BATCH, tuned=False, seed=0),
        "sigmaspace, compiled": lambda: model.sample(
            BATCH, evals=EVALS, batch=BATCH, tuned=False, compile=True, seed=0
        ),
    }
    first = {name: seconds(call) for name, call in calls.items()}
    # They take turns, so that a slow spell of the machine falls on all alike.
    rounds = [[seconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    typical = [statistics.median(times) for times in zip(*rounds, strict=True)]
    return [
        {
            "Program": name,
            "ms for an image and evaluation": f"{1000 * taken / (BATCH * EVALS):.3g}",
            "Speed": f"{typical[0] / taken:.2f}x",
            "First call": f"{first[name]:.0f} s",
        }
        for name, taken in zip(calls, typical, strict=True)
    ]
