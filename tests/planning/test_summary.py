"""What a run says that it chose."""

import numpy as np
import pytest
from runs import PLAIN, VECTORS, Planned, train

from sigmaspace.planning.summary import summary
from sigmaspace.training.disk import DiskUse

pytestmark = pytest.mark.usefixtures("blank_previews")


def lines_of(planned):
    trainer = planned.trainer()
    disk = DiskUse.of(trainer, may_keep_one=True)
    return summary(planned.data, planned.split.held_out, trainer, planned.plan.as_settings(), disk)


@pytest.mark.parametrize(("options", "count"), [({}, "1,000"), ({"holdout": 0.2}, "12,000")])
def test_only_the_default_share_of_held_out_examples_is_capped(options, count):
    data = np.random.default_rng(0).normal(size=(60_000, 1))
    assert f"--holdout          {count} examples" in lines_of(Planned(data, steps=1, **PLAIN, **options))


def test_the_rows_go_from_the_data_to_the_machine():
    lines = lines_of(Planned(VECTORS, labels=np.arange(len(VECTORS)) % 2, steps=1, **PLAIN))
    wanted = ["data", "--holdout", "--mean", "--std", "--labels", "--recipe", "--net", "disk", "--device"]
    assert [name for name, *_ in map(str.split, lines) if name in wanted] == wanted


def test_the_notes_of_reading_follow_the_data():
    planned = Planned(VECTORS, steps=1, **PLAIN)
    planned.data.dataset.notes = ["4 images resized"]
    assert lines_of(planned)[1].strip() == "4 images resized"


def test_fine_tuning_a_model_from_memory_names_no_recipe(tmp_path, capsys):
    start = Planned(VECTORS, recipe="vp", steps=1, **PLAIN).model
    for steps in (1, 2):  # the second launch has only the record
        train(VECTORS, tmp_path, init=start, steps=steps, batch=8, quiet=False)
        printed = capsys.readouterr().err
        assert "0 parameters, which leaves" in printed
        assert "--recipe" not in printed
