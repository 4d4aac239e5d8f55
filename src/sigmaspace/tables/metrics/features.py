"""What a person would work out from a row to tell whether it is real. Trees cannot subtract or read a calendar."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.rules.expressions import CalendarPart, Cell, Expression, Phase
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.profiles import Profile

#: The pairs of columns that are most closely related get a difference and a ratio.
MAX_PAIRS = 24
#: So many columns get the parts of their dates, or the endings of their amounts.
MAX_PARTED = 16
MAX_RULES = 32
RANKED_ROWS = 2000
DATE_PARTS = ("month", "day of the month", "day of the week")
TIME_PARTS = ("time of day", "minute")
#: An amount's last digit, and its last two, in a column that spans several times as many steps.
ENDINGS = (10, 100)
MIN_PERIODS = 4


def derived_features(columns: Sequence[Column], real: np.ndarray, rules: Sequence[Rule]) -> "Features":
    """Differences, ratios, calendar parts and endings, and how far each row is from each rule. `real` is [N, C]."""
    profiles = [
        Profile(place, column, real[:, place], real[:RANKED_ROWS, place]) for place, column in enumerate(columns)
    ]
    measured = [profile for profile in profiles if profile.is_measured and profile.variety > 2]
    expressions = list(_of_pairs(measured))
    for profile in sorted(measured, key=lambda profile: profile.scale == "number")[:MAX_PARTED]:
        expressions += _parts(profile)
    return Features(expressions, rules[:MAX_RULES])


class Features:
    def __init__(self, expressions: Sequence[Expression], rules: Sequence[Rule]) -> None:
        self.expressions = expressions
        self.rules = rules

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """[N, C] -> [N, F], in which every feature is ordered."""
        values = torch.tensor(rows.T)
        features = [expression(values) for expression in self.expressions]
        for rule in self.rules:
            # An equation's excess is otherwise the rounding error of whichever program made the row.
            features.append(rule.excess(values).where(rule.is_broken(values) | (rule.operator != "=="), 0))
        return torch.stack(features, 1).float().numpy() if features else rows[:, :0]


def _of_pairs(profiles: Sequence[Profile]) -> Iterator[Expression]:
    """Times come first, and then the pairs whose ranks are the most correlated."""
    if len(profiles) < 2:
        return
    ranks = np.array([np.unique(profile.values[:RANKED_ROWS], return_inverse=True)[1] for profile in profiles], float)
    ranks -= ranks.mean(1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12)
    closeness = np.abs(ranks @ ranks.T)
    pairs = [(i, j) for i, j in combinations(range(len(profiles)), 2) if profiles[i].scale == profiles[j].scale]
    pairs.sort(key=lambda pair: (profiles[pair[0]].scale == "number", -closeness[pair]))
    for first, second in ((profiles[i], profiles[j]) for i, j in pairs[:MAX_PAIRS]):
        yield second.exact - first.exact
        if first.scale == "number":
            yield second.exact / first.exact


def _parts(profile: Profile) -> list[Expression]:
    step = profile.column.step
    if profile.scale == "month":
        return [CalendarPart(profile.seconds, "month")]
    if profile.scale == "date":
        parts = DATE_PARTS + (TIME_PARTS if step < profile.per_unit else ())
        return [CalendarPart(profile.seconds, part) for part in parts]
    steps = np.ptp(profile.screened) / step if step else 0
    return [Phase(Cell(profile.place), step, count) for count in ENDINGS if MIN_PERIODS * count <= steps < 2**40]
