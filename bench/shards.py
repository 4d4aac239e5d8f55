"""The time to the first step, and the memory, with ten shards and with a hundred. Memory is as Linux reports it."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import datasets
import numpy as np
from PIL import Image

from bench.data import FASHION
from bench.page import SCRATCH, Row
from sigmaspace.arrays.formats.array_files import read_array

RECORDS_IN_A_SHARD, COUNTS = 500, (10, 100)
FINISH = """
import os, re, sys

def finish():
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
    os._exit(0)
"""
#: The command with its default budget, which is ended after one step.
OURS = """
from sigmaspace.cli import main
from sigmaspace.training.trainer import Trainer

step = Trainer.step
Trainer.step = lambda *arguments: (step(*arguments), finish())
main(["train", sys.argv[2], "--out", sys.argv[3], "--overwrite", "--quiet"])
"""
PEER = """
import datasets, numpy, torch

stream = datasets.load_dataset(sys.argv[1], data_files=sys.argv[2] + "/*", split="train", streaming=True)
key = "jpg" if sys.argv[1] == "webdataset" else "image"
collate = lambda items: torch.from_numpy(numpy.stack([item[key] for item in items]))
next(iter(torch.utils.data.DataLoader(stream.shuffle(seed=0, buffer_size=8192), 256, collate_fn=collate)))
finish()
"""


def measure() -> list[Row]:
    shutil.rmtree(root := SCRATCH / "shards", ignore_errors=True)
    _write(root)
    rows = []
    for format, name in {"webdataset": "WebDataset", "parquet": "Parquet"}.items():
        for count in COUNTS:
            ours, peer = (_first(code, format, root / f"{format}-{count}", root / "run") for code in (OURS, PEER))
            rows.append(
                {
                    "Shards": f"{count} {name}, of {RECORDS_IN_A_SHARD} JPEGs each",
                    "`train`, to the end of its first step": ours,
                    "`datasets`, to its first batch, with no model": peer,
                }
            )
    return rows


def _first(code: str, *arguments: object) -> str:
    began, offline = time.monotonic(), os.environ | {"HF_HUB_OFFLINE": "1"}
    peak = subprocess.check_output([sys.executable, "-c", FINISH + code, *map(str, arguments)], env=offline)
    return f"{time.monotonic() - began:.1f} s, {int(peak) / 2**10:,.0f} MiB"


def _write(root: Path) -> None:
    """Fashion-MNIST, enlarged to 64x64, in a folder for each format and count."""
    images, labels = (read_array(FASHION / f"train-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1"))
    datasets.disable_progress_bars()
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(num_classes=10)})
    for shard in range(max(COUNTS)):
        rows = range(shard * RECORDS_IN_A_SHARD, (shard + 1) * RECORDS_IN_A_SHARD)
        jpegs, classes = [_jpeg(images[row]) for row in rows], [int(labels[row]) for row in rows]
        for count in (count for count in COUNTS if shard < count):
            (folder := root / f"webdataset-{count}").mkdir(parents=True, exist_ok=True)
            with tarfile.open(folder / f"{shard:03}.tar", "w") as tar:
                for row, jpeg, label in zip(rows, jpegs, classes, strict=True):
                    for field, content in {"jpg": jpeg, "cls": b"%d" % label}.items():
                        (member := tarfile.TarInfo(f"{row:06}.{field}")).size = len(content)
                        tar.addfile(member, io.BytesIO(content))
            columns = {"image": [{"bytes": jpeg, "path": None} for jpeg in jpegs], "label": classes}
            datasets.Dataset.from_dict(columns, features).to_parquet(root / f"parquet-{count}/{shard:03}.parquet")


def _jpeg(image: np.ndarray) -> bytes:
    Image.fromarray(image).resize((64, 64)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
