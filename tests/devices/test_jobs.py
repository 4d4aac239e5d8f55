"""Each job with a saved model gives on every device what it gives on the CPU."""

import numpy as np
import pytest
import torch
from tiny import FLOAT32, IMAGES, RECIPES, TABLE
from torch.testing import assert_close

import sigmaspace as ss

QUIET = {"quiet": True, **FLOAT32}


def sample(model, folder):
    return model.sample(3, seed=5, evals=4, **FLOAT32)


def tune(model, folder):
    tuned = ss.tune(model, 2, folder / "tuned.safetensors", teachers=16, trials=1, **QUIET)
    return model.sample(3, sampler=tuned.path, **FLOAT32)


def inpaint(model, folder):
    mask = np.eye(6, dtype=bool)
    filled = model.inpaint(IMAGES[:2], mask, evals=8, **FLOAT32)
    assert np.array_equal(filled.reshape(2, 6, 6).numpy()[:, ~mask], IMAGES[:2, ~mask])
    return filled


def impute(model, folder):
    return model.inpaint(np.where(np.eye(3), np.nan, TABLE[:3]), evals=16, **FLOAT32)


def vary(model, folder):
    return model.vary(IMAGES[:2], steps=2, **FLOAT32)


def interpolate(model, folder):
    return model.interpolate(IMAGES[:1], IMAGES[1:2], n=3, steps=2, **FLOAT32)


def elbo(model, folder):
    result = ss.likelihood(model, IMAGES, most_draws=2, **QUIET)
    return torch.tensor([mean for mean, _ in result.terms.values()])


def ode(model, folder):
    result = ss.likelihood(model, IMAGES[:2], "ode", most_draws=2, probes=1, tolerance=0.1, **QUIET)
    return torch.tensor([row["bits_per_dim"] for row in result.per_example])


def evaluate(model, folder):
    return torch.tensor(list(ss.evaluate(model, IMAGES, features="values", steps=2, **QUIET).scores.values()))


JOBS = [sample, tune, inpaint, vary, interpolate, elbo, ode, evaluate]
CASES = [(name, job) for name in [*RECIPES, "ddpm"] for job in JOBS] + [(name, impute) for name in RECIPES]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1].__name__}")
def case(request, saved, tmp_path_factory):
    name, job = request.param
    source = saved(name, table=job is impute)
    return source, job, job(ss.load(source, device="cpu"), tmp_path_factory.mktemp("job"))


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
