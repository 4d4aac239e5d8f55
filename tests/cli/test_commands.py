import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

PLUGIN = """
import torch
import sigmaspace as ss

@ss.register("square")
class Square(ss.Schedule):
    t_min = 0.05

    def sigma(self, t):
        return 20 * t**2

@ss.register("linear")
class Linear(torch.nn.Module):
    def __init__(self, shape, gain=1.0):
        super().__init__()
        self.gain, self.layer = gain, torch.nn.Linear(shape[0], shape[0])

    def forward(self, x, c_noise):
        return self.gain * self.layer(x)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def in_a_folder_with_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("vectors.npy", np.random.default_rng(0).normal(size=(64, 2)))


def test_help_does_not_import_torch():
    finished = python("-X", "importtime", "-m", "sigmaspace", "train", "--help")
    assert "Train a model" in finished.stdout
    assert " torch" not in finished.stderr


def test_a_folder_of_images_becomes_a_folder_of_samples(run, tmp_path, pictures):
    for index, picture in enumerate(pictures[28:36]):
        (folder := tmp_path / "data" / ("[dark]" if index < 4 else "bright")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture[:, :6]).save(folder / f"{index}.png")
    printed = run("train", "data", "--out", "run", "--steps", 1, "--batch", 4)
    assert "8 examples of 8x6, uint8" in printed
    assert "2 classes: [dark], bright" in printed
    assert "already finished" in run("train", "data", "--out", "run")
    guided = ["--guidance", 2, "--evals", 4]
    run("sample", "run", "--out", "made", "-n", 2, "--seed", 9, "--first", 5, "--class", "[dark]", *guided)
    assert sorted(path.name for path in (tmp_path / "made").iterdir()) == ["000005.png", "000006.png"]
    expected = ss.load("run").sample(2, seed=9, first=5, label="[dark]", guidance=2, evals=4)[1]
    assert np.array_equal(Image.open("made/000006.png"), expected)


def test_arrays_and_tables_hold_the_samples_in_full(run):
    run("train", "vectors.npy", "--out", "run", "--steps", 1, "--batch", 8)
    for name in ("s.npy", "s.csv"):
        run("sample", "run", "--out", name, "-n", 5, "--batch", 2)
    expected = ss.load("run").sample(5, batch=2).numpy()
    assert np.array_equal(np.load("s.npy"), expected)
    assert np.array_equal(np.loadtxt("s.csv", delimiter=",", skiprows=1), expected)


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ("--solver euler --steps 7", 7),
        ("--solver heun --steps 7", 13),
        ("--solver heun --steps 7 --s-churn 3 --schedule vp", 13),
        ("--evals 6 --guidance 2", 6),
        ("--grid 4,1,0.2", 3),
        ("--paper", 35),
    ],
)
def test_the_network_is_called_as_often_as_asked(run, trained, monkeypatch, flags, calls):
    forward, made = ss.networks.UNet.forward, []
    monkeypatch.setattr(ss.networks.UNet, "forward", lambda *args, **kwargs: made.append(1) or forward(*args, **kwargs))
    assert f"({calls} NFE)" in run("sample", trained, "--out", "s.npy", "-n", 2, *flags.split())
    assert len(made) == calls


@pytest.mark.slow
def test_a_plugin_is_named_by_the_model_and_never_imported_by_it(run, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    choices = ["--schedule", "square", "--net", "linear:gain=2", "--plugin", "mine.py"]
    run("train", "vectors.npy", "--out", "run", "--steps", 3, *choices)
    without = python("-m", "sigmaspace", "sample", "run", "--out", "s.npy")
    assert without.returncode == 1
    assert "Pass --plugin mine.py" in without.stderr
    assert "Traceback" not in without.stderr
    assert "schedule square." in run("sample", "run", "--out", "s.npy", "--plugin", "mine.py")
    assert ss.load("run").denoiser.network.gain == 2


def test_a_file_of_betas_is_a_schedule(run):
    np.savetxt("betas.txt", betas := np.linspace(0.001, 0.2, 50))
    run("train", "vectors.npy", "--out", "run", "--steps", 1, "--batch", 8, "--recipe", "vp", "--schedule", "betas.txt")
    assert ss.load("run").schedule.betas == tuple(betas)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing", "missing does not exist"),
        ("train empty", "no images in empty"),
        ("train inf.npy", "inf at index [1, 0]"),
        ("train vectors.npy --steps 0", "steps must be"),
        ("train vectors.npy --steps 1 --minutes 1", "not both"),
        ("train vectors.npy --recipe ddpm", "Choose from: edm, vp"),
        ("train vectors.npy --net unet", "Use the mlp"),
        ("train vectors.npy --net mlp:wdth=3", "no option 'wdth'"),
        ("train vectors.npy --net mlp:width=2.5", "cannot be made from these options"),
        ("train vectors.npy --density discrete", "needs a table"),
        ("train vectors.npy --label-dropout 0.2", "no classes"),
        ("train vectors.npy --device cuda:99", "no device 'cuda:99'"),
        ("train vectors.npy --ema 0.5", "EMA length (sigma_rel) must be"),
        ("train vectors.npy --plugin missing.py", "does not exist"),
        ("sample missing", "missing does not exist"),
        ("sample vectors.npy", "not a sigmaspace model"),
        ("sample empty", "is not a run"),
        ("study --only everything", "no study named 'everything'"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(refused, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    np.save("inf.npy", [[1.0], [np.inf]])
    printed = refused(*arguments.split(), "--out", "out")
    assert message in printed
    assert printed.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_nothing_is_replaced_without_overwrite(run, refused, trained, tmp_path):
    (tmp_path / "mine").mkdir()
    for name in ("mine/000001.png", "mine/decay.csv", "s.npy"):
        (tmp_path / name).write_text("mine")
    assert "--overwrite" in refused("train", "vectors.npy", "--out", "mine", "--steps", 1)
    assert "--overwrite" in refused("study", "--out", "mine")
    for out in ("mine", "s.npy"):
        assert "--overwrite" in refused("sample", trained, "--out", out)
    assert [path.read_text() for path in (*(tmp_path / "mine").iterdir(), tmp_path / "s.npy")] == ["mine"] * 3
    run("sample", trained, "--out", "s.npy", "--overwrite", "--steps", 1)
    assert len(np.load("s.npy")) == 16


def test_an_unknown_class_lists_the_choices(refused, trained):
    assert "Choose from: bright, dark" in refused("sample", trained, "--out", "s.npy", "--class", "bird")


def test_the_demo_can_be_run_twice(run, tmp_path):
    assert "Zalando" in run("demo", "--minutes", 0.02)
    picture = (tmp_path / "demo/samples.png").read_bytes()
    assert "already finished" in run("demo", "--minutes", 0.02)
    assert (tmp_path / "demo/samples.png").read_bytes() == picture
