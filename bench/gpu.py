"""A busy GPU: sigmaspace beside plain PyTorch loops round the same networks, on synthetic data."""

import copy
import itertools
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

import sigmaspace as ss
from bench.page import DEVICE, SCRATCH, Row
from sigmaspace.devices import autocast, find_precision

SECONDS, WARM_UP_STEPS, SAMPLING_STEPS = 15, 20, 20


class Case(NamedTuple):
    """The shape of the data, how it is trained on, and how many samples are then drawn."""

    shape: tuple[int, ...]
    net: str
    batch: int
    samples: int
    save_every: int | None = None


CASES = {
    "vectors of 16, a small MLP": Case((16384, 16), "mlp:width=128", 512, 16384),
    "32x32, a small U-Net": Case((8192, 32, 32, 3), "unet:width=32,patch=1,multipliers=[1,2,2]", 64, 2048),
    "512x512, a wide U-Net, saved every 50 steps": Case(
        (64, 512, 512, 3), "unet:width=128,patch=4,multipliers=[1,2,2,3,3]", 4, 16, 50
    ),
}


class Meter:
    """The time, and how often the host has waited for the GPU, at each mark."""

    def __init__(self, waits: list[warnings.WarningMessage]) -> None:
        self.waits, self.marks = waits, list[tuple[float, float, int]]()

    def mark(self, steps: float) -> None:
        self.marks.append((steps, time.perf_counter(), len(self.waits)))

    def result(self, examples_in_a_step: float) -> str:
        (first, began, start), (last, ended, end) = self.marks[0], self.marks[-1]
        steps, seconds = last - first, ended - began
        waits = sum("synchroniz" in str(one.message) for one in self.waits[start:end])
        return f"{steps * examples_in_a_step / seconds:,.0f} ({waits / steps:.2g})"


@contextmanager
def metered() -> Iterator[Meter]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield Meter(caught)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    for notice in (one for one in caught if one.category is ss.Notice):
        print(notice.message)


def train(data: np.ndarray, case: Case, **options: object) -> tuple[ss.Model, str]:
    shutil.rmtree(out := SCRATCH / "gpu", ignore_errors=True)
    chosen = {"net": case.net, "batch": case.batch, "save_every": case.save_every, "snapshots": 0, "holdout": 0}
    with metered() as meter:

        def callback(figures: dict[str, float]) -> None:
            if figures["step"] >= WARM_UP_STEPS:
                meter.mark(figures["step"])

        # Setting up comes out of the budget, so a first run of one step pays for it.
        for budget in ({"steps": 1}, {"minutes": SECONDS / 60, "overwrite": True, "callback": callback}):
            model = ss.train(data, out, device=DEVICE, quiet=True, **chosen | options | budget)
    del meter.marks[-1]  # which comes after the last checkpoint and preview
    return model, meter.result(case.batch)


def train_plainly(model: ss.Model, data: np.ndarray, case: Case) -> str:
    denoiser, precision = copy.deepcopy(model.denoiser).requires_grad_(True), _precision(model)
    optimizer, examples = torch.optim.AdamW(denoiser.parameters()), model.codec.encode(data)
    average = torch.optim.swa_utils.AveragedModel(denoiser, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn())
    with metered() as meter:
        for step in itertools.count(1):
            y = examples[torch.randint(len(examples), [case.batch])].to(DEVICE)
            loss = _errors(denoiser, y, precision).mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(denoiser.parameters(), 1.0)
            optimizer.step()
            average.update_parameters(denoiser)
            loss.item()
            if case.save_every and step % case.save_every == 0:
                torch.save([one.state_dict() for one in (denoiser, average, optimizer)], SCRATCH / "plain.pt")
            if step >= WARM_UP_STEPS:
                meter.mark(step)
                if meter.marks[-1][1] - meter.marks[0][1] > SECONDS:
                    break
    return meter.result(case.batch)


@torch.no_grad()
def sample_plainly(model: ss.Model, count: int, batch: int) -> None:
    """Ancestral sampling with the GPU's own noise, so a sample depends on its batch."""
    sigmas = ss.grids.Geometric()(SAMPLING_STEPS, model.sampler.sigma_min, model.sampler.sigma_max).tolist()
    for _ in range(count // batch):
        x = sigmas[0] * torch.randn(batch, *model.codec.shape, device=DEVICE)
        for sigma, following in itertools.pairwise(sigmas):
            with autocast(DEVICE, _precision(model)):
                denoised = model.denoiser(x, torch.full([batch], sigma, device=DEVICE))
            kept = (following / sigma) ** 2
            x = denoised + kept * (x - denoised) + following * (1 - kept) ** 0.5 * torch.randn_like(x)
        model.codec.decode(x)


@torch.no_grad()
def score_plainly(model: ss.Model, data: np.ndarray, batch: int) -> None:
    """As many passes as two draws of the bound take, with none of its other terms."""
    for y in model.codec.encode(data).split(batch):
        for _ in range(8):
            _errors(model.denoiser, y.to(DEVICE), _precision(model)).cpu()


def _errors(denoiser: torch.nn.Module, y: torch.Tensor, precision: str) -> torch.Tensor:
    sigma = (1.2 * torch.randn(len(y), device=DEVICE) - 1.2).exp()
    x = y + sigma.view(-1, *[1] * (y.ndim - 1)) * torch.randn_like(y)
    with autocast(DEVICE, precision):
        return (4 + sigma**-2) * (denoiser(x, sigma) - y).square().flatten(1).mean(1)


def _precision(model: ss.Model) -> str:
    return find_precision(None, DEVICE, model.codec.shape)


def timed(job: Callable[[], object], count: int, steps: int) -> str:
    """The second of two calls. Each ends by copying its results to the host, so the GPU has finished."""
    job()
    with metered() as meter:
        meter.mark(0)
        job()
        meter.mark(steps)
    return meter.result(count / steps)


def rows_of(name: str, case: Case) -> list[Row]:
    random, count = np.random.default_rng(0), case.samples
    data = random.normal(size=case.shape) if len(case.shape) == 2 else random.integers(256, size=case.shape, dtype="u1")
    like_plain = {"preconditioning": "edm", "optimizer": "adam"}
    model, graphed = train(data, case, **like_plain)
    sampler = {"steps": SAMPLING_STEPS, "solver": "ddpm", "grid": "geometric", "seed": 0}
    precision = _precision(model)
    jobs = {
        "Train": [train_plainly(model, data, case), graphed, train(data, case, cuda_graphs=False, **like_plain)[1]],
        "Train with the mixture and Muon": ["", train(data, case)[1], ""],
        "Sample": [
            timed(job, count, SAMPLING_STEPS)
            for job in (
                lambda: sample_plainly(model, count, case.batch),
                lambda: model.sample(count, **sampler),
                lambda: model.sample(count, cuda_graphs=False, **sampler),
            )
        ],
        "Score": [
            timed(lambda: score_plainly(model, data, case.batch), len(data), 8),
            timed(lambda: ss.likelihood(model, data, max_draws=2, precision=precision, quiet=True), len(data), 8),
            "",
        ],
    }
    columns = "A plain loop", "sigmaspace", "With `--no-cuda-graphs`"
    return [{"Job": f"{job}: {name}", **dict(zip(columns, cells, strict=True))} for job, cells in jobs.items()]


def measure() -> list[Row]:
    if DEVICE.type != "cuda":
        print("This part needs a CUDA GPU, and there is none.")
        return []
    SCRATCH.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, case in CASES.items():
        measured = rows_of(name, case)
        print(*measured, sep="\n", flush=True)
        rows += measured
    return rows
