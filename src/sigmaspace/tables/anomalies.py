"""How odd each row is, and which of its cells is the oddest.

A likelihood is a poor guide in dirty data, since a model learns a cluster of outliers as it does any other. So a row is
compared with the model's samples at a coarse scale, at which no small cluster counts. A cell that is all but impossible
beside the others, or that breaks a rule, adds to that.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.devices import inferring
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.metrics.records import LevelEmbedding
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning, cells_given, columns_of
from sigmaspace.tables.rules.constructions import Derived, Flag
from sigmaspace.tables.rules.rulebook import Rulebook, breaches

#: Rows are measured against so many samples, and so many more show what a usual measure is.
REFERENCE = 3072
USUAL = 1024
EVALS = 16
#: A row's distance is the mean over these shares of the samples that are nearest to it.
WIDE_SHARES = (0.05, 0.2)
NARROW_SHARE = 0.002
#: Its distance from the very nearest counts only if it is this many deviations further out.
NARROW_HANDICAP = 0.5
#: Distances are compared by their logarithms, after adding this many standard deviations.
SOFTENING = 0.3
#: A cell is held against the mean of so many neighbours, and a usual one differs by at least this much.
NEIGHBOURS = 32
MIN_DEVIATION = 0.25
#: A cell's improbability counts once only one row in so many has such a cell.
RARE_ROW = 200
#: What a breach of a rule, and a category or a gap that the model never makes, add to a row's score.
BREACH = 6.0
NEVER_MADE = 2.0
#: A breach is as odd as a cell of so many nats, so that a wild value which causes one is named first.
NATS_OF_A_BREACH = 12.0
#: The network is asked about every cell in so many passes at most.
MAX_PASSES = 32
MAX_STANDARD_VALUE = 1e6
ROWS_AT_A_TIME = 1024


class Anomalies(NamedTuple):
    """For each row, a score that is about 0 for a usual one, and the name of its oddest column."""

    scores: list[float]
    odd_columns: list[str]


def find_anomalies(examples: ScoredData, seed: int) -> Anomalies:
    codec = examples.model.codec
    schema = schema_of(codec.format)
    book = codec.book if isinstance(codec, TableCodec) else Rulebook([], schema.columns)
    rows = np.random.default_rng(seed).integers(len(examples), size=REFERENCE + USUAL)
    samples = examples.sampling_job(rows, seed=seed, evals=EVALS).samples().run().numpy()
    neighbourhoods = Neighbourhoods(examples, book, samples)

    scores = []
    places = []
    for part in torch.arange(len(examples)).split(ROWS_AT_A_TIME):
        values = examples.data.examples[part.numpy()]
        remoteness, nats = neighbourhoods.measure(values)
        extra = torch.zeros_like(nats)
        if isinstance(codec, TableCodec):
            cell_nats, extra = _odd_cells(examples, codec, part)
            nats = nats.maximum(cell_nats)
        scores += (remoteness + extra.amax(1)).tolist()
        places += nats.argmax(1).tolist()
    return Anomalies(scores, [schema.names[place] for place in places])


class Points(NamedTuple):
    """Rows as points [N, D]: with their numbers standardised, and with them mapped through their quantiles."""

    standard: Tensor
    ranked: Tensor


@dataclass
class Neighbourhoods:
    """Distances from the model's `samples`. Numbers, gaps, categories and the rules' differences all count."""

    examples: ScoredData
    book: Rulebook
    samples: np.ndarray

    def __post_init__(self) -> None:
        book = self.book
        dirt = {index for step in book.steps if _holds_only_dirt(step.construction) for index in step.added}
        self.numbers = [index for index, axis in enumerate(book.axes) if axis.ordered and index not in dirt]
        categories = [index for index, axis in enumerate(book.axes) if not axis.ordered and index not in dirt]
        coordinates = self._coordinates(self.samples)
        random = np.random.default_rng(0)
        self.levels = {index: LevelEmbedding(coordinates[:, index].numpy(), random) for index in categories}
        numbers = coordinates[:, self.numbers]
        self.mean = numbers.nanmean(0).nan_to_num()
        self.std = (numbers - self.mean).square().nanmean(0).sqrt().nan_to_num()
        self.std = self.std.where(self.std > 0, 1)

        self.reference = self._points(self.samples[:REFERENCE])
        distances, deviations = self._distances(self._points(self.samples[REFERENCE:]))
        self.usual_mean = distances.mean(0)
        self.usual_std = distances.std(0).clamp(min=1e-3)
        self.usual_deviations = deviations.square().mean(0).sqrt().clamp(min=MIN_DEVIATION)

    def measure(self, values: np.ndarray) -> tuple[Tensor, Tensor]:
        """How many deviations too far out each row is [N], and how odd each cell is for its neighbours [N, C]."""
        distances, deviations = self._distances(self._points(values))
        narrow, *wide = ((distances - self.usual_mean) / self.usual_std).mean(2).unbind(1)
        remoteness = torch.stack(wide).mean(0).maximum(narrow - NARROW_HANDICAP)

        nats = torch.zeros(len(values), len(self.book.owners))
        nats[:, self.numbers] = (deviations / self.usual_deviations).square() / 2
        return remoteness, _by_column(nats, self.book)

    def _coordinates(self, values: np.ndarray) -> Tensor:
        return self.book.encode(torch.tensor(values, dtype=torch.float64).flatten(1).T).T

    def _points(self, values: np.ndarray) -> Points:
        coordinates = self._coordinates(values)
        numbers = coordinates[:, self.numbers]
        is_gap = numbers.isnan()
        standard = ((numbers - self.mean) / self.std).clamp(-MAX_STANDARD_VALUE, MAX_STANDARD_VALUE)
        ranked = 2 * self.examples.model.codec.encode(values)[:, self.numbers]
        # Two random numbers are sqrt(2) apart, and so are two different categories.
        levels = [
            math.sqrt(2) * torch.from_numpy(embed(coordinates[:, index].numpy()))
            for index, embed in self.levels.items()
        ]
        return Points(
            *(torch.cat([part.masked_fill(is_gap, 0), is_gap, *levels], 1).float() for part in (standard, ranked))
        )

    def _distances(self, points: Points) -> tuple[Tensor, Tensor]:
        """The log-distances [N, shares, 2], and each number's difference from its neighbours' mean."""
        counts = torch.tensor([round(share * REFERENCE) for share in (NARROW_SHARE, *WIDE_SHARES)])
        nearest = [
            torch.cdist(own, reference).topk(int(counts.max()), largest=False)
            for own, reference in zip(points, self.reference, strict=True)
        ]
        means = torch.stack([found.values.cumsum(1)[:, counts - 1] / counts for found in nearest], dim=2)
        # By rank, a wild cell does not decide who the neighbours are.
        neighbours = nearest[1].indices[:, :NEIGHBOURS]
        width = len(self.numbers)
        deviations = points.standard[:, :width] - self.reference.standard[:, :width][neighbours].mean(1)
        return (means + SOFTENING).log(), deviations


def _holds_only_dirt(construction: object) -> bool:
    return isinstance(construction, Flag) or (isinstance(construction, Derived) and construction.is_exact)


def _by_column(nats: Tensor, book: Rulebook) -> Tensor:
    """[N, K] -> [N, C]. A coordinate that a rule adds depends on several cells, and so accuses its own only so far."""
    count = len(book.columns)
    owners = torch.tensor(book.owners[count:], dtype=torch.long).expand(len(nats), -1)
    return nats[:, :count].scatter_reduce(1, owners, nats[:, count:].clamp(max=NATS_OF_A_BREACH), "amax")


def _odd_cells(examples: ScoredData, codec: TableCodec, rows: Tensor) -> tuple[Tensor, Tensor]:
    """How odd each cell [N, C] is beside the rest of its row, in nats, and what that adds to the row's score."""
    values = examples.data.examples[rows.numpy()]
    book = codec.book
    columns = columns_of(examples.model.denoiser)
    nats = torch.zeros(values.shape)
    if columns:
        nats = _by_column(_improbabilities(examples, columns, codec, rows), book)
    threshold = math.log(RARE_ROW * len(book.columns))
    extra = (nats - threshold).clamp(min=0)

    is_never_made = ~codec.is_informative(values)
    nats = nats.where(~is_never_made, threshold + NEVER_MADE)
    extra = extra.where(~is_never_made, NEVER_MADE)
    by_column = torch.tensor(values, dtype=torch.float64).T
    for rule in book.rules:
        is_broken = breaches(rule, by_column, book.columns)
        # Of the cells that break it together, the oddest is named.
        places = torch.tensor(rule.places)
        suspicion = nats[:, places] + (places == rule.subject) * threshold / 2
        blamed = torch.nn.functional.one_hot(places[suspicion.argmax(1)], len(book.columns)) * is_broken[:, None]
        nats = nats.maximum(blamed * max(NATS_OF_A_BREACH, threshold + NEVER_MADE))
        extra = extra.maximum(blamed * BREACH)
    return nats, extra


def _improbabilities(examples: ScoredData, columns: ColumnPreconditioning, codec: TableCodec, rows: Tensor) -> Tensor:
    """-ln P(a value at most as likely as its own | the other coordinates), for each that is sampled: [N, K]."""
    model = examples.model
    denoiser = cast(Denoiser, model.denoiser)
    values = examples.data.examples[rows.numpy()]
    y, is_known = codec.encode_known(values, torch.ones(values.shape, dtype=torch.bool))
    is_known[:, list(codec.hidden)] = False  # they would give away what they are computed from

    def tails(x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        return columns.tail_probabilities(denoiser.predict(0 * x, sigma, **condition), condition["cells"], x)

    evaluator = Evaluator.of(model, examples.precision, denoiser=tails)
    sigma_max = torch.tensor(model.sampler.sigma_max)
    nats = torch.zeros_like(y)
    passes = min(y.shape[1], MAX_PASSES)
    for first in range(passes):
        is_asked = torch.arange(y.shape[1]) % passes == first
        is_given = is_known & ~is_asked
        cells = cells_given(y, is_given)
        with inferring(model):
            probabilities = evaluator(y, sigma_max, cells=cells, **examples.condition(rows))
        nats = torch.where(is_asked & is_known, -probabilities.float().clamp(min=1e-12).log(), nats)
    return nats
