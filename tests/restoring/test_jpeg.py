import pytest
import torch
from fields import Fields, in_8_bits, noisy, through_jpeg
from PIL import ExifTags, Image

from sigmaspace.arrays.formats.decoding import decode
from sigmaspace.restoring.jpeg import Jpeg
from sigmaspace.restoring.jpeg_files import jpegs_in

PICTURE = noisy(Fields((3, 64, 64)).draw()[0, :40, :50], 20)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_jpeg_gives_back_the_coefficients_in_its_file(orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / "a.jpg"
    through_jpeg(PICTURE, path, quality=60, subsampling="4:2:2", exif=exif)
    (jpeg,) = jpegs_in(path, [path.relative_to(tmp_path)])
    with path.open("rb") as file:
        decoded = torch.tensor(decode(file, channels=3)).permute(0, 3, 1, 2).double()

    upright = Jpeg(jpeg.tables, subsampling=(1, 2))
    original = upright.analyse(torch.tensor(in_8_bits(PICTURE)).permute(2, 0, 1)[None] - 128.0)
    for plane, (ours, theirs) in enumerate(zip(jpeg.stored(decoded), original, strict=True)):
        # The encoder rounds its colours, which moves a coefficient by a little more.
        assert ((ours - theirs).abs() < jpeg.steps(plane, ours) / 2 + 2)[:, :, :3].all()
