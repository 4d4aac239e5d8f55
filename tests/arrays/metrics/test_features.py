"""FID and FD-DINOv2. The published weights are large, so random ones of the same layout stand in for them."""

import hashlib
import importlib.util
import json
import sys
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import torch
from exact import seeded
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.metrics import features, inception
from sigmaspace.devices import cuda_kernels
from sigmaspace.scoring import metrics, standard

CPU = torch.device("cpu")
IMAGES = torch.randint(256, (9, 8, 8, 3), generator=seeded(), dtype=torch.uint8).numpy()
CODEC = ss.Codec.fit(IMAGES)
MODEL = ss.Model(ss.GaussianMixture(torch.zeros(1, 3, 8, 8), 0.3), CODEC)


@pytest.fixture(scope="module")
def fidelity():
    """torch-fidelity imports torchvision, which its Inception and its FID do not use."""
    if not importlib.util.find_spec("torch_fidelity"):
        pytest.skip("torch-fidelity is not installed.")
    with pytest.MonkeyPatch.context() as patch:
        for part in ("", ".datasets", ".transforms", ".transforms.functional"):
            patch.setitem(sys.modules, f"torchvision{part}", mock.Mock(CIFAR10=object, CIFAR100=object, STL10=object))
        return importlib.import_module("torch_fidelity")


@pytest.fixture(scope="module")
def weights(fidelity, tmp_path_factory):
    """In the old format of the published file. Kaiming's scale keeps the features from vanishing."""
    with mock.patch("torch.load"), mock.patch("torch.nn.Module.load_state_dict"):
        state = fidelity.FeatureExtractorInceptionV3("random", ["2048"], "no file").state_dict()
    for name, tensor in state.items():
        if name.endswith("conv.weight"):
            torch.nn.init.kaiming_normal_(tensor, generator=seeded())
    state = {name: tensor for name, tensor in state.items() if not name.endswith("num_batches_tracked")}
    torch.save(
        state, path := tmp_path_factory.mktemp("inception") / "weights.pth", _use_new_zipfile_serialization=False
    )
    return path


@pytest.mark.slow
def test_fid_is_that_of_torch_fidelity_for_the_same_images(fidelity, weights, monkeypatch, tmp_path):
    monkeypatch.setattr(inception, "SHA256", hashlib.sha256(weights.read_bytes()).hexdigest())
    monkeypatch.setattr("sigmaspace.api.evaluate.MAX_COUNT_BESIDE_STANDARD", 4)
    result = ss.evaluate(MODEL, IMAGES, features=weights, n=5, evals=3, quiet=True)

    class Images(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index].movedim(-1, 0)

    inputs = {"input1": Images(MODEL.sample(5, evals=3)), "input2": Images(torch.from_numpy(IMAGES))}
    settings = {"feature_extractor_weights_path": str(weights), "cuda": False, "cache": False, "save_cpu_ram": True}
    expected = fidelity.calculate_metrics(**inputs, **settings, fid=True, verbose=False)["frechet_inception_distance"]
    assert result.standard.value == pytest.approx(expected, rel=1e-4)
    assert str(result).startswith(f"FID {expected:.2f}, from 5 samples against 9 real examples, in Inception-v3")


def test_other_inception_weights_are_not_called_fid(weights):
    with pytest.warns(ss.Notice, match="is not FID"):
        extract = features.extractor(weights, CODEC, CPU)
    assert (extract.name, extract.measure) == ("Inception-v3 with the weights weights.pth", "")


def test_a_file_of_other_things_is_refused_and_no_code_in_it_runs(fidelity, tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"fc.weight": Touching()}, tmp_path / "code.pth")
    torch.save({"fc.weight": torch.zeros(1000, 2048)}, tmp_path / "other.pth")
    (tmp_path / "page.pth").write_text("<html>Not found</html>")
    (tmp_path / "empty.pth").touch()
    for name in ("code.pth", "other.pth", "page.pth", "empty.pth", "absent.pth"):
        with pytest.raises(ss.InputError, match="For FID, give pt_inception-2015-12-05"):
            ss.evaluate(MODEL, IMAGES, features=tmp_path / name)
    assert not (tmp_path / "touched").exists()


def test_fid_without_its_extra_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch_fidelity", None)
    (tmp_path / "weights.pth").touch()
    with pytest.raises(ss.InputError, match="pip install torch-fidelity"):
        ss.evaluate(MODEL, IMAGES, features=tmp_path / "weights.pth")


@pytest.fixture
def dino(tmp_path, monkeypatch):
    """A tiny DINOv2 with the published one's 37 x 37 positions, in its place."""
    from transformers import Dinov2Config, Dinov2Model

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "initializer_range": 0.3}
        network = Dinov2Model(Dinov2Config(image_size=518, patch_size=14, **sizes)).eval().requires_grad_(False)
    network.save_pretrained(tmp_path / "dino")
    monkeypatch.setattr(features, "PUBLISHED_DINO", str(tmp_path / "dino"))
    return network


def cubic_matrix(before, after, scale):
    """Keys' cubic interpolation with a = -3/4, at the centres of the new cells, with the edges repeated."""
    places, taps = (torch.arange(after) + 0.5) / scale - 0.5, torch.arange(-2, before + 2)
    d = (places[:, None] - taps).abs()
    weights = torch.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2 * (d < 2))
    return torch.zeros(after, before).index_add(1, taps.clamp(0, before - 1), weights)


def test_fd_dinov2_has_the_published_preprocessing_and_positions(dino):
    positions, resizing = dino.embeddings.position_embeddings[0], cubic_matrix(37, 16, 16.1 / 37)
    grid = torch.einsum("ai,bj,ijd->abd", resizing, resizing, positions[1:].view(37, 37, -1)).flatten(0, 1)
    dino.embeddings.position_embeddings.data = torch.cat([positions[:1], grid])[None]

    def published(images):
        pixels = np.stack([Image.fromarray(image).resize((224, 224), Image.Resampling.BICUBIC) for image in images])
        pixels = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return dino(torch.tensor(pixels, dtype=torch.float32).movedim(-1, 1)).last_hidden_state[:, 0]

    with torch.no_grad():
        ours = features.extractor("fd-dinov2", CODEC, CPU)(torch.from_numpy(IMAGES))
    torch.testing.assert_close(ours, published(IMAGES), rtol=0, atol=1e-4)
    result = ss.evaluate(MODEL, IMAGES, features="fd-dinov2", n=12, evals=3, quiet=True)
    expected = metrics.frechet_distance(published(MODEL.sample(12, evals=3).numpy()), published(IMAGES))
    assert result.standard == standard.StandardScore("FD-DINOv2", pytest.approx(expected, rel=1e-3), 12, 9)
    assert "Warning: FD-DINOv2 is usually published for 50,000 samples" in str(result)
    assert json.loads(json.dumps(result.as_json()))["standard"]["samples"] == 12


def test_the_published_dino_by_its_id_keeps_its_own_resizing_and_is_not_called_fd_dinov2(dino):
    with pytest.warns(ss.Notice, match="--features fd-dinov2"):
        result = ss.evaluate(MODEL, IMAGES, features=features.PUBLISHED_DINO, evals=2, quiet=True)
    assert "at 112 pixels" in str(result)
    assert "FD-DINOv2" not in str(result)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sigmaspace.Notice")
@pytest.mark.parametrize("kind", ["own dino", "published dino", "inception"])
def test_each_device_gives_the_cpus_features_though_tf32_is_allowed(kind, dino, weights, device, tmp_path):
    choice = {"own dino": tmp_path / "dino", "published dino": features.FD_DINO, "inception": weights}[kind]
    pictures = torch.from_numpy(IMAGES[:1])
    expected = features.extractor(choice, CODEC, CPU)(pictures)
    with cuda_kernels(torch.device(device), tf32=True):
        found = features.extractor(choice, CODEC, torch.device(device))(pictures)
    assert (found - expected).norm() < 2e-5 * expected.norm()


def test_dino_features_are_those_of_its_published_preprocessing():
    try:
        folder = huggingface_hub.snapshot_download(features.DINO, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"The Hugging Face Hub cannot be reached ({type(error).__name__}).")
    from transformers import AutoModel

    published = json.loads(Path(folder, "preprocessor_config.json").read_text())
    image = torch.randint(256, (1, 224, 224, 3), generator=seeded(), dtype=torch.uint8)
    pixels = (image / 255 - torch.tensor(published["image_mean"])) / torch.tensor(published["image_std"])
    with torch.no_grad():
        expected = AutoModel.from_pretrained(folder)(pixels.movedim(-1, 1)).last_hidden_state[:, 0]
        ours = features.extractor(None, ss.Codec.pixels((3, 224, 224)), torch.device("cpu"))(image)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-3)
