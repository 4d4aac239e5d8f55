"""The loss of distillation."""

import pytest
import torch
from exact import ORACLE, STD, seeded, transported
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.distillation.objective import Distillation


def test_the_loss_is_the_distance_from_the_end_of_the_teachers_ode():
    objective, y = Distillation(2.0, 0.001, 60), torch.zeros(256, 1).double()
    state, draws = ss.TrainingState(None, ORACLE, ss.priors.Isotropic(STD)), ss.Draws.like(y, seeded())

    def exact(x, sigma):
        return torch.stack([transported(row, float(level), 0.0) for row, level in zip(x, sigma, strict=True)])

    assert objective(exact, y, draws, state)["loss"].max() < 1e-3
    assert_close(
        objective(lambda x, sigma: exact(x, sigma) + 0.3, y, draws, state)["loss"], y[:, 0] + 0.3, rtol=0, atol=1e-3
    )


def test_a_teacher_of_one_step_is_refused():
    with pytest.raises(ss.InputError, match="nothing to teach"):
        Distillation(teacher_steps=1)
