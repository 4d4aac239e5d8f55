"""Identifiers that repeat, such as the customers of a table of orders.

The network never sees who a row belongs to, so it cannot learn one person's rows. Each sample is given a member of a
pool afterwards, as often as the real member occurred.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sigmaspace.tables.identifiers.keys import GAP, Codes, Key, count_distinct

#: A column needs no pool if this share of its cells are distinct.
NEARLY_UNIQUE = 0.95
#: A larger pool is saved as a part of its members, each of which stands for several.
MAX_MEMBERS = 20_000
#: Members' counts are scaled down to about this sum.
MAX_TURNS = 2**20


@dataclass(frozen=True)
class Pool:
    """Anonymous members, each with one stand-in in each of some columns, such as a key, a name and a street.

    Attributes:
        counts: how many rows each member had, in falling order.
        stand_ins: for each of those columns, the number of each member's stand-in.
        home: a column of categories that the real members each kept to, such as their city, if there is one.
        homes: each member's level of that column.
        copies: how many real members each of these stands for.
    """

    counts: tuple[int, ...]
    stand_ins: Mapping[str, tuple[int, ...]] = field(hash=False)
    home: str = ""
    homes: tuple[int, ...] = ()
    copies: int = 1

    def size(self, column: str) -> int:
        """How many different stand-ins a column has."""
        distinct = max(self.stand_ins[column]) + 1
        is_personal = distinct > len(self.counts) / 2  # so the members that were not saved had their own
        if is_personal:
            return distinct * self.copies
        return distinct

    def draw(self, serials: np.ndarray, homes: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
        """The number of each sample's stand-in, by column. It depends only on the sample's serial number and home.

        Samples take turns in a shuffled order, so as many as the table had rows meet each member about as often.
        """
        turns = min(sum(self.counts), MAX_TURNS)
        lap, turn = np.divmod(serials, turns)
        quantiles = (random.permutation(turns)[turn] + 0.5) / turns
        members = self._members_at(quantiles, homes)

        copy = lap % self.copies
        drawn = {}
        for column, numbers in self.stand_ins.items():
            distinct = max(numbers) + 1
            drawn[column] = (np.array(numbers)[members] + copy * distinct) % self.size(column)
        return drawn

    def _members_at(self, quantiles: np.ndarray, homes: np.ndarray) -> np.ndarray:
        """The member at each quantile of the rows of a home, or of all rows if no member has that home."""
        own_homes = np.array(self.homes or [GAP] * len(self.counts))
        # With the members in order of their homes, each home is one stretch of the cumulative counts.
        order = own_homes.argsort(kind="stable")
        edges = np.r_[0, np.array(self.counts)[order].cumsum()]
        low = edges[own_homes[order].searchsorted(homes, "left")]
        high = edges[own_homes[order].searchsorted(homes, "right")]
        places = np.where(high > low, low + quantiles * (high - low), quantiles * edges[-1])
        return order[edges.searchsorted(places, "right") - 1]


def find_pools(
    identifiers: Mapping[str, Key], full_name: Key | None, categories: Codes, learnt: Codes
) -> tuple[Pool, ...]:
    """The pools of a table. Each is led by the key with the most members, which may be a `full_name` of two columns.

    `learnt` is the `categories` as the network sees them, with no rare ones.
    """
    waiting = {name: key for name, key in identifiers.items() if _needs_pool(key)}
    leaders = list(waiting.values())
    if full_name and _needs_pool(full_name):
        leaders.append(full_name)

    pools = []
    for leader in sorted(leaders, key=lambda key: -key.members):
        is_in_a_pool = leader is not full_name and leader not in waiting.values()
        if is_in_a_pool:
            continue
        led = {name: key.codes for name, key in waiting.items() if key is leader or leader.determines(key.codes)}
        waiting = {name: key for name, key in waiting.items() if name not in led}
        possible_homes = [name for name, codes in categories.items() if leader.determines(codes)]
        home = max(possible_homes, key=lambda name: count_distinct(categories[name]), default="")
        if led:
            pools.append(_pool(leader.codes, led, home, learnt))
    return tuple(pools)


def _needs_pool(key: Key) -> bool:
    return key.members < NEARLY_UNIQUE * len(key.rows)


def _pool(key: np.ndarray, columns: Codes, home: str, categories: Codes) -> Pool:
    members, first_rows, counts = np.unique(key, return_index=True, return_counts=True)
    # Members that tie are shuffled, since their order of appearance would give away the order of the rows.
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(members != GAP))
    copies = math.ceil(len(shuffled) / MAX_MEMBERS)
    commonest_first = shuffled[np.argsort(-counts[shuffled], kind="stable")]
    kept = commonest_first[copies // 2 :: copies]
    rows = first_rows[kept]
    stand_ins = {name: _renumbered(codes[rows]) for name, codes in columns.items()}
    homes = categories[home][rows].tolist() if home else []
    return Pool(tuple(counts[kept].tolist()), stand_ins, home, tuple(homes), copies)


def _renumbered(codes: np.ndarray) -> tuple[int, ...]:
    """The same codes, numbered from zero in order of appearance."""
    numbers: dict[int, int] = {}
    return tuple(numbers.setdefault(code, len(numbers)) for code in codes.tolist())
