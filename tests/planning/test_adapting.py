"""Fine-tuning fits again whatever described the first data."""

import numpy as np
import pytest
import torch
from runs import Planned

OPTIONS = {"net": "mlp:width=16,blocks=1", "steps": 1}


def adapted(first_data, data, first_options=None, **options):
    model = Planned(first_data, **OPTIONS, **first_options or {}).model
    return Planned(data, init=model, steps=1, **options).model


@pytest.mark.parametrize("options", [{}, {"preconditioning": "edm", "prior": "mixture"}], ids=str)
def test_sampling_starts_where_the_new_data_is(options):
    data = np.random.default_rng(0).normal(size=(1000, 2))
    prior = adapted(data, data + 6, options).prior
    start = prior.sample(torch.randn(4000, 2, generator=torch.Generator().manual_seed(0)), 5.0, torch.zeros_like)
    assert start.mean(0).tolist() == pytest.approx([3, 3], abs=0.3)


def test_other_units_and_a_column_that_was_constant_are_learnt():
    data = np.random.default_rng(0).normal(size=(1000, 4))
    model = Planned(data * [1, 1, 1, 0], **OPTIONS).model
    first_scale = model.codec.scale[0]
    Planned(data * [2, 1e4, 1e-4, 1], init=model, steps=1)
    assert model.codec.scale[0] == first_scale
    assert model.sample(1000).std(0).tolist() == pytest.approx([2, 1e4, 1e-4, 1], rel=0.15)


def test_bounds_and_point_masses_are_those_of_the_new_data():
    generator = np.random.default_rng(0)
    uniform, normal = generator.uniform(size=2000), generator.normal(size=2000)
    first_data = np.stack([uniform, uniform.clip(0.3), normal], axis=1)
    data = np.stack([uniform.clip(max=0.7), 0.3 + 0.7 * uniform[::-1], generator.uniform(-1, 1, 2000)], axis=1)
    samples = adapted(first_data, data).sample(2000).numpy()
    assert (samples[:, 0] == 0.7).mean() == pytest.approx(0.3, abs=0.05)
    assert (samples[:, 1] == samples[:, 1].min()).mean() < 0.002
    assert samples[:, 0].max() == 0.7
    assert abs(samples[:, 2]).max() <= 1


def test_bounds_that_are_given_win():
    data = np.random.default_rng(0).uniform(size=(999, 2))
    assert adapted(data, data, bounds=(None, None)).sample(999).min() < 0
