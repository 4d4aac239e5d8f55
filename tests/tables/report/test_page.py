import numpy as np
import pandas as pd
import pytest
import torch

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.modality.exhibits import Disclosure
from sigmaspace.reports.measuring import measure_run
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.metrics.impossible import RealRows
from sigmaspace.tables.metrics.measures import measure
from sigmaspace.tables.report.page import TablePage


def test_a_page_spells_each_type_as_the_table_does():
    random, text = np.random.default_rng(0), "$a_{$ <b>"
    columns = {
        text: random.choice([text, "plain", None], 80),
        "day": pd.date_range("2020-01-13", periods=80).strftime("%d/%m/%Y"),
        "price": [f"${price:,.2f}" for price in random.lognormal(3, 2, 80)],
        "same": 7,
    }
    schema = Schema.infer(sheet := read_sheet(frame := pd.DataFrame(columns)))
    real = schema.values(sheet)
    scores = measure(schema, real[:40], real[40:], real[:40], RealRows(real), real)
    page = TablePage(schema, scores, real[:40], real[40:], real, np.arange(80), Disclosure(samples=True, real=True))
    assert page.rows()["sample"][0][1:] == ("13/01/2020", frame["price"][0], "7")
    assert page.closest()[0][:2] == (0, 1)
    assert all(figure.startswith(b"\x89PNG") for figure in page.figures().values())


@pytest.mark.parametrize("real_examples", [False, True])
def test_vectors_too_long_for_a_table_are_shown_by_their_first_values(real_examples, monkeypatch):
    monkeypatch.setattr("sigmaspace.tables.report.page.MAX_COLUMNS", 2)
    monkeypatch.setattr("sigmaspace.tables.report.page.MAX_SCATTERED_COLUMNS", 2)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    model = ss.Model(ss.GaussianMixture(torch.zeros(1, 300), 1.0), ss.Codec((300,)))
    data = Dataset(np.random.default_rng(0).normal(size=(16, 300)))
    findings = measure_run(ScoredData.of(model, data), None, {"real_examples": real_examples, "quiet": True}, [])
    assert list(findings.exhibits.figures) == ["Histograms", "Pairs of columns"]
    assert ("Closest records" in findings.exhibits.details) == real_examples
