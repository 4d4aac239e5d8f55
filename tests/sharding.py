"""Shards whose images each spell their own number."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def picture(number):
    pixels = np.random.default_rng(number).integers(0, 256, (6, 6), np.uint8)
    pixels[0, :2] = divmod(number, 256)
    return pixels


def numbers(examples):
    return [256 * int(one[0, 0]) + int(one[0, 1]) for one in examples]


def record(number, label=None):
    label = number % 3 if label is None else label
    return {"png": encoded(picture(number)), "cls": str(label), "txt": f"number {number}"}


def write_tar(path, records):
    """`records` has the fields of each, by its key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for key, fields in records.items():
            for field, content in fields.items():
                content = content.encode() if isinstance(content, str) else content
                (member := tarfile.TarInfo(f"{key}.{field}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))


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
