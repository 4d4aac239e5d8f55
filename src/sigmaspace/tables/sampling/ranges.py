"""Drawing the cells of a row that must lie in ranges. The rest of the row is then sampled with those as given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.devices import inferring
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Condition, Denoiser
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.tables.model.codec import table_codec_of
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning, cells_given
from sigmaspace.tables.model.truncated_marginal import TruncatedMarginal

#: As many as a column of numbers has components.
MAX_CANDIDATES = 32


@dataclass(frozen=True)
class RangedCells:
    """It draws from p(y_1, ..., y_R | each y_r in its range, the given cells).

    Under noise that hides a row, the network's weights for a column are its distribution given the known cells. Each
    cell is drawn from that, cut to its range, and is then known. One range is exact. With more, each of several
    `candidates` has the weight

        prod_r P(y_r in its range | y_1, ..., y_(r-1), the given cells)

    and one is chosen by it. This is the GHK simulator (Geweke, Hajivassiliou and Keane), with resampling.

    Attributes:
        marginals: each of these columns by its place, with the narrowest range first, so that the weights vary least.
    """

    marginals: Mapping[int, TruncatedMarginal]
    candidates: int

    @classmethod
    def within(cls, marginals: Mapping[int, TruncatedMarginal], evals: int | None) -> Self:
        """Takes as many candidates as half of a budget pays for."""
        narrowest_first = dict(sorted(marginals.items(), key=lambda item: item[1].share))
        if evals is not None and 0 < evals <= len(marginals):
            raise InputError(f"Each range takes a function evaluation, and sampling more. Raise --evals above {evals}.")
        later = len(marginals) - 1
        if later < 1:
            return cls(narrowest_first, 1)
        if evals is None:
            return cls(narrowest_first, MAX_CANDIDATES)
        affordable = (evals // 2 - 1) // later
        return cls(narrowest_first, min(max(affordable, 1), MAX_CANDIDATES))

    @property
    def evaluations(self) -> int:
        """The passes of the network for one row. Its candidates share the first."""
        if not self.marginals:
            return 0
        return 1 + self.candidates * (len(self.marginals) - 1)

    def drawn(self, job: SamplingJob, rows: slice, coordinates: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The `coordinates` [B, K] with these ones filled in, and which are `known` after that."""
        if not self.marginals:
            return coordinates, known
        values = coordinates.numpy()
        unknown = ~known.numpy()
        streams = job.streams(rows).forked()
        condition = job.conditioning.arguments(job.seeds, rows, streams)
        uniform = self._uniform(streams)

        first, *_ = self.marginals
        first_components = _component_weights(job, values, unknown, first, condition)
        candidates = np.repeat(values[:, None], self.candidates, axis=1)
        weights = np.ones(candidates.shape[:2])
        for index in range(self.candidates):
            candidate = candidates[:, index]
            still_unknown = unknown.copy()
            components = first_components
            for order, (place, marginal) in enumerate(self.marginals.items()):
                if order > 0:
                    components = _component_weights(job, candidate, still_unknown, place, condition)
                candidate[:, place], probability = marginal.draw(components, uniform[:, index, order])
                weights[:, index] *= probability
                still_unknown[:, place] = False

        cumulative = weights.cumsum(1)
        chosen = (cumulative[:, :-1] <= uniform[:, :1, -1] * cumulative[:, -1:]).sum(1)
        return torch.from_numpy(candidates[np.arange(len(values)), chosen]), torch.from_numpy(~still_unknown)

    def _uniform(self, streams: SeededNoise) -> np.ndarray:
        """[B, candidates, R + 1]: a number for each cell, and one for the choice among the candidates."""
        shape = (self.candidates, len(self.marginals) + 1)
        draws = [torch.rand(shape, generator=generator, dtype=torch.float64) for generator in streams.generators]
        uniform = torch.stack(draws).numpy()
        # The first cell's candidates cover its range evenly.
        uniform[:, :, 0] = (uniform[:, :, 0] + np.arange(self.candidates)) / self.candidates
        return uniform


@torch.no_grad()
def _component_weights(
    job: SamplingJob, values: np.ndarray, unknown: np.ndarray, place: int, condition: Condition
) -> np.ndarray:
    """The probability [B, K] of each component of one column, given the cells that are known."""
    model = job.model
    denoiser = cast(Denoiser, model.denoiser)
    columns = cast(ColumnPreconditioning, denoiser.preconditioning)
    known = torch.tensor(~unknown)
    y = table_codec_of(model.codec).encode_coordinates(torch.tensor(values.T))
    cells = cells_given(y, known)

    def weights(x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        return columns.weights_without_x(denoiser.predict(x, sigma, **condition), condition["cells"], place)

    evaluator = Evaluator.of(model, job.precision, job.batch, weights)
    sigma_max = torch.tensor(model.sampler.sigma_max)
    with inferring(model):
        return evaluator(torch.zeros_like(y), sigma_max, cells=cells, **condition).double().numpy()
