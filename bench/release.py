"""The speed of the working tree beside that of the last release."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import quantiles

from bench.page import ROOT, SCRATCH, Row

RELEASE, FOLDER = "041156b", SCRATCH / "release"
#: Many short rounds keep each pair close in time, on a machine whose speed drifts.
ROUNDS = 30
#: `count` is the steps of training, or the number of samples.
CASES = {
    "Train an MLP for {:,} steps": {"job": "train", "net": "mlp", "count": 300},
    "Train a U-Net for {:,} steps": {"job": "train", "net": "unet", "count": 20},
    "Sample {:,} vectors": {"job": "sample", "net": "mlp", "count": 4096},
    "Sample {:,} images": {"job": "sample", "net": "unet", "count": 64},
    "Sample {:,} images with guidance 2": {"job": "sample", "net": "unet", "count": 32, "guidance": 2},
}


def released_source() -> Path:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    subprocess.run(["git", "archive", "--output", archive := FOLDER / "src.zip", RELEASE, "src"], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(FOLDER)
    return FOLDER / "src"


@contextmanager
def timer(source: Path, folder: Path) -> Iterator[Callable[[dict], float]]:
    """Gives a function that times a case in a process that has imported sigmaspace from `source`."""
    environment = os.environ | {"PYTHONPATH": str(source), "SIGMASPACE_CACHE": str(folder / "cache")}
    command, pipe = [sys.executable, "-m", "bench.release_cases", folder], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, text=True) as process:

        def reply() -> str:
            if not (line := process.stdout.readline()):
                raise subprocess.CalledProcessError(process.wait(), command)
            return line.strip()

        def seconds(case: dict) -> float:
            print(json.dumps(case), file=process.stdin, flush=True)
            return float(reply())

        if not Path(imported := reply()).is_relative_to(source):
            raise RuntimeError(f"sigmaspace was imported from {imported}, and not from {source}.")
        yield seconds


def summary(values: list[float], unit: str) -> str:
    low, middle, high = quantiles(values, n=4, method="inclusive")
    return f"{middle:.2f}{unit} ({low:.2f} to {high:.2f})"


def measure() -> list[Row]:
    sources = {f"Release {RELEASE}": released_source(), "Working tree": ROOT / "src"}
    times = {name: {version: [] for version in sources} for name in CASES}
    with ExitStack() as stack:
        timers = [(version, stack.enter_context(timer(path, FOLDER / version))) for version, path in sources.items()]
        for case in CASES.values():
            for _, seconds in timers:
                seconds(case | {"count": case["count"] // 4})  # untimed, because imports are lazy
        for _ in range(ROUNDS):
            for name, case in CASES.items():
                for version, seconds in timers:
                    times[name][version].append(seconds(case))
            timers.reverse()  # so that neither always goes first
    return [
        {
            "Case": name.format(CASES[name]["count"]),
            **{version: summary(values, " s") for version, values in measured.items()},
            "Speed": summary([then / now for then, now in zip(*measured.values(), strict=True)], "x"),
        }
        for name, measured in times.items()
    ]
