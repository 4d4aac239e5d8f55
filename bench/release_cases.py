"""Times each case named on standard input, with whichever sigmaspace is imported. It uses only the public API."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import sigmaspace as ss

CLASSES, EVALS = 10, 20
TRAINING = {
    "mlp": {"net": "mlp:width=64,blocks=2", "batch": 64},
    "unet": {"net": "unet:width=32,patch=2,multipliers=[1,2]", "batch": 32, "flip": True},
}
SAMPLING = {"mlp": {"batch": 256}, "unet": {"batch": 32}}
SHARED = {"precision": "float32", "compile": False}


def synthetic(net: str) -> tuple[np.ndarray, np.ndarray]:
    """Examples scattered around a centre for each class, and their labels."""
    random, labels = np.random.default_rng(0), np.arange(2048) % CLASSES
    shape = (16,) if net == "mlp" else (28, 28)
    values = random.normal(size=(CLASSES, *shape))[labels] + random.normal(size=(len(labels), *shape))
    return values.astype(np.float32) if net == "mlp" else (128 + 32 * values).clip(0, 255).astype(np.uint8), labels


def prepared(folder: Path, job: str, net: str, count: int, **options: object) -> Callable[[], object]:
    """The call to time. Sampling uses the model that training last left in the folder."""
    if job == "train":
        examples, labels = synthetic(net)
        options |= {**TRAINING[net], **SHARED, "preconditioning": "edm", "overwrite": True, "quiet": True}
        return partial(ss.train, examples, folder / net, labels=labels, steps=count, **options)
    options |= {**SAMPLING[net], **SHARED, "solver": "dpmpp-2m", "grid": "karras", "evals": EVALS}
    return partial(ss.load(folder / net).sample, count, label=0, seed=0, **options)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # so that nothing the library prints is read as a reply
    print(ss.__file__, file=replies, flush=True)
    for line in sys.stdin:
        call = prepared(Path(sys.argv[1]), **json.loads(line))
        began = time.perf_counter()
        call()
        print(time.perf_counter() - began, file=replies, flush=True)
