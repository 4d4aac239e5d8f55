"""Tables that keep known rules."""

import numpy as np
import pandas as pd

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.privacy.protection import protected, training_rows
from sigmaspace.tables.rules.search.finding import find_rules

COUNTRIES = {
    "Paris": "France",
    "Lyon": "France",
    "Lille": "France",
    "Bonn": "Germany",
    "Mainz": "Germany",
    "Turin": "Italy",
    "Bari": "Italy",
    "Porto": "Portugal",
}


def days(random, count, span=700):
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, span, count), "D")


def trips(count, seed=0):
    """They take 5 to 90 minutes, and most are short."""
    random = np.random.default_rng(seed)
    start = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 365 * 1440, count), "min")
    minutes = (5 + 85 * random.random(count) ** 2).round()
    return pd.DataFrame({"start": start, "end": start + pd.to_timedelta(minutes, "min")})


def invoices(count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "price": random.integers(1, 400, count) + 0.99,
            "count": random.integers(1, 9, count),
            "rate": random.choice([0.9, 1.0, 1.25], count),
            "postage": random.uniform(2, 30, count).round(2),
            "packing": random.uniform(1, 9, count).round(2),
        }
    )
    table["goods"] = (table["price"] * table["count"] * table["rate"]).round(2)
    table["total"] = (table["goods"] + table["postage"] + table["packing"]).round(2)
    return table


def visits(count, seed=0):
    """On weekdays from 9 to 17, with a reason only for those that were cancelled."""
    random = np.random.default_rng(seed)
    day = pd.bdate_range("2021-01-04", periods=500)[random.integers(0, 500, count)]
    when = day + pd.to_timedelta(9 * 60 + random.integers(0, 8 * 60, count), "min")
    city = random.choice(list(COUNTRIES), count)
    status = random.choice(["kept", "cancelled"], count, p=[0.7, 0.3])
    room = random.integers(0, 3, count)
    return pd.DataFrame(
        {
            "when": when,
            "month": when.month,
            "city": city,
            "country": [COUNTRIES[one] for one in city],
            "status": status,
            "reason": np.where(status == "cancelled", random.choice(["ill", "away", "late"], count), None),
            **{f"room_{index}": (room == index).astype(int) for index in range(3)},
        }
    )


def independent(count, width, seed):
    """Columns of many kinds, which have nothing to do with each other."""
    random = np.random.default_rng(seed)
    kinds = [
        lambda: random.normal(random.normal(0, 3), 1, count),
        lambda: random.lognormal(3, 1, count).round(2),
        lambda: random.integers(18, 90, count),
        lambda: random.poisson(random.uniform(0.2, 9), count),
        lambda: (random.random(count) < random.uniform(0.02, 0.5)).astype(int),
        lambda: random.choice(list("abcdefgh"), count, p=random.dirichlet(np.ones(8))),
        lambda: days(random, count, random.integers(20, 3000)),
        lambda: days(random, count) + pd.to_timedelta(random.integers(0, 86400, count), "s"),
        lambda: np.where(random.random(count) < 0.2, np.nan, random.random(count).round(3)),
        lambda: random.random(count) < 0.5,
    ]
    return pd.DataFrame({f"c{index}": kinds[random.integers(len(kinds))]() for index in range(width)})


def rules_of(table, min_count=5, **options):
    sheet = read_sheet(table)
    schema = protected(Schema.infer(sheet), sheet, min_count)
    rows = training_rows(schema, sheet, min_count)
    return find_rules(schema, rows.values, rows.holders, rows.is_borrowed, **options)


def bookings(count, seed=0):
    """All of those rules in one table."""
    table = pd.concat([visits(count, seed), invoices(count, seed + 100)], axis=1)
    lengths = trips(count, seed + 200)
    return table.assign(until=table["when"] + (lengths["end"] - lengths["start"]))


def breaches(table):
    """The share of some `bookings` that break each rule that any do, by a check that knows nothing of ours."""
    when = table["when"]
    kept = {
        "order": table["until"] > when,
        "weekdays": when.dt.day_of_week < 5,
        "hours": when.dt.hour.between(9, 16),
        "month": when.dt.month == table["month"],
        "country": table["city"].map(COUNTRIES) == table["country"],
        "gap": table["reason"].isna() == (table["status"] == "kept"),
        "one-hot": table.filter(like="room").sum(axis=1, skipna=False) == 1,
        "ending": (table["price"] % 1 - 0.99).abs() < 1e-6,
        "product": (table["goods"] - table["price"] * table["count"] * table["rate"]).abs() < 0.00501,
        "sum": (table["total"] - table["goods"] - table["postage"] - table["packing"]).abs() < 1e-6,
    }
    return {name: 1 - rows.mean() for name, rows in kept.items() if not rows.all()}


def minutes(table):
    return (table["until"] - table["when"]).dt.total_seconds() / 60


def orders(count, seed=0):
    """They are placed and shipped on weekdays, and are due in two, four or six weeks."""
    random = np.random.default_rng(seed)
    weekdays = pd.bdate_range("1996-07-04", periods=520)
    day = random.integers(0, 480, count)
    shipped = weekdays[day + random.geometric(0.2, count).clip(max=30)]
    return pd.DataFrame(
        {
            "ordered": weekdays[day],
            "required": weekdays[day] + pd.to_timedelta(random.choice([14, 28, 42], count, p=[0.1, 0.8, 0.1]), "D"),
            "shipped": shipped.where(random.random(count) > 0.03),
        }
    )
