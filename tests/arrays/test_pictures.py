import numpy as np

import sigmaspace as ss
from sigmaspace.arrays.pictures import contact_sheet, stretched


def test_faint_data_is_stretched_over_the_grey_levels():
    faint = np.random.default_rng(0).integers(1000, 1040, (8, 6, 6)).astype(np.uint16)
    assert np.ptp(stretched(faint[..., None], ss.Codec.fit(faint, "none").format)) > 200


def test_8_bit_pictures_are_shown_as_they_are():
    dark = np.random.default_rng(0).integers(0, 100, (8, 6, 6, 3), np.uint8)
    assert np.array_equal(stretched(dark, ss.Codec.pixels((3, 6, 6)).format), dark)


def test_a_contact_sheet_has_a_cell_for_each_picture_row_by_row():
    pictures = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1).repeat(2, 1).repeat(2, 2)
    sheet = np.asarray(contact_sheet(pictures))
    assert sheet.shape == (512, 512)
    assert sheet[128::256, 128::256].tolist() == [[0, 1], [2, 128]]
