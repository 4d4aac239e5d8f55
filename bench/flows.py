"""Flows in a few steps, on scikit-learn's moons."""

import shutil

import numpy as np
from sklearn.datasets import make_moons

import sigmaspace as ss
from bench.page import PICTURES, SCRATCH, Row
from bench.two_samples import classifier_accuracy, neighbour_accuracy

NOISE = 0.05
COUNT = 5000
FEW_STEPS = {"solver": "euler", "schedule": "flow", "grid": "trailing"}
#: The options of `train`, and those of `sample`.
DESIGNS = {
    "flow": ({"recipe": "flow"}, FEW_STEPS),
    "optimal transport": ({"coupling": "optimal-transport"}, {}),
    "MeanFlow": ({"recipe": "meanflow"}, {}),
}


def moons(count: int, seed: int) -> np.ndarray:
    return make_moons(count, noise=NOISE, random_state=seed)[0].astype(np.float32)


def measure(seconds: float = 90) -> list[Row]:
    training = moons(10_000, seed=0)
    real = moons(COUNT, seed=1)
    models = {}
    rows = []
    for name, (design, sampling) in DESIGNS.items():
        models[name] = ss.train(training, minutes=seconds / 60, quiet=True, **design)
        row = {"Model": name}
        for evals in (1, 4, 16):
            samples = models[name].sample(COUNT, evals=evals, seed=0, **sampling).numpy()
            row[f"{evals} NFE"] = f"{classifier_accuracy(samples, real):.3f} ({neighbour_accuracy(samples, real):.3f})"
        rows.append(row)
    ss.study(models, SCRATCH / "flows", data=real, only=["flows"], overwrite=True, quiet=True)
    shutil.copy(SCRATCH / "flows/flows.png", PICTURES / "study-flows.png")
    return rows
