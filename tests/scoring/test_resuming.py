"""A stopped job goes on with the same call, and ends as an unbroken one does."""

import contextlib
import os

import numpy as np
import pytest
import torch
from exact import MIXTURE, seeded

import sigmaspace as ss
from sigmaspace import cluster
from sigmaspace.sampling import job_cache
from sigmaspace.scoring import bound, likelihood
from sigmaspace.studies.figures import Chart
from sigmaspace.tables.io.results import table_bytes

DATA = MIXTURE.sample(200, seeded()).numpy()
MODEL = ss.Model(MIXTURE, ss.Codec((2,)))
JOBS = {
    "likelihood": lambda model, data, seed: ss.likelihood(model, data, max_draws=6, seed=seed, quiet=True).per_example,
    "evaluate": lambda model, data, seed: ss.evaluate(model, data, evals=3, batch=9, seed=seed, quiet=True).as_json(),
    "tune": lambda model, data, seed: ss.tune(model, 2, teachers=16, trials=9, batch=8, seed=seed, quiet=True).report,
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMASPACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(likelihood, "CHUNK_ELEMENTS", 128)
    monkeypatch.setattr(bound, "PILOT_ELEMENTS", 128)
    monkeypatch.setattr(Chart, "png", lambda chart: repr(chart.rows).encode())  # drawing is slow
    monkeypatch.setattr("sigmaspace.tables.metrics.trees.available", lambda: False)  # and so are boosted trees
    return tmp_path / "cache"


@pytest.fixture
def always_saving(monkeypatch):
    monkeypatch.setattr(job_cache, "SAVE_SECONDS", 0)
    monkeypatch.setattr(job_cache, "SHARE_OF_TIME", np.inf)


@contextlib.contextmanager
def calls(stop_at=None):
    """Lists the calls of any mixture, and expects the job to be interrupted at one of them if asked."""
    made, forward = [], ss.GaussianMixture.forward

    def counted(mixture, x, sigma):
        if len(made) == stop_at:
            raise KeyboardInterrupt
        made.append(len(x))
        return forward(mixture, x, sigma)

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(KeyboardInterrupt) if stop_at else contextlib.nullcontext(),
    ):
        patch.setattr(ss.GaussianMixture, "forward", counted)
        yield made


def files(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def unbroken(job, *arguments):
    """A job's result and count of calls, with nothing to go on from."""
    with pytest.MonkeyPatch.context() as patch, calls() as made:
        patch.setattr(job_cache.JobCache, "read", lambda *_: ({}, {}))
        patch.setattr(job_cache.JobCache, "save", lambda *_: None)
        return job(*arguments), len(made)


@pytest.mark.parametrize("job", JOBS)
def test_a_stopped_job_goes_on_to_the_same_result(job, always_saving, own_cache):
    expected, count = unbroken(JOBS[job], MODEL, DATA, 0)
    with calls(stop_at=count - 7):
        JOBS[job](MODEL, DATA, 0)
    with calls() as made:
        assert JOBS[job](MODEL, DATA, 0) == expected
    assert len(made) <= 12 + 24 * (job == "likelihood") < count / 2  # the pilot estimate is made again
    assert bool(files(own_cache)) == (job == "tune")


@pytest.mark.parametrize("job", JOBS)
def test_damaged_work_is_done_again(job, always_saving, own_cache):
    expected, count = unbroken(JOBS[job], MODEL, DATA, 0)
    with calls(stop_at=count - 7):
        JOBS[job](MODEL, DATA, 0)
    for index, file in enumerate(sorted(files(own_cache))):
        content = file.read_bytes()
        file.write_bytes(content[:-9] if index % 2 else content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    assert JOBS[job](MODEL, DATA, 0) == expected


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_saved_work_serves_no_other_job(job, always_saving):
    other = ss.Model(MIXTURE, ss.Codec((2,), dtype="uint8", mean=(128.0,), scale=(250.0,), bounds=(0, 255), step=1))
    jobs = [(MODEL, DATA, 1), (MODEL, DATA[::-1].copy(), 0), (other, other.codec.decode(torch.tensor(DATA)), 0)]
    with calls(stop_at=unbroken(JOBS[job], MODEL, DATA, 0)[1] - 7):
        JOBS[job](MODEL, DATA, 0)
    for arguments in jobs:
        assert JOBS[job](*arguments) == unbroken(JOBS[job], *arguments)[0]


def test_teachers_are_not_served_to_weights_that_differ_in_their_middle_rows(trained):
    def tune(model):
        model.samplers_folder = None
        return ss.tune(model, 1, teachers=4, trials=1, precision="float32", quiet=True).report

    model = ss.load(trained)
    before = tune(model)
    for weights in model.parameters():
        if weights.ndim > 1:
            weights.data[1:-1] *= 0.5
    assert tune(model) == unbroken(tune, model)[0] != before


def test_each_process_goes_on_from_its_own_draws(always_saving, monkeypatch):
    """Two processes take turns here. The second was stopped, and the first had got further."""
    monkeypatch.setattr(cluster, "world_size", lambda: 2)
    shares = []

    def work(rank):
        monkeypatch.setattr(cluster, "rank", lambda: rank)
        monkeypatch.setattr(cluster, "all_reduce", lambda sums: shares.append(sums.clone()) or sums.mul_(2))
        ss.likelihood(MODEL, DATA, error=1e-9, max_draws=4, quiet=True)

    work(1)
    expected = shares[:]
    for rank, stop_at in ((0, 50), (1, 45)):
        with calls(stop_at):
            work(rank)
    shares.clear()
    work(1)
    assert len(shares) == 2
    assert all(map(torch.equal, shares, expected))


@pytest.mark.parametrize("job", ["likelihood", "evaluate"])
def test_nothing_is_written_for_a_short_job(job, own_cache, monkeypatch):
    monkeypatch.setattr(job_cache, "SAVE_SECONDS", np.inf)
    JOBS[job](MODEL, DATA, 0)
    assert not own_cache.exists()


@pytest.mark.parametrize("job", JOBS)
def test_nothing_is_kept_for_code_that_has_no_name(job, always_saving, own_cache):
    class Unnamed(ss.GaussianMixture):
        pass

    JOBS[job](ss.Model(Unnamed([[0.0, 0.0]], 0.5), MODEL.codec), DATA, 0)
    assert not own_cache.exists()


def test_a_job_finishes_though_its_cache_cannot_be_written(always_saving, own_cache):
    own_cache.write_text("a file")
    with pytest.warns(ss.Notice, match="SIGMASPACE_CACHE") as notices:
        assert JOBS["evaluate"](MODEL, DATA, 0) == unbroken(JOBS["evaluate"], MODEL, DATA, 0)[0]
    assert len(notices) == 1


def test_the_oldest_teachers_and_half_written_files_are_pruned(own_cache, monkeypatch):
    monkeypatch.setattr(job_cache, "MAX_BYTES", 250)
    for age, name in enumerate(["a" * 24, "b" * 24, "c" * 24, "mine"]):
        (folder := own_cache / "teachers" / name).mkdir(parents=True)
        (folder / "0-8.safetensors").write_bytes(bytes(100))
        (folder / ".8-16.safetensors.999999999.partial").touch()
        os.utime(folder, (1000 - age, 1000 - age))
    JOBS["tune"](MODEL, DATA, 0)
    left = {name: len(files(own_cache / "teachers" / name)) for name in ("a" * 24, "b" * 24, "c" * 24, "mine")}
    assert list(left.values()) == [1, 1, 0, 2]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stopped_study_keeps_its_finished_figures(tmp_path, own_cache, overwrite):
    def study(out, **options):
        return ss.study(MIXTURE, tmp_path / out, **{"only": ["terms", "loss"], "n": 8, "quiet": True, **options})

    expected = study("old")
    out = "old" if overwrite else "new"
    with calls(stop_at=60):
        study(out, overwrite=overwrite)
    with pytest.raises(ss.InputError, match="--overwrite"):
        study(out, seed=1)
    with calls() as made:
        assert study(out, overwrite=overwrite) == expected
    assert len(made) == len(expected["loss"])
    assert (tmp_path / out / "terms.csv").read_bytes() == table_bytes(expected["terms"])
    assert not files(own_cache)
