"""Minibatch optimal transport, against a search of every permutation."""

from itertools import permutations

import numpy as np
import pytest
import torch
from exact import normal, seeded
from runs import VECTORS, assert_same_state, stopping_at, train
from torch.testing import assert_close

import sigmaspace as ss

SMALL = {"coupling": "optimal-transport", "net": "mlp:width=32,blocks=2", "batch": 256}


def best_order(y, noise):
    return noise[list(min(permutations(range(len(y))), key=lambda order: (noise[list(order)] - y).square().sum()))]


def test_the_pairing_is_the_best_permutation_within_each_class():
    y = normal(10, 3)
    draws = ss.Draws.like(y, seeded(1))
    label = torch.arange(10) % 2
    paired = ss.OptimalTransport().pair(ss.Batch(y, {"label": label}), draws)
    for rows in (label == 0, label == 1):
        assert_close(paired[rows], best_order(y[rows], draws.noise[rows]))


def test_a_large_batch_is_paired_in_parts():
    y = normal(8, 3)
    draws = ss.Draws.like(y, seeded(1))
    expected = torch.cat([best_order(*part) for part in zip(y.split(4), draws.noise.split(4), strict=True)])
    assert_close(ss.OptimalTransport(max_examples=4).pair(ss.Batch(y), draws), expected)


def test_one_step_keeps_the_datas_spread_where_a_plain_flow_gives_its_mean():
    coupled = train(VECTORS, None, steps=150, **SMALL)
    plain = train(VECTORS, None, steps=150, **SMALL | {"coupling": None, "recipe": "flow"})
    one_step = {"solver": "euler", "grid": "trailing", "schedule": "flow", "steps": 1}
    assert coupled.sample(2000, evals=1).std() == pytest.approx(VECTORS.std(), rel=0.1)
    assert plain.sample(2000, **one_step).std() < 0.3


def test_a_run_resumes_exactly_and_its_saved_model_refuses_fresh_noise(tmp_path):
    train(VECTORS, tmp_path / "whole", steps=4, **SMALL)
    with stopping_at(2):
        train(VECTORS, tmp_path / "broken", steps=4, **SMALL)
    train(VECTORS, tmp_path / "broken", steps=4, **SMALL)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    model = ss.load(tmp_path / "whole")
    for job in (
        lambda: model.sample(2, solver="ddpm"),
        lambda: model.sample(2, guidance=lambda y: y[:, 0]),
        lambda: model.inpaint(np.array([[0.0, np.nan]])),
    ):
        with pytest.raises(ss.InputError, match="independent of the data"):
            job()


def test_conditions_that_no_two_examples_share_are_refused():
    with pytest.raises(ss.InputError, match="same conditions"):
        train(VECTORS, None, condition=VECTORS[:, :1], steps=1, **SMALL)
