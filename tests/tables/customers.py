"""A table with a column of each common type, and a known dependence between them."""

import csv

import numpy as np
import pandas as pd

PLANS = {"basic": 10, "plus": 25, "team": 90}


def customers(count, seed=0):
    """A plan decides its fee, which is unknown for a fifth of the rows, and shifts the usage."""
    random = np.random.default_rng(seed)
    plan = random.choice(list(PLANS), count, p=[0.6, 0.3, 0.1])
    fee = np.array([PLANS[one] for one in plan])
    return pd.DataFrame(
        {
            "email": [f"person{seed}x{index}@example.org" for index in range(count)],
            "plan": plan,
            "fee": pd.array(np.where(random.random(count) < 0.2, None, fee), "Int32"),
            "usage": (fee + random.normal(50, 5, count)).round(1),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D"),
            "active": random.random(count) < 0.8,
        }
    )


def cells(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))
