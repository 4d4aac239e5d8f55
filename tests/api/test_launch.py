"""A later launch is held to its run's record, and adds to it what it may change."""

import numpy as np
import pytest
import torch
from runs import PLAIN, VECTORS, assert_same_state, assert_same_weights, metrics, stopping_at, train

import sigmaspace as ss
from sigmaspace.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("blank_previews")


def test_a_run_refuses_other_data_or_settings_and_keeps_its_model(tmp_path):
    model = train(VECTORS, tmp_path, steps=1, **PLAIN)
    with pytest.raises(ss.InputError, match="other data"):
        train(VECTORS[1:], tmp_path)
    with pytest.raises(ss.InputError, match="started with --recipe edm, and cannot go on with --recipe vp"):
        train(VECTORS, tmp_path, recipe="vp")
    assert_same_weights(train(VECTORS, tmp_path), model)


def test_a_run_goes_on_without_the_compiler_and_remembers_that(tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    with stopping_at(1):
        train(VECTORS, tmp_path, steps=3, compile=True, **PLAIN)
    with stopping_at(2):
        train(VECTORS, tmp_path, compile=False, precision="bfloat16")
    train(VECTORS, tmp_path)
    assert len(compiled) == 1
    assert metrics(tmp_path)[-1]["step"] == "3"
    assert RunFolder(tmp_path).read_record().settings["precision"] == "bfloat16"


TOKENS = np.random.default_rng(0).normal(size=(len(VECTORS), 2, 3))
WITH_CLASSES = {"condition": {"label": np.arange(len(VECTORS)) % 2}, "conditioner": {"label": "classes"}}


@pytest.mark.parametrize("others", [{}, WITH_CLASSES], ids=["alone", "with another conditioner"])
def test_a_run_on_token_embeddings_resumes_from_the_same_call(tmp_path, others):
    options = {**PLAIN, "steps": 2, "token_embeddings": TOKENS, **others}
    train(VECTORS, tmp_path / "whole", **options)
    with stopping_at(1):
        train(VECTORS, tmp_path / "broken", **options)
    train(VECTORS, tmp_path / "broken", **options)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
