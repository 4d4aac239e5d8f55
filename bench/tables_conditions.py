"""Rare conditions: how true `where` is for each rare category, and what its rows do for a classifier."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import StratifiedKFold

import sigmaspace as ss
from bench.page import SCRATCH, Row
from bench.tables import MINUTES, data_folder

MIN_ROWS, MAX_ROWS, SAMPLES = 30, 300, 400
RARE, ADDED, FOLDS = "outlier", 3000, 3
SIMULATED_TEST_ROWS = 10_000
CLASSIFIERS = {"boosted trees": HistGradientBoostingClassifier, "logistic": LogisticRegression}


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype("string").fillna("?")


def share_errors(real: pd.DataFrame, made: pd.DataFrame) -> pd.DataFrame:
    """For each column's commonest value: how far its two shares are apart, and two standard errors of that."""
    commonest = real.mode().iloc[0]
    shares = [(rows == commonest).mean() for rows in (real, made)]
    variance = sum(share * (1 - share) / len(rows) for share, rows in zip(shares, (real, made), strict=True))
    return pd.DataFrame({"error": (shares[0] - shares[1]).abs(), "chance": 2 * np.sqrt(variance.astype(float))})


def rare_categories(minutes: float = MINUTES) -> list[Row]:
    if not (data := data_folder()):
        return []
    train, test = (pd.read_csv(data / f"adult-{half}.csv") for half in ("train", "test"))
    model = ss.train(data / "adult-train.csv", SCRATCH / "categories", minutes=minutes, overwrite=True, quiet=True)
    categories = train.select_dtypes(exclude="number").columns
    train, test = as_text(train), as_text(test)
    errors: dict[str, list[pd.DataFrame]] = {"sigmaspace": [], "the other half of the data": [], "no condition": []}
    for column in categories:
        counts = train[column].value_counts()
        for value in counts.index[counts.between(MIN_ROWS, MAX_ROWS)]:
            made = as_text(model.sample(SAMPLES, where={column: value}, seed=0))
            for found, rows in zip(errors.values(), (made, test[test[column] == value], train), strict=True):
                found.append(share_errors(train[train[column] == value], rows).drop(column))
    return [_summary(name, pd.concat(found)) for name, found in errors.items()]


def _summary(name: str, errors: pd.DataFrame) -> Row:
    return {
        "Rows from": name,
        "Shares": f"{len(errors)}",
        "Mean error, points": f"{100 * errors.error.mean():.1f}",
        "Worst error beyond chance, points": f"{100 * (errors.error - errors.chance).max():.1f}",
    }


def rare_class(minutes: float = MINUTES / 2) -> list[Row]:
    path = Path(os.environ.get("TABLES", "")) / "outliers/mammography.csv"
    if not path.is_file():
        print("This part is left out. Set TABLES to a folder that holds outliers/mammography.csv.")
        return []
    table, records = pd.read_csv(path), []
    for train_rows, test_rows in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(table, table[RARE]):
        train, test = table.iloc[train_rows], table.iloc[test_rows]
        model = ss.train(train, SCRATCH / "rare-class", minutes=minutes, overwrite=True, quiet=True)
        made = model.sample(ADDED, where={RARE: 1}, frame=True, seed=0)
        records += _compared("Real", train, test, {"sigmaspace": made})
        # If the model's own samples are the data, then more of them are true draws.
        simulated = model.sample(len(train) + SIMULATED_TEST_ROWS, frame=True, seed=1).astype(table.dtypes)
        more = model.sample(round(2 * ADDED / table[RARE].mean()), frame=True, seed=2)
        drawn = more[more[RARE] == 1].head(ADDED)
        records += _compared("Simulated", simulated[: len(train)], simulated[len(train) :], {"the true law": drawn})
    means = pd.DataFrame(records).groupby(["Data", "Rows added by"], sort=False).mean()
    return means.map(lambda mean: "" if pd.isna(mean) else f"{mean:.3f}").reset_index().to_dict("records")


def _compared(data: str, train: pd.DataFrame, test: pd.DataFrame, ours: dict[str, pd.DataFrame]) -> list[dict]:
    rare = train[train[RARE] == 1]
    smote = SMOTE(sampling_strategy={1: len(rare) + ADDED}, random_state=0)
    resampled, _ = smote.fit_resample(train.drop(columns=RARE), train[RARE])
    records = []
    for name, rows in (ours | {"SMOTE (imbalanced-learn)": resampled[len(train) :], "nothing": rare[:0]}).items():
        both = pd.concat([train, rows.assign(**{RARE: 1}).astype(train.dtypes)])
        record = {"Data": data, "Rows added by": name, "Mean x4, over the class's": rows.x4.mean() / rare.x4.mean()}
        records.append(record | _scores(both, test))
    return records


def _scores(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    scores = {}
    for name, classifier in CLASSIFIERS.items():
        fitted = classifier(random_state=0).fit(train.drop(columns=RARE), train[RARE])
        probabilities = fitted.predict_proba(test.drop(columns=RARE))[:, 1]
        scores[f"F1, {name}"] = f1_score(test[RARE], probabilities > 0.5)
        scores[f"AP, {name}"] = average_precision_score(test[RARE], probabilities)
    return scores
