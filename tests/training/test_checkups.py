"""How much a run looks at itself."""

from dataclasses import replace

import numpy as np
import pytest
from runs import Planned

from sigmaspace.devices import CPU
from sigmaspace.training.checkups import Checkup


@pytest.mark.parametrize(
    ("cost", "steps", "previewed", "validated"), [(1e6, 20, 25, 2048), (1e12, 20, 1, 8), (1e12, 20_000, 25, 2048)]
)
def test_only_a_short_run_of_a_costly_model_looks_less(monkeypatch, cost, steps, previewed, validated):
    planned = Planned(np.random.default_rng(0).normal(size=(50, 4)), steps=1, batch=8)
    monkeypatch.setattr(planned.model, "cost", lambda: cost)
    checkup = Checkup.of(planned.model, replace(planned.plan, steps=steps), CPU, preview_count=25)
    assert (checkup.previewed, checkup.validated) == (previewed, validated)
