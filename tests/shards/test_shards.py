import json
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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
    write_parquet,
    write_shards,
    write_tar,
)

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_training import open_source
from sigmaspace.shards import Shards, examples, find_shards, outages, stream
from sigmaspace.shards.tars import TarShard

pytestmark = pytest.mark.filterwarnings("ignore::sigmaspace.errors.Notice")
LENGTHS = [9, 3, 12, 7, 10, 1, 8, 10]
ENDINGS = [".tar", ".tar.gz", ".parquet"]


@pytest.fixture
def small_buffers(monkeypatch):
    """So that a few records fill several groups and buffers."""
    monkeypatch.setattr(stream, "SHARDS_IN_A_GROUP", 3)
    monkeypatch.setattr(stream, "FIRST_BUFFER_RECORDS", 8)
    monkeypatch.setattr(stream, "BUFFER_BYTES", 14 * 1024)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(outages, "RETRY_SECONDS", (0, 0))


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_epoch_has_each_record_once_in_an_order_of_its_own(tmp_path, small_buffers, ending):
    source = opened(write_shards(tmp_path, LENGTHS, ending), text_encoder="any", classes=True)
    first, second = np.reshape(order(source, 12), (2, 60)).tolist()
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second and first != order(source, 6, seed=1)
    for batch in batches(source, 6):
        assert batch.condition["label"].tolist() == [str(number % 3) for number in numbers(batch.y)]
        assert batch.condition["text"].tolist() == [f"number {number}" for number in numbers(batch.y)]
        assert batch.condition["text"].dtype == object


def test_shards_that_are_sorted_by_class_are_mixed_in_every_batch(tmp_path):
    source = opened(write_shards(tmp_path, [8] * 10, make=lambda number: record(number, number // 8)))
    assert min(len(set(batch.condition["label"])) for batch in batches(source, 8, size=20)) >= 7
    assert "text" not in source.head(2).condition


@pytest.mark.parametrize("ending", [".tar", ".parquet"])
def test_a_batch_depends_only_on_the_seed_and_the_step(tmp_path, small_buffers, ending):
    write_shards(tmp_path, LENGTHS, ending, lambda number: record(number) | ({} if number % 7 else {"png": b"junk"}))
    unbroken = np.reshape(order(opened(tmp_path), 15), (15, 10))
    assert set(unbroken.flat) == {number for number in range(60) if number % 7}
    for first in (1, 5, 13):
        for share in (slice(0, 4), slice(4, 10)):
            assert (
                order(opened(tmp_path), 2, first=first, share=share)
                == unbroken[first : first + 2, share].ravel().tolist()
            )


def test_a_process_decodes_only_its_share(tmp_path, monkeypatch):
    source, decoded, decode = opened(write_shards(tmp_path, LENGTHS)), [], examples.decode
    monkeypatch.setattr(examples, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    batches(source, 3, share=slice(2, 4))
    assert 6 <= len(decoded) <= 8  # with the batch that is fetched ahead


def test_resuming_passes_over_only_the_group_that_it_stopped_in(tmp_path, small_buffers, monkeypatch):
    folder, read, records = write_shards(tmp_path / "shards", [10] * 12), [], TarShard.records
    (source := opened(folder)).keep_journal_in(tmp_path)
    unbroken = order(source, 35, size=10)
    (resumed := opened(folder)).keep_journal_in(tmp_path)
    monkeypatch.setattr(TarShard, "records", lambda shard, *rest: read.append(shard.name) or records(shard, *rest))
    assert order(resumed, 2, size=1, first=331) == unbroken[331:333]
    assert len(read) == 3


def test_fewer_files_are_read_side_by_side_if_their_row_groups_are_large(tmp_path, monkeypatch):
    size = pq.ParquetFile(write_shards(tmp_path, [4] * 12, ".parquet") / "000.parquet").metadata.row_group(0)
    monkeypatch.setattr(stream, "GROUP_BYTES", int(6.5 * size.total_byte_size))
    assert len({number // 4 for number in order(opened(tmp_path), 1, size=24)}) == 6


def test_opening_decodes_no_more_of_many_shards_than_of_few(tmp_path, small_buffers, monkeypatch):
    counts, decode = [], examples.decode
    monkeypatch.setattr(examples, "decode", lambda *arguments: counts.append(many) or decode(*arguments))
    for many in (4, 40):
        opened(write_shards(tmp_path / str(many), [3] * many))
    assert 0 < counts.count(4) == counts.count(40)


@pytest.mark.parametrize(("share", "most", "count"), [(0.2, None, pytest.approx(12, abs=3)), (0.2, 5, 5)])
def test_held_out_records_are_never_trained_on(tmp_path, share, most, count):
    training, held_out = opened(write_shards(tmp_path, LENGTHS)).split(share, most)
    held = set(numbers(held_out.head(60).y))
    assert len(held) == count
    assert set(order(training, 12, seed=3)) == set(numbers(training.head(60).y)) == set(range(60)) - held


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


def _offset(path, name):
    with tarfile.open(path) as tar:
        return tar.getmember(name).offset


def _overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def _row_group(path):
    return pq.ParquetFile(path).metadata.row_group(1).column(0).dictionary_page_offset


@pytest.mark.parametrize(
    ("ending", "damage", "lost", "name"),
    [
        (".tar", lambda path: os.truncate(path, _offset(path, "15.png") + 530), range(15, 20), "001.tar, after 15.png"),
        (".tar", lambda path: os.truncate(path, _offset(path, "15.png")), range(15, 20), "001.tar, after 14.txt"),
        (".tar", lambda path: _overwrite(path, _offset(path, "15.png"), b"junk"), [15], "001.tar, after 14.txt"),
        (".tar", lambda path: path.write_bytes(b""), range(10, 20), "001.tar, at its start"),
        (".tar", lambda path: path.write_bytes(b"<html>" * 500), range(10, 20), "001.tar, at its start"),
        (".tar.gz", lambda path: os.truncate(path, 40), range(10, 20), "001.tar.gz, at its start"),
        (".parquet", lambda path: os.truncate(path, 500), range(10, 20), "001.parquet"),
        (
            ".parquet",
            lambda path: _overwrite(path, _row_group(path), bytes(40)),
            range(14, 18),
            "001.parquet, rows 4 to 7",
        ),
    ],
)
def test_a_damaged_shard_loses_only_its_damaged_part(tmp_path, ending, damage, lost, name):
    damage(write_shards(tmp_path, [10] * 3, ending) / f"001{ending}")
    assert set(order(source := opened(tmp_path), 6)) == set(range(30)) - set(lost)
    assert name in skipped(source)


def test_shards_that_are_all_damaged_are_refused(tmp_path):
    write_shards(tmp_path, [3, 3], make=lambda number: {"jpg": b"junk"})
    with pytest.raises(ss.InputError, match=r"(?s)No usable record.*000.tar/0: it is not an image"):
        opened(tmp_path)


def test_a_shard_that_goes_missing_is_not_taken_for_damage(tmp_path):
    source = opened(write_shards(tmp_path, [5, 5]))
    (tmp_path / "001.tar").unlink()
    with pytest.raises(ss.InputError, match=r"001.tar cannot be read \(No such file"):
        order(source, 1)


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


def test_crops_are_new_at_each_step_and_keep_their_scale(tmp_path):
    ramp = np.arange(120, dtype=np.uint8).reshape(10, 12)
    write_tar(tmp_path / "0.tar", {"large": {"png": encoded(ramp)}, "small": {"png": encoded(ramp[:3])}})
    source = opened(tmp_path, crop=4)
    crops = np.concatenate([batch.y for batch in batches(source, 3)])
    assert (crops - crops[:, :1, :1] == ramp[:4, :4]).all() and len(set(crops[:, 0, 0])) > 15
    assert "too small" in skipped(source)["0.tar/small"]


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


def test_a_record_with_two_images_needs_one_named(tmp_path):
    write_tar(tmp_path / "0.tar", {"0": {"left.png": record(1)["png"], "right.png": record(2)["png"]}})
    with pytest.raises(ss.InputError, match=r"any of left.png, right.png, so name one with --columns"):
        opened(tmp_path)
    assert numbers(opened(tmp_path, columns=["right.png"]).head(1).y) == [2]


def test_the_names_of_a_class_label_are_the_classes(tmp_path):
    labels = [1, 1, 0, -1]
    write_parquet(tmp_path / "0.parquet", {n: record(n, one) for n, one in enumerate(labels)}, ["tea", "ale", "rum"])
    classes = (source := opened(tmp_path / "0.parquet")).dataset().classes
    assert (classes.names, classes.counts) == (["tea", "ale", "rum"], [1, 2, 0])
    (batch,) = batches(source, 1)
    assert set(zip(numbers(batch.y), batch.condition["label"], strict=True)) == {(0, "ale"), (1, "ale"), (2, "tea")}


def test_a_class_that_first_appears_late(tmp_path, small_buffers, monkeypatch):
    monkeypatch.setattr("sigmaspace.shards.classes.RECORDS_AT_STARTS", 0)
    monkeypatch.setattr("sigmaspace.shards.classes.RECORDS_SAMPLED", 0)
    late = {10: "at a start", 28: "hidden", 77: "at the end"}
    monkeypatch.setattr("sigmaspace.shards.classes.FIRST_BUFFER_RECORDS", 100)
    source = opened(write_shards(tmp_path / "names", [10] * 8, make=lambda n: record(n, late.get(n, "usual"))))
    assert source.class_names() == ["at a start", "at the end", "usual"]
    assert set(order(source, 8)) == set(range(80)) - {28}
    assert "'hidden' is not one of the model's" in skipped(source)["002.tar/28"]
    named = {"label": ss.conditioners.Classes(["usual", *late.values()])}
    assert set(order(opened(tmp_path / "names", conditioner=named), 8)) == set(range(80))

    for ending in (".tar", ".parquet"):
        source = opened(write_shards(tmp_path / ending[1:], [10] * 8, ending, lambda n: record(n, n // 4)))
        assert source.class_names() == list(map(str, range(20)))


def test_which_files_are_shards(tmp_path):
    folder = write_shards(tmp_path / "set [1]", [2, 2, 2])
    pq.write_table(pa.table({"height": [1.5, 1.7]}), folder / "000.parquet")
    (folder / "cover.png").write_bytes(record(9)["png"])
    found = {
        "": range(6),
        "*.tar": range(6),
        "00[02].tar": [0, 1, 4, 5],
        "{001..002}.tar": range(2, 6),
        "001.tar": [2, 3],
    }
    for pattern, expected in found.items():
        assert numbers(read_dataset(folder / pattern).examples) == list(expected)
    assert find_shards(folder / "000.parquet") is None
    refusals = {"*.tgz": "matches no", "{001..003}.tar": "003.tar does not exist", "*.parquet": "no column of images"}
    for pattern, message in refusals.items():
        with pytest.raises(ss.InputError, match=message):
            read_dataset(folder / pattern)
    np.savez(tmp_path / "arrays.npz", **{"x[0]": np.ones((2, 3))})
    assert find_shards(tmp_path / "arrays.npz:x[0]") is None
    for number in range(4):
        (folder / f"{number}.png").write_bytes(record(number)["png"])
    assert find_shards(folder) is None


def test_a_repository_gives_its_training_split(tmp_path):
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        write_parquet(tmp_path / "data" / f"{name}.parquet", {"0": record(number)})
    assert numbers((data := read_dataset(tmp_path)).examples) == [0, 1]
    assert "test-00000-of-00001.parquet" in data.notes[0]
    assert numbers(read_dataset(tmp_path / "data/test-*").examples) == [2]


def test_names_from_a_tar_stay_inside_a_folder_of_results(tmp_path):
    write_tar(tmp_path / "0.tar", {"../../up": record(0), "/root/x": record(1)})
    assert [file.as_posix() for file in read_dataset(tmp_path).files] == ["0.tar/up.png", "0.tar/root/x.png"]


def test_a_job_that_holds_its_data_reads_a_sample_of_large_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_READ", 20)
    monkeypatch.setattr(examples, "MIN_READ", 4)
    data = read_dataset(write_shards(tmp_path, LENGTHS))
    assert len(set(found := numbers(data.examples))) == 20 and max(found) > 40
    assert "Only a sample of 20 of the shards' records was read" in data.notes


class TestDatasets:
    @pytest.fixture
    def datasets(self, monkeypatch, tmp_path):
        datasets = pytest.importorskip("datasets")
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        return datasets

    @pytest.fixture
    def dataset(self, datasets):
        columns = {
            "image": [{"bytes": b"junk" if n == 7 else record(n)["png"], "path": None} for n in range(24)],
            "label": [n % 2 for n in range(24)],
            "caption": [f"number {n}" for n in range(24)],
        }
        features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["even", "odd"])}
        return datasets.Dataset.from_dict(columns, datasets.Features(features | {"caption": datasets.Value("string")}))

    @pytest.mark.parametrize("form", ["Dataset", "DatasetDict", "IterableDataset", "to_parquet", "load_dataset"])
    def test_each_form_is_streamed(self, datasets, dataset, tmp_path, small_buffers, form):
        dataset.to_parquet(file := tmp_path / "train.parquet")
        data = {
            "Dataset": lambda: dataset,
            "DatasetDict": lambda: datasets.DatasetDict(test=dataset.select([0]), train=dataset),
            "IterableDataset": lambda: dataset.to_iterable_dataset(num_shards=5),
            "to_parquet": lambda: file,
            "load_dataset": lambda: datasets.IterableDataset.from_parquet(str(file), cache_dir=str(tmp_path)),
        }[form]()
        source = opened(data, text_encoder="any", classes=True)
        assert set(unbroken := order(source, 6)) == set(range(24)) - {7} and len(skipped(source)) == 1
        assert order(opened(data), 2, first=4, share=slice(5, 10)) == unbroken[45:50] + unbroken[55:60]
        (batch,) = batches(source, 1)
        assert batch.condition["label"].tolist() == [("even", "odd")[n % 2] for n in numbers(batch.y)]
        assert batch.condition["text"].tolist() == [f"number {n}" for n in numbers(batch.y)]

    @pytest.mark.parametrize("convert", [lambda image: image.convert("RGB"), np.asarray])
    def test_what_map_makes_is_streamed(self, dataset, convert):
        sound = dataset.select(range(6)).to_iterable_dataset(num_shards=2)
        source = opened(sound.map(lambda item: {"x": convert(item["image"])}, remove_columns="image"))
        assert isinstance(source, Shards) and sorted(order(source, 1, size=6)) == list(range(6))

    def test_an_error_of_the_users_code_or_a_download_stops_the_run(self, dataset):
        def failing(item):
            raise ConnectionError("offline")

        iterable = dataset.to_iterable_dataset()
        with pytest.raises(ss.InputError, match="ConnectionError: offline"):
            opened(iterable.map(failing, features=iterable.features))

    def test_other_rows_tell_one_dataset_from_another(self, dataset):
        same, other = (opened(dataset.select(rows)).identity() for rows in (range(24), range(23, -1, -1)))
        assert opened(dataset).identity() == same != other

    def test_what_is_not_images_is_read_whole(self, datasets, dataset):
        rows = datasets.Dataset.from_dict({"a": [1.0, 2.0], "b": [3.0, 5.0]})
        for data in (rows, rows.to_iterable_dataset(), datasets.DatasetDict(only=rows)):
            assert opened(data).data.examples.tolist() == [[1, 3], [2, 5]]
        sound = dataset.select(range(4))
        assert numbers(opened(sound.with_format("numpy")).data.examples) == [0, 1, 2, 3]
        assert open_source(sound, list("abab"), None, {}, None).data.classes.names == ["a", "b"]
        with pytest.raises(ss.InputError, match="no split 'train'"):
            opened(datasets.DatasetDict(a=rows, b=rows))
