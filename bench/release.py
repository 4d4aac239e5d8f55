"""Prints the speed of the working tree beside that of a commit: `python -m bench.release [COMMIT]`.

Each version runs in a process of its own, and they take turns at each case. A cell is the median, with the quartiles in
brackets. The speed is the commit's time divided by the working tree's in the same round, so above 1 is faster. Where
its quartiles lie on both sides of 1, the difference is within the machine's noise.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles

from bench.page import ROOT, SCRATCH, Row, table

LAST_RELEASE = "291e499"
FOLDER = SCRATCH / "release"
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


def source_of(commit: str) -> Path:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    archive = FOLDER / "src.zip"
    subprocess.run(["git", "archive", "--output", archive, commit, "src"], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(FOLDER)
    return FOLDER / "src"


@contextmanager
def timer(source: Path, folder: Path) -> Iterator[Callable[[dict], float]]:
    """Gives a function that times a case in a process that has imported sigmaspace from `source`."""
    environment = os.environ | {"PYTHONPATH": str(source), "SIGMASPACE_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "bench.release_cases", str(folder)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, text=True) as process:

        def reply() -> str:
            line = process.stdout.readline()
            if not line:
                raise subprocess.CalledProcessError(process.wait(), command)
            return line.strip()

        def seconds(case: dict) -> float:
            print(json.dumps(case), file=process.stdin, flush=True)
            return float(reply())

        imported = reply()
        if not Path(imported).is_relative_to(source):
            raise RuntimeError(f"sigmaspace was imported from {imported}, and not from {source}.")
        yield seconds


def summary(values: list[float], unit: str) -> str:
    low, middle, high = quantiles(values, n=4, method="inclusive")
    return f"{middle:.2f}{unit} ({low:.2f} to {high:.2f})"


def measure(commit: str, rounds: int) -> list[Row]:
    times: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in CASES}
    with timer(source_of(commit), FOLDER / "commit") as theirs, timer(ROOT / "src", FOLDER / "tree") as ours:
        turns = list(enumerate([theirs, ours]))
        for case in CASES.values():
            for _, seconds in turns:
                seconds(case | {"count": case["count"] // 4})  # untimed, because imports are lazy
        for _ in range(rounds):
            for name, case in CASES.items():
                for index, seconds in turns:
                    times[name][index].append(seconds(case))
            turns.reverse()  # so that neither always goes first
    return [
        {
            "Case": name.format(CASES[name]["count"]),
            commit: summary(before, " s"),
            "Working tree": summary(after, " s"),
            "Speed": summary([then / now for then, now in zip(before, after, strict=True)], "x"),
        }
        for name, (before, after) in times.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("bench.release", description=__doc__)
    parser.add_argument("commit", nargs="?", default=LAST_RELEASE, help=f"Default: the last release, {LAST_RELEASE}.")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"At least 2. Default: {ROUNDS}.")
    arguments = parser.parse_args()
    print(table(measure(arguments.commit, arguments.rounds)))
