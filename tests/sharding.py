"""Shards whose images each spell their own number."""

import functools
import io
import json
import tarfile
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from sigmaspace.reading.for_training import open_source


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def picture(number):
    pixels = np.random.default_rng(number).integers(0, 256, (6, 6), np.uint8)
    pixels[0, :2] = divmod(number, 256)
    return pixels


def numbers(examples):
    return [256 * int(one[0, 0]) + int(one[0, 1]) for one in examples]


@functools.cache
def png(number):
    return encoded(picture(number))


def record(number, label=None):
    label = number % 3 if label is None else label
    return {"png": png(number), "cls": str(label), "txt": f"number {number}"}


def write_files(path, files, **options):
    """A tar of files by their paths. Each is bytes, text, or the header of a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", **options) as tar:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                tar.addfile(content)
                continue
            content = content.encode() if isinstance(content, str) else content
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))


def write_tar(path, records):
    """`records` has the fields of each, by its key."""
    write_files(path, {f"{key}.{field}": one for key, fields in records.items() for field, one in fields.items()})


def write_parquet(path, records, names=None):
    """The same records in Hugging Face's columns, in row groups of four."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        {"image": {"bytes": one["png"], "path": f"{key}.png"}, "label": int(one["cls"]), "text": one.get("txt")}
        for key, one in records.items()
    ]
    features = {"image": {"_type": "Image"}} | ({"label": {"names": names, "_type": "ClassLabel"}} if names else {})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path, row_group_size=4)


def write_shards(folder, lengths, ending=".tar", make=record):
    firsts = np.cumsum([0, *lengths]).tolist()
    for index in range(len(lengths)):
        records = {str(number): make(number) for number in range(*firsts[index : index + 2])}
        (write_parquet if ending == ".parquet" else write_tar)(folder / f"{index:03}{ending}", records)
    return folder


def opened(data, **asked):
    return open_source(data, None, None, asked, None)


def batches(source, steps, size=10, seed=0, first=0, share=slice(None)):
    return list(islice(source.batches(size, seed, first, share), steps))


def order(source, steps, **options):
    return [number for batch in batches(source, steps, **options) for number in numbers(batch.y)]


def skipped(source):
    return dict(line.split("\t") for line in source.stream.journal.lists["skipped.txt"].values())
