"""A modality that only writes one sample gets folders, .npy files, protection and resuming."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.api.sampling import destination_for, plan_samples
from sigmaspace.modality import Modality
from sigmaspace.modality.destinations import owning


class Killed(BaseException):
    pass


@dataclass(frozen=True)
class Clouds(Modality):
    endings = (".xyz",)

    def write(self, sample, path):
        assert path.suffix == ".xyz"
        np.savetxt(path, sample)


@pytest.fixture
def model():
    return ss.Model(ss.GaussianMixture(np.zeros((1, 3, 5)), 0.5), ss.Codec((3, 5), "last"), modality=Clouds())


def write(model, out, n=4, overwrite=False, inputs=(), made=None):
    """As the command does. The size of each batch that is sampled is added to `made`."""
    planned = plan_samples(model, n, {"seed": 1, "evals": 2, "batch": 2})[0].pending

    def make_batches(indices):
        for batch in planned.make_batches(indices):
            if made is not None:
                made.append(len(batch))
            yield batch

    groups = [replace(planned, make_batches=make_batches, identity=lambda: "0" * 24)]
    destination = destination_for(model, out, overwrite, inputs)
    with owning({destination: groups}):
        destination.write(groups)


def test_a_folder_a_file_and_an_array_hold_the_samples(model, tmp_path):
    expected = model.sample(4, seed=1, evals=2, batch=2).numpy()
    write(model, tmp_path / "folder")
    write(model, tmp_path / "all.npy")
    write(model, tmp_path / "one.xyz", n=1)
    files = sorted((tmp_path / "folder").iterdir())
    assert [file.name for file in files] == [f"00000{number}.xyz" for number in range(4)]
    assert np.array_equal([np.loadtxt(file) for file in files], expected)
    assert np.array_equal(np.load(tmp_path / "all.npy"), expected)
    assert np.loadtxt(tmp_path / "one.xyz") == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize(("name", "message"), [("many.xyz", "holds one sample"), ("a.png", r"\.npy or \.xyz file")])
def test_a_file_that_cannot_hold_the_samples_is_refused(model, tmp_path, name, message):
    with pytest.raises(ss.InputError, match=message):
        write(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_with_overwrite_and_never_if_it_is_an_input(model, tmp_path):
    mine = tmp_path / "000002.xyz"
    mine.write_text("mine")
    with pytest.raises(ss.InputError, match="already exists"):
        write(model, tmp_path)
    with pytest.raises(ss.InputError, match="never replaced"):
        write(model, tmp_path, overwrite=True, inputs=[mine])
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "mine"
    write(model, tmp_path, overwrite=True)
    assert np.loadtxt(mine).shape == (5, 3)


def test_a_job_that_dies_while_writing_leaves_no_half_file_and_samples_nothing_again(model, tmp_path, monkeypatch):
    def dying(self, sample, path):
        np.savetxt(path, sample)
        if path.stem == "000002":
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Clouds, "write", dying)
        write(model, tmp_path)
    assert sorted(file.name for file in tmp_path.glob("*.xyz")) == ["000000.xyz", "000001.xyz"]
    made = []
    write(model, tmp_path, made=made)
    assert not made
    assert len(list(tmp_path.iterdir())) == 4


def test_it_is_inpainted_and_refuses_what_only_other_kinds_do(model):
    cloud = np.ones((1, 5, 3), np.float32)
    cloud[0, 3:] = np.nan
    completed = model.inpaint(cloud, evals=4).numpy()
    assert (completed[0, :3] == 1).all()
    assert np.isfinite(completed).all()
    for options in ({"where": "x=1"}, {"gaps": False}, {"frame": True}, {"size": 9}):
        with pytest.raises(ss.InputError, match="Remove"):
            model.sample(1, **options)
