"""A race for quality on a GPU. The samples are saved, to be judged on any machine."""

import os
from pathlib import Path

import numpy as np
import torch

import sigmaspace as ss
from bench import data
from bench.page import DEVICE, SCRATCH, Row
from sigmaspace.arrays.pictures import contact_sheet
from sigmaspace.training.run_folder import RunFolder

SECONDS = 240
COUNT = 2000
EVALS = 20
SHOWN = 64


def by_sigmaspace(pictures: np.ndarray) -> tuple[torch.Tensor, int]:
    run = SCRATCH / "gpu-race-run"
    model = ss.train(pictures, run, minutes=SECONDS / 60, flip=True, device=DEVICE, overwrite=True)
    return model.sample(COUNT, evals=EVALS, seed=0), int(RunFolder(run).log.rows()[-1]["examples"])


def by_diffusers(pictures: np.ndarray) -> tuple[torch.Tensor, int]:
    from bench import peer  # so that sigmaspace can race alone where diffusers is missing

    return peer.Peer(peer.FOR_A_GPU, DEVICE, flip=True).train_and_sample(pictures, SECONDS, COUNT, EVALS)


RACERS = {"sigmaspace": by_sigmaspace, "diffusers": by_diffusers}


def race(pictures: np.ndarray, out: Path, racers: list[str]) -> list[Row]:
    """Each racer's samples are saved as soon as it ends, as NAME.npy and NAME.png."""
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in racers:
        samples, seen = RACERS[name](pictures)
        np.save(out / f"{name}.npy", samples.numpy())
        contact_sheet(samples[:SHOWN].numpy()).save(out / f"{name}.png")
        rows.append({"Trained by": name, "Images seen": f"{seen:,}", "Samples": f"`{name}.npy`"})
    return rows


def measure() -> list[Row]:
    if DEVICE.type != "cuda" or not os.environ.get("PICTURES"):
        print("This part needs a CUDA GPU, and PICTURES to name a zip or a folder of pictures of one size.")
        return []
    racers = os.environ.get("RACERS", "").replace(",", " ").split() or list(RACERS)
    if not set(racers) <= set(RACERS):
        raise SystemExit(f"RACERS may name only {' and '.join(RACERS)}.")
    out = Path(os.environ.get("OUT") or SCRATCH / "gpu-race")
    return race(data.pictures_in(Path(os.environ["PICTURES"])), out, racers)
