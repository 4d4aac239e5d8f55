"""`distill` makes a model of one or two steps, as a run."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from runs import PLAIN, VECTORS, Planned, assert_same_state, assert_same_weights, stopping_at, train

import sigmaspace as ss
from sigmaspace.mixture import budget
from sigmaspace.scoring.wasserstein import distance

pytestmark = pytest.mark.usefixtures("brief_validation")

QUIET = {"quiet": True, "device": "cpu", "precision": "float32"}


@pytest.fixture(autouse=True)
def few_examples_for_the_prior(monkeypatch):
    """A network as small as these could afford tens of thousands."""
    monkeypatch.setattr(budget, "MAX_EXAMPLES", 256)


@pytest.fixture
def no_previews(monkeypatch):
    monkeypatch.setattr("sigmaspace.training.previews.Previewer.preview", lambda *_: Image.new("L", (1, 1)))


def ring(count, seed=0):
    random = np.random.default_rng(seed)
    angle = random.uniform(0, 2 * np.pi, count)
    return np.stack([np.cos(angle), np.sin(angle)], 1) + random.normal(0, 0.03, (count, 2))


@pytest.fixture(scope="module")
def ring_teacher():
    options = {"steps": 500, "preconditioning": "edm", "net": "mlp:width=64,blocks=2", "snapshots": 0}
    return Planned(ring(4000), **options).trained().result


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train(VECTORS, folder, steps=5, snapshots=0, **PLAIN)
    return folder


@pytest.fixture(scope="module")
def student(trained, tmp_path_factory):
    ss.distill(trained, out=(folder := tmp_path_factory.mktemp("student")), steps=3, batch=8, **QUIET)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "options"), [(None, {}), (ring(4000), {"batch": 128, "teacher_steps": 6})], ids=["no data", "data"]
)
def test_one_step_comes_far_closer_to_the_data_than_the_teachers(data, options, ring_teacher, tmp_path, monkeypatch):
    monkeypatch.undo()  # the prior needs all of its examples
    student = ss.distill(ring_teacher, data, tmp_path, steps=300, **options, **QUIET)

    def error(model, evals):
        return distance(model.sample(4000, evals=evals).float(), torch.tensor(ring(4000, seed=1)).float())

    assert max(error(student, 1), error(student, 2)) < error(ring_teacher, 1) / 3
    assert (student.sample(4000, evals=1).norm(dim=1) - 1).std() < 0.05


@pytest.mark.slow
@pytest.mark.usefixtures("no_previews")
def test_a_run_resumes_is_extended_and_is_repeated_from_its_config(teacher, tmp_path):
    whole = ss.distill(teacher, out=tmp_path / "whole", steps=4, **QUIET)
    with stopping_at(3):
        ss.distill(teacher, out=tmp_path / "broken", steps=4, **QUIET)
    ss.distill(teacher, out=tmp_path / "broken", steps=4, **QUIET)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    assert_same_weights(train(None, tmp_path / "repeat", config=tmp_path / "whole/config.toml"), whole)
    longer = ss.distill(teacher, out=tmp_path / "whole", steps=6, **QUIET)
    assert longer.sampler == whole.sampler
    assert not torch.equal(longer.sample(4), whole.sample(4))


@pytest.mark.slow
@pytest.mark.usefixtures("no_previews")
def test_the_teachers_options_need_not_be_given_again_and_cannot_change(teacher, tmp_path):
    ss.distill(teacher, out=tmp_path, steps=2, teacher_steps=5, **QUIET)
    assert ss.distill(teacher, out=tmp_path, steps=3, **QUIET).objective.teacher_steps == 5
    with pytest.raises(ss.InputError, match="another --teacher-steps"):
        ss.distill(teacher, out=tmp_path, teacher_steps=4, **QUIET)
    with pytest.raises(ss.InputError, match="is an input"):
        ss.distill(teacher, out=teacher, **QUIET)
    with pytest.raises(ss.InputError, match="`distill` did not start"):
        ss.distill(teacher, out=shutil.copytree(teacher, tmp_path / "another run"), **QUIET)


@pytest.mark.slow
@pytest.mark.usefixtures("no_previews")
def test_a_run_that_was_killed_before_its_first_checkpoint_starts_again(teacher, tmp_path):
    whole = ss.distill(teacher, out=tmp_path, steps=4, **QUIET)
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()
    assert_same_weights(ss.distill(teacher, out=tmp_path, steps=4, **QUIET), whole)


@pytest.mark.slow
@pytest.mark.usefixtures("no_previews")
def test_a_model_in_memory_is_left_as_it_was_and_teaches_as_its_file_does(teacher, tmp_path):
    model = ss.load(teacher, device="cpu")
    with stopping_at(2):
        ss.distill(model, out=tmp_path / "memory", steps=4, **QUIET)
    student = ss.distill(model, out=tmp_path / "memory", steps=4, **QUIET)
    assert model.can("denoising")
    assert_same_weights(model, ss.load(teacher, device="cpu"))
    assert_same_weights(student, ss.distill(teacher, out=tmp_path / "file", steps=4, **QUIET))
    assert '"init"' in (tmp_path / "memory/config.toml").read_text().partition("from_python =")[2]


def test_classes_are_kept_and_a_budget_is_never_exceeded(student):
    model, calls = ss.load(student, device="cpu"), []
    model.denoiser.network.register_forward_hook(lambda *_: calls.append(None))
    for evals, expected in {1: 1, 2: 2, 50: 2, None: 2}.items():
        calls.clear()
        dark, bright = model.sample(2, label=["dark", "bright"], evals=evals).float().mean((1, 2))
        assert (len(calls), dark < 90, bright > 160) == (expected, True, True)


@pytest.mark.slow
def test_an_imported_checkpoint_is_distilled_from_the_command_line(run, tmp_path):
    pytest.importorskip("diffusers")
    tiny.save_ddpm(tmp_path / "ddpm")
    np.save(tmp_path / "images.npy", tiny.IMAGES)
    for name, data in {"with": [tmp_path / "images.npy"], "without": []}.items():
        run("distill", tmp_path / "ddpm", *data, "--out", tmp_path / name, "--steps", 2, "--teacher-steps", 3)
        said = run("sample", tmp_path / name, "--evals", 1, "--out", tmp_path / f"{name}.npy")
        assert "1 NFE" in said
        assert "--sigma-max" not in said  # which a distilled model refuses
        model = json.loads((tmp_path / name / "run.json").read_text())["content"]["model"]
        assert (model["prior"]["name"], model["objective"]["options"]["teacher_steps"]) == ("mixture", 3)


@pytest.mark.usefixtures("no_previews")
def test_a_condition_that_cannot_be_drawn_needs_data(tmp_path):
    tiny.train(tiny.TABLE, tmp_path / "teacher", condition=tiny.TABLE[:, :1], device="cpu")
    with pytest.raises(ss.InputError, match="Give the DATA"):
        ss.distill(tmp_path / "teacher", out=tmp_path / "student", steps=2, **QUIET)
    student = ss.distill(
        tmp_path / "teacher", tiny.TABLE, tmp_path / "student", condition=tiny.TABLE[:, :1], steps=2, **QUIET
    )
    low, high = student.sample(condition=np.array([[-2.0], [2.0]]), evals=1)[:, 0]
    assert low < -1 < 1 < high


@pytest.mark.slow
def test_it_is_distilled_on_each_device_and_reported_on(device, trained, pictures, tmp_path):
    model = ss.distill(trained, out=tmp_path, steps=2, batch=4, **QUIET | {"device": device})
    assert model.sample(1, label="dark", precision="float32").float().mean() == pytest.approx(60, abs=20)
    if device == "cpu":
        assert "The run had none" in ss.report(tmp_path, quiet=True).read_text()
        page = ss.report(tmp_path, data=pictures, features="values", overwrite=True, quiet=True).read_text()
        assert "samples against" in page


REFUSED = {
    "likelihood": lambda model, data, folder: ss.likelihood(model, data),
    "tune": lambda model, data, folder: ss.tune(model, 2),
    "study": lambda model, data, folder: ss.study(model, folder),
    "invert": lambda model, data, folder: model.invert(data),
    "inpaint": lambda model, data, folder: model.inpaint(data, np.eye(8, dtype=bool)),
    "sdedit": lambda model, data, folder: model.sdedit(data),
    "interpolate": lambda model, data, folder: model.interpolate(data, data),
    "guidance": lambda model, data, folder: model.sample(guidance=2),
    "solver": lambda model, data, folder: model.sample(solver="heun"),
    "steps": lambda model, data, folder: model.sample(steps=3),
    "program": lambda model, data, folder: ss.export(model, folder / "program.pt2"),
    "fine-tuning": lambda model, data, folder: ss.train(data, folder, init=model, steps=1),
    "distilling": lambda model, data, folder: ss.distill(model, out=folder, steps=1),
}


@pytest.mark.parametrize("job", REFUSED)
def test_what_no_longer_applies_is_refused(job, student, pictures, tmp_path):
    with pytest.raises(ss.InputError, match="distilled"):
        REFUSED[job](ss.load(student, device="cpu"), pictures, tmp_path / "out")
    assert not (tmp_path / "out").exists()
