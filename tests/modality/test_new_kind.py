"""The manual's modality for sound works from its one file, with no change to the package."""

import json
import re
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from chirps import LENGTH, RATE, save_chirps
from PIL import Image

import sigmaspace as ss
from sigmaspace import registry

pytestmark = pytest.mark.usefixtures("brief_validation")

PAGE = Path(__file__).parents[2] / "docs/new-kind.md"
CODE = re.search(r"(?s)<!-- file: sound.py -->\n```py\n(.*?)```", PAGE.read_text("utf-8"))[1]
OPTIONS = {"steps": 3, "batch": 4, "net": "unet:width=16,patch=8", "plugin": "sound.py", "quiet": True}


@pytest.fixture(scope="module")
def home(tmp_path_factory, brief_validation):
    """A folder with the plugin, its recordings and a run, in which the tests work."""
    folder = tmp_path_factory.mktemp("sound")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(registry.CLASSES, "modality", dict(registry.CLASSES["modality"]))
        Path("sound.py").write_text(CODE, "utf-8")
        save_chirps("recordings", files=4, clips=5)
        ss.train("recordings", "run", **OPTIONS)
        yield folder


def read_wav(path):
    with wave.open(str(path)) as file:
        assert (file.getnchannels(), file.getsampwidth(), file.getframerate()) == (1, 2, RATE)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def test_it_takes_about_eighty_lines():
    assert len(CODE.splitlines()) <= 80


def test_a_run_has_its_classes_and_its_preview(home):
    model = ss.load("run")
    assert list(model.classes.names) == ["falling", "rising"]
    assert model.codec.format.data_shape == (LENGTH, 1)
    samples = model.sample(model.modality.preview_count(model.codec.format), evals=1)
    with Image.open("run/preview.png") as preview:
        assert preview.size == model.modality.preview(samples.numpy(), model.codec.format).size


def test_the_command_writes_the_samples_that_python_gives(home, run):
    run("sample", "run", "--plugin", "sound.py", "--class", "rising", "-n", 3, "--evals", 2, "--out", "clips")
    written = np.stack([read_wav(path) for path in sorted(Path("clips").glob("*.wav"))])
    assert np.array_equal(written[..., None], ss.load("run").sample(3, label="rising", evals=2))


def test_evaluating_gives_its_own_measure_beside_that_of_real_data(home, run):
    printed = run("evaluate", "run", "recordings", "--plugin", "sound.py", "--evals", 2, "--json", "--quiet")
    result = json.loads(printed)
    assert result["scores"]["spectrum_error_db"] > result["floor"]["spectrum_error_db"] > 0
    assert "sliced_wasserstein" in result["scores"]


def test_it_is_saved_with_the_model_and_needs_its_plugin(home, monkeypatch):
    model = ss.load("run")
    model.save("sound.safetensors")
    loaded = ss.load("sound.safetensors")
    assert (type(loaded.modality).__name__, loaded.modality.rate) == ("Sound", RATE)
    assert torch.equal(loaded.sample(2, evals=2), model.sample(2, evals=2))
    monkeypatch.delitem(registry.CLASSES["modality"], "sound")
    with pytest.raises(ss.InputError, match=r"Pass --plugin sound\.py"):
        ss.load("sound.safetensors")


def test_a_run_is_extended_and_its_model_inpaints(home):
    shutil.copytree("run", "longer")
    model = ss.train("recordings", "longer", **OPTIONS | {"steps": 4})
    clip = read_wav("recordings/rising/0.wav")[:LENGTH].reshape(1, LENGTH, 1)
    unknown = np.zeros(clip.shape, bool)
    unknown[:, 500:600] = True
    filled = model.inpaint(clip, unknown, evals=4, method="wiener").numpy()
    assert np.array_equal(filled[~unknown], clip[~unknown])
    assert (filled[unknown] != clip[unknown]).any()


def test_bad_input_is_refused_with_its_cause(home, refused):
    shutil.copytree("recordings", "damaged")
    Path("damaged/rising/notes.WAV").write_text("not a sound")
    flags = ["--plugin", "sound.py", "--out", "other", "--steps", 1]
    assert "notes.WAV is not a WAV file" in refused("train", "damaged", *flags)
    assert "has no use for --size" in refused("train", "recordings", "--size", 8, *flags)
