"""Time and memory at ten times the samples, and at ten times the data. Memory is read as Linux reports it."""

import re
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import skimage.data
from PIL import Image

import sigmaspace as ss
from bench import data
from bench.page import SCRATCH, Row
from sigmaspace.training.run_folder import RunFolder


def watched(*arguments: object, memory: str = "RssAnon") -> Row:
    """Runs a command. By default, pages of mapped files, which the system may drop, do not count as its memory."""
    job = subprocess.Popen([sys.executable, "-m", "sigmaspace", *map(str, arguments), "--overwrite"])
    began, peak = time.monotonic(), 0
    while job.poll() is None:
        peak = max([peak, *map(int, re.findall(rf"{memory}:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text()))])
        time.sleep(0.02)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, job.args)
    return {"Seconds": f"{time.monotonic() - began:.0f}", "Peak memory": f"{peak / 2**10:,.0f} MiB"}


def measure() -> list[Row]:
    rows, run, folder = [], SCRATCH / "scaling", SCRATCH / "photographs"
    ss.train(data.fashion()[0], run, steps=20, overwrite=True, quiet=True)
    for count in (1_000, 10_000):
        figures = watched("sample", run, "-n", count, "--evals", 10, "--out", SCRATCH / "samples.npy")
        rows.append({"Job": f"{count:,} samples of 28x28", **figures, "Waiting for data": ""})
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    photograph = skimage.data.astronaut()
    for count in (100, 1_000):
        for index in range(count):
            Image.fromarray(np.roll(photograph, divmod(7 * index, 512), (0, 1))).save(folder / f"{index}.jpg")
        figures = watched("train", folder, "--steps", 12, "--out", run)
        waiting = fmean(row["waiting_for_data"] for row in RunFolder(run).log.rows())
        rows.append({"Job": f"12 steps on {count:,} JPEGs of 512x512", **figures, "Waiting for data": f"{waiting:.1%}"})
    return rows


def scoring() -> list[Row]:
    def table(rows: int) -> np.ndarray:
        return np.random.default_rng(0).normal(size=(rows, 8))

    def trained(rows: int, **options: object) -> ss.Model:
        options |= {"steps": 20, "net": "mlp:width=64", "overwrite": True, "quiet": True}
        return ss.train(table(rows), SCRATCH / "scoring", **options)

    def evaluating(rows: int, n: int | None = None) -> Callable[[], object]:
        return partial(ss.evaluate, trained(5000), table(rows), n=n, quiet=True)

    def classes(count: int) -> Callable[[], object]:
        model = trained(count, labels=np.arange(count))
        return partial(ss.likelihood, model, table(count), labels=np.arange(count), max_draws=2, quiet=True)

    jobs = {
        "`evaluate` on that many rows": evaluating,
        "`evaluate` on that many rows, with `-n` half of them": lambda rows: evaluating(rows, rows // 2),
        "`likelihood` with that many classes": classes,
    }
    rows = []
    for name, job in jobs.items():
        tenth, whole = (median(timeit.repeat(job(count), number=1, repeat=3)) for count in (5_000, 50_000))
        rows.append(
            {"Job": name, "5,000": f"{tenth:.2f} s", "50,000": f"{whole:.2f} s", "Ratio": f"{whole / tenth:.1f}"}
        )
    return rows
