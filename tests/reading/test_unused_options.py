"""Options of reading that would change nothing are refused."""

import numpy as np
import pytest
from PIL import Image
from runs import Planned
from tiny import IMAGES, MLP, TABLE

from sigmaspace.reading.for_training import open_source


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    np.savetxt(root / "table.csv", TABLE, delimiter=",", header="a,b,c", comments="")
    np.save(root / "array.npy", IMAGES)
    for folder in ("pictures", "splits/train", "splits/val"):
        (root / folder).mkdir(parents=True)
        for index, image in enumerate(IMAGES[:4]):
            Image.fromarray(image).save(root / folder / f"{index}.png")
    return root


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("table.csv", "--resample nearest"),
        ("table.csv", "--classes"),
        ("table.csv", "--no-classes"),
        ("table.csv", "--masks"),
        ("array.npy", "--resample area"),
        ("array.npy", "--classes"),
        ("array.npy", "--encoding cp1252"),
        ("array.npy", "--gap x"),
        ("array.npy", "--min-count 2"),
        ("pictures", "--classes"),
        ("pictures", "--encoding cp1252"),
        ("pictures", "--gap x"),
        ("pictures", "--min-count 2"),
        ("pictures", "--channel-axis first"),
        ("pictures", "--no-masks"),
        ("splits", "--holdout 0.5"),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(data, tmp_path, refused, name, flags):
    error = refused("train", data / name, "--out", tmp_path / "run", "--steps", 1, *flags.split())
    assert f"emove {flags.split()[0]}" in error


def test_a_run_that_was_started_with_such_an_option_still_opens_its_data(data):
    model = Planned(IMAGES, steps=1, net=MLP, preconditioning="edm").model
    source = open_source(data / "array.npy", None, None, {"resample": "area"}, None, resumed=model)
    assert len(source.data) == len(IMAGES)
