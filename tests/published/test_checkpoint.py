"""Reading a pipeline's files."""

import diffusers
import pytest
import safetensors.torch
from checkpoints import checkpoint
from hub_server import running_hub
from torch.testing import assert_close

import sigmaspace as ss


def test_missing_weights_are_refused(tmp_path):
    checkpoint(tmp_path)
    file = tmp_path / "unet/diffusion_pytorch_model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    del weights["conv_out.bias"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(ss.InputError, match=r"lacks 1 tensors, such as conv_out\.bias"):
        ss.load(tmp_path)


@pytest.mark.parametrize("source", ["folder", "hub"])
@pytest.mark.parametrize(
    "saving", [{"variant": "fp16"}, {"max_shard_size": "10KB"}, {"variant": "bf16", "max_shard_size": "10KB"}], ids=str
)
def test_variants_and_shards_are_read(tmp_path, monkeypatch, saving, source):
    expected = checkpoint(folder := tmp_path / "checkpoint", saving=saving).unet.state_dict()
    (folder / "unet/diffusion_pytorch_model.bin").write_bytes(b"a pickle")
    with running_hub(monkeypatch, tmp_path / "home") as hub:
        hub.upload("someone/model", folder)
        model = ss.load(folder if source == "folder" else "someone/model", device="cpu")
    assert_close(model.denoiser.network.unet.state_dict(), expected, check_stride=False)
    assert not any(name.endswith(".bin") for name in hub.downloaded)


def test_the_path_that_diffusers_notes_in_a_config_is_not_passed_on(tmp_path):
    checkpoint(tmp_path / "secret")
    diffusers.DDPMPipeline.from_pretrained(tmp_path / "secret").save_pretrained(tmp_path / "again")
    assert "secret" in (tmp_path / "again/unet/config.json").read_text()
    ss.load(tmp_path / "again").save(tmp_path / "model.safetensors")
    assert b"secret" not in (tmp_path / "model.safetensors").read_bytes()


def test_a_missing_shard_is_named(tmp_path):
    checkpoint(tmp_path, saving={"max_shard_size": "10KB"})
    (shard := max(tmp_path.glob("unet/*-of-*"))).unlink()
    with pytest.raises(ss.InputError, match=f"{shard.name} is missing"):
        ss.load(tmp_path)
