"""The defaults for a table: its own preconditioning, noise levels, sampler and batch size."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sigmaspace import registry
from sigmaspace.maths import densities, grids, schedules, solvers
from sigmaspace.recipes.design import Design, design
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning
from sigmaspace.training.settings import Settings

#: Most of a column's values are told apart between these noise levels' 5th and 95th percentiles.
DENSITY = densities.LogNormal(-1.8, 1.3)
#: A likelihood must go below the width of the narrowest point mass.
SIGMA_MIN = 5e-5
STEPS, LAST_SIGMA = 40, 0.004
#: The best weights often come before the learning rate decays, so a longer average must take out their noise.
EMA = 0.1
TILT_TERMS, EMBEDDING_WIDTH = 24, 64


def suits(settings: Settings) -> bool:
    """Whether a table gets this design. Any other takes its columns as plain numbers in the model's space."""
    network, preconditioning = settings.get("net", "table"), settings.get("preconditioning", "columns")
    own = isinstance(network, str) and registry.parse(network)["name"] == "table" and preconditioning == "columns"
    named = any(name in settings for name in ("objective", "schedule")) or settings["paper"]
    return own and not named and settings["recipe"] == "edm"


def table_design(codec: TableCodec, rows: int, hiding: float, conditional: bool, overrides: dict[str, Any]) -> Design:
    """EDM's design round the `columns` preconditioning. `hiding` is the noise level that hides the data.

    The prior is the same whatever the condition, so a `conditional` model samples with fresh noise, which forgets it.
    """
    components = codec.components()
    ordered = [column.ordered for column in codec.schema.columns]
    columns = ColumnPreconditioning(
        components, codec.has_gaps, ordered, rows, TILT_TERMS, EMBEDDING_WIDTH, codec.schema.min_count
    )
    chosen: dict[str, Any] = {"density": DENSITY, "sigma_min": SIGMA_MIN}
    chosen |= {name: one for name, one in overrides.items() if one} | {"preconditioning": columns}
    made = design("edm", hiding, **chosen)
    # Sampling goes on until even the column with the most categories has told them apart.
    spacings = [np.median(np.diff([one.mean for one in column])) for column in components if len(column) > 1]
    last = float(f"{min(LAST_SIGMA, min(spacings, default=1) / 3):.2g}")
    low, high = made.sigma_range
    last = last if low < last < high else low
    sampler = Sampler(solvers.DPMpp3M(eta=float(conditional)), grids.Geometric(), schedules.EDM(), last, high, STEPS)
    return replace(made, sampler=sampler, paper_sampler=made.paper_sampler.inside(last, high))


def learning_rate(batch: int, width: int) -> float:
    """Higher for a larger batch, and lower for a wider network."""
    return float(f"{6e-3 * (batch / 512) ** 0.2 * min(128 / width, 1) ** 0.5:.2g}")


def batch(rows: int, examples: float, device: torch.device) -> int:
    """A power of two that leaves a thousand steps for the `examples` of the budget, and several to an epoch."""
    wanted = min(max(min(examples / 1000, rows / 8), 64), 512 if device.type == "cpu" else 2048)
    return 2 ** round(math.log2(wanted))
