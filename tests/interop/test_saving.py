import shutil
import sys
from pathlib import Path

import diffusers
import pytest
import torch
from checkpoints import OLD, recent
from interop.served_folder import REPOSITORY, serve
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.interop import DiffusersScheduler, tune_pipeline

#: A tuned scheduler, as format version 1 saved it.
VERSION_1 = Path(__file__).with_name("version-1")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def tuned(pipeline, short_teachers, tmp_path):
    """A pipeline that is tuned and saved, its folder, and what it draws."""
    pipe, draw, _ = pipeline("ddpm")
    pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, solver="ipndm")
    tune_pipeline(pipe, None, 3, teachers=5, trials=1, quiet=True)
    pipe.save_pretrained(tmp_path / "saved")
    return pipe, tmp_path / "saved", draw


def test_a_pipeline_keeps_its_tuning_from_a_folder_and_from_the_hub(tuned, tmp_path, monkeypatch):
    pipe, folder, draw = tuned
    expected, report = draw(3), pipe.scheduler.tuned.report
    serve(monkeypatch, folder, tmp_path / "cache")
    for source in (folder, REPOSITORY):
        alone = DiffusersScheduler.from_pretrained(source, subfolder="scheduler")
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        whole = diffusers.DiffusionPipeline.from_pretrained(source, trust_remote_code=OLD)
        for pipe.scheduler in (alone, whole.scheduler):
            assert (pipe.scheduler.config.solver, pipe.scheduler.tuned.report) == ("ipndm", report)
            assert torch.equal(draw(3), expected)
    assert ss.load(folder).schedule == pipe.scheduler.convention.schedule


@recent
def test_a_trusted_pipeline_loads_before_sigmaspace_is_imported(tuned, tmp_path, monkeypatch):
    pipe, folder, _ = tuned
    serve(monkeypatch, folder, tmp_path / "cache")
    monkeypatch.delattr(diffusers.pipelines, DiffusersScheduler.__module__)
    monkeypatch.setattr(diffusers.utils.dynamic_modules_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    loaded = diffusers.DiffusionPipeline.from_pretrained(REPOSITORY, trust_remote_code=True)
    assert loaded.scheduler.tuned.report == pipe.scheduler.tuned.report


def test_a_scheduler_of_version_1_gives_what_it_gave_and_can_be_saved_again(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "scheduler")
    for _ in range(2):
        scheduler = DiffusersScheduler.from_pretrained(folder)
        scheduler.set_timesteps(3)
        x = torch.linspace(-2, 2, 192).sin().reshape(1, 3, 8, 8)
        for t in scheduler.timesteps:
            x = scheduler.step(0.99 * x + 0.01 * (x + float(t) / 500).sin(), t, x).prev_sample
        assert_close(x.flatten()[::48], torch.tensor([-5.3566, -5.8757, -2.7056, 6.9505]), rtol=0, atol=1e-3)
        scheduler.save_pretrained(folder)
    assert not list(folder.glob("*.safetensors"))


def test_saving_removes_only_the_tuning_that_it_replaces(tmp_path):
    mine = {"tuned.safetensors": (VERSION_1 / "tuned.safetensors").read_bytes(), "notes.sampler": b"mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    scheduler = DiffusersScheduler.from_pretrained(VERSION_1)
    scheduler.save_pretrained(tmp_path)
    scheduler.tuned = None
    scheduler.save_pretrained(tmp_path)
    assert contents(tmp_path).items() >= mine.items()
    assert not list(tmp_path.glob("tuned-*"))
    assert DiffusersScheduler.from_pretrained(tmp_path).tuned is None


def test_a_save_that_fails_leaves_the_earlier_one(tuned, tmp_path, monkeypatch):
    pipe, folder, _ = tuned
    monkeypatch.setattr(DiffusersScheduler, "to_json_string", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        DiffusersScheduler.from_pretrained(VERSION_1).save_pretrained(folder / "scheduler")
    assert DiffusersScheduler.from_pretrained(folder / "scheduler").tuned.report == pipe.scheduler.tuned.report


def test_a_tuning_that_was_left_behind_is_missed(tmp_path):
    DiffusersScheduler.from_pretrained(VERSION_1).save_pretrained(tmp_path)
    next(tmp_path.glob("tuned-*")).unlink()
    with pytest.raises(ss.InputError, match="which is missing"):
        DiffusersScheduler.from_pretrained(tmp_path)
