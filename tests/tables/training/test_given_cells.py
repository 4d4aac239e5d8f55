"""Training shows a rare value more often, where that changes no conditional distribution."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import Planned
from tables.people import people

from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource
from sigmaspace.maths.objectives import Draws
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.model.preconditioning import GIVEN
from sigmaspace.tables.training.given_cells import CellDraws, Oversampled, is_oversampled, rarities, with_cells


@pytest.fixture(scope="module")
def untrained():
    table = people(30000, islanders=40)
    return table, Planned(table, steps=1, net="table:width=8,blocks=1").model


def test_oversampling_shows_a_rare_value_more_often_and_changes_no_conditional(untrained):
    _, model = untrained
    columns, generator = model.denoiser.preconditioning, torch.Generator().manual_seed(0)
    table = people(30000, islanders=300, seed=1)
    values = model.codec.format.schema.values(read_sheet(table))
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


def test_the_intervals_of_measurements_do_not_crowd_out_a_rare_class():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 6)), columns=list("abcdef"))
    table["kind"] = np.where(np.arange(5000) < 100, "rare", "common")
    model = Planned(table, steps=1, net="table:width=8,blocks=1").model
    y = model.codec.encode(model.codec.format.schema.values(read_sheet(table)))
    weights = rarities(model.denoiser.preconditioning, y)
    assert weights[:100, -1].sum() / weights.sum() > 0.02


def test_a_share_of_an_oversampled_batch_is_that_of_the_whole(untrained):
    table, model = untrained
    data = Dataset(model.codec.format.schema.values(read_sheet(table)))
    source = Oversampled.of(ArraySource(data, np.arange(0, 30000, 2)), model)
    whole = source.indices(64, 3, slice(None))(5)
    assert source.indices(64, 3, slice(20, 45))(5).tolist() == whole[20:45].tolist()
    assert not (whole % 2).any()  # never a row that is held out
