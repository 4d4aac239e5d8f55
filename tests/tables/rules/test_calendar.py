import numpy as np
import pandas as pd
import pytest
import torch

from sigmaspace.tables.rules.calendar import PARTS

TIMES = pd.to_datetime(np.random.default_rng(0).integers(-6 * 10**9, 6 * 10**9, 20_000), unit="s")
TIMES = TIMES.append(pd.to_datetime(["1900-02-28", "1900-03-01", "2000-02-29", "2021-01-03", "2024-12-31"]))
EXPECTED = {
    "year": TIMES.year,
    "quarter": TIMES.quarter,
    "month": TIMES.month,
    "year and month": 12 * (TIMES.year - 1970) + TIMES.month - 1,
    "week": TIMES.isocalendar().week,
    "day of the year": TIMES.day_of_year,
    "day of the month": TIMES.day,
    "day of the week": TIMES.day_of_week,
    "date": (TIMES.normalize() - pd.Timestamp(0)).days,
    "hour": TIMES.hour,
    "minute": TIMES.minute,
    "time of day": (TIMES - TIMES.normalize()).total_seconds() / 86400,
}


@pytest.mark.parametrize("part", PARTS)
def test_each_part_is_that_of_pandas(part):
    seconds = torch.tensor(np.array((TIMES - pd.Timestamp(0)).total_seconds()))
    assert PARTS[part].of(seconds).tolist() == list(EXPECTED[part])
