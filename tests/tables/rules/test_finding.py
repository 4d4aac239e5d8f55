"""Which rules are found in which tables."""

import numpy as np
import pandas as pd
import pytest
from tables.ruled import bookings, days, independent, invoices, orders, rules_of, trips, visits

from sigmaspace.tables.rules.description import describe_rules, rules_from

ROWS = 600


def texts(table, **options):
    return [str(rule) for rule in rules_of(table, **options)]


def numbers(seed=0, **ranges):
    """A column for each range, with two decimals unless both of its ends are integers."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            name: random.integers(low, high, ROWS)
            if isinstance(high, int)
            else random.uniform(low, high, ROWS).round(2)
            for name, (low, high) in ranges.items()
        }
    )


@pytest.mark.parametrize("count", [60, 3000])
def test_every_kind_is_found_in_few_rows_and_in_many(count):
    assert texts(bookings(count)) == [
        "exactly one of room_0, room_1, room_2 is on",
        "month is the month of when",
        "total == postage + packing + goods",
        "goods == price * count * rate",
        "city determines country",
        "until >= when",
        "when is on Monday to Friday from 9:00 to 16:59",
        "price is a multiple of 1 plus 0.99",
        "status determines where reason is empty",
    ]


@pytest.mark.parametrize(
    ("formula", "places", "found"),
    [
        ("a * n + b", 2, "z == b + a * n"),
        ("a * n * (1 - d)", 2, "z == a * n * (1 - d)"),
        ("100 * a / b", 1, "z == a / b * 100"),
        ("1.8 * a + 32", 2, "z == 1.8 * a + 32"),
        ("2024 - n", 0, "z == 2024 - n"),
    ],
)
def test_a_formula_is_found_to_its_rounding(formula, places, found):
    table = numbers(a=(1, 99.0), b=(2, 9.0), n=(1, 40), d=(0, 0.3))
    table["z"] = table.eval(formula).round(places)
    assert texts(table)[:1] == [found]


def test_a_sum_of_twelve_is_found_in_sixty_rows_and_among_gaps():
    table = numbers(**{f"m{month}": (0, 500) for month in range(12)})
    table["year"] = table.sum(axis=1)
    expected = ["year == " + " + ".join(table.columns[:12])]
    assert texts(table[:60]) == expected
    assert texts(table.mask(np.random.default_rng(1).random(table.shape) < 0.04)) == expected


def test_parts_of_a_date_and_spans_between_dates_are_found():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"arrives": days(random, ROWS), "born": days(random, ROWS, 20_000) - pd.Timedelta(days=25_000)}
    )
    table["nights"] = random.integers(1, 15, ROWS)
    table["leaves"] = table["arrives"] + pd.to_timedelta(table["nights"], "D")
    table["year"] = table["arrives"].dt.year
    table["weekday"] = table["arrives"].dt.day_name()
    table["age"] = ((table["arrives"] - table["born"]).dt.days // 365.25).astype(int)
    assert set(texts(table)) == {
        "year is the year of arrives",
        "leaves == arrives + nights",
        "age == arrives / 365.25 - born / 365.25 - 0.5",
        "the day of the week of arrives determines weekday",
    }


def test_bands_chains_and_dummies_are_found():
    random = np.random.default_rng(0)
    town = random.integers(0, 24, ROWS)
    table = numbers(1, income=(1000, 90_000.0)).assign(town=[f"t{one}" for one in town])
    table["county"] = [f"c{one // 3}" for one in town]
    table["land"] = [f"l{one // 12}" for one in town]
    table["is_rich"] = table["income"] > 50_000
    table = table.join(pd.get_dummies(random.choice(list("wxyz"), ROWS), prefix="kind", drop_first=True))
    assert set(texts(table)) == {
        "county determines land",
        "town determines county",
        "income determines is_rich",
        "at most one of kind_x, kind_y, kind_z is on",
    }


def test_the_extremes_of_a_day_are_beyond_both_of_its_ends():
    random = np.random.default_rng(0)
    first = 100 + np.cumsum(random.normal(size=ROWS)) * 3
    last = first + random.normal(size=ROWS)
    high = np.maximum(first, last) + random.exponential(0.5, ROWS)
    low = np.minimum(first, last) - random.exponential(0.5, ROWS)
    found = texts(pd.DataFrame({"open": first, "high": high, "low": low, "close": last}).round(2))
    assert {text.replace("close, open", "open, close") for text in found} == {
        "high >= max(open, close)",
        "low <= min(open, close)",
        "close stays near open",
    }


def test_steps_and_a_short_saturday_are_found():
    random = np.random.default_rng(0)
    day = pd.date_range("2021-01-01", periods=900)
    day = random.choice(day[day.day_of_week < 6], 3000)
    closing = np.where(pd.DatetimeIndex(day).day_of_week == 5, 12, 18)
    table = pd.DataFrame({"at": day + pd.to_timedelta(random.integers(9 * 60, closing * 60), "min")})
    table["hours"] = random.integers(1, 4000, 3000) / 4
    assert texts(table) == [
        "at is on Monday to Friday from 9:00 to 17:59, or on Saturday from 9:00 to 11:59",
        "hours is a multiple of 0.25",
    ]


def test_a_rule_that_the_others_imply_is_not_listed():
    assert texts(orders(800)) == [
        "required > ordered",
        "shipped > ordered",
        "ordered is on Monday to Friday",
        "shipped is on Monday to Friday",
    ]


def test_dirt_is_counted_only_if_enough_rows_have_it():
    table = invoices(1000)
    table.loc[:3, "total"] += 7
    assert "total == postage + packing + goods" in texts(table)
    assert "total == postage + packing + goods, but in 0.4% of rows" in texts(table, min_count=1)
    table.loc[:19, "total"] += 7
    assert "total == postage + packing + goods, but in 2% of rows" in texts(table)
    table.loc[:199, "total"] += np.arange(200)
    assert not any(text.startswith("total ==") for text in texts(table))


def test_what_only_one_person_holds_is_in_no_rule():
    """Each birthday determines a town, and a table of those would be a table of the people."""
    random = np.random.default_rng(0)
    person = random.integers(0, 30, ROWS)
    table = pd.DataFrame({"customer_id": person + 1000, "born": days(random, 30, 9000)[person]})
    table["town"] = random.choice(["Bari", "Bonn", "Lyon"], 30)[person]
    assert texts(table) == []


@pytest.mark.parametrize(("count", "width", "tries"), [(50, 8, 25), (400, 8, 6), (20_000, 6, 1)])
def test_independent_columns_have_no_rules(count, width, tries):
    assert [texts(independent(count, width, seed)) for seed in range(tries)] == [[]] * tries


def test_a_wide_table_is_searched_in_its_first_columns(monkeypatch):
    monkeypatch.setattr("sigmaspace.tables.rules.search.evidence.MAX_SEARCHED_COLUMNS", 2)
    first, second = trips(200), trips(200, 1).add_prefix("next_")
    assert texts(pd.concat([first, second], axis=1)) == ["end >= start"]


def test_rules_are_saved_whole():
    table = pd.concat([bookings(300), orders(300, 1)], axis=1)
    table.loc[:5, "room_0"] = 1
    rules = rules_of(table)
    assert rules_from(describe_rules(rules)) == list(rules)


def test_a_country_of_rare_towns_is_kept():
    table = visits(400)[["city", "country"]]
    table.loc[:7, "city"] = ["Brno", "Brno", "Brno", "Cheb", "Cheb", "Cheb", "Zlin", "Zlin"]
    table.loc[:7, "country"] = "Czechia"
    (rule,) = rules_of(table)
    assert (rule.text, len(set(rule.right.entries))) == ("city determines country", 5)


def test_a_gap_rule_says_which_way_it_goes():
    table = numbers(a=(0, 9.0), b=(0, 9.0))
    is_gap = np.random.default_rng(1).random(ROWS) < 0.3
    together = table.assign(a=table["a"].mask(is_gap), b=table["b"].mask(is_gap))
    in_turn = table.assign(a=table["a"].mask(is_gap), b=table["b"].where(is_gap))
    assert texts(together) == ["b is empty where a is"]
    assert texts(in_turn) == ["b is empty where a is not"]


def test_an_order_is_listed_once_though_its_common_values_are_checked():
    table = numbers(low=(0, 100.0), more=(0, 3.0))
    table["high"] = (table["low"] + table.pop("more")).round(2)
    table.loc[table["low"].between(30, 40), "high"] = 41.0
    (text,) = texts(table)
    assert text in ("high >= low", "low <= high")
