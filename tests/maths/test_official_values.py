"""The numbers are outputs of the official EDM sampler (NVlabs/edm 008a4e5) on an exact denoiser."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.registry import create

VALUES = json.loads(Path(__file__).with_name("edm_sampler_values.json").read_text())
SPANS = {"vp": (0.010485993, 152.16697), "ve": (0.02, 100), "iddpm": (0.002, 81), "karras": (0.002, 80)}
cases = pytest.mark.parametrize("case", VALUES["cases"], ids=lambda case: "{solver}-{grid}-{schedule}".format(**case))


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@cases
def test_the_sampler_matches(case):
    mixture, calls = ss.GaussianMixture(**VALUES["mixture"]), []
    solver, noises = create("solver", case["solver"]), iter(tensor(case.get("step_noise", [])))
    if "churn" in case:
        solver = ss.solvers.Churn(*case["churn"], solver=solver)

    def denoiser(x, sigma):
        calls.append(sigma)
        return mixture(x, sigma)

    start = tensor(case["start"])
    result = ss.solve(denoiser, start, case["sigmas"], solver, case["schedule"], noise=lambda _: next(noises))
    assert_close(result, tensor(case["result"]), rtol=1e-6, atol=0)
    assert len(calls) == case["evaluations"]


@cases
def test_the_grid_matches(case):
    grid = create("grid", case["grid"])
    span = SPANS["vp" if case["schedule"] == "vp" else case["grid"]]
    # The official iDDPM table is built in float32.
    assert_close(grid(12, *span), tensor(case["sigmas"]), rtol=1e-3 if case["grid"] == "iddpm" else 1e-6, atol=0)
