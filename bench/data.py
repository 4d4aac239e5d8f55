"""The data sets, each as training and test images."""

import os
from pathlib import Path

import numpy as np

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.reading.for_training import open_source

#: Where Debian's dataset-fashion-mnist puts its files.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
SIDE = 40


def fashion() -> tuple[np.ndarray, np.ndarray]:
    return read_array(FASHION / "train-images-idx3-ubyte.gz"), read_array(FASHION / "t10k-images-idx3-ubyte.gz")


def pictures_in(path: Path) -> np.ndarray:
    """Those of a zip or a folder, in an order that has nothing to do with their classes."""
    examples = open_source(path, None, None, {"classes": False, "quiet": True}, None).dataset().examples
    return np.random.default_rng(0).permutation(examples)


def flowers() -> tuple[np.ndarray, np.ndarray] | None:
    folder = Path(os.environ.get("FLOWERS", ""))
    if not os.environ.get("FLOWERS") or not all((folder / name).is_file() for name in ("train.zip", "test.zip")):
        print("This part is left out. Set FLOWERS to a folder that holds train.zip and test.zip.")
        return None
    return pictures_in(folder / "train.zip"), pictures_in(folder / "test.zip")


def crops(count: int = 22_000) -> tuple[np.ndarray, np.ndarray]:
    """Colour crops of scikit-image's photographs. Both sets come from the same photographs."""
    import skimage.data

    random, images = np.random.default_rng(0), [getattr(skimage.data, name)() for name in PHOTOGRAPHS]
    cut = []
    for index in random.integers(len(images), size=count):
        top, left = random.integers(np.array(images[index].shape[:2]) - SIDE)
        cut.append(images[index][top : top + SIDE, left : left + SIDE])
    return np.stack(cut[2000:]), np.stack(cut[:2000])
