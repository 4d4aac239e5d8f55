"""The mark by which a PNG file says that sigmaspace drew it, so that it is not taken for data."""

from typing import IO

from PIL import Image
from PIL.PngImagePlugin import PngInfo

SOFTWARE = "sigmaspace"


def write_marked_png(image: Image.Image, file: IO[bytes], software: str = SOFTWARE) -> None:
    """Write a PNG that names its `software` in the standard text chunk."""
    text = PngInfo()
    text.add_text("Software", software)
    image.save(file, "PNG", pnginfo=text)


def is_marked_png(file: IO[bytes]) -> bool:
    """Whether `write_marked_png` wrote this file with the default mark. Only the header is read.

    Pillow's error passes through if the file is not a PNG.
    """
    with Image.open(file, formats=["PNG"]) as image:
        return image.info.get("Software") == SOFTWARE
