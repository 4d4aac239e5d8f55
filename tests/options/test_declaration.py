"""Options are declared once, named in the field's terms, and checked."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import VECTORS, assert_same_weights, train

import sigmaspace as ss
from sigmaspace.options import values
from sigmaspace.options.declaration import accepts

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=16,blocks=1", "batch": 8, "steps": 2}
EXACT = ss.Model(ss.GaussianMixture([[0.0, 0.0], [1.0, 1.0]], 0.1), ss.Codec((2,)))
NEW_OPTION = """
import sys
from sigmaspace.cli import main
import sigmaspace as ss

for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as exited:
        print("status", exited.code, file=sys.stderr)
print("keyword", ss.train.__signature__.parameters["clip_norm"], file=sys.stderr)
"""


@pytest.mark.slow
def test_a_new_training_option_takes_one_declaration_and_the_code_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package = Path(shutil.copytree(Path(ss.__file__).parent, "sigmaspace", ignore=shutil.ignore_patterns("fashion")))
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
    edits = {
        "options/training.py": ("    lr: ", f"    {re.search('clip_norm: .*', page)[0]}\n    lr: "),
        "training/optimizer.py": ("] = MAX_GRADIENT_NORM", "] = plan.clip_norm"),
        "training/plan.py": ("    lr: float\n", "    lr: float\n    clip_norm: float\n"),
    }
    for name, (old, new) in edits.items():
        text = (package / name).read_text("utf-8")
        assert text.count(old) == 1
        (package / name).write_text(text.replace(old, new), "utf-8")
    np.save("data.npy", VECTORS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigmaspace.training.optimizer.MAX_GRADIENT_NORM", 1e-9)
        clipped = train("data.npy", "expected", **SMALL)
    plain = train("data.npy", "older", **SMALL)

    start = "train data.npy --device cpu --steps 2 --batch 8 --net mlp:width=16,blocks=1"
    lines = [
        "train --help",
        f"{start} --out run --clip-norm 1e-9",
        "train --config run/config.toml --device cpu --out again",
        f"{start} --out run --clip-norm 2",
        f"{start} --out other --clip-norm -1",
        f"{start} --out older --clip-norm 1",
    ]
    environment = os.environ | {"PYTHONPATH": ".", "COLUMNS": "200"}
    done = subprocess.run([sys.executable, "-c", NEW_OPTION, *lines], env=environment, capture_output=True, text=True)
    assert re.findall(r"status (\d)", done.stderr) == list("000110"), done.stderr
    assert re.search(r"--clip-norm.*The largest norm of the gradient\. Default: 1\.0\.", done.stdout)
    assert re.search(r"optimisation .*--clip-norm 1e-09", done.stderr)
    assert "was started with --clip-norm 1e-09, and cannot go on with --clip-norm 2.0" in done.stderr
    assert "--clip-norm must be a finite number above zero" in done.stderr
    assert "keyword clip_norm: float = 1.0" in done.stderr
    for name in ("run", "again"):
        weights = ss.load(name, device="cpu")
        assert_same_weights(weights, clipped)
    assert not torch.equal(plain.sample(2), clipped.sample(2))


@pytest.mark.parametrize(
    ("call", "wrong", "right"),
    [
        (lambda model, **options: ss.train(VECTORS, "never", **options), "optimzer", "optimizer"),
        (lambda model, **options: ss.train(VECTORS, "never", **options), "batch_size", "batch"),
        (lambda model, **options: ss.train(VECTORS, "never", **options), "learning_rate", "lr"),
        (lambda model, **options: model.sample(**options), "sigma_mx", "sigma_max"),
        (lambda model, **options: model.sample(**options), "guidance_scale", "guidance"),
        (lambda model, **options: model.sample(**options), "class", "label"),
        (lambda model, **options: model.sdedit(VECTORS, **options), "strenght", "strength"),
        (lambda model, **options: ss.tune(model, 4, **options), "teacher", "teachers"),
        (lambda model, **options: ss.evaluate(model, VECTORS, **options), "heldout", "held_out"),
        (lambda model, **options: ss.likelihood(model, VECTORS, **options), "tolerence", "tolerance"),
        (lambda model, **options: ss.study(model, "never", **options), "onyl", "only"),
        (lambda model, **options: ss.report("never", **options), "feature", "features"),
        (lambda model, **options: ss.export(model, "never", **options), "percision", "precision"),
        (lambda model, **options: ss.load("never", **options), "devise", "device"),
    ],
)
def test_a_misspelt_option_gets_the_nearest_name(call, wrong, right):
    with pytest.raises(ss.InputError, match=f"no option '{wrong}'. Did you mean '{right}'") as raised:
        call(EXACT, **{wrong: 1})
    assert isinstance(raised.value, TypeError)


def test_signatures_and_docstrings_list_the_options_with_their_types():
    assert str(inspect.signature(ss.train).parameters["ema"]) == "ema: float = 0.05"
    assert str(inspect.signature(ss.Model.sample).parameters["solver"]) == "solver: str | Solver | None = None"
    assert (
        "evals: The most function evaluations (NFE) to spend on each sample. Also named nfe." in ss.Model.sample.__doc__
    )


def test_an_alias_is_the_same_option():
    assert torch.equal(EXACT.sample(2, nfe=3), EXACT.sample(2, evals=3))
    with pytest.raises(ss.InputError, match="evals and nfe are one option"):
        EXACT.sample(nfe=3, evals=4)
    assert ss.tune(EXACT, nfe=2, teachers=8, trials=1, quiet=True).evals == 2


def test_a_python_caller_is_told_the_keyword_for_each_flag_and_the_message_is_not_altered():
    message = "The column '--size' of a--flip.csv is odd. Lower --min-count, or pass --no-classes or --nproc-per-node."

    @accepts(ss.TrainOptions)
    def refusing(**options):
        raise ss.InputError(message)

    @accepts(ss.TrainOptions)
    def calling(**options):
        refusing()

    with pytest.raises(ss.InputError) as raised:
        calling()
    assert str(raised.value) == message
    (note,) = raised.value.__notes__
    assert note.endswith("--min-count is min_count=..., and --no-classes is classes=False.")
    assert "flip" not in note


def test_a_bad_value_is_named_by_its_keyword_in_python_and_by_its_flag_in_a_command(refused):
    with pytest.raises(ss.InputError, match=r"^min_count must be"):
        ss.train(VECTORS, "never", min_count=0)
    assert refused("train", "never.npy", "--out", "never", "--min-count", 0).startswith("Error: --min-count must be")


@pytest.mark.parametrize("content", [b"", b"words", b"\x93NUMPY"])
def test_a_file_of_betas_that_is_not_an_array_is_refused(content, tmp_path):
    (tmp_path / "betas.npy").write_bytes(content)
    with pytest.raises(ss.InputError, match="cannot be read as an array of betas"):
        values.schedule(str(tmp_path / "betas.npy"))


def test_a_model_prints_as_a_short_summary(trained):
    lines = repr(ss.load(trained, device="cpu")).splitlines()
    assert lines[:3] == ["Model(", "  data: 8x8 uint8", "  conditions: label (2 classes: bright, dark)"]
    assert re.fullmatch(r"  network: unet:width=16,.* \([\d,]+ parameters\)", lines[3])
    assert len(lines) < 10


def test_a_sampler_can_be_given_whole():
    sampler = ss.Sampler(ss.solvers.Heun(), ss.grids.Karras(), ss.schedules.EDM(), 0.05, 4.0, steps=3)
    spelt = {"solver": "heun", "grid": "karras", "sigma_min": 0.05, "sigma_max": 4, "steps": 3, "clamp": False}
    assert torch.equal(EXACT.sample(2, sampler=sampler), EXACT.sample(2, **spelt))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 8.5}, "batch must be a whole number"),
        ({"callback": 3}, "callback must be a function"),
        ({"codec": ss.Codec.fit(VECTORS), "mean": 0}, "already fitted. Remove mean"),
        ({"labels": [0] * 512, "condition": {"label": [1] * 512}}, "both as labels and as the condition"),
    ],
)
def test_options_that_cannot_work_are_refused_before_training(tmp_path, options, message):
    with pytest.raises(ss.InputError, match=message):
        train(VECTORS, tmp_path, steps=1, **options)


def test_an_option_of_load_or_a_path_for_a_guide_is_sent_to_load(tmp_path):
    model = train(VECTORS, tmp_path, steps=1e0)
    with pytest.raises(ss.InputError, match="Give it to `load` instead"):
        model.sample(ema=0.1)
    with pytest.raises(ss.InputError, match=r"Open one with sigmaspace\.load"):
        model.sample(guide=str(tmp_path), guidance=2)


def test_no_value_of_a_repeated_flag_is_dropped_silently():
    assert values.by_name(["body-mass=a.npy", "age=b.npy"]) == {"body-mass": "a.npy", "age": "b.npy"}
    assert values.by_name(["é" * 300]) == "é" * 300  # too long for a file's name
    with pytest.raises(ss.InputError, match="both with and without a name"):
        values.by_name(["mass=a.npy", "b.npy"])
    with pytest.warns(ss.Notice, match="Only the last"):
        assert values.by_name(["a.npy", "b.npy"]) == "b.npy"
