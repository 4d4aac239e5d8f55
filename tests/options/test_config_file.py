"""Config files and callbacks."""

import sys
import tomllib
from pathlib import Path

import manual
import numpy as np
import pytest
from runs import VECTORS, assert_same_weights, metrics, train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")

small_world = manual.small_world
#: The least model, for tests of what happens round it.
SMALL = {"net": "mlp:width=8,blocks=1", "preconditioning": "edm", "batch": 8, "snapshots": 0}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, pictures):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", VECTORS)
    np.save("pictures.npy", pictures[::4])
    np.save("labels.npy", np.arange(16) % 2)
    np.savetxt("betas.txt", np.linspace(0.01, 0.3, 50))
    Path("table.csv").write_text('"a,b",c,d\n' + "\n".join(f"{x:.3f},{y:.3f},{x * y:.3f}" for x, y in VECTORS))


def config(run):
    return tomllib.loads(Path(run, "config.toml").read_text("utf-8"))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("rows.npy", {}),
        ("rows.npy", {"recipe": "vp", "schedule": "betas.txt", "bounds": (-9, None), "holdout": 0.5, "seed": 3}),
        ("rows.npy", {"density": ss.densities.Uniform(ss.schedules.Flow()), "solver": ss.solvers.Churn(3.0)}),
        ("table.csv", {"condition_columns": ["a,b"], "mean": [0, 0], "std": 2.0}),
        ("pictures.npy", {"labels": "labels.npy", "flip": True, "augment": 0.1, "condition": {"twin": "pictures.npy"}}),
    ],
)
def test_a_runs_own_config_repeats_it_from_anywhere_and_resumes_it(data, options, tmp_path, monkeypatch, run):
    batch = {"batch": 8} if options else {}  # the first case plans everything
    model = train(data, "run", steps=3, **batch, **options)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run("train", "--config", "../run/config.toml", "--out", "again")
    assert_same_weights(ss.load("again"), model)
    assert config("again") == config("../run")
    assert "already finished" in run("train", "--config", "../run/config.toml", "--out", "../run")


@pytest.mark.slow
def test_the_config_holds_what_was_planned_so_an_extended_run_is_repeated_too():
    train("pictures.npy", "run", steps=2, batch=4)
    extended = train("pictures.npy", "run", steps=6)
    assert_same_weights(ss.train(config="run/config.toml", out="again", quiet=True), extended)
    fine = train("pictures.npy", "fine", init="run", steps=2, batch=4)
    assert_same_weights(ss.train(config="fine/config.toml", out="finer", quiet=True), fine)


def test_flags_win_and_paths_are_taken_from_the_files_folder(run):
    Path("configs").mkdir()
    text = 'data = "../pictures.npy"\nout = "run"\nminutes = 5\nlr = 0.5\nflip = true\noptimizer = "adam"\nbatch = 4\n'
    Path("configs/mine.toml").write_text("\ufeff" + text, "utf-8")
    run("train", "--config", "configs/mine.toml", "--steps", 2, "--lr", 0.01, "--no-flip")
    chosen = config("configs/run")
    assert [chosen.get(name) for name in ("minutes", "steps", "lr", "flip", "optimizer")] == [
        None,
        2,
        0.01,
        False,
        "adam",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("setps = 2", "has no option 'setps'. Did you mean 'steps'?"),
        ("sigma-max = 2", "Did you mean 'sigma_max'?"),
        ("[training]\nsteps = 2", "has no option 'training'"),
        ('steps = "two"', "steps must be of type int | None, not 'two'"),
        ("batch = 2.5", "batch must be of type int"),
        ("steps = true", "steps must be of type int"),
        ("net = 3", "net must be of type str | Module | None"),
        ("lr = -1", "lr must be a finite number above zero"),
        ("steps = ", "cannot be read as TOML"),
        ("steps = 2\nminutes = 1", "Give minutes or steps, not both"),
    ],
)
def test_a_wrong_config_is_refused_with_the_cause(text, message, refused):
    Path("wrong.toml").write_text(text)
    assert message in refused("train", "rows.npy", "--out", "run", "--config", "wrong.toml")
    assert not Path("run").exists()


def test_a_config_that_the_user_has_edited_is_never_replaced():
    train("rows.npy", "run", steps=2, **SMALL)
    edited = Path("run/config.toml").read_text().replace("steps = 2", "steps = 4  # longer")
    Path("run/config.toml").write_text(edited)
    ss.train(config="run/config.toml", out="run", quiet=True)
    assert metrics(Path("run"))[-1]["step"] == "4"
    train("rows.npy", "run", steps=3, overwrite=True, **SMALL)
    assert Path("run/config.toml").read_text() == edited
    assert tomllib.loads(Path("run/config-2.toml").read_text())["steps"] == 3


def test_what_came_from_memory_is_named_and_must_be_passed_again(refused):
    model = train(VECTORS, "run", labels=VECTORS[:, 0] > 0, steps=2, **SMALL)
    assert tomllib.loads(Path("run/config.toml").read_text())["from_python"] == ["data", "labels"]
    with pytest.raises(ss.InputError, match="was given labels from Python"):
        train(VECTORS, "again", config="run/config.toml")
    assert "given data, labels from Python" in refused("train", "--config", "run/config.toml", "--out", "again")
    assert_same_weights(train(VECTORS, "again", labels=VECTORS[:, 0] > 0, config="run/config.toml"), model)


def test_a_callback_gets_each_logged_row_as_numbers():
    rows = []
    train(VECTORS, "run", steps=45, **SMALL, callback=rows.append)
    logged = [{name: float(cell) for name, cell in row.items() if cell} for row in metrics(Path("run"))]
    assert rows == [pytest.approx(row, rel=1e-5) for row in logged]
    assert (rows[-1]["step"], "held_out_loss" in rows[-1]) == (45, True)


def test_a_callback_that_raises_stops_the_run_and_loses_no_step(run):
    def failing(figures):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        train("rows.npy", "run", steps=100, **SMALL, callback=failing)
    assert f"Resuming from step {metrics(Path('run'))[-1]['step']}." in run("train", "rows.npy", "--out", "run")


def test_the_manuals_logger_receives_the_figures(small_world, run):
    page = Path(__file__).parents[2] / "docs/training.md"
    (code,) = (code for _, code in manual.examples(page) if "wandb" in code)
    exec(code, {"ss": ss})
    ((step, figures),) = sys.modules["wandb"].logged
    assert step == figures["step"] == 2
    assert figures["loss"] > 0
