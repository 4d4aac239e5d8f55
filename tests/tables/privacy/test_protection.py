"""Values that few rows hold are not kept, and one person's rows stay together."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from sigmaspace.data.source import ArraySource
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.modality import Tables
from sigmaspace.tables.model.codec import TableCodec


def staff(count=200, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "team": random.choice(["north", "south", "west"], count),
            "salary": random.permutation(count) * 137 + 30011,
            "height": random.normal(170, 9, count).round(1),
        }
    )


def fitted(frame, **options):
    data = read_dataset(frame, typed=True, splits="fit", **options)
    return data, TableCodec.of(data.examples, data.schema, holders=data.holders)


def all_that_it_makes(codec, name):
    """Every cell that a column can get, as a Series."""
    y = torch.linspace(-4, 4, 40001)[:, None].expand(-1, codec.shape[0])
    place = codec.format.schema.find(name)
    values = np.unique(codec.decode(codec.clamp(y))[:, place].numpy())
    return Schema((codec.format.schema.columns[place],)).sheet(values[:, None]).frame("pandas")[name]


def saved(codec):
    return json.dumps([codec.format.table, codec.marginals])


def held_out(data):
    return ArraySource(data, np.arange(len(data))).split(0.1, 1000)[1].rows


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(("min_count", "kept"), [(None, {"five"}), (6, set()), (1, {"one", "four", "five"})])
def test_a_category_needs_enough_rows(min_count, kept, dtype):
    frame = staff()
    frame.loc[:9, "team"] = ["one", *["four"] * 4, *["five"] * 5]
    data, codec = fitted(frame.astype({"team": dtype}), min_count=min_count)
    assert set(all_that_it_makes(codec, "team")) == {"north", "south", "west"} | kept
    assert {name for name in ("one", "four", "five") if f'"{name}"' in saved(codec)} == kept
    assert (data.examples[:, 0] >= 0).all()


def test_a_categoricals_unused_levels_are_not_saved():
    frame = staff()
    frame["team"] = pd.Categorical(frame.team, ["west", "secret", "south", "north"], ordered=True)
    codec = fitted(frame)[1]
    assert "secret" not in saved(codec)
    assert list(all_that_it_makes(codec, "team").cat.categories) == ["west", "south", "north"]


def test_one_row_repeated_counts_once():
    frame = pd.concat([staff(), pd.DataFrame([["mine", 987654, 170.5]] * 30, columns=staff().columns)])
    codec = fitted(frame)[1]
    assert "mine" not in saved(codec) and "98765" not in saved(codec)
    assert all_that_it_makes(codec, "salary").max() == staff().salary.nlargest(4).iloc[-1]


def test_equal_rows_of_a_few_categories_are_different_people():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": random.choice(["f", "m"], 100), "plan": random.choice(["a", "b", "c"], 100)})
    data, _ = fitted(frame)
    assert [len(column.levels) for column in data.schema.columns] == [2, 3]
    assert len(held_out(data)) == 10


@pytest.mark.parametrize("min_count", [1, 5, 20])
def test_a_range_ends_at_the_kth_most_extreme_value(min_count):
    frame = staff()
    frame.loc[0, "salary"] = 9_876_543
    codec = fitted(frame, min_count=min_count)[1]
    made = all_that_it_makes(codec, "salary")
    ordered = np.sort(frame.salary)
    assert (made.min(), made.max()) == (ordered[min_count - 1], ordered[-min_count])
    assert codec.format.mean[1] == pytest.approx(ordered.clip(ordered[min_count - 1], ordered[-min_count]).mean())
    assert not any(piece.is_point for piece in codec.pieces[1])


def test_a_rare_number_in_a_list_of_common_ones_is_not_saved():
    frame = staff().assign(grade=np.r_[4321, np.resize([1000, 4000, 9000], 199)])
    assert set(all_that_it_makes(fitted(frame)[1], "grade")) == {1000, 4000, 9000}


def test_a_number_that_one_key_repeats_is_held_once():
    people = staff(100).assign(patient_id=np.arange(100) + 500)
    visits = people.loc[people.index.repeat(6)].assign(bill=np.arange(600) / 4)
    codec = fitted(visits)[1]
    assert all_that_it_makes(codec, "salary").max() == people.salary.nlargest(5).iloc[-1]
    assert not any(piece.is_point for piece in codec.pieces[1])
    assert len(codec.pieces[1]) <= 100 / 5


def test_a_keys_own_number_is_protected_and_its_grade_is_kept():
    employee = np.arange(600) % 12
    frame = staff(600).assign(customer_id=np.arange(600) // 5, EmployeeID=employee, night=(employee < 4) * 1)
    frame = frame.assign(salary=np.where(employee == 0, 987654, employee * 1111 + 30000), grade=employee % 4)
    data, codec = fitted(frame)
    assert all_that_it_makes(codec, "salary").max() == 38888
    assert set(all_that_it_makes(codec, "night")) == {0, 1}
    assert set(all_that_it_makes(codec, "grade")) == {0, 1, 2, 3}
    assert Tables().finetuned_codec(codec, data, {}) is codec
    assert fitted(frame[employee < 9])[0].schema.left_out == {"salary": "too rare to keep"}


def test_equal_rows_of_different_customers_do_not_join_them():
    x = np.random.default_rng(0).normal(size=3000).round(2)
    data, _ = fitted(
        pd.DataFrame({"customer_id": np.arange(3000) % 300, "g": np.resize(list("abcdefg"), 3000), "x": x})
    )
    assert len(np.unique(data.groups)) == 300


def test_a_rare_category_borrows_from_a_row_like_its_own():
    cities = [*["Lyon", "Bonn", "Graz"] * 65, "Metz", "Caen", "Kiel", "Linz", "Wels"]
    countries = [*["FR", "DE", "AT"] * 65, "FR", "FR", "DE", "AT", "AT"]
    data, _ = fitted(staff().assign(city=cities, country=countries))
    assert data.schema.columns[3].spell(data.examples[-5:, 3]) == ["Lyon", "Lyon", "Bonn", "Graz", "Graz"]


def test_many_rare_categories_become_one_and_the_common_keep_their_shares():
    jobs = [*["cook"] * 100, *["nurse"] * 40, *(f"job{index // 2}" for index in range(60))]
    data, _ = fitted(staff().assign(job=jobs))
    column = data.schema.columns[3]
    assert pd.Series(column.spell(data.examples[:, 3])).value_counts().to_dict() == {
        "cook": 100,
        "(other)": 60,
        "nurse": 40,
    }
    with pytest.raises(InputError, match="too few rows held it"):
        column.parse("job3")


def test_a_column_that_too_few_rows_fill_is_left_out():
    data, _ = fitted(staff().assign(bonus=[71.5, 12.25, 99.75, *[None] * 197]))
    assert data.schema.left_out == {"bonus": "too rare to keep"}


@pytest.mark.parametrize("frame", [staff(9), pd.concat([staff(9)] * 10)], ids=["nine", "nine repeated"])
def test_a_table_too_small_to_protect_is_refused(frame):
    with pytest.raises(InputError, match=r"9 different rows.*at least 20.*--min-count 1"):
        fitted(frame)
    assert len(fitted(frame, min_count=1)[0]) == len(frame)


@pytest.mark.parametrize("differ", [False, True], ids=["equal rows", "one key"])
def test_a_persons_rows_are_held_out_together(differ):
    people = staff(100)
    frame = people.loc[people.index.repeat(5)].sample(frac=1, random_state=0)
    if differ:
        frame = frame.assign(member_no=frame.index + 100, bill=np.arange(500) / 4, EmployeeID=np.arange(500) % 7)
    assert frame.index[held_out(fitted(frame)[0])].value_counts().tolist() == [5] * 10


def test_a_country_with_one_customer_is_not_held_out():
    countries = [*(f"Land {number}" for number in range(30)), *["Large"] * 30]
    frame = staff(300).assign(customer_id=np.arange(60).repeat(5), country=np.repeat(countries, 5))
    assert frame.country[held_out(fitted(frame)[0])].tolist() == ["Large"] * 30
