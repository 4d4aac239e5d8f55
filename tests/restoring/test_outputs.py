"""What `restore` reads and writes."""

import sys

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import sigmaspace as ss
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.reading.dataset import read_dataset

pytestmark = pytest.mark.usefixtures("blank_previews")

NET, QUICK = "unet:width=8,multipliers=[1]", ["--evals", 6, "-n", 2]
AFFINE = np.array([[0, -2.0, 0, 30], [1.5, 0, 0, -8], [0, 0, 3.0, 5], [0, 0, 0, 1]])


def scene(*size, seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=size), 1.5)
    return (20000 + 3000 * smooth / smooth.std()).astype(np.int16)


def save_scan(path, values, affine=AFFINE):
    (image := nibabel.Nifti1Image(values, affine)).set_qform(affine, 1)
    path.parent.mkdir(exist_ok=True)
    image.to_filename(path)
    return path


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A model of 16-bit images."""
    folder = tmp_path_factory.mktemp("deep")
    ss.train(scene(8, 32, 32).astype(np.uint16), folder, crop=8, steps=2, net=NET, quiet=True)
    return folder


@pytest.fixture(autouse=True)
def blank_comparisons(request, monkeypatch):
    """Drawing is most of the work of a tiny job, so it is left to the tests that ask for `drawing`."""
    if "drawing" not in request.fixturenames:
        monkeypatch.setattr("sigmaspace.restoring.outputs.comparison", lambda *_: Image.new("RGB", (1, 1)))


@pytest.fixture
def drawing():
    """Has the comparison drawn in earnest."""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene(10, 14).astype(np.uint16)).save("in.png")
    return tmp_path


def test_the_command_writes_what_python_returns(deep, run, here, drawing):
    measured = scene(2, 5, 7).astype(np.float32)
    np.save("in.npy", measured)
    flags = ["--downscale", 2, "--noise-std", 100, "--out", "s.npy", "--mean", "mean.npy", "--std", "std.h5"]
    printed = run("restore", deep, "in.npy", *flags, *QUICK)
    result = ss.load(deep).restore(measured, downscale=2, noise_std=100, n=2, evals=6, std="again.npy")
    assert str(result) in printed
    assert "times the noise of 100" in printed
    assert np.array_equal(samples := np.load("s.npy"), result.samples.numpy())
    assert (samples.dtype, samples.shape) == (np.uint16, (4, 10, 14))
    assert np.array_equal(np.load("mean.npy"), result.mean.numpy())
    assert np.array_equal(read_dataset("std.h5").examples, np.load("again.npy"))
    assert result.std.numpy() == pytest.approx(samples.reshape(2, 2, 10, 14).std(1, ddof=1), abs=1)
    with Image.open("s-comparison.png") as written:
        assert written.size == result.comparison().size
    assert not list(here.glob(".*"))


def pixels_in(file):
    with Image.open(file) as image:
        return np.asarray(image)


@pytest.mark.parametrize(("name", "dtype"), [("in.png", "uint16"), ("in.tif", "uint16"), ("in.tif", "float32")])
def test_results_have_the_format_and_the_depth_of_the_measurement(deep, run, here, name, dtype):
    tifffile.imwrite("in.tif", truth := scene(10, 14).astype(dtype))
    ending = name[2:]
    run(
        "restore", deep, name, "--noise-std", 200, "--out", "out", "--mean", f"m{ending}", "--std", f"s{ending}", *QUICK
    )
    assert sorted(file.name for file in here.glob("out/*")) == [f"000000{ending}", f"000001{ending}"]
    sample, mean, std = (pixels_in(f"{stem}{ending}") for stem in ("out/000001", "m", "s"))
    assert sample.dtype == mean.dtype == std.dtype == dtype
    assert sample == pytest.approx(truth, abs=1000)
    assert mean == pytest.approx(truth, abs=600)
    assert 50 < std.mean() < 250


def test_a_folder_of_mixed_sizes_keeps_each_size_and_each_mask(deep, run, refused, here):
    sizes = {"a": (9, 12), "b": (9, 12), "c": (16, 5)}
    for folder in ("in", "masks"):
        (here / folder).mkdir()
    for index, (name, size) in enumerate(sizes.items()):
        Image.fromarray(scene(*size, seed=index).astype(np.uint16)).save(f"in/{name}.png")
        Image.fromarray(np.eye(*size, index, dtype=bool)).save(f"masks/{name}.png")
    command = ["restore", deep, "in", "--mask", "masks", "--noise-std", 0, *QUICK, "--out", "out"]
    assert "Name a folder" in refused(*command, "--mean", "mean.npy")
    assert not (here / "out").exists()
    run(*command, "--mean", "means")
    for index, (name, size) in enumerate(sizes.items()):
        for file in (f"out/{2 * index + 1:06}.png", f"means/{name}.png"):
            changed = np.asarray(Image.open(file)) != np.asarray(Image.open(f"in/{name}.png"))
            assert not changed[~(hole := np.eye(*size, index, dtype=bool))].any()
            assert changed[hole].mean() > 0.5


def test_nothing_is_replaced_unasked_and_the_measurement_never(deep, run, refused, here):
    command = ["restore", deep, "in.png", "--noise-std", 200, *QUICK]
    (here / "mean.npy").write_text("mine")
    assert "already exists" in refused(*command, "--out", "out", "--mean", "mean.npy")
    assert "never replaced" in refused(*command, "--out", "out", "--mean", "in.png", "--overwrite")
    assert "a place of their own" in refused(*command, "--out", "a.npy", "--mean", "a.npy")
    assert "at least two samples" in refused(*command, "--out", "out", "--std", "std.npy", "-n", 1)
    Image.new("L", (2, 2)).save("out-comparison.png")
    assert "no record that sigmaspace wrote it" in refused(*command, "--out", "out", "--overwrite")
    assert sorted(file.name for file in here.iterdir()) == ["in.png", "mean.npy", "out-comparison.png"]
    for _ in range(2):
        run(*command, "--out", "other", "--mean", "mean.npy", "--overwrite")
    assert np.load("mean.npy").shape == (1, 10, 14)


def test_a_stopped_job_goes_on(deep, run, here, monkeypatch):
    command, states, made = (
        ["restore", deep, "in.png", "--blur", 1, "--noise-std", 50, "--evals", 6, "-n", 4, "--batch", 1],
        PosteriorJob.states,
        [],
    )

    def stopping(job, rows, *arguments):
        made.append(rows.start)
        if len(made) == 3:
            raise KeyboardInterrupt
        return states(job, rows, *arguments)

    run(*command, "--out", "whole.npy")
    monkeypatch.setattr(PosteriorJob, "states", stopping)
    run(*command, "--out", "stopped.npy", status=130)
    run(*command, "--out", "stopped.npy")
    assert made == [0, 1, 2, 2, 3]
    assert np.array_equal(np.load("stopped.npy"), np.load("whole.npy"))


def test_an_operator_is_named_by_its_file(deep, run, here, drawing):
    (here / "physics.py").write_text("def rows(y):\n    return y.mean(2)\n")
    np.save("rows.npy", measured := scene(1, 10, 14).mean(2))
    flags = ["--operator", "physics.py:rows", "--size", "10x14", "--noise-std", 1]
    run("restore", deep, "rows.npy", *flags, "--out", "s.npy", *QUICK)
    assert np.load("s.npy").mean(2) == pytest.approx(measured.repeat(2, 0), abs=15)


def test_hdf5_datasets_are_found_or_named(run, refused, here):
    values = scene(4, 6, 6).astype(">f4")
    with h5py.File("scan.h5", "w") as file:
        file.create_dataset("entry/images", data=values, compression="gzip")
        file["title"], file["exposure"] = "a scan", 0.5
    assert np.array_equal(read_dataset("scan.h5").examples, values)
    with h5py.File("scan.h5", "a") as file:
        file["dark"] = values[:1]
    assert "it holds dark, entry/images; name one, as in scan.h5:dark" in refused("train", "scan.h5", "--out", "run")
    run("train", "scan.h5:/entry/images", "--out", "run", "--steps", 2, "--net", NET)
    assert "never replaced" in refused("sample", "run", "--out", "scan.h5", "--overwrite")
    (here / "cut.h5").write_bytes((here / "scan.h5").read_bytes()[:900])
    assert "cut.h5 cannot be read" in refused("train", "cut.h5", "--out", "other")


def world(scan, *voxel):
    return nibabel.affines.apply_affine(scan.affine, voxel)


def test_a_volume_goes_out_with_its_affine_even_when_it_is_enlarged(run, refused, here, drawing):
    for index, size in enumerate([(10, 12, 9), (11, 9, 14)]):
        save_scan(here / "scans" / f"{index}.nii.gz", scene(*size, seed=index))
    assert "unless you train with --crop" in refused("train", "scans", "--out", "run")
    run("train", "scans", "--crop", 8, "--out", "run", "--steps", 2, "--net", NET)
    given = nibabel.load(save_scan(here / "low.nii.gz", values := scene(5, 6, 4)))
    flags = ["--downscale", 2, "--noise-std", 5, "--mean", "mean.nii.gz", "--std", "std.nii", *QUICK]
    run("restore", "run", "low.nii.gz", "--out", "all.nii.gz", *flags)
    run("restore", "run", "low.nii.gz", "--out", "each", *flags, "--overwrite")
    for name in ("mean.nii.gz", "std.nii", "all.nii.gz", "each/000001.nii.gz"):
        assert (scan := nibabel.load(name)).get_data_dtype() == np.int16
        assert scan.shape[:3] == (10, 12, 8)
        assert world(scan, 2.5, 4.5, 6.5) == pytest.approx(world(given, 1, 2, 3))
        assert scan.get_qform() == pytest.approx(scan.get_sform(), abs=1e-5)
    assert nibabel.load("mean.nii.gz").get_fdata().reshape(5, 2, 6, 2, 4, 2).mean((1, 3, 5)) == pytest.approx(
        values, abs=40
    )
    assert np.array_equal(nibabel.load("all.nii.gz").dataobj[..., 1], nibabel.load("each/000001.nii.gz").dataobj)
    assert "an affine of its own" in refused(
        "edit", "run", twins(here), "--keep-size", "--strength", 0.1, "--out", "x.nii"
    )


def twins(folder):
    for name in ("a", "b"):
        save_scan(folder / "twins" / f"{name}.nii", scene(8, 8, 8))
    return folder / "twins"


def test_a_model_of_images_restores_a_scan_slice_by_slice(deep, run, here, drawing):
    scan = nibabel.Nifti1Image(values := scene(9, 11, 5) + 0.25, AFFINE, dtype=np.int16)  # which needs a slope
    scan.to_filename("in.nii")
    save_scan(here / "mask.nii", hole := (np.arange(495).reshape(9, 11, 5) % 7 == 0).astype(np.uint8))
    run("restore", deep, "in.nii", "--mask", "mask.nii", "--noise-std", 0, "--out", "s.nii", "--mean", "m.nii", *QUICK)
    samples, mean = nibabel.load("s.nii"), nibabel.load("m.nii")
    assert (samples.shape, mean.shape) == ((9, 11, 5, 2), (9, 11, 5))
    assert mean.affine == pytest.approx(AFFINE)
    for found in (mean.get_fdata(), samples.get_fdata()[..., 1]):
        assert found[hole == 0] == pytest.approx(values[hole == 0], abs=1)
        assert np.abs(found - values)[hole == 1].mean() > 10
    assert np.allclose(read_dataset("in.nii").examples[3], values[..., 3], atol=1)


@pytest.mark.parametrize(("name", "library"), [("in.nii", "nibabel"), ("in.h5", "h5py")])
def test_a_missing_extra_gives_its_install_command(deep, refused, here, monkeypatch, name, library):
    save_scan(here / "in.nii", scene(8, 8, 2))
    h5py.File("in.h5", "w").close()
    monkeypatch.setitem(sys.modules, library, None)
    assert f"pip install {library}" in refused("restore", deep, name, "--out", "out")
    assert f"pip install {library}" in refused("restore", deep, "in.png", "--out", name.replace("in", "out"))


def test_a_damaged_scan_and_another_depth_are_named(deep, refused, here):
    whole = save_scan(here / "in.nii.gz", scene(20, 20, 20)).read_bytes()
    for length in (0, len(whole) // 2):
        (here / "in.nii.gz").write_bytes(whole[:length])
        assert "in.nii.gz cannot be read as NIfTI" in refused("restore", deep, "in.nii.gz", "--out", "out")
    Image.new("L", (9, 9)).save("shallow.png")
    assert "The measurement is uint8, and the model's data uint16" in refused(
        "restore", deep, "shallow.png", "--out", "o"
    )


def test_a_grey_image_is_one_measurement_and_not_three(here):
    """Each pixel's three colours are equal in this prior, so the answer is that for grey."""
    means, codec = np.linspace(-0.6, 0.6, 41)[:, None, None, None].repeat(3, 1), ss.Codec.pixels((3, 1, 1))
    model = ss.Model(ss.GaussianMixture(means, 0.02), codec)
    noisy = 128 + 15 * np.random.default_rng(0).normal(size=(32, 32))
    Image.fromarray(noisy.round().astype(np.uint8)).save("grey.png")
    with pytest.warns(ss.Notice, match="noise is estimated|were grey"):
        result = model.restore("grey.png", n=4, evals=60)
    assert result.noise_std == pytest.approx(15, rel=0.15)
    assert float(result.std.square().mean().sqrt()) == pytest.approx(result.noise_std, rel=0.2)


def test_masks_that_may_not_mean_what_they_seem_are_named(deep, run, refused, here):
    Image.new("L", (30, 7), 0).save("mask.png")
    assert "The mask mask.png is 7x30, and the measurement 10x14" in refused(
        "restore", deep, "in.png", "--mask", "mask.png", "--out", "o"
    )
    save_scan(here / "series.nii", scene(8, 8, 2, 3))
    save_scan(here / "mask.nii", np.eye(8, dtype=np.uint8)[..., None].repeat(2, 2), np.eye(4))
    printed = run("restore", deep, "series.nii", "--mask", "mask.nii", "--noise-std", 0, "--out", "o.nii", *QUICK)
    assert "orientation ALS, and its mask or condition RAS" in printed
    assert "differ from the measurement by 0 " in printed
    assert np.array_equal(nibabel.load("o.nii").dataobj[0, 1:, :, 1::2], scene(8, 8, 2, 3)[0, 1:])


def test_a_link_is_followed_and_an_edit_never_replaces_its_hdf5_file(deep, refused, here):
    with h5py.File("frames.h5", "w") as file:
        file["frames"] = values = scene(2, 8, 8).astype(np.uint16)
    with h5py.File("master.nxs", "w") as file:
        file["entry/data"] = h5py.ExternalLink("frames.h5", "frames")
    assert np.array_equal(read_dataset("master.nxs:entry/data").examples, values)
    assert "never replaced" in refused(
        "edit", deep, "frames.h5", "--strength", 0.3, "--out", "frames.h5", "--overwrite"
    )


def test_a_model_of_paired_scans_enlarges_one_in_its_place(run, here):
    for index, size in enumerate([(12, 12, 10), (14, 12, 10)]):
        save_scan(here / "high" / f"{index}.nii", values := scene(*size, seed=index).astype(np.float32))
        save_scan(here / "low" / f"{index}.nii.gz", (values[::2, ::2, ::2] / 200).astype(np.uint8))
    run("train", "high", "--condition", "low", "--crop", 8, "--out", "run", "--steps", 2, "--net", NET)
    run("sample", "run", "--condition", "low/1.nii.gz", "--out", "made.nii.gz", "--steps", 2)
    assert ((made := nibabel.load("made.nii.gz")).shape, made.get_data_dtype()) == ((14, 12, 10), np.float32)
    assert world(made, 0.5, 0.5, 2.5) == pytest.approx(world(nibabel.load("low/1.nii.gz"), 0, 0, 1))


def test_rows_of_numbers_are_restored_from_a_csv_file(here):
    (here / "rows.csv").write_text("a;b\n1,0;\n-2,0;0,5\n")
    model = ss.Model(ss.GaussianMixture([[0.0, 0.0]], 1.0), ss.Codec((2,)))
    mean = model.restore("rows.csv", noise_std=1, n=1).mean
    assert mean.numpy() == pytest.approx(np.array([[0.5, 0], [-1, 0.25]]), abs=0.02)
