import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import sigmaspace as ss
from sigmaspace.files import atomic

RUN = Path(__file__).parents[1] / "saved/version-2/run"


class Mine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
        self.second.weight = self.first.weight

    def forward(self, x, c_noise):
        return self.second(self.first(x).tanh()) * c_noise[:, None]


@pytest.fixture
def file(tmp_path):
    return shutil.copy(RUN / "model.safetensors", tmp_path / "copy.safetensors")


def test_a_model_file_works_alone(file):
    assert torch.equal(ss.load(file).sample(4, steps=4), ss.load(RUN).sample(4, steps=4))


def test_a_network_of_ones_own_comes_back(tmp_path):
    model = ss.Model(ss.Denoiser(Mine(), "v"), ss.Codec((2,)))
    model.save(tmp_path / "mine.safetensors")
    loaded = ss.load(tmp_path / "mine.safetensors", network=Mine(), device="cpu")
    assert torch.equal(loaded.sample(4), model.sample(4))
    with pytest.raises(ss.InputError, match=r"network=Mine\("):
        ss.load(tmp_path / "mine.safetensors")
    with pytest.raises(ss.InputError, match="does not fit"):
        ss.load(tmp_path / "mine.safetensors", network=torch.nn.Linear(1, 1))
    with pytest.raises(ss.InputError, match="already exists"):
        model.save(tmp_path / "mine.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "cut short"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: b"words", "not a sigmaspace model"),
        (lambda content: safetensors.torch.save({"a": torch.zeros(1)}), "not a sigmaspace model"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(file, damage, message):
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ss.InputError, match=message):
        ss.load(file)


def test_a_file_from_a_later_release_says_to_upgrade(file):
    with safetensors.safe_open(file, "pt") as opened:
        document = json.loads(opened.metadata()["sigmaspace"])
    file.write_bytes(safetensors.torch.save({}, {"sigmaspace": json.dumps(document | {"version": 99})}))
    with pytest.raises(ss.InputError, match="Upgrade"):
        ss.load(file)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic(tmp_path / "file") as file:
        file.write(b"new")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
