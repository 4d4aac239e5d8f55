"""Three processes train as one does, whatever the design. They run `three_ranks.py`."""

import json
from pathlib import Path

import encoders
import numpy as np
import pytest
import tiny
from launching import torchrun
from PIL import Image
from runs import assert_same_state, metrics
from tiny import IMAGES, TABLE
from training import three_ranks
from training.three_ranks import BRIEF, DESIGNS, UNEVEN_DESIGNS, digest, partly_frozen, train

from sigmaspace.store import tensorfile
from sigmaspace.training import memory

pytestmark = pytest.mark.slow
#: The slowest of what the designs import.
IMPORTS = [
    "diffusers.models.autoencoders.autoencoder_kl",
    "transformers.models.t5.modeling_t5",
    "transformers.models.auto.tokenization_auto",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
]


def write_table(path):
    random = np.random.default_rng(0)
    rows = [f"{random.integers(9)},{random.normal():.2f},{random.choice(['a', 'b'])}" for _ in range(64)]
    path.write_text("\n".join(["count,size,kind", *rows]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    tiny.train(TABLE, folder / "teacher", steps=10, device="cpu")
    encoders.save_autoencoder(folder / "vae")
    encoders.save_text_encoder(folder / "t5")
    write_table(folder / "table.csv")
    torchrun(folder, three_ranks.__file__, imports=IMPORTS)
    return folder


@pytest.fixture
def ranks(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize("design", DESIGNS | UNEVEN_DESIGNS)
def test_the_ranks_agree_and_resume_exactly(design, folder, ranks):
    assert len({rank[design] for rank in ranks}) == 1
    assert_same_state(folder / design / "broken", folder / design / "whole")


@pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd", "ignore::sigmaspace.Notice")
@pytest.mark.parametrize("design", DESIGNS)
def test_the_weights_and_figures_are_those_of_one_process(design, folder, ranks):
    train(design, alone := folder / design / "alone")
    assert_same_state(alone, whole := folder / design / "whole", within=1e-4)
    for name in ("loss", "gradient_norm"):
        assert mean_over_steps(whole, name) == pytest.approx(mean_over_steps(alone, name), rel=1e-4)
    for name in ("held_out_loss", "seen_loss"):
        assert float(metrics(whole)[-1][name] or 0) == pytest.approx(float(metrics(alone)[-1][name] or 0), rel=1e-4)
    ours, theirs = (np.asarray(Image.open(run / "preview.png"), float) for run in (whole, alone))
    assert np.abs(ours - theirs).mean() < 0.1


def mean_over_steps(run, name):
    """Rows are logged partly by the clock."""
    rows = metrics(run)
    counts = np.diff([0, *(int(row["step"]) for row in rows)]) - [int(row["skipped"]) for row in rows]
    return np.average([float(row[name]) for row in rows], weights=counts)


def test_float16_gradients_are_summed_and_unscaled(folder, ranks):
    train("float16", alone := folder / "float16/alone")
    ours, theirs = (mean_over_steps(run, "gradient_norm") for run in (folder / "float16/whole", alone))
    assert ours == pytest.approx(theirs, rel=1e-2)


def test_frozen_weights_keep_every_bit(folder, ranks):
    saved = tensorfile.read(folder / "frozen weights/broken/model.safetensors", "model")[1]
    assert digest({"": saved["denoiser.network.seldom.weight"]}) == digest({"": partly_frozen().seldom.weight})


def test_the_special_cases_did_occur(folder, ranks):
    assert sum(int(row["skipped"]) for row in metrics(folder / "skipped step/whole")) == 1
    assert [rank["replays"] for rank in ranks] == [4, 4, 4]


def test_buckets_are_summed_during_the_last_backward_pass_only(ranks):
    for rank in ranks:
        first_pass, last_pass = rank["summed"]
        assert first_pass == 0
        assert last_pass == rank["sent"] - 1 >= 2  # all but the bucket of the first layers


def test_each_rank_validates_a_third_of_the_examples(ranks):
    assert [rank["validated"] for rank in ranks] == [[682, 682], [683, 683], [683, 683]]


def test_each_rank_samples_a_third_of_the_preview(ranks):
    assert [rank["previewed"] for rank in ranks] == np.arange(36).reshape(3, 12).tolist()


def test_training_goes_on_while_rank_zero_writes_a_preview(folder):
    assert len(list((folder / "slow/previews").iterdir())) == 2


def test_shared_work_is_joined_exactly_though_a_rank_has_none(ranks):
    assert [rank["shared"] for rank in ranks] == [[2**60, 2**60 + 1]] * 3


def test_an_error_on_one_rank_reaches_the_others_and_its_run_is_saved(folder, ranks):
    assert ["ZeroDivisionError" in rank["failure"] for rank in ranks] == [True, False, False]
    assert all("Another process of this job has failed" in rank["failure"] for rank in ranks[1:])
    assert (folder / "failed/checkpoints/step-0000001.safetensors").exists()


def test_a_parameter_takes_the_bytes_that_the_manual_and_the_micro_batch_allow_for(ranks):
    """Muon has most of this network's parameters."""
    assert ranks[0]["adam"] == pytest.approx(memory.BYTES_PER_PARAMETER, abs=0.5)
    assert 52 < ranks[0]["muon"] < ranks[0]["adam"]


def test_a_budget_in_minutes_gives_each_process_a_whole_batch_which_then_stays(folder, ranks):
    def batch(run, minutes):
        tiny.train(IMAGES, run, **BRIEF | {"steps": None, "batch": None, "minutes": minutes})
        row = metrics(folder / run)[-1]
        return int(row["examples"]) // int(row["step"])

    assert batch("minutes", 2e-4) == 3 * batch("minutes alone", 1e-4)
