"""The search for a table's rules: how often it finds one among independent columns, and how long it takes."""

import time

import numpy as np
import pandas as pd

from bench.page import Row
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.privacy.protection import MIN_COUNT, protected, training_rows
from sigmaspace.tables.rules.search.finding import find_rules

#: Rows, columns and tables.
SIZES = ((50, 10, 200), (1000, 10, 100), (100_000, 50, 3), (5000, 1000, 1))
START = pd.Timestamp("2021-01-01")


def independent_columns(rows: int, columns: int, random: np.random.Generator) -> pd.DataFrame:
    kinds = (
        lambda: random.normal(random.normal(0, 3), 1, rows),
        lambda: random.lognormal(3, 1, rows).round(2),
        lambda: random.poisson(random.uniform(0.2, 40), rows),
        lambda: (random.random(rows) < random.uniform(0.02, 0.5)).astype(int),
        lambda: random.choice(list("abcdefgh"), rows, p=random.dirichlet(np.ones(8))),
        lambda: START + pd.to_timedelta(random.integers(random.integers(20, 3000), size=rows), "D"),
        lambda: START + pd.to_timedelta(random.integers(10**8, size=rows), "s"),
        lambda: np.where(random.random(rows) < 0.2, np.nan, random.random(rows).round(3)),
    )
    return pd.DataFrame({f"c{index}": kinds[random.integers(len(kinds))]() for index in range(columns)})


def searched(table: pd.DataFrame) -> tuple[bool, float]:
    """Whether any rule is found, and the seconds that the search takes."""
    sheet = read_sheet(table)
    schema = protected(Schema.infer(sheet), sheet, MIN_COUNT)
    rows = training_rows(schema, sheet, MIN_COUNT)
    began = time.perf_counter()
    rules = find_rules(schema, rows.values, rows.holders, rows.is_borrowed)
    return bool(rules), time.perf_counter() - began


def measure() -> list[Row]:
    random = np.random.default_rng(0)
    results = []
    for rows, columns, tables in SIZES:
        found, seconds = zip(
            *(searched(independent_columns(rows, columns, random)) for _ in range(tables)), strict=True
        )
        sizes = {"Rows": f"{rows:,}", "Columns": f"{columns:,}", "Tables": str(tables)}
        results.append(sizes | {"With a rule": str(sum(found)), "Longest search, s": f"{max(seconds):.1f}"})
    return results
