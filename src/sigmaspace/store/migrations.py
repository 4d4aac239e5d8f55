"""All that is known of format versions 1 and 2, as functions from their JSON to today's.

Every reader calls these, so the rest of the package sees only today's form. They spell out names and values in place of
importing them, since what an old file means must not change with the code. `docs/formats.md` lists the differences.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

#: The format version that is written.
VERSION = 3

#: For each kind of choice, today's name for each name that old files hold.
RENAMED_CHOICES = {
    "grid": {"rho": "karras"},
    "preconditioning": {"noise": "epsilon", "clean": "x0"},
}
RENAMED_OPTIONS = {
    "given": "condition",
    "given_columns": "condition_columns",
    "most_held_out": "max_held_out",
    "optimiser": "optimizer",
}
#: The options of `train` whose text names a choice, which may have further choices among its own options.
CHOICE_OPTIONS = ("net", "schedule", "preconditioning", "objective", "density", "weight", "prior", "solver", "grid")


def upgrade(kind: str, content: Json, version: int) -> Json:
    """Return the content of a file of any kind and version in today's form."""
    if version == VERSION:
        return content
    if kind == "model":
        return _model(content)
    if kind == "run":
        return _run(content, version)
    if kind == "sampler":
        return _choices(content)
    if kind == "checkpoint":
        return {"stopped_early": False, "has_learnt": content["updates"] > 0} | content
    return content


def tensor_name(kind: str, name: str, version: int) -> str:
    """Return today's name for a tensor in a file."""
    if kind == "checkpoint" and version < VERSION:
        return re.sub("^optimiser:", "optimizer:", name)
    return name


# Models


def _model(description: Json) -> Json:
    if "conditioners" not in description:
        description = _with_conditioners(description)
    description = _choices(description)
    description.setdefault("prior", _choice("isotropic", sigma_data=description["sigma_data"]))
    description.setdefault("has_null_condition", True)
    description.setdefault("modality", _choice(_modality_name(description["codec"])))
    return description


def _with_conditioners(description: Json) -> Json:
    """The first models had only the affine codec, and fixed places for the classes and for one other condition."""
    upgraded = dict(description)
    codec = upgraded.pop("codec")
    classes = upgraded.pop("classes")
    condition_codec = upgraded.pop("given")

    conditioners = {}
    if classes["names"]:
        conditioners["label"] = _choice("classes", **classes)
    if condition_codec:
        conditioners["condition"] = _array_conditioner(condition_codec, data_shape=codec["shape"])
    return upgraded | {"codec": _choice("affine", **codec), "conditioners": conditioners}


def _array_conditioner(codec: Json, data_shape: list[int]) -> Json:
    affine = _choice("affine", **codec)
    if len(codec["shape"]) == len(data_shape):
        return _choice("paired", codec=affine, size=data_shape[1:], zoom=None)
    return _choice("vector", codec=affine)


def _modality_name(codec: Json) -> str:
    data_format = codec.get("format", codec)
    if data_format["name"] == "table":
        return "tables"
    if len(data_format["options"]["shape"]) == 1:
        return "vectors"
    return "arrays"


def model_beside_run(description: Json, recorded: Json, run_version: int) -> Json:
    """Return a model's description with what version 1 kept only in the record of its run.

    Both `description` and the `recorded` one are upgraded already. The record may be of some other model.
    """
    from_settings = ("has_null_condition", "conditioners")
    is_same_model = all(description[key] == recorded.get(key) for key in description.keys() - from_settings)
    if run_version == 1 and is_same_model:
        return description | {"has_null_condition": recorded["has_null_condition"]}
    return description


# Registered choices, which are {"name", "options"} at any depth


def _choice(name: str, /, **options: Any) -> Json:
    return {"name": name, "options": options}


def _choices(value: Any, key: str = "") -> Any:
    """Return a copy with each built-in choice renamed and completed. A choice lies under the `key` of its kind."""
    if isinstance(value, list):
        return [_choices(entry, key) for entry in value]
    if not isinstance(value, dict):
        return value
    value = {inner_key: _choices(entry, inner_key) for inner_key, entry in value.items()}
    is_built_in_choice = value.keys() >= {"name", "options"} and "plugin" not in value
    if not is_built_in_choice:
        return value

    name = value["name"]
    options = value["options"]
    if key in ("sampler", "paper_sampler"):
        options = {"starts": [], "boost": 1.0} | options
    if key in ("codec", "format", "latent") and name in ("affine", "table"):
        options = _codec_options(options)
    return value | {"name": RENAMED_CHOICES.get(key, {}).get(name, name), "options": options}


def _codec_options(options: Json) -> Json:
    options = {"origin": [], "limits": None, "discrete": None, "resample": "lanczos"} | options
    limits = options["limits"]
    if limits and len(limits) == 4:
        no_margins = [0.0] * len(limits[0])
        options["limits"] = [*limits, no_margins, no_margins]
    if "table" in options and "min_count" not in options["table"]:
        # Identifiers had no stand-ins, and rare values were kept.
        options["table"] = {"gaps": [], "pools": [], "min_count": 1, "may_hold_names": True} | options["table"]
    return options


# Runs


def _run(content: Json, version: int) -> Json:
    data = content["data"]
    sources = _options(content["sources"])
    asked = _options(content["asked"])
    settings = {name: value for name, value in _options(content["settings"]).items() if value is not None}
    model = _model_of_run(content["model"], asked, settings)

    if "muon" in settings:
        muon = settings.pop("muon")
        settings |= {"muon_min_width": muon["narrowest"], "muon_block": muon["block"]}
    if version == 1:
        settings["max_held_out"] = 1000  # whatever the fraction
        if len(data["shape"]) > 1 or sources.get("condition"):
            asked["resample"] = "lanczos"  # which was the only method
    if "init" in asked:
        settings.pop("recipe", None)  # the model to start from has fixed it
        settings["trains_every_weight"] = True  # whichever of them that model had frozen
    elif _may_be_a_table(data, version) and model["codec"]["name"] != "table":
        asked.setdefault("codec", "affine")  # which was a table's default

    # Splits, masks and groups of equal examples counted for nothing, and the run must go on with the same batches.
    content = content | {"ignores_layout": "layout" not in data}
    return content | {"sources": sources, "asked": asked, "settings": settings, "model": model}


def _may_be_a_table(data: Json, version: int) -> bool:
    return bool(data.get("columns")) or (version == 1 and len(data["shape"]) == 1)


def _model_of_run(description: Json, asked: Json, settings: Json) -> Json:
    model = _model(description)
    if "has_null_condition" not in description:
        model["has_null_condition"] = settings.get("label_dropout") != 0
    if settings.get("augment"):
        model["conditioners"].setdefault("augmentation", _choice("augmentation"))
    if "init" in asked:
        model.setdefault("frozen", [])  # fine-tuning trained every weight
    return model


def _options(options: Mapping[str, Any]) -> Json:
    """Return the options of `train` with today's names, both their own and those of the choices that they name."""
    upgraded = {}
    for name, value in options.items():
        if name in CHOICE_OPTIONS:
            value = _choice_or_text(name, value)
        upgraded[RENAMED_OPTIONS.get(name, name)] = value
    return upgraded


def _choice_or_text(key: str, value: Any) -> Any:
    """Rename the choices in a description, or in a text such as "native:preconditioning=noise:time_scale=999"."""
    if not isinstance(value, str):
        return _choices(value, key)
    text = f"{key}={value}"
    for kind, renamed in RENAMED_CHOICES.items():
        for old, new in renamed.items():
            as_typed = rf"(\b{kind}=){old}(?=$|[:,])"
            as_json = rf'(\b{kind}(?:=|":)\{{"name":"){old}(?=","options")'
            text = re.sub(as_typed, rf"\g<1>{new}", text)
            text = re.sub(as_json, rf"\g<1>{new}", text)
    return text.removeprefix(f"{key}=")


def config(options: Json, version: int) -> Json:
    """Return the content of the config.toml that a run wrote in today's form."""
    if version == VERSION:
        return options
    return _options(options)


# The config of a `DiffusersScheduler`


def scheduler_config(settings: Json) -> Json:
    """Return the content of a scheduler_config.json in today's form. That of any other scheduler is left as it is."""
    if settings.get("_class_name") != "DiffusersScheduler" or "_format_version" in settings:
        return settings
    upgraded = settings | {"grid": _choice_or_text("grid", settings.get("grid"))}
    if "_tuned_file" not in settings:
        # Version 1 had one name for the file, and did not say whether there was one.
        upgraded |= {"_tuned_file": "tuned.safetensors", "_tuned_file_is_optional": True}
    return upgraded
