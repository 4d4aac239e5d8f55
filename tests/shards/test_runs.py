import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from encoders import save_exact_autoencoder, save_text_encoder
from runs import assert_same_state, metrics, stopping_at, train
from sharding import encoded, picture, record, write_shards, write_tar

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")
TINY = {"steps": 12, "batch": 8, "net": "mlp:width=16,blocks=1", "preconditioning": "edm", "snapshots": 0}


def flags(**options):
    return [word for name, value in (TINY | options).items() for word in (f"--{name.replace('_', '-')}", str(value))]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    def make(number):
        return record(number) | ({"png": b"junk"} if number in (5, 33) else {})

    return write_shards(tmp_path_factory.mktemp("shards"), [3] * 20, make=make)


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory, blank_previews):
    folder = tmp_path_factory.mktemp("run")
    with pytest.warns(ss.errors.Notice, match="^Skipped "):
        train(shards / "*.tar", folder, **TINY)
    return folder


@pytest.mark.usefixtures("skips_records")
def test_a_stopped_run_resumes_exactly_with_other_workers_and_says_what_it_skipped(shards, unbroken, tmp_path, run):
    with stopping_at(5):
        train(shards, tmp_path, **TINY)
    printed = run("train", shards, "--out", tmp_path, "--workers", 3, "--device", "cpu")
    assert_same_state(tmp_path, unbroken)
    assert "20 WebDataset shards" in printed and "records that were skipped: 2, listed in" in printed
    (listed,) = tmp_path.glob("shards-*/skipped.txt")
    assert sorted(listed.read_text().splitlines()) == [
        f"{name}\tit is not an image" for name in ("001.tar/5", "011.tar/33")
    ]
    assert metrics(tmp_path)[-1]["held_out_loss"]


@pytest.mark.usefixtures("skips_records")
def test_changed_shards_are_refused_and_moved_ones_are_not(shards, unbroken, tmp_path):
    folder, moved = shutil.copytree(unbroken, tmp_path / "run"), shutil.copytree(shards, tmp_path / "moved")
    train(moved, folder)
    write_tar(moved / "007.tar", {str(number): record(number, label=0) for number in range(21, 24)})
    with pytest.raises(ss.InputError, match="other data: it had other values"):
        train(moved, folder)
    (moved / "007.tar").unlink()
    with pytest.raises(ss.InputError, match="it had 20 shards, and now has 19"):
        train(moved, folder)


@pytest.mark.usefixtures("skips_records")
def test_the_config_repeats_the_run_and_takes_a_pattern_from_its_own_folder(shards, unbroken, tmp_path):
    config = (unbroken / "config.toml").read_text()
    relative = config.replace(
        json.dumps(str(shards / "*.tar")), json.dumps(os.path.relpath(shards / "*.tar", tmp_path))
    )
    assert relative != config
    (tmp_path / "config.toml").write_text(relative)
    train(None, tmp_path / "again", config=tmp_path / "config.toml")
    assert_same_state(tmp_path / "again", unbroken)


@pytest.mark.usefixtures("skips_records")
def test_shards_are_scored_as_a_folder_of_their_images_is(shards, unbroken, tmp_path):
    model, sound = ss.load(unbroken), range(0, 60, 12)
    write_tar(tmp_path / "0.tar", {str(number): record(number, 0) for number in sound})
    (folder := tmp_path / "images").mkdir()
    for number in sound:
        (folder / f"{number:02}.png").write_bytes(record(number)["png"])
    ours = ss.likelihood(model, tmp_path / "*.tar", max_draws=2, quiet=True)
    theirs = ss.likelihood(model, folder, labels=[0] * len(sound), max_draws=2, quiet=True)
    assert ours.bits_per_dim == theirs.bits_per_dim
    assert len(ss.evaluate(model, shards, features="values", evals=2, quiet=True).reference) == 29


@pytest.mark.slow
@pytest.mark.usefixtures("skips_records")
def test_a_report_measures_a_run_on_its_shards(unbroken, tmp_path):
    page = ss.report(unbroken, tmp_path / "report.html", n=8, features="values", quiet=True).read_text()
    assert "Nothing is measured" not in page and ".tar/" in page


def test_a_model_is_fine_tuned_and_distilled_on_shards_of_another_size(unbroken, tmp_path):
    def larger(number):
        return {"jpg": encoded(picture(number).repeat(2, 0).repeat(3, 1), "JPEG"), "cls": str(1 + number % 2)}

    other, options = write_shards(tmp_path / "other", [20, 20], make=larger), {"steps": 2, "batch": 4, "quiet": True}
    tuned = ss.train(other, tmp_path / "tuned", init=unbroken, **options)
    assert (tuned.codec.format.data_shape, tuned.classes.names) == ((6, 6), ["0", "1", "2"])
    assert not ss.distill(unbroken, other, tmp_path / "student", **options).can("denoising")
    write_tar(other / "001.tar", {"0": record(0, "new")})
    with pytest.raises(ss.InputError, match="no class 'new'"):
        ss.train(other, tmp_path / "refused", init=unbroken, **options)


@pytest.mark.slow
def test_captioned_shards_train_in_latents_and_resume_exactly(tmp_path, run):
    def make(number):
        colour = {"png": encoded(np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8))}
        return colour | ({"txt": "a red bag"} if number != 4 else {})

    shards = write_shards(tmp_path / "shards", [10, 10], make=make)
    save_exact_autoencoder(autoencoder := tmp_path / "autoencoder")
    save_text_encoder(text_encoder := tmp_path / "text")
    options = TINY | {"autoencoder": autoencoder, "text_encoder": text_encoder, "net": "unet:width=8", "steps": 4}
    train(shards, tmp_path / "unbroken", flip=True, **options)
    with stopping_at(2):
        train(shards, tmp_path / "run", flip=True, **options)
    assert "Records with no caption: 1, listed in" in run("train", shards, "--out", tmp_path / "run", "--workers", 2)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken")
    assert [file.read_text() for file in tmp_path.glob("run/shards-*/uncaptioned.txt")] == ["000.tar/4\n"]
    assert len(ss.evaluate(ss.load(tmp_path / "run"), shards, features="values", evals=2, quiet=True).reference) == 10
    page = ss.report(tmp_path / "run", n=8, features="values", quiet=True).read_text()
    assert "Nothing is measured" not in page


@pytest.mark.usefixtures("skips_records")
def test_shards_train_on_each_device(shards, tmp_path, device):
    train(shards, tmp_path, **TINY | {"steps": 2, "device": device})
    assert float(metrics(tmp_path)[-1]["held_out_loss"]) > 0


def test_shards_are_never_replaced(tmp_path, refused):
    folder = write_shards(tmp_path / "shards", [8], ".parquet")
    before = (folder / "000.parquet").read_bytes()
    train(folder / "*.parquet", tmp_path / "run", **TINY | {"steps": 1})
    assert "never replaced" in refused("report", tmp_path / "run", "--out", folder / "000.parquet", "--overwrite")
    assert "would mix" in refused("train", folder, "--out", folder, "--overwrite")
    assert (folder / "000.parquet").read_bytes() == before


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--labels", "labels.csv"], "Remove --labels"),
        (["--condition", "other"], "Remove --condition"),
        (["--size", 4, "--crop", 5], "Lower --crop"),
        (["--size", 2000], "Lower --size"),
        (["--header"], "Only a table"),
    ],
)
def test_options_that_shards_cannot_take_are_refused(shards, tmp_path, refused, extra, message):
    assert message in refused("train", shards, "--out", tmp_path / "run", *extra)


#: Kills a run, and resumes a copy of it on two processes. All three are forked, so that torch is imported once.
KILLED = """
import multiprocessing, os, shutil, signal, socket, sys
import torch._dynamo
from sigmaspace.cli import main
from sigmaspace.training.trainer import Trainer

*arguments, killed, resumed = sys.argv[1:]
fork = multiprocessing.get_context("fork")
step = Trainer.step

def die_at_step_8(self, *rest):
    if self.steps == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, *rest)

def resume(rank, port):
    os.environ.update(WORLD_SIZE="2", RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    main([*arguments, resumed])

def exit_codes(*processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]

Trainer.step = die_at_step_8
assert exit_codes(fork.Process(target=main, args=[[*arguments, killed]])) == [-signal.SIGKILL]
Trainer.step = step
shutil.copytree(killed, resumed)
with socket.create_server(("127.0.0.1", 0)) as server:
    port = server.getsockname()[1]
assert exit_codes(*(fork.Process(target=resume, args=[rank, port]) for rank in range(2))) == [0, 0]
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="There is no SIGKILL.")
@pytest.mark.usefixtures("skips_records")
def test_a_killed_run_resumes_exactly_and_two_processes_see_the_same_batches(shards, unbroken, tmp_path):
    arguments = ["train", shards, *flags(device="cpu", save_every=3), "--out"]
    subprocess.run([sys.executable, "-c", KILLED, *arguments, tmp_path / "one", tmp_path / "two"], check=True)
    train(shards, tmp_path / "one")
    assert_same_state(tmp_path / "one", unbroken)
    assert_same_state(tmp_path / "two", unbroken, within=1e-4)
