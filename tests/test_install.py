import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

WITH_ONLY_THE_CORE = """
import sys
sys.modules.update(dict.fromkeys(["diffusers", "transformers", "tensorboard", "h5py", "nibabel"]))
import numpy as np, torch
from sigmaspace.cli import main

np.save("data.npy", np.arange(8 * 36).reshape(8, 6, 6).astype(np.uint8))
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as exited:
        print("status", exited.code)
assert not torch.distributed.is_initialized()
"""


def test_the_core_trains_and_samples_offline_and_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    working = ["train data.npy --out run --steps 2 --batch 4", "sample run --out samples -n 2", "report run"]
    missing = {
        "train data.npy --out other --tensorboard": "tensorboard",
        "train data.npy --out other --net diffusers": "diffusers",
        "evaluate run data.npy": "transformers",
    }
    command = [sys.executable, "-c", WITH_ONLY_THE_CORE, *working, *missing]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line[-1] for line in done.stdout.splitlines() if line.startswith("status")] == list("000111")
    assert [line.rpartition("pip install ")[2] for line in done.stderr.splitlines()[-3:]] == list(missing.values())


@pytest.mark.parametrize(("name", "broken"), [("typer", "0.17.5"), ("safetensors", "0.4.4")])
def test_the_floors_leave_out_the_releases_that_do_not_work(name, broken):
    """`make test-floors` shows that the floors themselves work."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (wanted,) = (one for one in map(Requirement, project["dependencies"]) if one.name == name)
    assert broken not in wanted.specifier
    assert version(name) in wanted.specifier
