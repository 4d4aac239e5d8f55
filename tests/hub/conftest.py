import numpy as np
import pytest
import tiny
from hub.cards import tune

import sigmaspace as ss


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A run on a file, with a tuned sampler."""
    folder = tmp_path_factory.mktemp("private-folder")
    np.save(folder / "patients.npy", tiny.IMAGES)
    options = {"labels": tiny.LABELS, "net": tiny.MLP, "steps": 8, "batch": 8, "lr": 0.01, "snapshots": 2}
    tune(ss.train(folder / "patients.npy", folder / "run", quiet=True, **options, **tiny.FLOAT32))
    return folder / "run"


@pytest.fixture
def model(source):
    return ss.load(source)
