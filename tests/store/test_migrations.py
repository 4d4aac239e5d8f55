"""What old files mean. `test_saved_versions` opens real ones."""

import json
import shutil
from pathlib import Path

import pytest

import sigmaspace as ss
from sigmaspace import registry
from sigmaspace.store import config_file, migrations, tensorfile
from sigmaspace.store.run_record import RunRecord

SAVED = Path(__file__).parents[1] / "saved"
OLD_MODELS = sorted(path for path in SAVED.glob("version-[12]/*.safetensors") if path.stem != "tuned")


def old_run(version, **changes):
    """The content of a saved run's record, with entries added to some of its parts."""
    content = json.loads((SAVED / f"version-{version}/run/run.json").read_text())["content"]
    return content | {part: content[part] | entries for part, entries in changes.items()}


@pytest.mark.parametrize("path", OLD_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_old_model_is_complete_and_has_todays_names(path):
    description = tensorfile.describe(path, "model")
    assert description.keys() >= {"modality", "conditioners", "prior", "has_null_condition"}
    assert not any(f'"name": "{name}"' in json.dumps(description) for name in ("rho", "noise", "clean"))
    assert migrations.upgrade("model", description, 2) == description


@pytest.mark.parametrize(
    ("file", "modality"),
    [
        ("version-1/unet", "arrays"),
        ("version-1/run/model", "vectors"),
        ("version-2/orders", "tables"),
        ("version-2/parts", "vectors"),
        ("version-2/latents-and-text", "arrays"),
    ],
)
def test_an_old_model_has_the_modality_that_its_codec_shows(file, modality):
    assert tensorfile.describe(SAVED / f"{file}.safetensors", "model")["modality"]["name"] == modality


def test_an_old_checkpoint_has_todays_names_for_its_tensors():
    _, tensors = tensorfile.read(SAVED / "version-1/run/checkpoints/step-0000007.safetensors", "checkpoint")
    assert {name.partition(":")[0] for name in tensors} == {"weights", "optimizer", "average0", "average1"}


@pytest.mark.parametrize(
    ("option", "old", "new"),
    [
        ("grid", "rho", "karras"),
        ("grid", "rho:rho=5", "karras:rho=5"),
        ("grid", "karras:rho=5", "karras:rho=5"),
        ("grid", "rhombus", "rhombus"),
        ("preconditioning", "noise:time_scale=999", "epsilon:time_scale=999"),
        ("preconditioning", "noise-of-mine", "noise-of-mine"),
        ("weight", "native:preconditioning=clean", "native:preconditioning=x0"),
        ("density", "noise", "noise"),
        (
            "weight",
            'native:preconditioning={"name":"noise","options":{"time_scale":1}}',
            'native:preconditioning={"name":"epsilon","options":{"time_scale":1}}',
        ),
        ("grid", {"name": "rho", "options": {"rho": 5}}, {"name": "karras", "options": {"rho": 5}}),
        ("condition_columns", ["noise"], ["noise"]),
    ],
)
def test_a_runs_choices_are_renamed_however_they_were_given(option, old, new):
    content = migrations.upgrade("run", old_run(2, asked={option: old}, settings={option: old}), 2)
    assert content["asked"][option] == content["settings"][option] == new


def test_a_run_of_version_1_gets_what_it_did_not_record():
    changes = {"sources": {"given": "maps"}, "asked": {"given_columns": ["a"]}, "settings": {"augment": 0.1}}
    content = migrations.upgrade("run", old_run(1, **changes), 1)
    assert content["sources"]["condition"] == "maps"
    assert content["asked"].items() >= {"resample": "lanczos", "codec": "affine"}.items()
    assert content["asked"]["condition_columns"] == ["a"]
    assert content["settings"].items() >= {"optimizer": "muon", "max_held_out": 1000}.items()
    assert None not in content["settings"].values()
    assert "augmentation" in content["model"]["conditioners"]
    assert content["ignores_layout"]


def test_a_run_keeps_its_settings_of_muon():
    settings = migrations.upgrade("run", old_run(2, settings={"muon": {"narrowest": 32, "block": 64}}), 2)["settings"]
    assert (settings["muon_min_width"], settings["muon_block"], "muon" in settings) == (32, 64, False)


def test_an_old_run_that_fine_tuned_trains_every_weight():
    assert RunRecord.find(SAVED / "version-2/plugin-run").model["frozen"] == []


@pytest.mark.parametrize(("label_dropout", "has_null_condition"), [(0, False), (0.1, True)])
def test_only_its_run_says_whether_a_model_of_version_1_learnt_the_null_condition(
    label_dropout, has_null_condition, tmp_path
):
    content = old_run(1, settings={"label_dropout": label_dropout})
    (tmp_path / "run.json").write_text(json.dumps({"format": "run", "version": 1, "content": content}))
    own = shutil.copy(SAVED / "version-1/run/model.safetensors", tmp_path)
    another = shutil.copy(SAVED / "version-1/unet.safetensors", tmp_path)
    assert ss.load(own).has_null_condition == has_null_condition
    assert ss.load(another).has_null_condition


def test_only_a_config_file_that_an_old_run_wrote_is_migrated(tmp_path):
    path = tmp_path / "config.toml"
    config_file.write_config(tmp_path, {"grid": "rho"}, [])  # which today may name a plugin
    assert config_file.read_toml(path) == {"grid": "rho"}
    path.write_text(path.read_text().replace("# Format version 3.\n", ""))
    assert config_file.read_toml(path) == {"grid": "karras"}
    path.write_text('grid = "rho"')
    assert config_file.read_toml(path) == {"grid": "rho"}


def test_a_schedulers_config_is_migrated_only_if_it_is_ours_and_old():
    old = {"_class_name": "DiffusersScheduler", "grid": "rho:rho=5"}
    upgraded = migrations.scheduler_config(old)
    assert (upgraded["grid"], upgraded["_tuned_file"]) == ("karras:rho=5", "tuned.safetensors")
    for unchanged in (upgraded, old | {"_format_version": 3}, old | {"_class_name": "DDPMScheduler"}):
        assert migrations.scheduler_config(unchanged) == unchanged


def test_a_users_modality_is_saved_with_the_model_and_names_its_plugin(tmp_path, monkeypatch):
    model = ss.load(SAVED / "version-1/run", device="cpu")
    with monkeypatch.context() as patch:
        patch.setitem(registry.CLASSES, "modality", dict(registry.CLASSES["modality"]))

        @ss.register("clouds")
        class Clouds(ss.Modality):
            def __init__(self, points=8):
                self.points = points

        model.modality = Clouds(points=3)
        model.save(tmp_path / "clouds.safetensors")
        assert ss.load(tmp_path / "clouds.safetensors").modality.points == 3
    with pytest.raises(ss.InputError, match=r"modality 'clouds' from the plugin test_migrations\.py"):
        ss.load(tmp_path / "clouds.safetensors")
