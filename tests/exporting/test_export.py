"""Model files, and what cannot be exported."""

import sys

import pytest
import torch
from torch.testing import assert_close

import sigmaspace as ss


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --with-sampler --solver adaptive", "fixed steps"),
        ("model.onnx --with-sampler --solver ddim --steps 2001", "at most 2,000"),
        ("model.onnx --with-sampler --class dark --seed 1", "no use for --seed, --class"),
        ("model.onnx --precision bfloat16", "--precision float16"),
        ("model.pt2 --evals 4", "--evals. Add --with-sampler"),
        ("model.safetensors --with-sampler", "Only an .onnx or .pt2"),
        ("inputs.npz --with-sampler -n 100000000", "Lower -n"),
        ("inputs.npz", "Add --with-sampler"),
        ("model.ckpt", ".onnx or .pt2 file, or a folder"),
    ],
)
def test_what_cannot_be_exported_is_refused(trained, refused, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in refused("export", trained, "--out", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_reward_is_refused(trained, tmp_path):
    with pytest.raises(ss.InputError, match="backward pass"):
        ss.export(ss.load(trained), tmp_path / "model.onnx", with_sampler=True, guidance=lambda y: y.mean((1, 2)))


def test_a_missing_extra_is_named(trained, refused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx onnxscript" in refused("export", trained, "--out", tmp_path / "model.onnx")


def test_a_failed_export_keeps_the_earlier_file_and_prints_only_its_cause(tmp_path, capfd):
    class Branching(torch.nn.Module):
        def forward(self, x, c_noise):
            return x if x.sum() > 0 else -x

    model, path = ss.Model(ss.Denoiser(Branching()), ss.Codec((2,))), tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ss.InputError, match="--overwrite"):
        ss.export(model, path)
    with pytest.raises(ss.InputError, match="not branch on a tensor's values"):
        ss.export(model, path, overwrite=True)
    assert (path.read_bytes(), list(tmp_path.iterdir()), capfd.readouterr()) == (b"earlier", [path], ("", ""))


def test_a_half_precision_file_is_smaller_and_samples_alike(trained, run, tmp_path):
    run("export", trained, "--out", small := tmp_path / "small.safetensors", "--precision", "float16")
    assert small.stat().st_size < 0.6 * (trained / "model.safetensors").stat().st_size
    assert_close(*(ss.load(one).sample(4, precision="float32").int() for one in (small, trained)), rtol=0, atol=1)
