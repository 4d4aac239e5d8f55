"""Odd rows, in the table that the model was trained on."""

import numpy as np
import pandas as pd
import pytest
from runs import train
from sklearn.metrics import roc_auc_score

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation", "blank_previews")


def test_a_cluster_of_outliers_and_a_cell_that_disagrees_are_found(run, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1000, 4)).round(2), columns=list("wxyz"))
    table.iloc[:40] = (4 + table[:40] / 10).round(2)  # a tight cluster, which a likelihood would favour
    table["role"] = random.choice(["husband", "wife", "child", "lodger"], 1000)
    sex = table["role"].map({"husband": "male", "wife": "female"})
    table["sex"] = sex.fillna(pd.Series(random.choice(["male", "female"], 1000)))
    table.loc[40, ["role", "sex"]] = ["husband", "female"]
    table.loc[41, "y"] = -9
    table.to_csv(tmp_path / "people.csv", index=False)
    train(tmp_path / "people.csv", tmp_path / "run", steps=60, net="table:width=32,blocks=1", snapshots=0)

    run("likelihood", tmp_path / "run", tmp_path / "people.csv", "--out", tmp_path / "scores.csv", "--max-draws", 2)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert list(scores.columns[-2:]) == ["anomaly", "odd_column"]
    assert roc_auc_score(scores.index < 42, scores["anomaly"]) > 0.97
    assert (scores["odd_column"][40] in ("role", "sex"), scores["odd_column"][41]) == (True, "y")


def test_a_table_of_plain_numbers_has_them_too(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("xyz"))
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = train(
        tmp_path / "rows.csv", tmp_path / "run", steps=1, codec="affine", net="mlp:width=16,blocks=1", snapshots=0
    )
    table.loc[7, "z"] = 30
    scores = pd.DataFrame(ss.likelihood(model, table, max_draws=2, quiet=True).per_example)
    assert (scores["anomaly"].idxmax(), scores["odd_column"][7]) == (7, "z")
