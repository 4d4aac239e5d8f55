"""A killed `sample` or `edit` goes on with the same command, and a folder's other files are the user's."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import VECTORS, train

from sigmaspace.sampling.job import SamplingJob


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, pictures):
    monkeypatch.chdir(tmp_path)
    np.save("few.npy", pictures[:2])
    np.save("mask.npy", np.tri(8))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    train(VECTORS, folder := tmp_path_factory.mktemp("table"), steps=2)
    return folder


@pytest.fixture
def solved(monkeypatch):
    """The first row of each batch that is sampled. A batch that starts at `solved.fatal` kills the job."""

    class Solved(list):
        fatal = None

    solved, solve = Solved(), SamplingJob.start_batch

    def counting(sampling, rows, sigmas=None, *arguments, **options):
        if sigmas is None:  # an inversion has its own
            if rows.start == solved.fatal:
                raise Killed
            solved.append(rows.start)
        return solve(sampling, rows, sigmas, *arguments, **options)

    monkeypatch.setattr(SamplingJob, "start_batch", counting)
    return solved


def contents(place):
    return [path.read_bytes() for path in (sorted(Path(place).iterdir()) if Path(place).is_dir() else [Path(place)])]


@pytest.mark.parametrize(
    ("line", "out"),
    [
        *(("sample MODEL -n 8", out) for out in ("made", "made.npy", "made.png")),
        ("sample TABLE -n 8", "made.csv"),
        ("sample MODEL -n 8 --overwrite", "made"),
        ("edit MODEL few.npy -n 4 --strength 0.5", "made"),
        ("edit MODEL few.npy -n 4 --mask mask.npy", "made.npy"),
        ("edit MODEL few.npy -n 4 --towards few.npy", "made.npy"),
    ],
)
def test_a_killed_job_makes_only_the_rest_and_ends_as_an_unbroken_one(run, trained, table_run, solved, line, out):
    words = [{"MODEL": trained, "TABLE": table_run}.get(word, word) for word in f"{line} --evals 3 --batch 2".split()]
    run(*words, "--out", f"whole-{out}")
    solved.fatal = 4
    with pytest.raises(Killed):
        run(*words, "--out", out)
    solved.fatal, solved[:] = None, []
    run(*words, "--out", out)
    assert solved == [4, 6]
    assert contents(out) == contents(f"whole-{out}")
    assert not list(Path().rglob("*.partial"))


@pytest.mark.parametrize("other", ["--evals 4", "--class dark", "--guidance 2", "--ema 0", "--no-clamp"])
def test_another_job_never_takes_up_a_killed_ones_samples(run, refused, trained, solved, other):
    words = ["sample", trained, "-n", 4, "--batch", 2, "--evals", 3]
    solved.fatal = 2
    for out in ("made", "made.npy"):
        with pytest.raises(Killed):
            run(*words, "--out", out)
    solved.fatal, solved[:] = None, []
    assert "already exists" in refused(*words, *other.split(), "--out", "made")
    run(*words, *other.split(), "--out", "made.npy")
    assert solved == [0, 2]
    assert not list(Path().rglob("*.partial"))


@pytest.mark.slow
def test_a_process_that_is_killed_outright_goes_on(run, trained):
    words = ["sample", trained, "--out", "made", "-n", "150", "--batch", "1", "--evals", "1", "--device", "cpu"]
    with subprocess.Popen([sys.executable, "-m", "sigmaspace", *words]) as job:
        while job.poll() is None and not Path("made/000002.png").exists():
            time.sleep(0.002)
        job.kill()
    assert job.returncode in (-signal.SIGKILL, 1)
    Path(f"made/.000149.png.{job.pid}.partial").touch()
    first = Path("made/000000.png").stat().st_mtime_ns
    run(*words)
    assert sorted(path.name for path in Path("made").iterdir()) == [f"{seed:06}.png" for seed in range(150)]
    assert Path("made/000000.png").stat().st_mtime_ns == first


def test_overwrite_replaces_our_samples_and_no_picture_of_the_users(run, refused, trained, pictures):
    words = ["sample", trained, "--out", "made", "-n", 2]
    run(*words, "--evals", 1)
    before = contents("made")
    assert "--overwrite" in refused(*words, "--evals", 1)
    run(*words, "--evals", 2, "--overwrite")
    assert not set(contents("made")) & set(before)
    Image.fromarray(pictures[0]).save("made/000001.png")
    before = contents("made")
    assert "000001.png is in the way" in refused(*words, "--overwrite")
    assert contents("made") == before


def test_samples_that_became_training_data_are_not_replaced(run, refused, trained):
    run("sample", trained, "--out", "made", "-n", 2, "--evals", 1)
    run("train", "made", "--out", "run", "--steps", 1, "--batch", 2)
    assert "never replaced" in refused("sample", "run", "--out", "made", "-n", 2, "--overwrite")
