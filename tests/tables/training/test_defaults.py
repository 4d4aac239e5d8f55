"""What a run on a table chooses."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import Planned
from tables.customers import customers
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.tables.model.preconditioning import columns_of

SMALL = {"net": "table:width=16,blocks=1", "steps": 10}


def hook_names(planned):
    trainer = planned.trainer()
    return [type(part).__name__ for part in (*trainer.hooks, *trainer.randomiser.transforms)]


def test_a_table_has_its_own_design_and_hooks_and_fine_tuning_keeps_its_frequencies():
    planned = Planned(customers(100), **SMALL)
    plan = planned.plan
    assert columns_of(planned.model.denoiser)
    assert (plan.holdout, plan.ema, plan.batch, plan.oversamples) == (0.1, 0.1, 64, True)
    assert hook_names(planned) == ["EarlyStopping", "CorrectFrequencies", "GiveCells"]

    tuned = Planned(customers(100, seed=1), init=planned.model, steps=10)
    assert hook_names(tuned) == ["EarlyStopping", "GiveCells"]
    assert tuned.plan.lr < plan.lr / 5


@pytest.mark.parametrize("options", [{"recipe": "flow"}, {"preconditioning": "edm"}], ids=str)
def test_any_other_design_takes_its_columns_as_plain_numbers(options):
    planned = Planned(customers(100), steps=10, **options)
    assert not columns_of(planned.model.denoiser)
    assert not planned.plan.oversamples
    assert hook_names(planned) == ["EarlyStopping"]


@pytest.mark.slow
def test_muon_costs_no_more_than_the_step_itself_on_a_wide_table():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 200))).add_prefix("sensor")
    trainer = Planned(frame, steps=1, micro_batch=64).trainer()
    for parameter in trainer.model.parameters():
        parameter.grad = torch.ones_like(parameter)
    with FlopCounterMode(display=False) as counter:
        trainer.optimizer.update(1.0)
    assert 0 < counter.get_total_flops() <= 3 * trainer.model.cost() * trainer.plan.batch
