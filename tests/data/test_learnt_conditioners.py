"""Conditioners that are trained, the defaults of a posterior, and what a network receives."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import VECTORS, Planned, assert_same_state, stopping_at, train
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.data.conditioners import Convolutional, Paired, Perceptron, Vector

RANDOM = np.random.default_rng(0)
OBSERVED = 10 + 3 * (VECTORS + RANDOM.normal(size=VECTORS.shape))
PICTURES = RANDOM.normal(size=(len(VECTORS), 8, 8)) + VECTORS[:, :1, None]
SIGNALS = RANDOM.normal(size=(len(VECTORS), 1, 12))
BRIEF = {"steps": 3, "batch": 8}


class Spy(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x, c_noise, **conditions):
        self.received = conditions | {"x": x, "c_noise": c_noise}
        return self.gain * x


def standardised(values, axes=0):
    unit = torch.tensor((values - values.mean(axes, keepdims=True)) / values.std(axes, keepdims=True)).float()
    return unit[:2].flatten(1)


@pytest.mark.parametrize(
    ("data", "condition", "argument", "expected"),
    [
        (VECTORS, OBSERVED, "maps", standardised(OBSERVED)),
        (SIGNALS, OBSERVED, "values", standardised(OBSERVED)),
        (VECTORS, PICTURES, "values", standardised(PICTURES, (0, 1, 2))),
    ],
)
def test_your_network_receives_what_the_manual_says(data, condition, argument, expected):
    model = ss.Model.for_data(data, condition=condition, labels=np.arange(len(data)) % 3, net=Spy())
    network = model.denoiser.network
    model.sample(condition=condition[:2], label=[2, 0], steps=1, sigma_max=2)
    assert network.received.keys() == {"x", "c_noise", "label", argument}
    assert network.received["label"].tolist() == [2, 0]
    assert_close(network.received["c_noise"], torch.full([2], np.log(2) / 4))
    assert_close(network.received[argument], torch.cat([expected, torch.ones(2, 1)], dim=1), atol=0.01, rtol=0.01)

    null = model.null_condition(1)
    assert null["label"] == 3
    assert not null[argument].any()


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (VECTORS, {"condition": OBSERVED}, Perceptron),
        (VECTORS, {"condition": PICTURES}, Convolutional),
        (VECTORS, {"condition": OBSERVED, "conditioner": "fixed"}, Paired),
        (VECTORS, {"condition": PICTURES, "conditioner": "fixed"}, Vector),
        (VECTORS, {"condition": OBSERVED, "paper": True}, Paired),
        (SIGNALS, {"condition": OBSERVED}, Vector),
    ],
)
def test_the_default_conditioner(data, options, expected):
    assert type(Planned(data, **options).model.conditioners["condition"]) is expected


@pytest.mark.parametrize("condition", [OBSERVED, PICTURES], ids=["vector", "picture"])
def test_it_learns_resumes_is_saved_and_runs_once_for_a_sample(condition, tmp_path):
    untrained = ss.Model.for_data(VECTORS, condition=condition, **BRIEF).trained_conditioners
    model = train(VECTORS, tmp_path / "whole", condition=condition, **BRIEF)
    with stopping_at(2):
        train(VECTORS, tmp_path / "broken", condition=condition, **BRIEF)
    train(VECTORS, tmp_path / "broken", condition=condition, **BRIEF)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    pairs = zip(untrained.parameters(), model.trained_conditioners.parameters(), strict=True)
    assert not all(torch.equal(*pair) for pair in pairs)

    loaded = ss.load(tmp_path / "whole")
    rows = []
    loaded.conditioners["condition"].module.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    assert_close(loaded.sample(condition=condition[:5], steps=9), model.sample(condition=condition[:5], steps=9))
    assert rows.count(5) == 1


def test_a_run_that_died_before_its_first_checkpoint_measures_its_conditions_again(tmp_path):
    whole = train(VECTORS, tmp_path, condition=np.exp(OBSERVED), **BRIEF)
    for path in [tmp_path / "model.safetensors", *(tmp_path / "checkpoints").iterdir()]:
        path.unlink()
    again = train(VECTORS, tmp_path, condition=np.exp(OBSERVED), **BRIEF)
    spreads = [model.conditioners["condition"].module.spread for model in (whole, again)]
    assert_close(*spreads)
    assert spreads[0].max() < 0.2


def test_a_generator_decides_its_dropout_too():
    model = train(VECTORS, None, condition=PICTURES, **BRIEF).train()
    first, second = (model.loss(VECTORS, condition=PICTURES, generator=torch.Generator()) for _ in range(2))
    assert first == second


def test_a_bare_module_trains_in_place_and_cannot_be_saved(tmp_path):
    module = nn.Linear(2, 4)
    before = module.weight.detach().clone()
    model = train(SIGNALS, None, condition=OBSERVED, conditioner=module, net="mlp:width=8", **BRIEF)
    assert not torch.equal(module.weight, before)
    with pytest.raises(ss.InputError, match="bare Linear cannot be saved"):
        model.save(tmp_path / "model.safetensors")


def test_a_guide_is_refused_with_the_way_round_it():
    model = train(VECTORS, None, condition=OBSERVED, **BRIEF)
    with pytest.raises(ss.InputError, match="--conditioner fixed"):
        model.sample(condition=OBSERVED[:1], guide=model, guidance=2)


@pytest.mark.slow
def test_a_student_keeps_its_teachers_conditioner(tmp_path):
    teacher = train(VECTORS, None, condition=OBSERVED, **BRIEF)
    student = ss.distill(teacher, VECTORS, out=tmp_path, condition=OBSERVED, steps=3, quiet=True)
    assert_close(student.trained_conditioners.state_dict(), teacher.trained_conditioners.state_dict())
    assert student.sample(condition=OBSERVED[:3]).isfinite().all()


@pytest.mark.slow
def test_few_simulations_do_not_give_a_posterior_that_is_too_narrow():
    random = np.random.default_rng(1)
    theta = random.normal(size=(400, 6))
    model = train(theta, None, condition=theta + random.normal(size=theta.shape), steps=500)
    observations = 2**0.5 * random.normal(size=(20, 6))
    samples = model.sample(condition=observations, per_condition=200).numpy()
    assert samples.std(1).mean() == pytest.approx(0.5**0.5, rel=0.1)
    assert abs(samples.mean(1) - observations / 2).mean() < 0.15


@pytest.mark.slow
def test_a_picture_tells_where_its_spot_is():
    random = np.random.default_rng(2)
    places = random.uniform(2, 10, (2100, 2))
    grid = np.stack(np.meshgrid(np.arange(12), np.arange(12)), axis=-1)
    pictures = np.exp(-((grid - places[:, None, None]) ** 2).sum(-1) / 4) + 0.1 * random.normal(size=(2100, 12, 12))
    model = train(places[100:], None, condition=pictures[100:], steps=300)
    assert abs(model.sample(condition=pictures[:100]).numpy() - places[:100]).mean() < 0.3


def test_the_columns_of_a_frame_of_observations_are_matched_by_name():
    frame = pd.DataFrame(OBSERVED, columns=["a", "b"])
    model = train(VECTORS, None, condition=frame, **BRIEF)
    assert_close(model.sample(condition=frame[["b", "a"]][:3]), model.sample(condition=OBSERVED[:3]))


@pytest.mark.parametrize("observed", [OBSERVED, OBSERVED.astype(int)], ids=["floats", "counts"])
def test_one_observation_may_be_flat_and_of_either_type(observed):
    model = train(VECTORS, None, condition=observed, **BRIEF)
    expected = model.sample(3, condition=np.array([[9, 12]], observed.dtype))
    for one in ([9, 12], [[9.0, 12.0]], np.array([9, 12]), torch.tensor([9.0, 12.0])):
        assert_close(model.sample(3, condition=one), expected)
