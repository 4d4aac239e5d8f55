"""Frozen weights keep every bit, wherever a run stores or averages them."""

import copy
import json

import pytest
import torch
from marks import slow_except
from runs import Planned, assert_same_state, assert_same_weights, stopping_at
from tiny import FLOAT32, IMAGES, TABLE, save_ddpm, train
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.model import adapters
from sigmaspace.store import tensorfile

pytestmark = pytest.mark.usefixtures("blank_previews")
BRIEF = {"steps": 4, "lr": 0.1, "snapshots": 2, "save_every": 99, "device": "cpu"}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Linear(3, 32), nn.BatchNorm1d(32), nn.Linear(32, 32))
            self.head = nn.Linear(32, 3)
        self.body[0].weight.data[0, 0] = -0.0  # which averaging would make positive
        self.body.requires_grad_(False)

    def forward(self, x, c_noise):
        return self.head(self.body(x))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    train(TABLE, folder := tmp_path_factory.mktemp("base"), steps=5, preconditioning="edm", device="cpu")
    return folder


def changed(before, after):
    """The names of the tensors that differ in any bit."""
    old, new = before.state_dict(), after.state_dict()
    return {name for name in old if old[name].numpy().tobytes() != new[name].numpy().tobytes()}


def trainable(module):
    return {name for name, parameter in module.named_parameters() if parameter.requires_grad}


def with_biases_thawed(source):
    model = ss.load(source, device="cpu")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.endswith("bias"))
    return model


@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_fine_tuning_changes_only_what_requires_a_gradient(optimizer, base, tmp_path):
    start = with_biases_thawed(base)
    model = train(TABLE, tmp_path, init=start, optimizer=optimizer, **BRIEF)
    for found in (model, *(ss.load(tmp_path, ema=ema) for ema in (None, 0, 0.2))):
        assert changed(start, found) == trainable(start)


@pytest.mark.parametrize("is_loaded", [True, False])
def test_it_is_enough_to_freeze_a_part_of_a_trained_model(is_loaded, base, tmp_path):
    start = ss.load(base, device="cpu") if is_loaded else train(TABLE, tmp_path / "first", **BRIEF)
    name, weight = next(start.named_parameters())
    weight.requires_grad = False
    start.sample(2, evals=2)
    moved = changed(start, train(TABLE, tmp_path / "second", init=start, **BRIEF))
    assert moved == {other for other, _ in start.named_parameters()} - {name}


def test_a_frozen_part_of_your_own_network_keeps_its_statistics_too(tmp_path):
    with stopping_at(2):
        train(TABLE, tmp_path, net=Network(), **BRIEF)
    model = train(TABLE, tmp_path, net=Network(), **BRIEF)
    for found in (model, ss.load(tmp_path, network=Network(), ema=0.2)):
        assert changed(Network(), found.denoiser.network) == {"head.weight", "head.bias"}


def test_a_magnitude_preserving_layer_does_not_normalise_frozen_weights():
    network = ss.networks.UNet((1, 6, 6), width=8, multipliers=[1], magnitude_preserving=True)
    network.stem.requires_grad_(False)
    before = copy.deepcopy(network)
    model = Planned(IMAGES, net=network, batch=8, **BRIEF).trained().result
    assert not changed(before.stem, model.denoiser.network.stem)


@pytest.mark.parametrize("is_passed_again", [True, False])
def test_a_resumed_run_freezes_the_same_weights(is_passed_again, base, tmp_path):
    start = with_biases_thawed(base)
    train(TABLE, tmp_path / "whole", init=start, **BRIEF)
    with stopping_at(2):
        train(TABLE, tmp_path / "broken", init=start, **BRIEF)
    ss.train(TABLE, tmp_path / "broken", quiet=True, **({"init": start} if is_passed_again else {}))
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    with pytest.raises(ss.InputError, match="other weights frozen"):
        train(TABLE, tmp_path / "broken", init=start.requires_grad_(True), **BRIEF)


def test_fine_tuning_of_format_version_2_goes_on_with_every_weight_whichever_are_frozen(base, tmp_path):
    run = tmp_path / "old"
    train(TABLE, tmp_path / "whole", init=ss.load(base), **BRIEF)
    with stopping_at(1):
        train(TABLE, run, init=ss.load(base), **BRIEF)
    record = json.loads((run / "run.json").read_text())
    del record["content"]["model"]["frozen"]
    (run / "run.json").write_text(json.dumps(record | {"version": 2}))
    with stopping_at(2):  # which leaves a record of today's version
        train(TABLE, run, init=with_biases_thawed(base), **BRIEF)
    train(TABLE, run, init=with_biases_thawed(base), **BRIEF)
    assert_same_state(run, tmp_path / "whole")


def test_a_loaded_model_is_trained_but_for_what_its_own_run_froze(base, tmp_path):
    loaded, partly = ss.load(base), with_biases_thawed(base)
    everything = {name for name, _ in loaded.named_parameters()}
    assert trainable(loaded) == everything
    assert changed(loaded, train(TABLE, tmp_path / "all", init=loaded, **BRIEF)) == everything
    first = train(TABLE, tmp_path / "first", init=partly, **BRIEF)
    for name, start in {"from a model": first, "from a run": tmp_path / "first"}.items():
        assert changed(first, train(TABLE, tmp_path / name, init=start, **BRIEF)) == trainable(partly)
    thawed = copy.deepcopy(first).requires_grad_(True)
    assert changed(first, train(TABLE, tmp_path / "thawed", init=thawed, **BRIEF)) == everything


def test_a_network_that_is_all_frozen_is_refused(tmp_path):
    with pytest.raises(ss.InputError, match=r"nothing to train\. Call requires_grad_\(True\)"):
        train(TABLE, tmp_path / "run", net=Network().requires_grad_(False), **BRIEF)
    assert not (tmp_path / "run").exists()


def test_a_network_whose_trainable_weights_are_unused_is_refused(tmp_path):
    network = Network().requires_grad_(False)
    network.unused = nn.Linear(3, 3)
    with pytest.raises(ss.InputError, match="reached no weight that requires a gradient"):
        train(TABLE, tmp_path, net=network, **BRIEF)


def linear_layers(module):
    return [name for name, layer in module.named_modules() if type(layer) is nn.Linear]


def wrap_network(peft, model, config=None, **settings):
    network = model.denoiser.network
    config = (config or peft.LoraConfig)(target_modules=linear_layers(network), **settings)
    model.denoiser.network = peft.get_peft_model(network, config)
    return model


def inject(peft, model):
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=linear_layers(model.denoiser.network))
    peft.inject_adapter_in_model(config, model.denoiser.network, "style")
    return model


def wrap_all_and_keep_one_layer(peft, model):
    *adapted, last = linear_layers(model)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=adapted, modules_to_save=[last]))


ADAPTERS = {
    "wrapped": wrap_network,
    "injected": inject,
    "whole model": wrap_all_and_keep_one_layer,
    "dora": lambda peft, model: wrap_network(peft, model, use_dora=True, use_rslora=True, r=2),
    "loha": lambda peft, model: wrap_network(peft, model, peft.LoHaConfig, r=2),
    "lokr": lambda peft, model: wrap_network(peft, model, peft.LoKrConfig, r=2),
    "ia3": lambda peft, model: wrap_network(peft, model, peft.IA3Config, feedforward_modules=[]),
}


def samples(model):
    return model.sample(4, seed=0, steps=3, **FLOAT32)


@pytest.mark.parametrize("way", slow_except(ADAPTERS, "wrapped"))
def test_only_an_adapter_changes_and_its_run_resumes_and_opens(way, base, tmp_path):
    start = ADAPTERS[way](pytest.importorskip("peft"), ss.load(base))
    with stopping_at(2):
        train(TABLE, tmp_path, init=start, **BRIEF)
    model = train(TABLE, tmp_path, init=start, **BRIEF)
    before = adapters.unwrapped(start)
    for found in (model, ss.load(tmp_path, ema=0.2)):
        assert set() < changed(before, found) <= trainable(before)
    loaded = ss.load(tmp_path)
    assert_same_weights(loaded, model)
    assert torch.equal(samples(loaded), samples(model))
    assert (samples(model) - samples(ss.load(base))).abs().max() > 1e-4
    adapters.merge(loaded)
    assert loaded.state_dict().keys() == ss.load(base).state_dict().keys()
    assert_close(samples(loaded), samples(model), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_an_adapter_within_a_diffusers_network_is_exported_with_it(tmp_path):
    peft = pytest.importorskip("peft")
    pytest.importorskip("diffusers")
    save_ddpm(tmp_path / "ddpm")
    start = ss.load(tmp_path / "ddpm")
    network = start.denoiser.network
    network.unet = peft.get_peft_model(network.unet, peft.LoraConfig(r=2, target_modules=["conv1", "conv_out"]))
    model = train(IMAGES, tmp_path / "run", init=start, **BRIEF)
    ss.export(ss.load(tmp_path / "run"), tmp_path / "pipeline")
    x = torch.randn(2, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    trained, exported, untrained = (one.denoiser(x, 0.3) for one in (model, ss.load(tmp_path / "pipeline"), start))
    assert_close(exported, trained)
    assert (trained - untrained).abs().max() > 1e-3


@pytest.mark.slow
def test_an_adapter_that_cannot_be_described_is_a_network_of_your_own(base, tmp_path):
    peft = pytest.importorskip("peft")
    start = wrap_network(peft, ss.load(base))
    start.denoiser.network.add_adapter("second", peft.LoraConfig(target_modules=["lift"]))
    model = train(TABLE, tmp_path, init=start, **BRIEF)
    with pytest.raises(ss.InputError, match="network of your own"):
        ss.load(tmp_path)
    assert torch.equal(samples(ss.load(tmp_path, network=start.denoiser.network)), samples(model))


def test_a_saved_adapter_cannot_name_a_module_to_import(base, tmp_path):
    pytest.importorskip("peft")
    description, weights = tensorfile.read(base / "model.safetensors", "model")
    settings = {"target_modules": "all-linear", "megatron_config": {"a": 1}, "megatron_core": "this"}
    adapter = {"path": "denoiser.network", "wrapped": False, "name": "default", "method": "LORA", "settings": settings}
    tensorfile.write(path := tmp_path / "model.safetensors", "model", description | {"adapters": [adapter]}, weights)
    with pytest.raises(ss.InputError, match=r"damaged.*megatron_config"):
        ss.load(path)
