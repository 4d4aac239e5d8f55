"""A mixture that is fitted to a run's data copies none of it."""

import itertools
from importlib.resources import files

import numpy as np
import pytest
from runs import Planned, train

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "unet:width=8,multipliers=[1]", "batch": 16, "precision": "float32", "snapshots": 0}


@pytest.fixture(scope="module")
def clothes():
    return np.array(read_array(files("sigmaspace") / "fashion" / "images-idx3-ubyte.gz"))


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 1000])
def test_the_mixture_of_a_small_data_set_copies_none_of_it(count, clothes, tmp_path):
    model = train(clothes[:count], tmp_path, steps=1, **SMALL)
    result = ss.evaluate(model, clothes[:count], held_out=clothes[-400:], features="values", evals=1, quiet=True)
    assert not result.memorising.flagged


@pytest.mark.slow
def test_a_stream_that_repeats_itself_is_not_copied_and_may_hold_a_bad_example(clothes):
    class Cycling(ss.Source):
        def batches(self, size, seed, first_step, share):
            for step in itertools.count(first_step):
                rows = step * size + np.arange(size)
                yield ss.Batch(np.where(rows[:, None, None] == 4500, np.nan, clothes[rows % 100] / 255)).rows(share)

    model = Planned(Cycling(), steps=1, preconditioning="mixture:examples=8000", **SMALL).model
    assert model.prior.density.sizes["components"] == 1
