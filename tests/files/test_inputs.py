"""No output replaces an input of its job or of its model, under any name, and no error says that it could."""

import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from encoders import save_autoencoder
from PIL import Image
from runs import VECTORS, train

import sigmaspace as ss
from sigmaspace.options import distilling, exporting, restoring, sampling, scoring, training
from sigmaspace.options.declaration import declared

pytestmark = pytest.mark.usefixtures("blank_previews")
SMALL = {"net": "mlp:width=32,blocks=1", "batch": 16, "steps": 2, "snapshots": 1}


@pytest.fixture(scope="module")
def project(tmp_path_factory, pictures, blank_previews):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train(pictures[::8], "pictures", net="unet:width=8,multipliers=[1],blocks=1", steps=1, batch=4, snapshots=0)
        table = pd.DataFrame(VECTORS[:, :2], columns=["a", "b"]).round(3)
        table.to_csv("table.csv", index=False)
        table[["a"]].head(3).to_csv("given.csv", index=False)
        table.head(3).to_excel("sheet.xlsx", index=False)
        with pd.ExcelWriter("book.xlsx") as book:
            table.head(3).to_excel(book, sheet_name="Rows", index=False)
            table.tail(2).to_excel(book, sheet_name="Notes", index=False)
        with h5py.File("both.h5", "w") as file:
            file["data"], file["group/notes"] = pictures[:2], [1, 2]
        np.save("vectors.npy", VECTORS)
        np.save("conditions.npy", VECTORS[:, :1])
        np.save("few.npy", VECTORS[:2, :1])
        np.save("noise.npy", np.zeros((2, 1, 8, 8), np.float32))
        np.save("betas.npy", np.linspace(1e-4, 0.02, 1000))
        np.save("kernel.npy", np.ones((3, 3)) / 9)
        for name in ("photo.png", "other.png"):
            Image.fromarray(pictures[0]).save(name)
        Image.fromarray(np.tri(8, dtype=bool)).save("mask.png")
        Path("linked").mkdir()
        Path("linked/photo.png").symlink_to("../photo.png")
        Path("plugin.py").write_text("def reward(x):\n    return x.flatten(1).sum(1)\n")
        train("table.csv", "table", net="table:width=8,blocks=1", steps=2, batch=16, snapshots=0)
        train("vectors.npy", "teacher", **SMALL)
        train("vectors.npy", "conditional", condition="conditions.npy", **SMALL)
        ss.distill(ss.load("teacher"), out="student", steps=1, batch=4, quiet=True)
        ss.export(ss.load("teacher"), "alone.safetensors")
    return folder


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    """Only for a test that changes nothing there. Any other works `in_a_copy`."""
    monkeypatch.chdir(project)


@pytest.fixture
def in_a_copy(project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project", symlinks=True))


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def protected(refused):
    def protected(line):
        before = everything()
        for flags in ([], ["--overwrite"]):
            message = refused(*line.split(), *flags)
            assert "never replaced" in message
            assert "--overwrite" not in message
        assert everything() == before

    return protected


@pytest.mark.parametrize(
    "line",
    [
        "edit table book.xlsx --strength 0.5 --out book.xlsx",
        "edit table sheet.xlsx:Sheet1 --strength 0.5 --out sheet.xlsx",
        "edit pictures photo.png --strength 0.5 --out photo.png",
        "edit pictures photo.png --mask mask.png --out mask.png",
        "edit pictures photo.png --towards other.png --out other.png",
        "edit pictures linked --strength 0.5 --out photo.png",
        "sample table --given given.csv --out given.csv",
        "sample table --out table.csv",
        "sample table --out table/metrics.csv",
        "sample pictures --noise noise.npy --out noise.npy",
        "sample pictures --solver euler --schedule betas.npy --out betas.npy",
        "sample pictures --out pictures/preview.png",
        "sample conditional --condition few.npy --out few.npy",
        "sample conditional --condition few.npy --out conditions.npy",
        "sample student --out vectors.npy",
        "restore pictures photo.png --blur kernel.npy --noise-std 2 --out new.npy --mean kernel.npy",
        "restore pictures photo.png --noise-std 2 --out other.png --comparison photo.png",
        "likelihood teacher vectors.npy --out teacher/run.json",
        "likelihood teacher vectors.npy --plugin plugin.py --out plugin.py",
        "tune teacher --evals 2 --guidance plugin.py:reward --out plugin.py",
        "tune teacher --evals 2 --guidance 2 --guide alone.safetensors --out alone.safetensors",
        "export teacher --out teacher/model.safetensors",
        "export teacher --out teacher/checkpoints/step-0000002.safetensors",
        "export alone.safetensors --precision float16 --out alone.safetensors",
        "export student --out teacher/model.safetensors",
        "report teacher --out teacher/model.safetensors",
        "distill teacher --steps 1 --out teacher",
        "distill teacher/model.safetensors --steps 1 --out teacher",
        "train vectors.npy --init teacher --steps 1 --out teacher",
    ],
)
def test_an_input_is_never_replaced(protected, line):
    protected(line)


@pytest.mark.parametrize("line", ["sample table --out book.xlsx", "sample pictures --out both.h5"])
def test_a_file_of_several_sheets_or_datasets_is_never_replaced(protected, line):
    protected(line)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.usefixtures("in_a_copy")
def test_an_input_is_known_under_another_name(protected, link):
    link("given.csv", "alias.csv")
    protected("sample table --given given.csv --out alias.csv")
    protected("sample table --given alias.csv --out linked/../given.csv")


@pytest.mark.usefixtures("in_a_copy")
def test_a_teachers_data_is_protected_after_the_teacher_is_gone(protected):
    shutil.rmtree("teacher")
    protected("sample student --out vectors.npy")


@pytest.mark.usefixtures("in_a_copy")
def test_an_encoders_weights_are_never_replaced(protected, pictures):
    np.save("colour.npy", np.repeat(pictures[::8, ..., None], 3, -1))
    train("colour.npy", "latents", autoencoder=save_autoencoder(Path("vae")), steps=1, batch=4)
    protected("export latents --out vae/diffusion_pytorch_model.safetensors")
    shutil.copytree("vae", "moved")
    protected("export latents --autoencoder moved --out moved/diffusion_pytorch_model.safetensors")


@pytest.mark.usefixtures("in_a_copy")
def test_a_runs_own_config_cannot_start_it_afresh_but_a_copy_can(run, refused):
    afresh = ["--out", "teacher", "--overwrite"]
    assert "never replaced. Give --config a copy" in refused("train", "--config", "teacher/config.toml", *afresh)
    run("train", "--config", shutil.copy("teacher/config.toml", "copy.toml"), *afresh)


@pytest.mark.parametrize("change", [["--lr", 0.1], ["conditions.npy"]])
@pytest.mark.usefixtures("in_a_copy")
def test_a_mismatch_suggests_overwrite_only_where_it_is_accepted(refused, change):
    resume = ["train", *change, "--out", "teacher", "--config"]
    assert "--overwrite" not in refused(*resume, "teacher/config.toml")
    assert "--overwrite" in refused(*resume, shutil.copy("teacher/config.toml", "copy.toml"))


@pytest.mark.usefixtures("in_a_copy")
def test_the_betas_that_a_run_was_trained_with_are_never_replaced(protected):
    train("vectors.npy", "discrete", schedule="betas.npy", **SMALL)
    protected("sample discrete --out betas.npy")


@pytest.mark.parametrize("file", ["alone.safetensors", "teacher/copy.safetensors"])
@pytest.mark.usefixtures("in_a_copy")
def test_a_model_is_saved_again_in_the_file_that_it_came_from(file):
    shutil.copy("alone.safetensors", "teacher/copy.safetensors")
    model = ss.load(file)
    next(model.parameters()).data.fill_(0.25)
    with pytest.raises(ss.InputError, match="already exists"):
        model.save(file)
    model.save(file, overwrite=True)
    assert (next(ss.load(file).parameters()) == 0.25).all()


@pytest.mark.usefixtures("in_a_copy")
def test_python_keeps_the_same_rule():
    before, model = everything(), ss.load("teacher")
    tuned = ss.tune(ss.load("alone.safetensors"), 2, "tuned.safetensors", teachers=4, trials=1, quiet=True)
    Path("tuned.safetensors").unlink()
    for call in (
        lambda: model.save("teacher/model.safetensors", overwrite=True),
        lambda: ss.load("teacher/model.safetensors").save("teacher/model.safetensors", overwrite=True),
        lambda: train("vectors.npy", "tuned", init=ss.load("alone.safetensors"), steps=1).save(
            "alone.safetensors", overwrite=True
        ),
        lambda: train("vectors.npy", "teacher").save("vectors.npy", overwrite=True),
        lambda: tuned.save("alone.safetensors", overwrite=True),
        lambda: ss.distill(model, out="teacher", steps=1, overwrite=True),
        lambda: train("vectors.npy", "student", init=ss.load("student")),
    ):
        with pytest.raises(ss.InputError, match="never replaced"):
            call()
    assert all(Path(name).read_bytes() == before[Path(name)] for name in ("vectors.npy", "alone.safetensors"))


@pytest.mark.parametrize(
    "line",
    [
        "sample table --out sheet.xlsx",
        "sample teacher --out teacher/samples.npy",
        "export teacher --out teacher/model-small.safetensors",
        "tune teacher --evals 2 --teachers 4 --trials 1",
    ],
)
@pytest.mark.usefixtures("in_a_copy")
def test_an_earlier_result_is_still_replaced(run, refused, line):
    run(*line.split(), "--overwrite")
    assert "--overwrite" in refused(*line.split())
    run(*line.split(), "--overwrite")


@pytest.mark.parametrize(
    "group",
    [
        *(sampling.SampleOptions, sampling.InpaintOptions, sampling.TuneOptions, restoring.RestoreOptions),
        *(exporting.ExportOptions, distilling.DistillOptions, training.TrainOptions),
        *(scoring.LikelihoodOptions, scoring.ReportOptions, scoring.StudyOptions),
    ],
)
def test_every_option_that_names_a_file_is_declared_as_a_path(group):
    naming = {
        name
        for name, option in declared(group).items()
        if re.search("FILE|MODEL|DATA|PathLike", f"{option.metavar} {option.type_name} {option.help}")
    }
    outputs = {"out", "mean", "std", "comparison"}
    assert {name for name in naming if not declared(group)[name].is_path} <= {*outputs, "config"}
