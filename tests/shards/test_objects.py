"""The objects of Hugging Face's `datasets` are streamed as shards."""

import numpy as np
import pytest
from sharding import (
    batches,
    numbers,
    opened,
    order,
    record,
    skipped,
)

import sigmaspace as ss
from sigmaspace.reading.for_training import open_source
from sigmaspace.shards import Shards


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
    @pytest.mark.usefixtures("skips_records")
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

    @pytest.mark.usefixtures("skips_records")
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
