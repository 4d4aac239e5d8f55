"""NIfTI files whose headers are amiss."""

import gzip

import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.arrays.formats.nifti import as_nifti
from sigmaspace.reading.dataset import read_dataset

nibabel = pytest.importorskip("nibabel")
VOXELS = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
AFFINE = np.array([[0, 2, 0, 5], [3, 0, 0, 6], [0, 0, 4, 7], [0, 0, 0, 1.0]])


def save(path, **fields):
    """With these fields of its header changed, and no check of them."""
    content = nibabel.Nifti1Image(VOXELS, AFFINE).to_bytes()
    header = np.frombuffer(content, nibabel.Nifti1Header.template_dtype, 1).copy()
    for name, value in fields.items():
        header[name] = value
    content = header.tobytes() + content[header.nbytes :]
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def written_again(path):
    data = read_dataset(path)
    placement = data.placements[0]._replace(slice=None)
    return nibabel.Nifti1Image.from_bytes(as_nifti(np.moveaxis(data.examples, 0, -1), placement, "a.nii"))


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("value", [0.9, np.nan, np.inf])
def test_a_quaternion_that_the_sform_overrides_may_be_bad(tmp_path, value, qform_code):
    result = written_again(save(tmp_path / "a.nii", quatern_b=value, quatern_c=value, qform_code=qform_code))
    np.testing.assert_array_equal(result.get_fdata(), VOXELS)
    np.testing.assert_allclose(result.affine, AFFINE)
    assert result.header["qform_code"] == 0


@pytest.mark.parametrize(
    "fields", [{"quatern_b": 2, "sform_code": 0}, {"srow_x": np.nan, "sform_code": 0, "qform_code": 1}]
)
def test_other_unused_transforms_may_be_bad(tmp_path, fields):
    path = save(tmp_path / "a.nii", **fields)
    np.testing.assert_allclose(written_again(path).affine, nibabel.load(path).affine, atol=1e-5)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"quatern_b": 2, "qform_code": 1, "sform_code": 0}, "valid sform or qform"),
        ({"srow_x": np.nan}, "valid sform or qform"),
        ({"dim": [3, 4, -5, 6, 1, 1, 1, 1]}, "shape"),
        ({"dim": [3, 4, 0, 6, 1, 1, 1, 1]}, "shape"),
        ({"dim": [3, 1200, 1200, 1200, 1, 1, 1, 1]}, "too short|past the limit"),
        ({"vox_offset": 2e9}, "too short|past the limit"),
        ({"vox_offset": np.nan}, "cannot be read"),
        ({"datatype": 999}, "type of value"),
        ({"magic": b"abc"}, "no NIfTI header"),
    ],
)
def test_a_header_that_cannot_be_used_gets_a_message(tmp_path, name, fields, cause):
    with pytest.raises(ss.InputError, match=cause):
        read_dataset(save(tmp_path / name, **fields))
