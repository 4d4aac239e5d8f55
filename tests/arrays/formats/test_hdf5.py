"""HDF5 datasets whose values lie elsewhere, and MATLAB's files."""

import os

import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import files_behind, read_array
from sigmaspace.reading.dataset import read_dataset

h5py = pytest.importorskip("h5py")
VALUES = np.arange(1.0, 25).reshape(8, 3)


def save(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def save_virtual(path, sources):
    layout, rows = h5py.VirtualLayout(VALUES.shape, VALUES.dtype), len(VALUES) // len(sources)
    for index, source in enumerate(sources):
        layout[index * rows : (index + 1) * rows] = h5py.VirtualSource(str(source), "data", (rows, 3))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    return path


def save_matlab(path, **variables):
    """As MATLAB does with -v7.3: after its own header, and with each array's axes in reverse."""
    classes = {"float64": "double", "bool": "logical", "uint8": "uint8"}
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = values.T.astype("uint8") if values.dtype == bool else values.T
            file[name].attrs["MATLAB_class"] = np.bytes_(classes.get(values.dtype.name, "char"))
        file["#refs#/a"] = np.zeros(2, np.uint64)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\2IM")
    return path


@pytest.fixture
def virtual(tmp_path):
    save(tmp_path / "a.h5", data=VALUES[:4])
    save(tmp_path / "b.h5", data=VALUES[4:])
    return save_virtual(tmp_path / "all.h5", [tmp_path / "a.h5", "b.h5"])


def test_a_virtual_dataset_is_read_even_after_its_folder_has_moved(virtual, tmp_path):
    np.testing.assert_array_equal(read_array(virtual), VALUES)
    (moved := tmp_path / "moved").mkdir()
    for file in tmp_path.glob("*.h5"):
        file.rename(moved / file.name)
    np.testing.assert_array_equal(read_array(moved / "all.h5"), VALUES)
    assert [file.name for file in files_behind(moved / "all.h5")] == ["a.h5", "b.h5"]


@pytest.mark.parametrize(
    "damage",
    [
        os.remove,
        lambda path: os.truncate(path, 100),
        lambda path: save(path, other=VALUES[4:]),
        lambda path: save(path, data=VALUES[4:6]),
        lambda path: save(path, data=h5py.ExternalLink("gone.h5", "data")),
    ],
    ids=["missing", "cut", "renamed", "short", "linked"],
)
def test_a_source_that_is_amiss_is_named_at_any_depth(virtual, tmp_path, damage):
    outer = save_virtual(tmp_path / "outer.h5", ["all.h5"])
    damage(tmp_path / "b.h5")
    for path in (virtual, outer):
        with pytest.raises(ss.InputError, match=r"b\.h5"):
            read_array(path)


def test_examples_that_no_source_fills_are_refused(virtual, tmp_path):
    layout = h5py.VirtualLayout((10, 3), VALUES.dtype)
    layout[:4] = layout[6:] = h5py.VirtualSource("a.h5", "data", (4, 3))
    with h5py.File(virtual, "w") as file:
        file.create_virtual_dataset("data", layout)
    with pytest.raises(ss.InputError, match=r"2 of the 10 examples .* were never written"):
        read_array(virtual)


def test_a_numbered_series_of_sources_is_read(tmp_path):
    for number in range(2):
        save(tmp_path / f"part-{number}.h5", data=VALUES[4 * number : 4 * number + 4])
    space = h5py.h5s.create_simple((0, 3), (h5py.h5s.UNLIMITED, 3))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (4, 1), (4, 3))
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_virtual(space, b"part-%b.h5", b"data", h5py.h5s.create_simple((4, 3)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.NATIVE_DOUBLE, space, layout)
    np.testing.assert_array_equal(read_array(tmp_path / "all.h5"), VALUES)
    assert len(files_behind(tmp_path / "all.h5")) == 2


def test_a_link_to_a_missing_file_is_named_and_nothing_is_read_in_its_place(tmp_path):
    save(tmp_path / "links.h5", entry=h5py.ExternalLink("images.h5", "/"), labels=np.arange(8))
    for name in ("links.h5", "links.h5:entry/data"):
        with pytest.raises(ss.InputError, match=r"images\.h5, which cannot be opened"):
            read_array(tmp_path / name)
    assert len(read_array(tmp_path / "links.h5:labels")) == 8
    save(tmp_path / "images.h5", data=VALUES)
    np.testing.assert_array_equal(read_array(tmp_path / "links.h5:entry/data"), VALUES)


@pytest.mark.parametrize(
    ("damage", "cause"), [(os.remove, "missing"), (lambda path: os.truncate(path, 50), "cut short")]
)
def test_external_storage_must_be_whole(tmp_path, damage, cause):
    VALUES.tofile(raw := tmp_path / "values.raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", VALUES.shape, VALUES.dtype, external=str(raw))
    np.testing.assert_array_equal(read_array(tmp_path / "a.h5"), VALUES)
    damage(raw)
    with pytest.raises(ss.InputError, match=rf"values\.raw, which is {cause}"):
        read_array(tmp_path / "a.h5")


def test_examples_that_were_never_written_are_not_zeros(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (9, 3), "f8", chunks=(2, 3))[:4] = VALUES[:4]
    with pytest.raises(ss.InputError, match="5 of the 9 examples"):
        read_array(tmp_path / "a.h5")


@pytest.mark.parametrize("size", [512, 4096])
def test_a_user_block_is_passed_over(tmp_path, size):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=size) as file:
        file["data"] = VALUES
    np.testing.assert_array_equal(read_dataset(tmp_path / "a.h5").examples, VALUES)


def test_a_matlab_variable_has_the_axes_that_matlab_shows(tmp_path):
    save_matlab(tmp_path / "a.mat", X=VALUES, title=np.array([[104, 105]], np.uint16))
    np.testing.assert_array_equal(read_dataset(tmp_path / "a.mat").examples, VALUES)
    save_matlab(tmp_path / "b.mat", X=VALUES, large=VALUES > 9, y=np.arange(8.0)[:, None] % 2)
    np.testing.assert_array_equal(read_array(tmp_path / "b.mat:large"), VALUES > 9, strict=True)
    assert read_dataset(tmp_path / "b.mat:X", tmp_path / "b.mat:y").labels.tolist() == [0, 1] * 4


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((8, 8, 20), -1),
        ((8, 8, 6), -1),
        ((6, 8, 20), -1),
        ((6, 8, 3, 7), -1),
        ((20, 6, 8), 0),
        ((6, 8, 8), 0),
        ((20, 8, 8, 3), 0),
        ((20, 3, 50), 0),
    ],
)
def test_a_matlab_stack_of_images_has_its_examples_last(tmp_path, shape, axis):
    values = np.random.default_rng(0).random(shape)
    with pytest.warns(ss.errors.Notice, match="last" if axis else "first"):
        found = read_array(save_matlab(tmp_path / "a.mat", X=values))
    np.testing.assert_array_equal(found, np.moveaxis(values, axis, 0))


@pytest.mark.parametrize("version", ["4", "5"])
def test_an_older_matlab_file_says_how_to_save_it(tmp_path, version):
    pytest.importorskip("scipy.io").savemat(tmp_path / "a.mat", {"X": VALUES}, format=version)
    with pytest.raises(ss.InputError, match=r"-v7\.3"):
        read_dataset(tmp_path / "a.mat")
