"""peft's adapters, which a saved model describes so that `load` can put them back round the same weights."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from sigmaspace.errors import require_extra

#: Each method that can be saved, and the name of its configuration in peft.
METHODS = {"LORA": "LoraConfig", "LOHA": "LoHaConfig", "LOKR": "LoKrConfig", "IA3": "IA3Config"}
#: All that a file may set. Some of peft's other settings name a module to import, or a file to read.
SETTINGS = {
    *("r", "alpha", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
    *("target_modules", "exclude_modules", "feedforward_modules", "modules_to_save", "target_parameters"),
    *("layers_to_transform", "layers_pattern", "bias", "lora_bias", "fan_in_fan_out"),
    *("lora_dropout", "rank_dropout", "module_dropout", "rank_dropout_scale"),
    *("use_effective_conv2d", "decompose_both", "decompose_factor"),
}
#: These give the first weights or name the base, and so do not matter once there are weights to load.
UNSAVED = {
    *("init_lora_weights", "init_weights", "init_ia3_weights", "loftq_config", "eva_config", "corda_config"),
    *("auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode"),
}


def is_wrapper(module: object) -> bool:
    """Whether it came from `get_peft_model`. None can exist unless the program has imported peft."""
    return "peft" in sys.modules and isinstance(module, sys.modules["peft"].PeftModel)


def unwrapped(module: Any) -> Any:
    """What `get_peft_model` was given, which holds the adapter's layers. Anything else stands for itself."""
    if is_wrapper(module):
        return module.get_base_model()
    return module


def describe(model: nn.Module) -> list[dict[str, Any]] | None:
    """JSON for each adapter, or None if there is one that `restore` could not make again."""
    described = []
    for path, module in _adapted(model):
        name, config = next(iter(module.peft_config.items()))
        settings = _changed_settings(config)
        is_known = config.peft_type in METHODS and settings.keys() <= SETTINGS
        is_in_use = all(_is_in_use(layer) for layer in _layers(module))
        if len(module.peft_config) > 1 or not is_known or not is_in_use:
            return None
        place = {"path": path, "wrapped": is_wrapper(module), "name": name}
        described.append(place | {"method": config.peft_type.value, "settings": settings})
    return described


def restore(model: nn.Module, described: list[Mapping[str, Any]]) -> None:
    """Add the adapters, with fresh weights, unless the model was given a network that has them."""
    if not described or any(_layers(model)):
        return
    peft = require_extra("peft", "peft")
    for adapter in described:
        unknown = adapter["settings"].keys() - SETTINGS
        if unknown:
            raise ValueError(f"an adapter has the setting {min(unknown)}")
        config = getattr(peft, METHODS[adapter["method"]])(**adapter["settings"])
        module = model.get_submodule(adapter["path"])
        if adapter["wrapped"]:
            model.set_submodule(adapter["path"], peft.get_peft_model(module, config, adapter["name"]))
        else:
            peft.inject_adapter_in_model(config, module, adapter["name"])


def merge(model: nn.Module) -> None:
    """Fold the adapters into the weights, in place, which leaves the plain network."""
    for path, module in list(_adapted(model)):
        if is_wrapper(module):
            model.set_submodule(path, module.get_base_model())
    for path, module in list(model.named_modules()):
        if _is_layer(module):
            module.merge()
            model.set_submodule(path, module.get_base_layer())
        elif hasattr(module, "original_module"):  # one of `modules_to_save`, whose copy was trained
            model.set_submodule(path, module.modules_to_save[module.active_adapters[0]])


def _adapted(module: nn.Module, path: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost modules that peft was given, and their paths."""
    if is_wrapper(module) or ("peft_config" in vars(module) and any(_layers(module))):
        yield path, module
        return
    for name, child in module.named_children():
        yield from _adapted(child, f"{path}.{name}".lstrip("."))


def _is_layer(module: object) -> bool:
    return "peft" in sys.modules and isinstance(module, sys.modules["peft.tuners.tuners_utils"].BaseTunerLayer)


def _layers(module: nn.Module) -> Iterator[Any]:
    return filter(_is_layer, module.modules())


def _is_in_use(layer: Any) -> bool:
    return not (layer.merged or layer.disable_adapters)


def _changed_settings(config: Any) -> dict[str, Any]:
    """Defaults are left out, so that another version of peft can read the rest."""
    defaults = type(config)().to_dict()
    changed = {}
    for key, value in config.to_dict().items():
        if key not in UNSAVED and value != defaults[key]:
            changed[key] = sorted(value) if isinstance(value, set) else value
    return changed
