"""A tilt is the likelihood ratio of one column given a value of another."""

import numpy as np
import pytest
import torch

from sigmaspace.tables.model.tilts import ComponentLayout, Tilts

LAYOUT = ComponentLayout(
    torch.tensor([0, 0, 1, 1, 1, 2, 2]), torch.ones(7, dtype=torch.bool), torch.zeros(7, dtype=torch.bool)
)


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
    layout = ComponentLayout(
        torch.arange(60) // 10, torch.ones(60, dtype=torch.bool), torch.zeros(60, dtype=torch.bool)
    )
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
