"""Each job with a saved model gives on every device what it gives on the CPU."""

import pytest
import torch
from jobs import JOBS, impute, particles, sample
from marks import on_accelerators, slow_except
from tiny import RECIPES
from torch.testing import assert_close

import sigmaspace as ss

CASES = [(name, job) for name in [*RECIPES, "ddpm"] for job in JOBS] + [(name, impute) for name in RECIPES]
CASES += [("edm", particles)]
#: Every job under one recipe, and sampling under the design that differs most from it.
QUICK = [(name, job) for name, job in CASES if name == "edm"] + [("ddpm", sample)]


@pytest.fixture(scope="module", params=slow_except(CASES, *QUICK), ids=lambda case: f"{case[0]}-{case[1].__name__}")
def case(request, saved, tmp_path_factory):
    name, job = request.param
    source = saved(name, table=job is impute)
    return source, job, job(ss.load(source, device="cpu"), tmp_path_factory.mktemp("job"))


@on_accelerators
def test_a_job_gives_what_it_gives_on_the_cpu(case, device, tmp_path):
    source, job, expected = case
    model = ss.load(source, device=device)
    assert model.device.type == device
    result = job(model, tmp_path)
    if expected.dtype == torch.uint8:
        assert len(expected.unique()) > 10  # pixels that were all clamped would agree whatever had happened
        assert_close(result, expected, rtol=0, atol=1)
    else:
        assert_close(result, expected, rtol=2e-3, atol=2e-3)
