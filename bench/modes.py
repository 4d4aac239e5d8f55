"""Whether posterior samples give modes their shares, and whether intervals cover what they claim."""

import os

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import sigmaspace as ss
from bench.page import SCRATCH, Row
from bench.two_modes import first_share, problem

CORRELATED = {"length": 4, "stds": (0.3, 0.3)}
OPERATORS = {"half": "Half hidden", "hole": "4x4 hidden", "downscale": "2 times smaller", "blur": "Blur 1"}
#: An operator, a shape, the first mode's share before and after the measurement, the modes' form, and a count.
CASES = [
    ("half", (1, 4, 4), 0.5, 0.012, {}, 400),
    ("half", (1, 16, 17), 0.5, 0.012, {}, 100),
    ("half", (1, 32, 32), 0.5, 0.012, {}, 60),
    ("blur", (1, 4, 4), 0.02, 0.5, {}, 1000),
    ("downscale", (1, 12, 12), 0.03, 0.5, {}, 1600),
    ("hole", (1, 12, 12), 0.03, 0.5, CORRELATED, 1000),
    ("downscale", (3, 8, 8), 0.2, 0.6, CORRELATED, 300),
    ("downscale", (1, 32, 32), 0.5, 0.1, CORRELATED, 100),
]
LENGTH, HORIZON, TRAINING_SHARE, WINDOWS, SAMPLES = 96, 24, 0.7, 24, 19


def shares() -> list[Row]:
    rows = []
    for name, shape, prior, share, form, count in CASES:
        model, measured, options, exact = problem(name, shape, prior, share, **form)
        row = {
            "Picture": "x".join(map(str, shape)) + ", correlated" * bool(form),
            "Measurement": OPERATORS[name],
            "Share before it": f"{prior:.0%}",
            "True share": f"{exact:.1%} ± {100 * np.sqrt(exact * (1 - exact) / count):.1f}",
        }
        for heading, method in {"The default": None, "`mmps`": "mmps"}.items():
            samples = model.restore(measured, n=count, seed=0, method=method, **options).samples
            row[heading] = f"{first_share(model, samples):.1%}"
        rows.append(row)
    return rows


def intervals() -> list[Row]:
    """SERIES names a CSV file with a row for each time, such as ETTh1's."""
    if not os.environ.get("SERIES"):
        print("Set SERIES to the path of ETTh1.csv to measure the intervals.")
        return []
    series = pd.read_csv(os.environ["SERIES"]).select_dtypes("number").to_numpy(np.float32)
    windows, end = sliding_window_view(series, LENGTH, 0).swapaxes(1, 2), int(TRAINING_SHARE * len(series))
    model = ss.train(windows[: end - LENGTH].copy(), SCRATCH / "series", minutes=1, overwrite=True)
    later = windows[np.linspace(end, len(windows) - 1, WINDOWS).astype(int)]
    future = np.broadcast_to(np.arange(LENGTH)[:, None] >= LENGTH - HORIZON, later.shape[1:])
    samples = model.inpaint(later, future, n=SAMPLES, seed=0, evals=60).numpy()
    below = (samples.reshape(WINDOWS, SAMPLES, *future.shape) < later[:, None]).sum(1)[:, future]
    # A true sample is equally likely to lie in each of the 20 gaps between 19 others.
    covered = {f"{1 - gaps / 10:.0%}": (below >= gaps) & (below <= SAMPLES - gaps) for gaps in (5, 2, 1)}
    return [{"Interval": name, "Values covered": f"{found.mean():.1%}"} for name, found in covered.items()]
