"""Training on a real table, and each job that its model does."""

import csv
import datetime
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from marks import slow_except
from torch.utils.flop_counter import FlopCounterMode

import sigmaspace as ss
from sigmaspace.store import tensorfile
from sigmaspace.tables.training.frequencies import fit_frequencies
from sigmaspace.training.optimizers import make_optimizers
from sigmaspace.training.run_folder import Run

PLANS = {"basic": 10, "plus": 25, "team": 90}
OTHER_RECIPES = [{"recipe": name} for name in ("vp", "ve", "iddpm", "flow", "vdm")]


def customers(count, seed=0):
    """A plan decides its fee, which is unknown for a fifth of the rows, and shifts the usage."""
    random = np.random.default_rng(seed)
    plan = random.choice(list(PLANS), count, p=[0.6, 0.3, 0.1])
    fee = np.array([PLANS[one] for one in plan])
    return pd.DataFrame(
        {
            "email": [f"person{seed}x{index}@example.org" for index in range(count)],
            "plan": plan,
            "fee": pd.array(np.where(random.random(count) < 0.2, None, fee), "Int32"),
            "usage": (fee + random.normal(50, 5, count)).round(1),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D"),
            "active": random.random(count) < 0.8,
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    customers(3000).to_parquet(folder / "customers.parquet")
    ss.train(folder / "customers.parquet", folder / "run", steps=600, lr=0.012, net="table:width=64", quiet=True)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ss.load(folder / "run")


def cells(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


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
        whole, part = model.sample(12, **options), model.sample(5, first=7, batch=2, **options)
        pd.testing.assert_frame_equal(whole[7:].reset_index(drop=True), part)


def test_without_gaps_the_other_cells_stay_and_the_gaps_follow_from_them(model):
    plain, whole = model.sample(1000), model.sample(1000, gaps=False)
    pd.testing.assert_frame_equal(whole.drop(columns="fee"), plain.drop(columns="fee"))
    assert whole.fee.notna().all()
    assert (whole.fee == whole.plan.map(PLANS))[plain.fee.isna()].mean() > 0.95


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".txt", ".parquet", ".xlsx"])
def test_where_fixes_columns_in_any_kind_of_file(folder, tmp_path, run, ending):
    out = tmp_path / f"made{ending}"
    run("sample", folder / "run", "--out", out, "-n", 200, "--where", "Plan=team", "--where", "joined=2021-03-04")
    readers = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel, ".csv": pd.read_csv}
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
        ss.load(folder / "run").inpaint(tmp_path / "gaps.csv")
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
    filled = model.inpaint(gaps)
    pd.testing.assert_frame_equal(filled.assign(fee=filled.fee.mask(gaps.fee.isna())), gaps)
    assert filled.fee.notna().all()
    in_polars = model.inpaint(pl.from_pandas(gaps))
    assert in_polars.schema == pl.from_pandas(gaps).schema
    assert in_polars["fee"].to_list() == filled.fee.tolist()


def test_likelihood_ranks_the_rows_whose_cells_disagree(model):
    rows = customers(100, seed=2)
    rows.loc[:2, ["plan", "fee", "usage"]] = [["basic", 90, 60.0], ["team", 90, 61.0], ["plus", 10, 140.0]]
    scores = [row["bits_per_dim"] for row in ss.likelihood(model, rows, max_draws=64, quiet=True).per_example]
    assert set(np.argsort(scores)[-4:]) >= {0, 1, 2}


def test_the_run_prints_each_type_and_one_flag_overrides_it(tmp_path, run):
    frame = customers(200).assign(room=np.arange(200) % 7)
    frame.to_csv(tmp_path / "customers.csv", index=False)
    printed = run(
        "train", tmp_path / "customers.csv", "--out", tmp_path / "run", "--steps", 2, "--type", "room=category"
    )
    for text in ("email: identifier", "plan: category", "usage: decimal", "joined: date", "room: category", "% gaps"):
        assert text in printed
    again = ss.train(config=tmp_path / "run" / "config.toml", out=tmp_path / "again", quiet=True)
    pd.testing.assert_frame_equal(again.sample(8), ss.load(tmp_path / "run").sample(8))


@pytest.mark.slow
def test_awkward_numbers_keep_their_nature(tmp_path):
    random, count = np.random.default_rng(0), 3000
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 1500, count), "D")
    real = pd.DataFrame(
        {
            "rain": np.where(random.random(count) < 0.88, 0, random.exponential(5, count)),
            "claim": np.r_[random.lognormal(5, 0.5, count - 6), random.uniform(1e6, 9e6, 6)],
            "price": random.lognormal(4, 0.4, count).round(2),
            "day": days.strftime("%Y%m%d").astype(int),
            "postcode": random.choice([2139, 10001, 30301, 60614, 94110], count),
            "fraud": (np.arange(count) < 30).astype(int),
        }
    ).sample(frac=1, random_state=0)
    real.to_csv(tmp_path / "real.csv", index=False)
    samples = ss.train(tmp_path / "real.csv", tmp_path / "run", steps=30, quiet=True).sample(8000, evals=20)
    assert samples.dtype == torch.float64
    made = pd.DataFrame(samples.numpy(), columns=real.columns)
    assert (made.rain == 0).mean() == pytest.approx((real.rain == 0).mean(), abs=0.015)
    assert made.rain.min() == 0
    assert made.claim.median() == pytest.approx(real.claim.median(), rel=0.03)
    assert (made.claim > 1e4).mean() == pytest.approx(0.002, abs=0.002)
    assert (made.price == made.price.round(2)).all()
    assert all(datetime.datetime.strptime(f"{day:.0f}", "%Y%m%d") for day in made.day.unique())
    assert set(made.postcode) == set(real.postcode)
    assert made.fraud.mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("options", slow_except([{}, *OTHER_RECIPES], {}), ids=str)
def test_a_numeric_table_gives_tensors_under_every_recipe(tmp_path, options):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"height": random.normal(1.7, 0.1, 64), "children": random.integers(0, 3, 64)})
    model = ss.train(frame, tmp_path, steps=3, quiet=True, **options)
    samples, table = model.sample(noise=(noise := torch.randn(6, 2))), model.sample(noise=noise, frame=True)
    assert table.dtypes.to_dict() == frame.dtypes.to_dict()
    assert np.array_equal(table.to_numpy(), samples.numpy())
    filled = model.inpaint(np.array([[1.23456789, np.nan]]), evals=20)
    assert filled[0, 0] == 1.23456789
    assert filled[0, 1] in (0, 1, 2)
    assert model.sample(4, where={"children": 2}, evals=20)[:, 1].tolist() == [2] * 4
    for method in ("elbo", "ode"):
        # An untrained model is worse than the truth, which is 0.15 bits, but of its order.
        assert -0.5 < ss.likelihood(model, frame[:16], method, max_draws=4, quiet=True).bits_per_dim < 1e4


@pytest.mark.slow
def test_a_small_table_is_not_learnt_by_heart_and_its_run_ends_early(tmp_path, capsys):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"q{index}": random.choice(list("abcd"), 120) for index in range(10)})
    options = {"minutes": 60, "net": "table:width=64,blocks=1", "lr": 0.01}
    made = ss.train(frame, tmp_path, **options).sample(500)
    unchecked = ss.train(frame, tmp_path / "unchecked", **options | {"minutes": None, "steps": 700, "holdout": 0})
    assert "later steps overfitted" in "".join(capsys.readouterr())

    def copies(rows):
        return np.mean((rows.to_numpy()[:, None] == frame.to_numpy()).sum(2).max(1) >= 9)

    assert copies(made) < 0.03 < 0.15 < copies(unchecked.sample(500))
    pd.testing.assert_frame_equal(ss.train(frame, tmp_path, **options).sample(500), made)
    assert "would only overfit" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_resumed_run_keeps_the_same_best_weights(tmp_path):
    frame, options = customers(100), {"steps": 120, "lr": 0.02, "net": "table:width=32,blocks=1", "quiet": True}
    whole = ss.train(frame, tmp_path / "whole", save_every=20, keep=10, **options)
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    newest, earlier, *_ = Run(tmp_path / "broken").checkpoints
    assert tensorfile.describe(earlier, "checkpoint")["best"]["annealing_from"] == 90
    newest.unlink()
    resumed = ss.train(frame, tmp_path / "broken", **options)
    assert all(torch.equal(one, resumed.state_dict()[name]) for name, one in whole.state_dict().items())


@pytest.mark.slow
def test_muon_costs_no_more_than_the_step_itself_on_a_wide_table(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 200))).add_prefix("sensor")
    model = ss.train(frame, tmp_path, steps=1, quiet=True)
    settings = Run(tmp_path).stored()["settings"]
    for parameter in model.requires_grad_().parameters():
        parameter.grad = torch.ones_like(parameter)
    with FlopCounterMode(display=False) as counter:
        make_optimizers("muon", model, 1e-3, "float32", **settings["muon"])[1].step()
    assert 0 < counter.get_total_flops() <= 3 * model.cost() * settings["batch"]


@pytest.mark.slow
def test_a_table_runs_on_each_device(tmp_path, device):
    model = ss.train(customers(100), tmp_path, steps=12, device=device, quiet=True)
    on_the_cpu = ss.load(tmp_path, device="cpu")
    for job in (lambda one: one.sample(8, where={"plan": "plus"}, gaps=False), lambda one: one.inpaint(customers(20))):
        pd.testing.assert_frame_equal(job(model), job(on_the_cpu))
    scores = [ss.likelihood(one, customers(64), max_draws=8, quiet=True) for one in (model, on_the_cpu)]
    assert scores[0].bits_per_dim == pytest.approx(scores[1].bits_per_dim, abs=0.3)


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


@pytest.mark.slow
def test_the_denoiser_is_exported(model, tmp_path):
    ss.export(model, tmp_path / "model.pt2")
    x, sigma = torch.linspace(-1, 1, 30).view(5, 6), torch.linspace(0.1, 2, 5)
    assert torch.allclose(
        torch.export.load(tmp_path / "model.pt2").module()(x, sigma), model.denoiser(x, sigma), atol=1e-5
    )


@pytest.mark.slow
def test_dataframes_that_are_arrays_in_all_but_name_still_give_tensors(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
    frames = [
        pd.DataFrame(numbers > 0),
        pd.DataFrame(numbers, columns=["a", "a"]),
        pd.DataFrame(numbers, columns=["a", "b"]),
    ]
    for index, frame in enumerate(frames):
        model = ss.train(frame, tmp_path / str(index), steps=2, prior="mixture", quiet=True)
        assert model.sample(3).numpy().dtype == np.asarray(frame).dtype
    assert model.inpaint(pd.DataFrame([[0.125, np.nan]]))[0, 0] == 0.125


@pytest.mark.slow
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
        model.sample(3, where=where, gaps=False, evals=11)
    assert calls.count(3) == 10
    with pytest.raises(ss.InputError, match="Raise --evals"):
        model.sample(3, where=where, gaps=False, evals=1)


def test_the_second_pass_without_gaps_is_reported(folder, tmp_path, run):
    sample = ("sample", folder / "run", "-n", 2, "--evals", 10, "--out")
    assert "doubles" not in run(*sample, tmp_path / "plain.csv")
    assert "--no-gaps doubles that NFE" in run(*sample, tmp_path / "whole.csv", "--no-gaps")


def test_a_column_with_an_equals_sign_in_its_name_can_be_typed_and_fixed(tmp_path, run, refused):
    survey = pd.DataFrame({"score (1=low)": np.arange(60) % 5, "income": ["<=50K", ">50K"] * 30})
    survey.to_csv(data := tmp_path / "survey.csv", index=False)
    printed = run("train", data, "--out", tmp_path / "run", "--steps", 2, "--type", r"score (1\=low)=category")
    assert "score (1=low): category" in printed
    sample = ("sample", tmp_path / "run", "--out", tmp_path / "made.csv", "--where", "income=<=50K", "--where")
    assert r"as \=" in refused(*sample, "score (1=low)=3")
    run(*sample, r"score (1\=low)=3")
    assert cells(tmp_path / "made.csv")[1:] == [["3", "<=50K"]] * 16


def test_a_lazy_frame_is_refused_with_its_remedy(model, tmp_path):
    lazy = pl.DataFrame({"plan": ["team", None]}).lazy()
    for job in (model.inpaint, lambda rows: ss.likelihood(model, rows), lambda rows: ss.train(rows, tmp_path / "run")):
        with pytest.raises(ss.InputError, match=r"collect\(\)"):
            job(lazy)
