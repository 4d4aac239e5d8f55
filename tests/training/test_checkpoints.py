"""Which checkpoints a run keeps, and which one it goes on from."""

import pytest
from runs import PLAIN, VECTORS, Planned, assert_same_state, stopping_at, train

import sigmaspace as ss
from sigmaspace.training.checkpoints import Checkpoints
from sigmaspace.training.writer import Writer

pytestmark = pytest.mark.usefixtures("blank_previews")


def names(run):
    return sorted(path.stem for path in Checkpoints(run))


def test_saving_at_every_step_changes_nothing_and_keeps_the_newest(tmp_path):
    train(VECTORS, tmp_path / "often", steps=10, save_every=1, keep=2, **PLAIN)
    train(VECTORS, tmp_path / "never", steps=10, save_every=99, **PLAIN)
    assert_same_state(tmp_path / "often", tmp_path / "never")
    assert names(tmp_path / "often") == ["step-0000005-plateau", "step-0000009", "step-0000010"]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    options = {**PLAIN, "steps": 8, "snapshots": 2}
    run = tmp_path / "broken"
    train(VECTORS, tmp_path / "whole", **options)
    with stopping_at(6):
        train(VECTORS, run, **options)
    newest = run / "checkpoints/step-0000006.safetensors"
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    with pytest.warns(ss.Notice, match="damaged, so the run goes on from step-0000005"):
        train(VECTORS, run)
    assert_same_state(run, tmp_path / "whole")
    assert newest.with_suffix(".damaged").read_bytes() == content


def test_weights_whose_rate_has_decayed_serve_only_their_own_budget(tmp_path):
    trainer = Planned(VECTORS, steps=10, **PLAIN).trainer()
    checkpoints = Checkpoints(tmp_path)
    for steps, is_plateau in [(4, True), (10, False)]:
        trainer.steps = steps
        checkpoints.save(trainer, Writer(), 0.0, has_decayed=not is_plateau, is_plateau=is_plateau)
    assert checkpoints.choose(budget=10) == "step-0000010.safetensors"

    plateau = checkpoints.folder / "step-0000004-plateau.safetensors"
    plateau.rename(tmp_path / "elsewhere")
    with pytest.raises(ss.InputError, match="no sound checkpoint from before its learning rate fell"):
        checkpoints.choose(budget=20)
    assert names(tmp_path) == ["step-0000010"]

    (tmp_path / "elsewhere").rename(plateau)
    assert checkpoints.choose(budget=20) == plateau.name
    assert names(tmp_path) == [plateau.stem]
