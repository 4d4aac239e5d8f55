"""A given value decides the rest of its row, however few rows hold it."""

import numpy as np
import pandas as pd
import pytest
import torch

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource
from sigmaspace.maths.objectives import Draws
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.model.preconditioning import GIVEN
from sigmaspace.tables.model.tilts import Layout, Tilts
from sigmaspace.tables.training.given_cells import CellDraws, Oversampled, is_oversampled, with_cells

LAYOUT = Layout(torch.tensor([0, 0, 1, 1, 1, 2, 2]), torch.ones(7, dtype=torch.bool), torch.zeros(7, dtype=torch.bool))
RARE = 1


def rows_of(count, rare, seed=0):
    """The third column copies whether the second is its last value, in 90% of rows. So do the rare value's rows."""
    random = np.random.default_rng(seed)
    first = np.arange(count) < rare
    second = np.where(first, random.choice(3, count, p=[0.1, 0.1, 0.8]), random.choice(3, count, p=[0.6, 0.3, 0.1]))
    third = (second == 2) ^ (random.random(count) < 0.1)
    return torch.tensor(random.permutation(np.stack([first, 2 + second, 5 + third], 1)))


def fitted(rows, layout=LAYOUT, min_count=5):
    tilts = Tilts(len(layout.column), 24)
    tilts.fit(rows, layout, min_count)
    return tilts


def tilt_of(tilts, value):
    return tilts(torch.tensor([[value]]), torch.tensor([[True]]))[:, 0]


@pytest.mark.parametrize("count", [4000, 200000])
def test_a_tilt_is_the_likelihood_ratio_and_counts_nothing_twice(count):
    tilt = tilt_of(fitted(rows_of(count, rare=300)), RARE)
    shares = (torch.tensor([0.6, 0.3, 0.1]).log() + tilt[2:5]).softmax(0)
    # The table's own share of the last value includes the rare rows.
    assert float(shares[2]) == pytest.approx(0.8, abs=0.09 if count == 4000 else 0.05)
    assert tilt[:2].tolist() == [0, 0]
    assert float(tilt[6] - tilt[5]) == pytest.approx(0, abs=0.6)  # taken alone, its log-odds would rise by 2.5


def test_chance_gives_few_terms():
    rows = torch.randint(10, (5000, 6), generator=torch.Generator().manual_seed(0)) + 10 * torch.arange(6)
    layout = Layout(torch.arange(60) // 10, torch.ones(60, dtype=torch.bool), torch.zeros(60, dtype=torch.bool))
    weights = fitted(rows, layout).weights
    assert weights.count_nonzero() < 0.02 * 60 * 50
    assert weights.abs().max() < 0.8


def test_no_term_favours_what_too_few_rows_hold_together():
    rows = torch.tensor([[0, 2, 5]] * 2000 + [[0, 4, 5]] * 3 + [[1, 4, 5]] * 4 + [[1, 2, 5]] * 1)
    assert tilt_of(fitted(rows, min_count=4), RARE)[2:5].argmax() == 2
    assert not tilt_of(fitted(rows, min_count=5), RARE).any()


def test_only_the_given_cells_tilt():
    tilts = fitted(rows_of(4000, rare=300))
    both = tilts(torch.tensor([[1, 4, 6]] * 2), torch.tensor([[True, False, True], [False] * 3]))
    assert torch.allclose(both[:, 0], tilt_of(tilts, 1) + tilt_of(tilts, 6), atol=1e-5)
    assert not both[:, 1].any()


def people(count, islanders, seed=0):
    """Nearly every islander is a fisher, and is older."""
    random = np.random.default_rng(seed)
    is_islander = np.arange(count) < islanders
    is_fisher = random.random(count) < np.where(is_islander, 0.97, 0.05)
    return pd.DataFrame(
        {
            "region": np.where(is_islander, "island", random.choice(["north", "south"], count)),
            "trade": np.where(is_fisher, "fisher", random.choice(["clerk", "smith"], count)),
            "years": random.normal(40 + 20 * is_islander, 8).round(2),
        }
    )


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    table = people(30000, islanders=40)
    return table, ss.train(table, tmp_path_factory.mktemp("people"), steps=1, lr=1e-12, quiet=True)


def test_a_value_that_training_never_saw_is_followed_by_where_given_and_imputation(untrained):
    table, model = untrained
    real = table[table.region == "island"]
    made = model.sample(300, where={"region": "island"})
    given = model.sample(300, condition=pd.DataFrame({"region": ["island"]}))
    imputed = model.inpaint(real.assign(trade=None), n=8)
    for rows in (made, given, imputed):
        assert (rows.trade == "fisher").mean() == pytest.approx((real.trade == "fisher").mean(), abs=0.08)
    assert (made.years > 50).mean() == pytest.approx((real.years > 50).mean(), abs=0.15)  # 11% of all rows
    assert (model.sample(600).trade == "fisher").mean() == pytest.approx(0.05, abs=0.03)


def test_fine_tuning_follows_what_a_value_says_in_the_new_data(untrained, tmp_path):
    table, model = untrained
    smiths = table.assign(trade=table.trade.where(table.region != "island", "smith"))
    tuned = ss.train(smiths, tmp_path, init=model, steps=1, quiet=True)
    assert (tuned.sample(200, where={"region": "island"}).trade == "smith").mean() > 0.85


def test_oversampling_shows_a_rare_value_more_often_and_changes_no_conditional(untrained):
    _, model = untrained
    columns, generator = model.denoiser.preconditioning, torch.Generator().manual_seed(0)
    table = people(30000, islanders=300, seed=1)
    values = model.codec.schema.values(read_sheet(table))
    source = Oversampled.of(ArraySource(Dataset(values), np.arange(len(values))), model)
    size = 400000
    rows = source.indices(size, 0, slice(None))(0)
    y = model.codec.encode(values[rows])
    uniform = CellDraws.like(y, generator)
    cells, _ = with_cells(columns, y, Draws.like(y, generator), uniform, is_oversampled(torch.arange(size)))
    given, shown = (cells[:, 0] == GIVEN).numpy(), table.iloc[rows]

    def shown_with_only(place):
        return shown[given[:, place] & (given.sum(1) == 1)]

    assert (shown_with_only(0).region == "island").mean() > 0.1
    # Islanders are oversampled, but not among the fishers whose region is hidden, nor among rows that are told nothing.
    fishers = shown_with_only(1).query("trade == 'fisher'")
    true_share = (table[table.trade == "fisher"].region == "island").mean()
    assert (fishers.region == "island").mean() == pytest.approx(true_share, abs=0.03)
    assert (shown[~given.any(1)].region == "island").mean() == pytest.approx(0.01, abs=0.001)


def test_a_share_of_an_oversampled_batch_is_that_of_the_whole(untrained):
    table, model = untrained
    data = Dataset(model.codec.schema.values(read_sheet(table)))
    source = Oversampled.of(ArraySource(data, np.arange(0, 30000, 2)), model)
    whole = source.indices(64, 3, slice(None))(5)
    assert source.indices(64, 3, slice(20, 45))(5).tolist() == whole[20:45].tolist()
    assert not (whole % 2).any()  # never a row that is held out


@pytest.mark.slow
def test_a_rare_class_keeps_its_heavy_tail(tmp_path):
    random, count = np.random.default_rng(0), 8000
    is_ill = random.random(count) < 0.025
    marker = np.where(is_ill, random.gamma(2, 2, count), random.exponential(0.4, count))
    table = pd.DataFrame({"marker": marker, "size": random.normal(marker / 2, 1), "ill": is_ill})
    model = ss.train(table, tmp_path, steps=400, net="table:width=64", quiet=True)
    made, real = model.sample(2000, where={"ill": True}), table[is_ill]
    assert made.marker.mean() == pytest.approx(real.marker.mean(), rel=0.15)
    assert made["size"].mean() == pytest.approx(real["size"].mean(), rel=0.15)
