"""Files of labels, as people save them."""

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset


def save(path):
    Image.new("L", (6, 5)).save(path)


def label_names(data):
    return [data.classes.names[index] for index in data.labels]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,cat\nb.png,dog\nc.png,cat\n",
        "\ufeffFile;LABEL\r\nc.png; cat\r\n\r\n;\r\nb.png;dog\r\na.png;cat\r\n",
        "My pets\n\nid\tclass\tage\na\tcat\t1\nb\tdog\t2\nc\tcat\t3\n",
        "cat,./a.png\ndog,./b.png\ncat,./c.png",
        "cat\ndog\ncat\n",
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, text):
    for name in "abc":
        save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert label_names(read_dataset(tmp_path, tmp_path / "labels.csv")) == ["cat", "dog", "cat"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,cat\n", r"no label for 1 of the images: b\.png"),
        ("file,label\na.png,cat\nb.png,\n", r"no label for 1 of the images: b\.png"),
        ("a.png,cat\nb.png,dog\na.png,dog\n", "Line 3 .* an earlier one has 'cat'"),
        ("a.png,cat,1\nb.png,dog,2\n", "Head the one that holds the classes"),
        ("cat\n", "2 examples, but .* has 1 labels"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, text, message):
    for name in "ab":
        save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ss.InputError, match=message):
        read_dataset(tmp_path, tmp_path / "labels.csv")


def test_numbered_classes_go_in_order_of_value(tmp_path):
    np.save(tmp_path / "labels.npy", [10.0, 2.0, 10.0])
    data = read_dataset(np.zeros((3, 2)), tmp_path / "labels.npy")
    assert (data.classes.names, data.labels.tolist()) == (["2", "10"], [1, 0, 1])
