"""Training on a table, from its file to its samples."""

import datetime
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from marks import slow_except
from runs import Planned
from tables.customers import cells, customers

import sigmaspace as ss
from sigmaspace.store import tensorfile
from sigmaspace.tables.training.frequencies import fit_frequencies
from sigmaspace.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = "table:width=16,blocks=1"
OTHER_RECIPES = [{"recipe": name} for name in ("vp", "ve", "iddpm", "flow", "vdm")]


def test_the_run_prints_each_type_and_one_flag_overrides_it(tmp_path, run):
    frame = customers(200).assign(room=np.arange(200) % 7)
    frame.to_csv(tmp_path / "customers.csv", index=False)
    flags = ["--steps", 2, "--net", SMALL, "--type", "room=category"]
    printed = run("train", tmp_path / "customers.csv", "--out", tmp_path / "run", *flags)
    for text in ("email: identifier", "plan: category", "usage: decimal", "joined: date", "room: category", "% gaps"):
        assert text in printed
    again = ss.train(config=tmp_path / "run" / "config.toml", out=tmp_path / "again", quiet=True)
    pd.testing.assert_frame_equal(again.sample(8, evals=4), ss.load(tmp_path / "run").sample(8, evals=4))


@pytest.mark.slow
def test_awkward_numbers_keep_their_nature(tmp_path, monkeypatch):
    monkeypatch.setattr("sigmaspace.training.validation.MAX_VALIDATED", 2048)  # which chooses the weights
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
    model = ss.train(tmp_path / "real.csv", tmp_path / "run", steps=100, snapshots=0, quiet=True)
    fit_frequencies(model, count, "float32", has_time=lambda rounds: True)  # as a run in minutes does
    samples = model.sample(8000, evals=20)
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
    network = "mlp:width=16,blocks=1" if options else SMALL
    model = ss.train(frame, tmp_path, steps=3, net=network, snapshots=0, quiet=True, **options)
    noise = torch.randn(6, 2, generator=torch.Generator().manual_seed(0))
    samples, table = model.sample(noise=noise, evals=8), model.sample(noise=noise, evals=8, frame=True)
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
def test_a_small_table_is_not_learnt_by_heart_and_its_run_ends_early(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sigmaspace.training.early_stopping.MIN_STEPS_BEHIND", 100)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"q{index}": random.choice(list("abcd"), 120) for index in range(10)})
    options = {"net": "table:width=64,blocks=1", "lr": 0.01, "snapshots": 0, "compile": False}
    made = ss.train(frame, tmp_path, minutes=60, **options).sample(500)
    assert "later steps overfitted" in "".join(capsys.readouterr())
    unchecked = Planned(frame, steps=700, holdout=0, **options).trained().result

    def copies(rows):
        return np.mean((rows.to_numpy()[:, None] == frame.to_numpy()).sum(2).max(1) >= 9)

    assert copies(made) < 0.03 < 0.15 < copies(unchecked.sample(500))
    pd.testing.assert_frame_equal(ss.train(frame, tmp_path, minutes=60, **options).sample(500), made)
    assert "would only overfit" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_resumed_run_keeps_the_same_best_weights(tmp_path):
    frame, options = customers(100), {"steps": 120, "lr": 0.02, "net": "table:width=32,blocks=1", "quiet": True}
    whole = ss.train(frame, tmp_path / "whole", save_every=20, snapshots=0, **options)
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    newest, earlier, *_ = RunFolder(tmp_path / "broken").checkpoints
    assert tensorfile.describe(earlier, "checkpoint")["best"]["annealing_from"] == 90
    newest.unlink()
    resumed = ss.train(frame, tmp_path / "broken", **options)
    assert all(torch.equal(one, resumed.state_dict()[name]) for name, one in whole.state_dict().items())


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
        assert model.sample(3, evals=2).numpy().dtype == np.asarray(frame).dtype
    assert model.inpaint(pd.DataFrame([[0.125, np.nan]]), evals=4)[0, 0] == 0.125


def test_a_column_with_an_equals_sign_in_its_name_can_be_typed_and_fixed(tmp_path, run, refused):
    survey = pd.DataFrame({"score (1=low)": np.arange(60) % 5, "income": ["<=50K", ">50K"] * 30})
    survey.to_csv(data := tmp_path / "survey.csv", index=False)
    printed = run(
        "train", data, "--out", tmp_path / "run", "--steps", 2, "--net", SMALL, "--type", r"score (1\=low)=category"
    )
    assert "score (1=low): category" in printed
    sample = ("sample", tmp_path / "run", "--out", tmp_path / "made.csv", "--where", "income=<=50K", "--where")
    assert r"as \=" in refused(*sample, "score (1=low)=3")
    run(*sample, r"score (1\=low)=3")
    assert cells(tmp_path / "made.csv")[1:] == [["3", "<=50K"]] * 16
