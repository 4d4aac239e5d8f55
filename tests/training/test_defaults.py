"""What a run chooses where the user does not."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from runs import PLAIN, VECTORS, Planned
from tiny import IMAGES

from sigmaspace.training.defaults import Defaults


@pytest.fixture(scope="module")
def model():
    return Planned(VECTORS, steps=1, **PLAIN).model


def test_the_learning_rate_is_lower_for_a_long_run_and_for_good_weights(model):
    def rate(steps, has_good_weights=False):
        return Defaults().learning_rate(model, 64, steps, has_good_weights)

    assert rate(10) == rate(3000) == pytest.approx(2 * rate(16 * 3000))
    assert rate(3000, has_good_weights=True) == pytest.approx(rate(3000) / 10)


def test_a_larger_budget_has_a_larger_batch_which_is_a_power_of_two():
    options = {"net": "unet:width=64", "preconditioning": "edm", "compile": False}
    short, long = (
        Planned(IMAGES.repeat(3, 1).repeat(3, 2), minutes=minutes, **options).plan.batch for minutes in (1, 600)
    )
    assert short < long == 256
    assert short.bit_count() == 1


@pytest.mark.parametrize(("data", "name"), [(VECTORS, "mlp"), (IMAGES, "unet")], ids=["vectors", "images"])
def test_the_network_suits_the_data_and_is_recorded_with_its_size(data, name):
    planned = Planned(data, steps=1, preconditioning="edm")
    typed = planned.plan.sized_parts["net"]
    assert typed.startswith(f"{name}:")
    again = Planned(data, minutes=5, preconditioning="edm", net=typed)
    torch.testing.assert_close(again.model.state_dict(), planned.model.state_dict())


def test_the_windows_of_a_series_hold_out_more_and_keep_their_best_weights():
    windows = sliding_window_view(np.random.default_rng(0).normal(size=999), 8).copy()
    plans = [Planned(data, steps=1, **PLAIN).plan for data in (windows, VECTORS)]
    assert [(plan.holdout, plan.keeps_best) for plan in plans] == [(0.1, True), (0.02, False)]
