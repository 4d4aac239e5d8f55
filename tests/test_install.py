import os
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from launching import environment
from packaging.requirements import Requirement
from PIL import Image

ROOT = Path(__file__).parents[1]
WITH_ONLY_THE_CORE = """
import sys
extras = "diffusers transformers tensorboard h5py nibabel datasets onnx onnxscript pandas polars sklearn"
sys.modules.update(dict.fromkeys(extras.split()))
import numpy as np, torch
from launching import monitor_briefly
from sigmaspace.cli import main

monitor_briefly()
np.save("data.npy", np.arange(8 * 36).reshape(8, 6, 6).astype(np.uint8))
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as exited:
        print("status", exited.code)
assert not torch.distributed.is_initialized()
"""


@pytest.mark.slow
def test_the_core_trains_and_samples_offline_and_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    working = ["train data.npy --out run --steps 2 --batch 4", "sample run --out samples -n 2", "report run -n 8"]
    missing = {
        "train data.npy --out other --tensorboard": "tensorboard",
        "train data.npy --out other --net diffusers": "diffusers",
        "evaluate run data.npy": "transformers",
    }
    command = [sys.executable, "-c", WITH_ONLY_THE_CORE, *working, *missing]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True)
    assert [line[-1] for line in done.stdout.splitlines() if line.startswith("status")] == list("000111")
    assert [line.rpartition("pip install ")[2] for line in done.stderr.splitlines()[-3:]] == list(missing.values())


def pip(command, *arguments):
    """It downloads nothing: the dependencies and the build backend are this environment's."""
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)


def install(source, folder):
    pip("install", source, "--no-compile", "--target", folder / "installed")


def printed(folder, *command):
    """The output of a command that is run in `folder`, with what was installed there."""
    variables = os.environ | {"PYTHONPATH": str(folder / "installed"), "HF_HUB_OFFLINE": "1"}
    return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def package_files(parent):
    files = (path for path in parent.glob("sigmaspace/**/[!.]*") if path.is_file())
    return {path.relative_to(parent) for path in files if path.suffix != ".pyc"}


def data_files(parent):
    """The package's templates, data and licences."""
    return {path for path in package_files(parent) if path.suffix != ".py"}


@pytest.mark.slow
def test_the_wheel_has_every_file_and_runs_the_demo_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    install(wheel, tmp_path)
    installed = tmp_path / "installed"
    assert package_files(installed) == package_files(ROOT / "src")

    imported = printed(tmp_path, sys.executable, "-c", "import sigmaspace; print(sigmaspace.__file__)")
    assert imported.startswith(str(installed))
    assert "Open demo/samples.png" in printed(tmp_path, installed / "bin/sigmaspace", "demo", "--minutes", "0.02")
    with Image.open(tmp_path / "demo/samples.png") as sheet:
        assert sheet.width >= 10 * 28
        assert len(sheet.getcolors()) > 100


@pytest.mark.slow
def test_a_git_url_installs_the_command_and_every_file(tmp_path):
    """It gives what is committed, so a file that git ignores is missed."""
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    pytest.importorskip("hatchling")
    install(f"git+{ROOT.as_uri()}", tmp_path)
    installed = tmp_path / "installed"
    assert data_files(installed) == data_files(ROOT / "src")
    assert "demo" in printed(tmp_path, installed / "bin/sigmaspace", "--help")


@pytest.mark.parametrize(("name", "broken"), [("typer", "0.17.5"), ("safetensors", "0.4.4")])
def test_the_floors_leave_out_the_releases_that_do_not_work(name, broken):
    """`make test-floors` shows that the floors themselves work."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (wanted,) = (one for one in map(Requirement, project["dependencies"]) if one.name == name)
    assert broken not in wanted.specifier
    assert version(name) in wanted.specifier
