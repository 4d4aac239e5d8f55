"""A table with a rare value that decides the rest of its row."""

import numpy as np
import pandas as pd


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
