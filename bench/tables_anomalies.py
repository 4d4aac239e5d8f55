"""Odd rows: each method learns from the very rows that it scores, and is not told which are outliers."""

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import sigmaspace as ss
from bench.page import SCRATCH, Row
from bench.tables import MINUTES, data_folder

TABLES = ("cardio", "mammography", "pendigits", "vowels")
FORESTS = 5
DRAWS = 8


def measure(minutes: float = MINUTES / 4) -> list[Row]:
    if not (data := data_folder()):
        return []
    aucs = {"sigmaspace's anomaly": [], "sigmaspace's bits": [], "scikit-learn's IsolationForest": []}
    for name in TABLES:
        table = pd.read_csv(data / "outliers" / f"{name}.csv")
        is_outlier = table.pop("outlier")
        model = ss.train(table, SCRATCH / "anomalies", minutes=minutes, overwrite=True, quiet=True)
        scores = pd.DataFrame(ss.likelihood(model, table, max_draws=DRAWS, quiet=True).per_example)
        forests = [-IsolationForest(random_state=seed).fit(table).score_samples(table) for seed in range(FORESTS)]
        for figures, rankings in zip(
            aucs.values(), ([scores["anomaly"]], [scores["bits_per_dim"]], forests), strict=True
        ):
            figures.append(np.mean([roc_auc_score(is_outlier, ranking) for ranking in rankings]))
    columns = [*map(str.title, TABLES), "Mean"]
    return [
        {"Ranked by": method}
        | {column: f"{auc:.3f}" for column, auc in zip(columns, [*own, np.mean(own)], strict=True)}
        for method, own in aucs.items()
    ]
