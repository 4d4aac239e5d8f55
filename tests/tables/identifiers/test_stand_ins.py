"""Finding the columns that identify people, and what stands in for them."""

import functools
import json
import re

import numpy as np
import pandas as pd
import pytest
from faker import Faker

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.identifiers import pools
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.privacy.protection import protected

LOCALES = ["en_US", "de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "sv_SE", "pl_PL", "ru_RU", "zh_CN", "ko_KR"]
faker_for = functools.cache(Faker)


def drawn(what, count, locale="en_US"):
    faker = faker_for(locale)
    faker.seed_instance(7)
    faker.unique.clear()
    return [getattr(faker.unique, what)() for _ in range(count)]


def schema_of(columns, **types):
    """As a model's file gives it back."""
    frame = pd.DataFrame(columns)
    sheet = read_sheet(frame.assign(amount=np.random.default_rng(0).normal(size=len(frame))))
    schema = protected(Schema.infer(sheet, types=types), sheet, 5, list(types))
    saved = Schema.from_description(schema.describe())
    assert saved == schema
    return saved, saved.values(sheet)


def spelt(schema, values, seed=0, first=0):
    return schema.sheet(schema.with_stand_ins(values, seed, first), first).frame("pandas")


def assert_replaced(heading, texts):
    schema, values = schema_of({heading: texts * 5})
    made, saved = spelt(schema, values)[heading], json.dumps(schema.describe(), ensure_ascii=False)
    assert not set(made) & set(texts)
    assert not any(json.dumps(text, ensure_ascii=False)[1:-1] in saved for text in texts)
    assert made.value_counts().tolist() == [5] * len(texts)
    return made


@pytest.mark.parametrize("heading", ["Guest", "Cardholder", "Kunde", "CUSTOMERNAME", "x7"])
def test_names_that_repeat_get_names_that_repeat_as_often(heading):
    made = assert_replaced(heading, drawn("name", 300))
    assert made.str.fullmatch(r"[A-Z][a-z]+ [A-Z]\w+").all()


@pytest.mark.parametrize("locale", LOCALES)
@pytest.mark.parametrize("what", ["name", "street_address"])
def test_names_and_streets_are_known_by_their_values_in_many_languages(what, locale):
    assert_replaced("x7", drawn(what, 60, locale))


@pytest.mark.parametrize(
    ("heading", "texts", "shape"),
    [
        ("Gast", [f"Zorv{letter}th Qu{letter}llen" for letter in "aeiouybc"], r"[A-Z]\w+ [A-Z]\w+"),
        ("x", drawn("first_name", 40), r"[A-Z]\w+"),
        ("CONTACTLASTNAME", ["Zorvath", "Quillen", "Axtrop", "Vuelm"], r"[A-Z]\w+"),
        ("x", [", ".join(name.upper().split()[1::-1]) for name in drawn("name", 30)], "[A-Z]+, [A-Z]+"),
        ("x", drawn("email", 30), r"[a-z]+\.[a-z]+@example\.invalid"),
        ("x", drawn("ipv4", 30), r"198\.1[89]\.\d+\.\d+"),
        ("x", [f"(555) 010-{row:04}" for row in range(30)], r"\(\d{3}\) \d{3}-\d{4}"),
        ("Kundennummer", [f"KD-{row:03}" for row in range(300)], r"KD-\d{3}"),
        ("customer", drawn("company", 40), r"\w+ (Ltd|& Co\.|Group|and Sons|Trading|Partners|Inc\.|Brothers)"),
        ("Dirección", ["Molino Viejo", "Las Eras", "Cuatro Vientos", "El Pozo"], r"\d+ \w+ \w+"),
    ],
)
def test_a_stand_in_looks_like_what_it_replaces(heading, texts, shape):
    assert assert_replaced(heading, texts).str.fullmatch(shape).all()


@pytest.mark.parametrize(
    ("heading", "texts"),
    [
        ("x", drawn("country", 100)),
        ("x", drawn("state", 40)),
        ("x", drawn("job", 25, "de_DE")),
        ("x", ["Sierra Leone", "Costa Rica", "Sri Lanka", "El Salvador"]),
        ("x", ["Green Tea", "Black Tea", "Earl Grey", "White Tea"]),
        ("x", ["1 Day Pass", "7 Day Pass", "2 Year Plan", "3 Star Lodge"]),
        ("x", [f"Store {number}" for number in range(50)]),
        ("x", list(pd.date_range("2020", periods=12, freq="MS").month_name())),
        ("city", drawn("city", 100)),
        ("ProductName", ["Alice Mutton", "Ruby Red", "Alfa Romeo", "Aston Martin"]),
        ("product_id", [f"P{number:04}" for number in range(300)]),
        ("Type of Customer", [f"Kind {letter}{letter}x" for letter in "abcdefghijkl"]),
        (
            "I am satisfied with my manager",
            [f"{a} {b}" for a in ("Strongly", "Slightly", "Mostly") for b in ("Agree", "Disagree")],
        ),
        ("Years at current address", ["under one", "one to five", "over five"]),
        ("x", [f"{name} High School" for name in drawn("last_name", 20)]),
        ("shift", ["0800-1600", "0600-1400", "0000-0800"]),
        ("Customer", ["New", "Returning", "Small Business", "Home Office"]),
    ],
)
def test_ordinary_categories_survive(heading, texts):
    assert set(schema_of({heading: texts * 8})[0].columns[0].levels) == set(texts)


@pytest.mark.parametrize("heading", ["Revenue per customer", "Number of staff", "Days since last login", "has_user_id"])
def test_numbers_about_people_are_not_their_keys(heading):
    numbers = [0, 1] * 20 if heading.startswith("has") else list(range(1000, 1040))
    assert schema_of({heading: numbers * 5})[0].columns[0].type == "integer"


@pytest.mark.parametrize(
    ("heading", "texts"),
    [
        ("x", [f"Dr. {name}" for name in drawn("last_name", 5)]),
        ("x", [f"{name}, A." for name in drawn("last_name", 30)]),
        ("x", [f"{name} ({4600 + index})" for index, name in enumerate(drawn("name", 30))]),
        ("Cashier", drawn("first_name", 8)),
        ("Team", drawn("name", 30)),
        ("updated_by", drawn("user_name", 12)),
        ("Email", [f"{name}@corp" for name in drawn("user_name", 8)]),
        ("x", [f"0773378{index:04}" for index in range(30)]),
        ("tax_id", [f"T{index * 7919:07}" for index in range(30)]),
    ],
)
def test_people_in_less_usual_forms(heading, texts):
    assert_replaced(heading, texts)


def test_a_given_and_a_family_name_stay_together():
    people = [(given, family) for given in drawn("first_name", 20) for family in drawn("last_name", 20)][::7]
    made = spelt(*schema_of(pd.DataFrame(people * 5, columns=["first_name", "last_name"])))
    assert made.value_counts(["first_name", "last_name"]).tolist() == [5] * len(people)


def test_a_narrow_key_is_widened_and_a_postcode_keeps_its_length():
    members = np.arange(1, 121).repeat(5)
    made = spelt(*schema_of({"customer_id": members.astype("int8"), "zip": members * 811 % 80000 + 10000}))
    assert made.customer_id.nunique() == made.zip.nunique() == 120 and made.customer_id.min() > 120
    assert made.zip.between(10000, 99999).all()


def test_a_type_that_is_chosen_keeps_the_real_names():
    names = drawn("name", 10)
    assert set(schema_of({"Guest": names * 5}, Guest="category")[0].columns[0].levels) == set(names)


@pytest.fixture(scope="module")
def orders():
    random = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "CustomerID": [f"C{number:03}" for number in range(60)],
            "trades as": [f"Zorv{a}{b} wholesale" for a in "abcdef" for b in "klmnopqrst"],
            "street": drawn("street_address", 60),
            "postcode": [f"0{number * 37 + 1000}" for number in range(60)],
            "city": np.resize([f"Town {number}" for number in range(6)], 60),
        }
    )
    rows = customers.iloc[np.repeat(np.arange(60), np.arange(60) // 4 + 5)]
    return rows.assign(EmployeeID=random.choice(9, len(rows), p=np.arange(1, 10) / 45) + 1)


def test_a_customer_keeps_one_name_street_postcode_and_city(orders):
    schema, values = schema_of(orders)
    made = spelt(schema, values)
    assert (made.groupby("CustomerID")[["trades as", "street", "postcode", "city"]].nunique() == 1).all(axis=None)
    assert made.CustomerID.nunique() == pytest.approx(60, abs=2)
    assert made.city.tolist() == orders.city.tolist()
    for name in ("CustomerID", "trades as", "street", "postcode", "EmployeeID"):
        assert not set(made[name]) & set(orders[name])
    assert made.EmployeeID.value_counts().tolist() == orders.EmployeeID.value_counts().tolist()


def test_a_stand_in_depends_only_on_the_seed_and_the_samples_number(orders):
    schema, values = schema_of(orders)
    whole = spelt(schema, values, seed=3)
    pd.testing.assert_frame_equal(spelt(schema, values[100:], 3, 100), whole[100:].reset_index(drop=True))
    assert (spelt(schema, values, seed=4).CustomerID == whole.CustomerID).mean() < 0.3


def test_a_pool_past_the_limit_still_has_as_many_members(monkeypatch):
    monkeypatch.setattr(pools, "MAX_MEMBERS", 50)
    schema, values = schema_of({"user_id": np.arange(200).repeat(3)})
    assert len(schema.pools[0].counts) == 50
    assert spelt(schema, values).user_id.value_counts().tolist() == [3] * 200


def test_two_seeds_have_other_addresses():
    schema, values = schema_of({"email": drawn("email", 50)})
    assert not set(spelt(schema, values, seed=1).email) & set(spelt(schema, values, seed=2).email)


def test_keys_that_never_repeat_get_ones_that_never_do():
    real = [f"A-{number:02}" for number in range(40)]
    schema, _ = schema_of({"ticket": real})
    made = spelt(schema, np.zeros((5000, 2))).ticket
    assert made.is_unique and not set(made) & set(real)
    assert all(re.fullmatch(r"A-\d\d+", text) for text in made)
