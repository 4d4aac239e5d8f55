import json
from dataclasses import replace
from pathlib import Path

import pytest

import sigmaspace as ss
from sigmaspace.options.declaration import declared
from sigmaspace.store.run_record import RunRecord, data_path_in

SAVED = Path(__file__).parents[1] / "saved"
OPTIONS = declared(ss.TrainOptions)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_record_of_any_version_is_written_again_as_it_was_read(version, tmp_path):
    record = RunRecord.read(SAVED / f"version-{version}/run", OPTIONS)
    assert (record.version, record.ignores_layout) == (version, version < 3)
    record.write(tmp_path)
    assert RunRecord.read(tmp_path, OPTIONS) == record
    assert data_path_in((tmp_path / "run.json").read_bytes()) == "table.csv"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "is damaged"),
        ({"format": "run", "version": 1, "content": []}, "is damaged"),
        ({"format": "run", "version": 3, "content": {}}, "is damaged"),
        ({"format": "run", "version": 99, "content": {}}, "Upgrade"),
        ({"format": "model", "version": 3, "content": {}}, "not a run"),
    ],
)
def test_a_record_of_another_form_is_refused_or_not_found(document, message, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(ss.InputError, match=message):
        RunRecord.read(tmp_path, OPTIONS)
    assert RunRecord.find(tmp_path) is None


@pytest.mark.parametrize("change", [{"settings": {}}, {"asked": {"unknown": 1}}])
def test_a_run_cannot_go_on_from_incomplete_settings_but_its_record_still_protects_its_inputs(change, tmp_path):
    replace(RunRecord.find(SAVED / "version-3/run"), **change).write(tmp_path)
    with pytest.raises(ss.InputError, match="incomplete or unknown"):
        RunRecord.read(tmp_path, OPTIONS)
    assert RunRecord.find(tmp_path).inputs
