"""Each job that a trained model of a table does."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from tables.customers import PLANS, cells, customers

import sigmaspace as ss
from sigmaspace.tables.training.frequencies import fit_frequencies


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    customers(3000).to_parquet(folder / "customers.parquet")
    ss.train(
        folder / "customers.parquet", folder / "run", steps=400, lr=0.012, net="table:width=64,blocks=1", quiet=True
    )
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ss.load(folder / "run")


def test_samples_have_the_types_the_gaps_and_the_dependence_of_the_data(model):
    made, real = model.sample(2000), customers(3000)
    assert made.dtypes.to_dict() == real.dtypes.to_dict()
    assert made.fee.isna().mean() == pytest.approx(0.2, abs=0.03)
    assert (made.fee == made.plan.map(PLANS)).mean() > 0.97
    assert (made.usage - made.plan.map(PLANS)).abs().sub(50).abs().median() == pytest.approx(5 * 0.6745, rel=0.15)
    assert made.email.is_unique
    assert not set(made.email) & set(real.email)


def test_the_model_file_holds_no_identifier(folder):
    assert b"person0" not in (folder / "run" / "model.safetensors").read_bytes()


def test_a_row_depends_only_on_its_seed(model):
    for options in ({}, {"gaps": False}, {"where": {"plan": "plus"}}):
        whole, part = model.sample(12, evals=8, **options), model.sample(5, first=7, batch=2, evals=8, **options)
        pd.testing.assert_frame_equal(whole[7:].reset_index(drop=True), part)


def test_without_gaps_the_other_cells_stay_and_the_gaps_follow_from_them(model):
    plain, whole = model.sample(1000, evals=20), model.sample(1000, evals=40, gaps=False)
    can_be_filled = plain.usage >= plain.plan.map(PLANS).astype(float)
    assert can_be_filled.mean() > 0.99
    pd.testing.assert_frame_equal(whole[can_be_filled].drop(columns="fee"), plain[can_be_filled].drop(columns="fee"))
    assert (whole.fee == whole.plan.map(PLANS)).all()


@pytest.mark.parametrize("where", [None, "usage=47", "usage>55"])
def test_a_row_whose_gap_hid_a_broken_rule_gives_way_when_that_is_filled(folder, where):
    """With no network, the columns are independent. So usage is often below the plan's fee where that is a gap."""
    untrained = ss.Model.for_data(folder / "customers.parquet", steps=1, net="table:width=8,blocks=1")
    plain = untrained.sample(1000, where=where, seed=0)
    whole = untrained.sample(1000, where=where, seed=0, gaps=False)
    assert (plain.usage < plain.plan.map(PLANS).astype(float)).sum() > 5
    assert (whole.fee == whole.plan.map(PLANS)).all()
    assert (whole.usage >= whole.fee).all()
    pd.testing.assert_frame_equal(whole[["email", "joined", "active"]], plain[["email", "joined", "active"]])
    if where:
        assert whole.usage.equals(plain.usage)


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".txt", ".parquet", ".xlsx"])
def test_where_fixes_columns_in_any_kind_of_file(folder, tmp_path, run, ending):
    out = tmp_path / f"made{ending}"
    run(
        "sample",
        folder / "run",
        "--out",
        out,
        "-n",
        200,
        "--evals",
        20,
        "--where",
        "Plan=team",
        "--where",
        "joined=2021-03-04",
    )
    readers = {".parquet": pd.read_parquet, ".xlsx": partial(pd.read_excel, engine="openpyxl"), ".csv": pd.read_csv}
    made = readers.get(ending, pd.read_table)(out)
    assert (set(made.plan), set(pd.to_datetime(made.joined))) == ({"team"}, {pd.Timestamp("2021-03-04")})
    assert made.usage.median() == pytest.approx(140, abs=2)
    assert set(made.fee.fillna(0)) >= {0, 90}  # gaps are sampled here too


def test_given_takes_a_file_of_some_columns_in_turn(folder, tmp_path, run):
    (tmp_path / "some.csv").write_text("usage,email\n60.04,a@example.org\n141,b@example.org\n")
    run("sample", folder / "run", "--given", tmp_path / "some.csv", "--out", tmp_path / "made.csv", "-n", 41)
    header, *rows = cells(tmp_path / "made.csv")
    assert header == list(customers(1))
    assert [(row[0], row[3]) for row in rows] == ([("a@example.org", "60.04"), ("b@example.org", "141")] * 21)[:41]
    assert [row[1] for row in rows[1::2]].count("team") >= 18


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "plan=gold"], "basic"),
        (["--where", "plam=team"], "Did you mean 'plan'"),
        (["--where", "usage=high"], "does not fit the column 'usage'"),
        (["--where", "usage="], "had no gaps"),
        (["--where", "plan"], "COLUMN=VALUE"),
        (["--where", "plan=team", "--where", "Plan=plus"], "fixed twice"),
        (["--out", "made.npy"], "does not hold plain numbers"),
    ],
)
def test_a_row_that_cannot_be_made_is_refused(folder, tmp_path, monkeypatch, refused, flags, message):
    monkeypatch.chdir(tmp_path)
    assert message in refused("sample", folder / "run", "--out", "made.csv", *flags)
    assert not list(tmp_path.iterdir())


def test_imputation_keeps_known_cells_and_draws_from_the_true_conditional(folder, tmp_path, run):
    lines = ["note;email;plan;fee;usage;joined;active", "007;a@example.org;team;;;2021-03-04;True", ";;;;;;"]
    lines.append("x;b@example.org;novel;010;6.0e1;;False")
    (tmp_path / "gaps.csv").write_text("\n".join(lines))
    with pytest.warns(ss.Notice, match="Identifiers cannot be imputed"):
        ss.load(folder / "run").inpaint(tmp_path / "gaps.csv", evals=2)
    run("edit", folder / "run", tmp_path / "gaps.csv", "--out", tmp_path / "filled.csv", "-n", 300)
    header, *rows = (line.split(";") for line in (tmp_path / "filled.csv").read_text().splitlines())
    assert (header, len(rows)) == (lines[0].split(";"), 900)
    for row, line in zip(rows, np.repeat(lines[1:], 300), strict=True):
        assert all(row[2:])
        assert all(new == old for new, old in zip(row, line.split(";"), strict=True) if old)
    usage = np.array([float(row[4].replace(",", ".")) for row in rows[:300]])
    assert np.quantile(usage, [0.1, 0.5, 0.9]) == pytest.approx(140 + 5 * np.array([-1.28, 0, 1.28]), abs=2)
    assert np.mean([row[3] == "90" for row in rows[:300]]) > 0.95


def test_a_dataframe_is_imputed_in_its_own_library_with_its_index(model):
    gaps = customers(40, seed=1).set_axis(range(100, 140))
    filled = model.inpaint(gaps, evals=8)
    pd.testing.assert_frame_equal(filled.assign(fee=filled.fee.mask(gaps.fee.isna())), gaps)
    assert filled.fee.notna().all()
    in_polars = model.inpaint(pl.from_pandas(gaps), evals=8)
    assert in_polars.schema == pl.from_pandas(gaps).schema
    assert in_polars["fee"].to_list() == filled.fee.tolist()


def test_likelihood_ranks_the_rows_whose_cells_disagree(model):
    rows = customers(100, seed=2)
    rows.loc[:2, ["plan", "fee", "usage"]] = [["basic", 90, 60.0], ["team", 90, 61.0], ["plus", 10, 140.0]]
    scores = [row["bits_per_dim"] for row in ss.likelihood(model, rows, max_draws=64, quiet=True).per_example]
    assert set(np.argsort(scores)[-4:]) >= {0, 1, 2}


def test_imputation_leaves_no_gap_however_few_its_steps(model):
    assert model.inpaint(customers(400).assign(fee=None), evals=2).fee.notna().all()


def test_where_says_when_it_rounds(model):
    with pytest.warns(ss.Notice, match="rounded to 60.1"):
        assert model.sample(1, where={"usage": 60.123}).usage[0] == 60.1


def test_a_dataframe_can_be_the_mask(model):
    rows = customers(30).dropna()
    mask = pd.DataFrame(False, rows.index, rows.columns[::-1]).assign(usage=True)
    filled = model.inpaint(rows, mask)
    pd.testing.assert_frame_equal(filled.drop(columns="usage"), rows.drop(columns="usage"))
    assert (filled.usage != rows.usage).mean() > 0.8


def test_the_denoiser_is_exported(model, tmp_path):
    ss.export(model, tmp_path / "model.pt2")
    x, sigma = torch.linspace(-1, 1, 5 * model.codec.shape[0]).view(5, -1), torch.linspace(0.1, 2, 5)
    assert torch.allclose(
        torch.export.load(tmp_path / "model.pt2").module()(x, sigma), model.denoiser(x, sigma), atol=1e-5
    )


def test_most_of_an_error_in_the_frequencies_is_corrected(folder):
    """The steps fall, to average out noise, and so leave a part of an error that is this large."""
    model, wanted = ss.load(folder / "run"), customers(3000).plan.value_counts(normalize=True)
    model.saved_sampler = model.sampler.changed(steps=12)
    for group in model.denoiser.preconditioning.groups:
        group.bias[:, 0] += 0.8

    def error():
        return (model.sample(6000).plan.value_counts(normalize=True) - wanted).abs().max()

    assert (before := error()) > 0.06
    fit_frequencies(model, 3000, "float32", has_time=lambda rounds: True)
    assert error() < before / 3


@pytest.mark.parametrize("where", [None, {"plan": "plus"}])
def test_both_passes_without_gaps_keep_to_the_budget_together(model, where):
    calls = []
    with model.denoiser.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0]))):
        model.sample(40, where=where, gaps=False, evals=11, seed=0)
    assert calls[:5] == [40] * 5
    assert len(calls) == 10
    assert max(calls[5:]) < 40  # only the rows that came out with a gap
    with pytest.raises(ss.InputError, match="Raise --evals"):
        model.sample(3, where=where, gaps=False, evals=1)


def test_the_second_pass_without_gaps_is_reported(folder, tmp_path, run):
    sample = ("sample", folder / "run", "-n", 2, "--evals", 10, "--out")
    assert "doubles" not in run(*sample, tmp_path / "plain.csv")
    assert "--no-gaps doubles that NFE" in run(*sample, tmp_path / "whole.csv", "--no-gaps")


def test_a_lazy_frame_is_refused_with_its_remedy(model, tmp_path):
    lazy = pl.DataFrame({"plan": ["team", None]}).lazy()
    for job in (model.inpaint, lambda rows: ss.likelihood(model, rows), lambda rows: ss.train(rows, tmp_path / "run")):
        with pytest.raises(ss.InputError, match=r"collect\(\)"):
            job(lazy)


def test_given_noise_can_be_sampled_with_fresh_noise(model):
    noise = np.zeros((2, *model.codec.shape), np.float32)
    assert len(model.sample(noise=noise, eta=1, steps=4)) == 2
