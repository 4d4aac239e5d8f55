"""Records become examples, with their classes and captions."""

import json

import numpy as np
import pytest
from PIL import Image
from sharding import (
    batches,
    encoded,
    numbers,
    opened,
    order,
    picture,
    record,
    saved,
    skipped,
    write_shards,
    write_tar,
)

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.shards import examples


def test_a_bad_record_is_named_once_with_its_cause(tmp_path):
    records = {str(number): record(number) for number in range(12)}
    records["1"]["png"] = b"junk"
    records["2"]["png"] = records["2"]["png"][:60]
    records["3"]["png"] = encoded(picture(3).astype(np.uint16))
    del records["4"]["png"], records["5"]["cls"]
    write_tar(tmp_path / "0.tar", records)
    with pytest.warns(ss.errors.Notice) as notices:
        assert set(order(source := opened(tmp_path), 6)) == {0, *range(6, 12)}
    assert sorted(str(one.message).split(":")[0] for one in notices) == [f"Skipped 0.tar/{n}" for n in range(1, 6)]
    causes = ["not an image", "truncated", "uint16", "no image", "no class"]
    assert all(cause in skipped(source)[f"0.tar/{number}"] for number, cause in enumerate(causes, 1))


@pytest.mark.usefixtures("skips_records")
def test_shards_that_are_all_damaged_are_refused(tmp_path):
    write_shards(tmp_path, [3, 3], make=lambda number: {"jpg": b"junk"})
    with pytest.raises(ss.InputError, match=r"(?s)No usable record.*000.tar/0: it is not an image"):
        opened(tmp_path)


@pytest.mark.parametrize("options", [{}, {"size": "5x7"}, {"channels": 1}, {"channels": 4, "resample": "nearest"}])
def test_images_are_decoded_as_a_folder_of_them_is(tmp_path, options):
    random, records = np.random.default_rng(0), {}
    (turned := Image.Exif())[0x0112] = 6
    kinds = [
        ("jpg", (20, 14, 3), {"exif": turned}),
        ("png", (9, 12, 4), {}),
        ("webp", (16, 16, 3), {}),
        ("bmp", (8, 9), {}),
    ]
    (tmp_path / "folder").mkdir()
    for number, (ending, shape, extra) in enumerate(kinds):
        content = encoded(random.integers(0, 256, shape, np.uint8), ending.replace("jpg", "jpeg"), **extra)
        (tmp_path / "folder" / f"{number}.{ending}").write_bytes(content)
        records[str(number)] = {ending: content}
    write_tar(tmp_path / "0.tar", records)
    ours, theirs = (read_dataset(tmp_path / name, **options) for name in ("0.tar", "folder"))
    np.testing.assert_array_equal(ours.examples, theirs.examples, strict=True)
    assert (ours.channel_axis, ours.resample, ours.labels) == (theirs.channel_axis, theirs.resample, None)


@pytest.mark.usefixtures("skips_records")
def test_crops_are_new_at_each_step_and_keep_their_scale(tmp_path):
    ramp = np.arange(120, dtype=np.uint8).reshape(10, 12)
    write_tar(tmp_path / "0.tar", {"large": {"png": encoded(ramp)}, "small": {"png": encoded(ramp[:3])}})
    source = opened(tmp_path, crop=4)
    crops = np.concatenate([batch.y for batch in batches(source, 3)])
    assert (crops - crops[:, :1, :1] == ramp[:4, :4]).all() and len(set(crops[:, 0, 0])) > 15
    assert "too small" in skipped(source)["0.tar/small"]


@pytest.mark.usefixtures("skips_records")
def test_arrays_are_streamed_and_never_unpickled(tmp_path):
    arrays = {str(number): np.full(3, number, np.float32) for number in range(4)}
    write_tar(tmp_path / "0.tar", {key: {"npy": saved(one)} for key, one in (arrays | {"9": np.array([{}])}).items()})
    np.testing.assert_array_equal(read_dataset(tmp_path).examples, list(arrays.values()))
    assert "pickle" in skipped(opened(tmp_path))["0.tar/9"]


def test_classes_and_captions_may_be_in_json_and_a_missing_caption_is_counted(tmp_path):
    described = [{"label": "cat", "caption": " un café "}, {"label": "dog", "text": ["one", "two"]}, {"label": "cat"}]
    write_tar(
        tmp_path / "0.tar",
        {f"./a/{n}": {"png": record(n)["png"], "json": json.dumps(one)} for n, one in enumerate(described)},
    )
    data = read_dataset(tmp_path, condition_names=["text"])
    assert {name: one.tolist() for name, one in data.conditions_of(slice(None)).items()} == {
        "label": ["cat", "dog", "cat"],
        "text": ["un café", "one", ""],
    }
    assert "Records with no caption: 1, such as 0.tar/a/2" in data.notes
    assert opened(tmp_path, classes=False).dataset().labels is None
    write_tar(tmp_path / "0.tar", {"0": {"png": record(0)["png"]}})
    with pytest.raises(ss.InputError, match="has a caption"):
        opened(tmp_path, text_encoder="any")


@pytest.mark.usefixtures("skips_records")
def test_a_record_with_two_images_needs_one_named(tmp_path):
    write_tar(tmp_path / "0.tar", {"0": {"left.png": record(1)["png"], "right.png": record(2)["png"]}})
    with pytest.raises(ss.InputError, match=r"any of left.png, right.png, so name one with --columns"):
        opened(tmp_path)
    assert numbers(opened(tmp_path, columns=["right.png"]).head(1).y) == [2]


def test_names_from_a_tar_stay_inside_a_folder_of_results(tmp_path):
    write_tar(tmp_path / "0.tar", {"../../up": record(0), "/root/x": record(1)})
    assert [file.as_posix() for file in read_dataset(tmp_path).files] == ["0.tar/up.png", "0.tar/root/x.png"]


def test_a_job_that_holds_its_data_reads_a_sample_of_large_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_READ", 20)
    monkeypatch.setattr(examples, "MIN_READ", 4)
    data = read_dataset(write_shards(tmp_path, [9, 3, 12, 7, 10, 1, 8, 10]))
    assert len(set(found := numbers(data.examples))) == 20 and max(found) > 40
    assert "Only a sample of 20 of the shards' records was read" in data.notes
