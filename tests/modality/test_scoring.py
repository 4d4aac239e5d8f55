"""A user's kind of data gets every general measure, and adds its own."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.modality import Modality
from sigmaspace.reports.measuring import measure_run
from sigmaspace.scoring.scored_data import ScoredData


@dataclass(frozen=True)
class Clouds(Modality):
    def metrics(self, samples, real, format):
        error = np.abs(samples.std() - real.std())  # a NumPy scalar
        return super().metrics(samples, real, format) | {"error_of_the_clouds_radius": error}


MODEL = ss.Model(ss.GaussianMixture(torch.zeros(1, 3, 4), 0.5), ss.Codec((3, 4)), modality=Clouds())
CLOUDS = np.random.default_rng(0).normal(0, 2, (64, 3, 4)).astype(np.float32)


def test_its_own_measure_is_printed_beside_what_real_data_scores():
    result = ss.evaluate(MODEL, CLOUDS, evals=9, quiet=True)
    figures = json.loads(json.dumps(result.as_json()))
    assert figures["scores"]["error_of_the_clouds_radius"] == pytest.approx(1.5, abs=0.2)
    assert figures["floor"]["error_of_the_clouds_radius"] < 0.3
    assert {"frechet", "recall", "sliced_wasserstein", "worst_marginal"} < set(figures["scores"])
    assert (result.table, result.memorising.flagged) == (None, False)
    header, *rows = str(result).splitlines()[1 : 2 + len(result.rows)]
    assert rows[-1].startswith("error of the clouds radius ")
    assert {len(row) for row in rows} == {len(header)}


def test_a_report_has_its_measure_and_its_previews(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # rendering is slow
    monkeypatch.setattr("sigmaspace.reports.measuring.NEIGHBOURS", 1)
    examples = ScoredData.of(MODEL, Dataset(CLOUDS))
    findings = measure_run(examples, None, {"n": 8, "real_examples": True, "quiet": True}, [])
    assert "error_of_the_clouds_radius" in findings.evaluation.scores
    assert list(findings.sheets) == ["Samples", "Real data"]
    assert findings.neighbours[0].picture.startswith(b"\x89PNG")
