"""The codec of a table and its preconditioning, against exact answers."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import sigmaspace as ss
from sigmaspace.registry import create, describe
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import FREE, GIVEN, PRESENT, ColumnPreconditioning, Component
from sigmaspace.tables.training.given_cells import CellDraws, with_cells


def fitted(**columns):
    schema = Schema.infer(sheet := read_sheet(pd.DataFrame(columns)))
    return TableCodec.of(values := schema.values(sheet), schema), values


CELLS = st.one_of(
    st.lists(st.integers(-3, 3), min_size=1, max_size=60),
    st.lists(st.integers(-(10**12), 10**12) | st.just(0), min_size=1, max_size=60),
    st.lists(st.integers(0, 10**5).map(lambda cents: cents / 100) | st.just(9.99), min_size=1, max_size=200),
    st.lists(st.floats(-1e100, 1e100) | st.just(1.0), min_size=1, max_size=60),
)


@given(CELLS, st.integers(0, 3))
@example([1.0] * 5 + [1e17], 0)
@example([-1.0] * 5 + [-1e17], 0)
def test_whatever_is_decoded_is_a_value_that_the_column_could_hold(cells, gaps):
    codec, values = fitted(amount=cells + [None] * gaps)
    made = codec.decode(torch.linspace(-6, 6, 500)[:, None])
    known, step = made[~made.isnan()].numpy(), codec.format.schema.columns[0].step
    assert np.nanmin(values) <= known.min() <= known.max() <= np.nanmax(values)
    assert made.isnan().any() == bool(gaps)
    assert not step or np.allclose(known / step, np.round(known / step), rtol=1e-12, atol=1e-6)
    assert not codec.is_new(values).any()
    assert (codec.encode(np.sort(values[~np.isnan(values)])[:, None]).diff(dim=0) >= 0).all()


def test_a_value_comes_back_exactly_however_it_is_spread():
    random = np.random.default_rng(0)
    codec, values = fitted(
        price=np.where(random.random(2000) < 0.3, 9.99, random.lognormal(1, 0.5, 2000).round(2)),
        visits=np.where(random.random(2000) < 0.1, np.nan, random.poisson(30, 2000)),
        town=random.choice(list("abcdef"), 2000, p=[0.9, 0.05, 0.03, 0.01, 0.005, 0.005]),
    )
    y = codec.encode(values)
    for spread in (y, codec.dequantise(y, torch.Generator().manual_seed(0))):
        assert np.array_equal(codec.decode(spread).numpy(), values, equal_nan=True)
    again = create("codec", json.loads(json.dumps(describe(codec))))
    assert again == codec
    assert torch.equal(again.encode(values), y)


def test_to_data_inverts_the_codec_and_has_its_slope():
    codec, values = fitted(length=np.random.default_rng(0).uniform(10, 20, 5000))
    y = codec.encode(values).requires_grad_()
    (back := codec.to_data(y)).sum().backward()
    assert back.detach().numpy() == pytest.approx(values, abs=1e-4)
    # value = 10 + 10 ndtr(2 y), whose mean slope is 10 / sqrt(pi).
    assert float(y.grad.mean()) == pytest.approx(10 / np.pi**0.5, rel=0.02)


def test_it_stores_no_value_that_is_rare_but_the_ends():
    codec, values = fitted(income=np.random.default_rng(0).lognormal(10, 1, 300))
    stored = {end for piece in codec.pieces[0] for end in piece[:2]}
    assert stored & set(values[:, 0].tolist()) == {values.min(), values.max()}


def test_samples_are_as_round_as_the_values_near_them():
    ages = np.r_[np.random.default_rng(0).integers(1, 600, 900), 0.42, 0.67, 0.75, 0.83, 0.92]
    made = fitted(age=ages)[0].decode(torch.linspace(-2, 2, 2000)[:, None])
    assert (made[made > 20] % 1 == 0).all()
    assert (made % 1 > 0).any()


COLUMNS = [
    [Component(-0.8, 0.01, 0.2, -0.5, True), Component(0.0, 0.2, 0.5, 0.4, False), Component(0.7, 0.1, 0.3, 1, False)],
    [Component(-0.3, 0.01, 0.6, 0.1, True), Component(0.45, 0.02, 0.4, 1, True)],
]


def exact(x, sigma, shares):
    """The posterior mean under a mixture over pairs of components with these shares [3, 2]."""
    pairs = list(itertools.product(*COLUMNS))
    means, stds = (torch.tensor([[getattr(one, name) for one in pair] for pair in pairs]) for name in ("mean", "std"))
    normal = torch.distributions.Normal(means, (stds**2 + sigma**2).sqrt())
    weights = (normal.log_prob(x[:, None]).sum(2) + shares.flatten().log()).softmax(1)
    return (weights[..., None] * (means + stds**2 / normal.variance * (x[:, None] - means))).sum(1)


@pytest.mark.parametrize("sigma", [0.05, 0.3, 3.0])
def test_with_the_true_message_it_is_the_exact_denoiser_of_dependent_columns(sigma):
    columns, x = ColumnPreconditioning(COLUMNS, [True, False], [True, False]), torch.linspace(-1, 1, 14).view(7, 2)
    shares = torch.tensor([[0.19, 0.01], [0.4, 0.1], [0.01, 0.29]])
    likelihoods = [
        torch.stack([torch.distributions.Normal(c.mean, np.hypot(c.std, sigma)).log_prob(cell) for c in one], 1)
        for one, cell in zip(COLUMNS, x.T, strict=True)
    ]
    first = (likelihoods[1].softmax(1) @ (shares / shares.sum(1, keepdim=True)).T).log()
    second = (likelihoods[0].softmax(1) @ (shares / shares.sum(0))).log()
    message = torch.cat([first, second, torch.zeros(7, 4)], dim=1)
    assert torch.allclose(columns.to_denoised(message, x, sigma), exact(x, sigma, shares), atol=1e-5)
    independent = shares.sum(1, keepdim=True) * shares.sum(0)
    assert torch.allclose(columns.to_denoised(0 * message, x, sigma), exact(x, sigma, independent), atol=1e-5)


def test_a_given_cell_is_kept_and_one_that_is_present_is_no_gap():
    columns, x = ColumnPreconditioning(COLUMNS, [True, False], [True, False]), torch.tensor([[-0.6, 0.2]])
    sigma, zeros = torch.tensor([0.5]), torch.zeros(1, columns.outputs)
    skip = columns.skip(x, sigma, cells=torch.tensor([[[PRESENT, GIVEN], [0, 0.45]]]))
    expected = exact(x, 0.5, torch.tensor([[0, 0], [0.5, 0], [0.3, 0]]))[0, 0]
    assert columns.output(zeros, skip, sigma)[0].tolist() == pytest.approx([float(expected), 0.45], abs=1e-6)
    assert columns.error(zeros, skip, torch.tensor([[0.1, 0.45]]), sigma)[0, 1] == 0


def test_the_cells_that_training_is_told_of_never_give_a_gap_away():
    """Were only the cells that are no gaps said to be present, a free cell beside them would be known for a gap."""
    columns = ColumnPreconditioning([COLUMNS[0]] * 2, [True, True], [True, True])
    generator = torch.Generator().manual_seed(0)
    y = torch.where(torch.rand(40000, 2, generator=generator) < 0.2, -0.8, 0.1)
    uniform, oversampled = CellDraws.like(y, generator), torch.zeros(40000, dtype=bool)
    state = with_cells(columns, y, ss.Draws.like(y, generator), uniform, oversampled)[0][:, 0]
    assert not ((state == PRESENT) & (y < 0)).any()
    assert not ((state == PRESENT).any(1) & (state == FREE).any(1)).any()
    assert float((y[state == FREE] < 0).float().mean()) == pytest.approx(0.2, abs=0.01)


@pytest.fixture(scope="module")
def independent(tmp_path_factory):
    """A model that has learnt nothing, of columns that are independent, and so is exact."""
    random, count = np.random.default_rng(0), 20000
    frame = pd.DataFrame(
        {
            "colour": random.choice(["red", "green", "blue"], count, p=[0.7, 0.25, 0.05]),
            "wait": np.where(random.random(count) < 0.4, np.nan, random.exponential(100, count)),
            "serial": random.integers(1000, 3000, count),
        }
    )
    options = {"types": {"serial": "integer"}, "steps": 1, "lr": 1e-12, "quiet": True}
    return frame, ss.train(frame, tmp_path_factory.mktemp("independent"), **options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["elbo", "ode"])
def test_both_likelihoods_give_the_true_probability_of_a_mixed_row(independent, method):
    frame, model = independent
    rows = frame[:200]
    nats = -np.log(rows.colour.map({"red": 0.7, "green": 0.25, "blue": 0.05}).astype(float)) + np.log(2000)
    nats += np.where(rows.wait.isna(), -np.log(0.4), -np.log(0.6 / 100) + rows.wait / 100)
    result = ss.likelihood(model, rows, method, max_draws=64 if method == "elbo" else 2, quiet=True)
    assert result.bits_per_dim == pytest.approx(nats.mean() / np.log(2) / 3, abs=0.05)
    scores = [row["bits_per_dim"] for row in result.per_example]
    assert np.corrcoef(scores, nats)[0, 1] > 0.95


def test_a_value_that_was_never_seen_ranks_as_an_anomaly(independent):
    frame, model = independent
    rows = frame[:60].copy().astype({"serial": "Int64"})
    rows.loc[0, "colour"], rows.loc[1, "wait"], rows.loc[2, "serial"] = "mauve", 1e5, None
    result = ss.likelihood(model, rows, max_draws=32, quiet=True)
    assert set(np.argsort([row["bits_per_dim"] for row in result.per_example])[-3:]) == {0, 1, 2}
    assert "3 rows hold a value or a gap that the model never makes, in: colour, wait, serial" in str(result)
