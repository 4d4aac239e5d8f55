"""One job at a time owns an output, and loses nothing to another job, a stop or a full disk."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import VECTORS, train

import sigmaspace as ss
from sigmaspace.files import writes
from sigmaspace.sampling.job import SamplingJob

pytestmark = pytest.mark.usefixtures("new_seeds")
SAMPLE = "sample {model} -n 4 --batch 2 --evals 2"
RESTORE = "restore {model} photo.png --noise-std 5 -n 4 --batch 2 --evals 2"


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, pictures):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(pictures[0]).save("photo.png")


@pytest.fixture(autouse=True)
def plain_comparisons(monkeypatch):
    """Laying out a figure would be most of a tiny `restore`. This one shows the same values, with no axes or titles."""

    def comparison(results, mean):
        shown = [*results.moments] if mean is None else [*results.moments, mean]
        return Image.fromarray(np.concatenate(shown).reshape(-1, 8).clip(0, 255).astype(np.uint8))

    monkeypatch.setattr("sigmaspace.restoring.outputs.comparison", comparison)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The least network of 8x8 pictures. Nothing here depends on what it has learnt."""
    file = tmp_path_factory.mktemp("model") / "model.safetensors"
    network = ss.networks.UNet((1, 8, 8), width=8, multipliers=[1], blocks=1, attention=0)
    codec = ss.Codec.fit(np.random.default_rng(0).integers(0, 256, (64, 8, 8), np.uint8))
    ss.Model(ss.Denoiser(network), codec).save(file)
    return file


@pytest.fixture
def words(model):
    return lambda line: [word.format(model=model) for word in line.split()]


@pytest.fixture
def midway(monkeypatch):
    """A list of functions, of which one is called and dropped each time that a job starts its second batch."""
    waiting, started = [], SamplingJob.start_batch

    def starting(job, rows, *arguments, **options):
        if rows.start == 2 and waiting:
            waiting.pop()()
        return started(job, rows, *arguments, **options)

    monkeypatch.setattr(SamplingJob, "start_batch", starting)
    return waiting


def kill():
    raise Killed


def contents(place):
    return [path.read_bytes() for path in (sorted(Path(place).iterdir()) if Path(place).is_dir() else [Path(place)])]


def values(place):
    if Path(place).is_dir():
        return [values(path) for path in sorted(Path(place).iterdir())]
    return np.load(place) if Path(place).suffix == ".npy" else np.asarray(Image.open(place))


def seed_in(printed):
    return re.search(r"--seed (\d+)", printed)[1]


def hidden():
    return list(Path().rglob(".*"))


@pytest.mark.parametrize("line", [SAMPLE, RESTORE, "edit {model} photo.png --strength 0.9 -n 4 --batch 2 --evals 2"])
def test_a_command_with_no_seed_draws_one_and_says_which(run, words, line):
    seeds = [seed_in(run(*words(f"{line} --out {name}.npy"))) for name in "ab"]
    assert seeds[0] != seeds[1]
    assert contents("a.npy") != contents("b.npy")
    assert "--seed" not in run(*words(f"{line} --out c.npy --seed {seeds[0]}"))
    assert contents("c.npy") == contents("a.npy")


@pytest.mark.parametrize("out", ["made", "made.npy"])
@pytest.mark.parametrize("line", [SAMPLE, RESTORE])
def test_a_stopped_job_remembers_its_seed_until_it_ends(run, words, midway, capsys, line, out):
    midway.append(kill)
    with pytest.raises(Killed):
        run(*words(f"{line} --out {out}"))
    seed = seed_in(capsys.readouterr().out)
    assert seed_in(run(*words(f"{line} --out {out}"))) == seed
    run(*words(f"{line} --out whole-{out} --seed {seed}"))
    assert contents(out) == contents(f"whole-{out}")
    assert seed_in(run(*words(f"{line} --out {out} --overwrite"))) != seed
    assert not hidden()


@pytest.mark.parametrize("out", ["made", "made.npy"])
@pytest.mark.parametrize("line", [SAMPLE, RESTORE])
def test_a_second_job_is_refused_and_the_first_is_unharmed(run, refused, words, midway, line, out):
    messages = []
    midway.append(lambda: messages.append(refused(*words(f"{SAMPLE} --seed 2 --out ./{out} --overwrite"))))
    run(*words(f"{line} --seed 1 --out {out}"))
    assert "Another job is writing" in messages[0]
    run(*words(f"{line} --seed 1 --out whole-{out}"))
    assert contents(out) == contents(f"whole-{out}")
    assert not hidden()


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize(
    ("out", "file", "beside"), [("a.npy", "a.npy", "a-2.npy"), ("a", "a/000003.png", "a/000003-2.png")]
)
def test_a_file_that_appears_is_left_and_the_result_goes_beside_it(
    run, refused, words, midway, flag, out, file, beside
):
    midway.append(lambda: Path(file).write_text("mine"))
    assert beside in refused(*words(f"{SAMPLE} --seed 1 --out {out} {flag}"))
    assert Path(file).read_text() == "mine"
    run(*words(f"{SAMPLE} --seed 1 --out whole/{out}"))
    assert contents(beside) == contents(f"whole/{file}")
    assert not hidden()


def test_a_file_that_appears_while_tuning_is_left(model, monkeypatch):
    integrate = SamplingJob.final_states

    def integrating(*arguments, **options):
        Path("tuned.safetensors").write_text("mine")
        return integrate(*arguments, **options)

    monkeypatch.setattr(SamplingJob, "final_states", integrating)
    with pytest.raises(ss.InputError, match="left alone"):
        ss.tune(ss.load(model), 2, "tuned.safetensors", teachers=4, trials=1, quiet=True)
    assert Path("tuned.safetensors").read_text() == "mine"
    assert ss.TunedSampler.load("tuned-2.safetensors").evals == 2


@pytest.fixture
def killed_after(monkeypatch):
    """Kills the next job as soon as it has put so many files in place."""
    left = []
    move = writes.move

    def moving(source, target):
        move(source, target)
        if left and left.pop():
            raise Killed

    monkeypatch.setattr(writes, "move", moving)
    return lambda count: left.extend([True] + [False] * (count - 1))


@pytest.mark.parametrize(
    ("ending", "written"), [(".npy", 1), (".npy", 2), (".npy", 3), (".npy", 4), ("", 4), ("", 5), ("", 6)]
)
def test_a_restore_that_stopped_between_its_outputs_goes_on(run, words, killed_after, ending, written):
    def line(folder):
        return words(" ".join([RESTORE, *(f"--{name} {folder}/{name}{ending}" for name in ("out", "mean", "std"))]))

    killed_after(written)
    with pytest.raises(Killed):
        run(*line("stopped"))
    run(*line("whole"), "--seed", seed_in(run(*line("stopped"))))
    for name in (f"out{ending}", f"mean{ending}", f"std{ending}", "out-comparison.png"):
        assert np.array_equal(values(f"stopped/{name}"), values(f"whole/{name}"))
    assert not hidden()


def test_an_edit_that_stopped_between_two_sizes_goes_on(run, words, killed_after):
    Path("sizes").mkdir()
    for side in (8, 12):
        Image.new("L", (side, side)).save(f"sizes/{side}.png")
    line = words("edit {model} sizes --keep-size --strength 0.5 --evals 2 --out made")
    killed_after(1)
    with pytest.raises(Killed):
        run(*line)
    first = Path("made/000000.png").stat().st_mtime_ns
    run(*line)
    assert len(contents("made")) == 2
    assert Path("made/000000.png").stat().st_mtime_ns == first


def test_a_job_that_fails_leaves_no_seed_behind(refused, words):
    Path("reward.py").write_text("def broken(x):\n    return x.flatten(1).sum(1) * float('nan')\n")
    message = refused(*words(f"{SAMPLE} --guidance reward.py:broken --out new/made.npy"))
    assert seed_in(message)
    assert "not finite" in message
    assert not Path("new").exists()


def test_first_numbers_the_files_of_an_edit(run, words):
    run(*words("edit {model} photo.png --towards photo.png -n 2 --steps 2 --first 7 --out made"))
    assert sorted(path.name for path in Path("made").iterdir()) == ["000007.png", "000008.png"]


def test_what_a_stopped_restore_wrote_is_not_free_for_another_job_or_once_changed(run, refused, words, killed_after):
    line = words(f"{RESTORE} --out out.npy --mean mean.npy")
    killed_after(1)
    with pytest.raises(Killed):
        run(*line)
    assert "already exists" in refused(*line, "--noise-std", 6)
    np.save("out.npy", [1, 2])
    assert "already exists" in refused(*line)


WITH_LITTLE_ROOM = """
import resource, sys
from sigmaspace.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as exited:
        print("status", exited.code, flush=True)
"""


@pytest.mark.slow
def test_a_write_that_finds_no_room_names_its_file_and_leaves_nothing(model, run):
    pytest.importorskip("resource")
    train(VECTORS[:, :2], "rows", steps=1)
    lines = {f"out{ending}": "export rows" for ending in (".pt2", ".safetensors")}
    lines |= {f"out{ending}": "sample rows -n 200 --evals 2" for ending in (".csv", ".xlsx", ".parquet", ".h5")}
    lines |= {f"out{ending}": f"sample {model} -n 30 --evals 2" for ending in (".npy", ".tif", ".nii")}
    commands = [f"{line} --out {out}" for out, line in lines.items()]
    done = subprocess.run([sys.executable, "-c", WITH_LITTLE_ROOM, *commands], capture_output=True, text=True)
    assert re.findall(r"status (\d+)", done.stdout) == ["1"] * len(lines), done.stderr
    assert re.findall(r"Error: (\S+) could not be written.*Make room", done.stderr) == list(lines)
    assert "Traceback" not in done.stderr
    assert not list(Path().glob("out*"))
    assert seed_in(run(*commands[2].split())) == seed_in(done.stdout)
