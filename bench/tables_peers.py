"""Other table synthesisers. They run in an environment of their own, since ARF needs older NumPy and pandas.

Usage: python -m bench.tables_peers PEER TRAIN.csv OUT.csv MINUTES. The last line printed is the times, as JSON.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import pandas as pd
from arfpy.arf import arf
from mostlyai.engine import TabularARGN

Sample = Callable[[int], pd.DataFrame]


def tabular_argn(table: pd.DataFrame, minutes: float) -> Sample:
    """It stops at the time, which does not count its encoding, or when its validation loss stops falling.

    Value protection hides rare and extreme values, and flexible generation learns every order of the columns.
    Both cost fidelity and neither is measured here, so both are off.
    """
    faithful = {"value_protection": False, "enable_flexible_generation": False}
    model = TabularARGN(max_training_time=minutes, max_epochs=10_000, device="cpu", random_state=0, **faithful)
    return model.fit(table).sample


class Rounds:
    """In place of ARF's limit on its rounds, since it has none on its time: a number that is reached at a time."""

    def __init__(self, minutes: float) -> None:
        self.end = time.monotonic() + 60 * minutes

    def __le__(self, done: int) -> bool:
        return time.monotonic() > self.end

    def __gt__(self, done: int) -> bool:
        return True

    __ge__ = __gt__


def adversarial_forest(table: pd.DataFrame, minutes: float) -> Sample:
    """With its defaults, on every core. It stops when it converges, or after the round in which the time runs out."""
    np.random.seed(0)
    # ARF takes no gaps, so a column of numbers that has some is filled, and learnt beside a flag.
    numbers = table.select_dtypes("number")
    flags = {name: f"{name} is a gap" for name in numbers if numbers[name].hasnans}
    table = table.fillna(numbers.median()).assign(**{flag: numbers[name].isna() for name, flag in flags.items()})
    table = table.astype(dict.fromkeys(table.columns.difference(numbers.columns), "category"))
    model = arf(table, max_iters=Rounds(minutes), n_jobs=-1)
    model.forde()

    def sample(count: int) -> pd.DataFrame:
        made = model.forge(count)
        for name, flag in flags.items():
            made[name] = made[name].mask(made.pop(flag).astype(bool))
        return made

    return sample


def tidied(made: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
    """Numbers are held to the range and the decimals of the real columns, as a careful user would hold them."""
    for name, cells in real.select_dtypes("number").items():
        decimals = next((count for count in range(10) if cells.round(count).equals(cells)), 17)
        values = made[name].astype(float).clip(cells.min(), cells.max()).round(decimals) + 0  # never minus zero
        made[name] = values.astype(cells.dtype)
    return made[real.columns]


PEERS = {"TabularARGN": (tabular_argn, "mostlyai-engine"), "ARF": (adversarial_forest, "arfpy")}

if __name__ == "__main__":
    peer, source, out, minutes = sys.argv[1:]
    warnings.simplefilter("ignore", FutureWarning)
    fit, package = PEERS[peer]
    real = pd.read_csv(source)
    began = time.monotonic()
    sample = fit(real, float(minutes))
    trained = time.monotonic()
    made = sample(len(real))
    times = {"training": trained - began, "sampling": time.monotonic() - trained}
    tidied(made, real).to_csv(out, index=False)
    print(json.dumps({"name": f"{peer} ({package} {version(package)})", **times}))
