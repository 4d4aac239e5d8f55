"""Imputation: a fifth of California's cells are hidden, and each method learns from what is left."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401 (it makes the next import work)
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression

import sigmaspace as ss
from bench.page import SCRATCH, Row
from bench.tables import MINUTES, data_folder

HIDDEN, DRAWS, CATEGORY = 0.2, 20, "ocean_proximity"


def figures(truth: pd.DataFrame, hidden: pd.DataFrame, guess: pd.DataFrame, draws: np.ndarray | None) -> Row:
    """Each is over a column's hidden cells, and then over the columns. `draws` is [rows, draws, numeric columns]."""
    numbers = truth.drop(columns=CATEGORY)
    errors = ((guess[numbers.columns] - numbers) / numbers.std()).where(hidden)
    right = (guess[CATEGORY].astype(str) == truth[CATEGORY])[hidden[CATEGORY]]
    coverage = ""
    if draws is not None:
        # A new draw falls below the k-th of n with chance k / (n + 1), which is where Weibull's rule puts it.
        low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
        coverage = f"{100 * ((numbers >= low) & (numbers <= high)).astype(float).where(hidden).mean().mean():.1f}"
    return {
        "RMSE": f"{(errors.pow(2).mean() ** 0.5).mean():.3f}",
        "MAE": f"{errors.abs().mean().mean():.3f}",
        "Category right, %": f"{100 * right.mean():.1f}",
        "90% intervals cover, %": coverage,
    }


def by_sigmaspace(model: ss.Model, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    made = model.inpaint(table, n=DRAWS, seed=0)
    names = table.columns.drop(CATEGORY)
    draws = made[names].to_numpy(float).reshape(len(table), DRAWS, -1)
    votes = pd.get_dummies(made[CATEGORY]).groupby(np.arange(len(made)) // DRAWS).sum()
    return pd.DataFrame(draws.mean(1), columns=names).assign(**{CATEGORY: votes.idxmax(axis=1)}), draws


def by_regression(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """IterativeImputer's defaults, on standardised numbers and an indicator for each level.

    Its guesses are its own means, and its intervals come from its posterior draws. It takes no categories, and
    indicators that are hidden together stay at their means, so a logistic regression predicts the level.
    """
    numbers = table.drop(columns=CATEGORY)
    levels = pd.get_dummies(table[CATEGORY], dtype=float).mask(table[CATEGORY].isna(), axis=0)
    x = pd.concat([(numbers - numbers.mean()) / numbers.std(), levels], axis=1)

    def filled(**options: object) -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return pd.DataFrame(IterativeImputer(**options).fit_transform(x), columns=x.columns)[numbers.columns]

    means, known = filled(random_state=0), table[CATEGORY].notna()
    level = LogisticRegression(max_iter=1000).fit(means[known], table[CATEGORY][known]).predict(means)
    draws = [filled(sample_posterior=True, random_state=seed) for seed in range(DRAWS)]
    guess, *draws = (one * numbers.std() + numbers.mean() for one in (means, *draws))
    return guess.assign(**{CATEGORY: level}), np.stack(draws, axis=1)


def by_means(table: pd.DataFrame) -> tuple[pd.DataFrame, None]:
    return table.fillna({**table.mean(numeric_only=True), CATEGORY: table[CATEGORY].mode()[0]}), None


def measure(minutes: float = MINUTES) -> list[Row]:
    if not (data := data_folder()):
        return []
    truth = pd.read_csv(data / "california.csv")
    hidden, rows = truth.notna() & (np.random.default_rng(0).random(truth.shape) < HIDDEN), []
    model = ss.train(truth.mask(hidden), SCRATCH / "imputation", minutes=minutes, overwrite=True, quiet=True)
    methods = {
        f"sigmaspace, the mean of {DRAWS} draws": partial(by_sigmaspace, model),
        "scikit-learn's IterativeImputer": by_regression,
        "the column's mean, or commonest level": by_means,
    }
    for name, impute in methods.items():
        began = time.monotonic()
        guess, draws = impute(truth.mask(hidden))
        seconds = f"{time.monotonic() - began:.0f}"
        rows.append({"Imputed by": name, "Seconds": seconds, **figures(truth, hidden, guess, draws)})
    return rows
