"""Three processes under torchrun, on gloo over the loopback interface."""

import json
import re
import shutil

import numpy as np
import pytest
from launching import fresh_torchrun, torchrun
from PIL import Image
from runs import assert_same_state, metrics, train

import sigmaspace as ss

pytestmark = pytest.mark.slow
OPTIONS = {"steps": 14, "batch": 8, "net": "unet:width=16", "device": "cpu", "precision": "float32"}
CHUNK_ELEMENTS = 8 * 64
WORK = f"""
import os, signal, sys
import numpy as np
import sigmaspace as ss
from launching import monitor_briefly
from sigmaspace.cli import main
from sigmaspace.scoring import likelihood
from sigmaspace.scoring.bound import Bound
from sigmaspace.training.trainer import Trainer

rank, step, draws = os.environ["RANK"], Trainer.step, []

def watched(trainer, batch, *rest):
    draws.append(batch.y.flatten(1)[0].numpy())
    if (trainer.steps, rank, stop) == (8, "2", True):
        signal.raise_signal(signal.SIGUSR1)
    return step(trainer, batch, *rest)

def command(line):
    try:
        main([*line.split(), "--device", "cpu", "--precision", "float32"])
    except SystemExit as exited:
        assert not exited.code

monitor_briefly()
Trainer.step, stop = watched, False
if sys.argv[1] == "start":
    weights = ss.train("data.npy", "whole", **{OPTIONS}).parameters()
    np.savez(rank, weights=np.concatenate([one.detach().flatten() for one in weights]), draws=draws)
    try:
        stop = True
        ss.train("data.npy", "broken", **{OPTIONS})
    except ss.Unfinished:
        pass
else:
    command("train data.npy --out broken")
    command("sample whole --out folder -n 7 --seed 9 --first 3 --steps 3")
    command("sample whole --out two.npy -n 2 --seed 9 --first 3 --steps 3")
    likelihood.CHUNK_ELEMENTS, score, chunks = {CHUNK_ELEMENTS}, Bound.__call__, []
    Bound.__call__ = lambda bound, rows, *rest: chunks.append(rows) or score(bound, rows, *rest)
    command("likelihood whole data.npy --json --max-draws 8 --out scores.csv")
    np.save("scored-" + rank, np.concatenate(chunks))
"""
#: A program with a process group of its own, which takes no host tensors, as NCCL's does not.
USERS_PROGRAM = f"""
import weakref
import numpy as np, torch
from torch import distributed
import sigmaspace as ss
from launching import monitor_briefly

distributed.init_process_group("gloo")
group = weakref.ref(distributed.group.WORLD)
collectives = {{name: getattr(distributed, name) for name in ("all_reduce", "broadcast")}}

def refusing(collective):
    def call(*arguments, **options):
        assert any(isinstance(one, distributed.ProcessGroup) for one in (*arguments, *options.values()))
        return collective(*arguments, **options)
    return call

for name, collective in collectives.items():
    setattr(distributed, name, refusing(collective))
monitor_briefly()
model = ss.train("data.npy", "users", **{OPTIONS | {"steps": 2}})
if distributed.get_rank() == 1:
    print(ss.likelihood(model, "data.npy", max_draws=2, quiet=True).bits_per_dim)
collectives["all_reduce"](count := torch.ones(1))
assert count == 2
distributed.destroy_process_group()
assert group() is None, "The group outlived its destruction, so its threads can abort the exit."
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pictures):
    folder = tmp_path_factory.mktemp("processes")
    np.save(folder / "data.npy", pictures)
    (folder / "work.py").write_text(WORK)
    torchrun(folder, "work.py", "start")
    shutil.copytree(folder / "broken", folder / "alone")
    (folder / "printed").write_text(torchrun(folder, "work.py", "resume"))
    return folder


def test_processes_have_their_own_examples_and_the_same_weights(folder):
    ranks = [np.load(folder / f"{rank}.npz") for rank in range(3)]
    assert all(np.array_equal(rank["weights"], ranks[0]["weights"]) for rank in ranks)
    assert len({rank["draws"][0].tobytes() for rank in ranks}) == 3


def test_a_signal_to_one_stops_all_and_they_resume_exactly(folder):
    assert metrics(folder / "broken")[0]["step"] == "9"
    assert_same_state(folder / "broken", folder / "whole")


def test_one_process_resumes_their_run_with_the_same_batches_and_rates(folder):
    train(folder / "data.npy", folder / "alone")
    assert_same_state(folder / "alone", folder / "whole", within=1e-4)
    assert metrics(folder / "alone")[-1]["learning_rate"] == metrics(folder / "broken")[-1]["learning_rate"]


def test_split_sampling_writes_each_seed_once(folder):
    expected = ss.load(folder / "whole", device="cpu").sample(7, seed=9, first=3, steps=3, precision="float32").numpy()
    files = sorted((folder / "folder").iterdir())
    assert [int(file.stem) for file in files] == list(range(3, 10))
    assert np.abs(np.stack([Image.open(file) for file in files]).astype(int) - expected).max() <= 1
    assert np.abs(np.load(folder / "two.npy").astype(int) - expected[:2]).max() <= 1


def test_split_likelihood_shares_the_draws_and_gives_one_processs_result(folder, monkeypatch):
    monkeypatch.setattr("sigmaspace.scoring.likelihood.CHUNK_ELEMENTS", CHUNK_ELEMENTS)
    theirs = json.loads(re.search(r"(?m)^\{.*", (folder / "printed").read_text())[0])
    model = ss.load(folder / "whole", device="cpu")
    ours = ss.likelihood(model, folder / "data.npy", max_draws=8, rank=True, precision="float32", quiet=True)
    shares = [np.load(folder / f"scored-{rank}.npy") for rank in range(3)]
    assert np.bincount(np.concatenate(shares)).tolist() == [8] * 64
    assert min(map(len, shares)) > 8 * 64 / 4
    assert theirs["bits_per_dim"] == pytest.approx(ours.bits_per_dim, rel=1e-6)
    assert len((folder / "scores.csv").read_text().splitlines()) == 65


def test_a_users_process_group_is_left_alone_and_one_rank_can_score(folder):
    (folder / "users.py").write_text(USERS_PROGRAM)
    printed = fresh_torchrun(folder, "users.py")
    alone = ss.likelihood(ss.load(folder / "users", device="cpu"), folder / "data.npy", max_draws=2, quiet=True)
    assert float(printed) == pytest.approx(alone.bits_per_dim, rel=1e-4)


GPUS = """
import os, torch
import sigmaspace as ss
from sigmaspace import cluster

torch.distributed.init_process_group("gloo")
torch.cuda.device_count, torch.cuda.set_device = lambda: 3, lambda device: None
for name in ("cuda", "cuda:0"):
    try:
        outcome = cluster.join(torch.device(name))
    except ss.InputError as error:
        outcome = error
    with open(f"gpu-{os.environ['RANK']}", "a") as file:
        print(outcome, file=file)
torch.distributed.destroy_process_group()
"""


def test_each_process_gets_its_own_gpu_and_one_gpu_for_all_is_refused(tmp_path):
    (tmp_path / "gpus.py").write_text(GPUS)
    torchrun(tmp_path, "gpus.py")
    for rank in range(3):
        own, shared = (tmp_path / f"gpu-{rank}").read_text().splitlines()
        assert own == f"cuda:{rank}"
        assert "Pass --device cuda" in shared
