"""DataLoaders, and items that are dicts."""

import numpy as np
import pytest
import torch
from PIL import Image
from runs import assert_same_weights, stopping_at, train
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, TensorDataset

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for

pytestmark = pytest.mark.usefixtures("blank_previews")

RANDOM = np.random.default_rng(0)
IMAGES, NAMES = RANDOM.integers(0, 256, (10, 6, 6, 3), np.uint8), ["cat", "dog"] * 5
PAIRS = TensorDataset(torch.from_numpy(IMAGES), torch.arange(10) % 2)
DICTS = [{"image": image, "label": name, "path": "a.png"} for image, name in zip(IMAGES, NAMES, strict=True)]


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return iter(DICTS)


@pytest.mark.parametrize(
    "source",
    [
        DataLoader(PAIRS, batch_size=4, shuffle=True, drop_last=True),
        DataLoader(PAIRS, batch_size=None),
        DataLoader(PAIRS, batch_sampler=[[9, 1, 2], [8], [0, 3, 4, 5, 6, 7]]),
        DataLoader(PAIRS, 2, sampler=torch_data.DistributedSampler(PAIRS, num_replicas=2, rank=1)),
        DataLoader(DICTS, batch_size=3, shuffle=True),
        DataLoader(Stream(), batch_size=3),
        DataLoader(DICTS, batch_size=3, collate_fn=list),
        DataLoader([item | {"tags": ["a", "b"], "image": item["image"].tolist()} for item in DICTS], batch_size=4),
        DataLoader(DICTS, batch_size=3, collate_fn=lambda items: torch_data.default_collate(items)),
        DICTS,
        [{"pixel_values": Image.fromarray(item["image"]), "y": item["label"], "box": [1, 2]} for item in DICTS],
    ],
)
def test_every_way_of_holding_the_items_gives_the_same_data(source):
    state, data = torch.get_rng_state(), read_dataset(source)
    assert np.array_equal(data.examples, IMAGES)
    assert data.labels.tolist() == [0, 1] * 5
    assert torch.equal(torch.get_rng_state(), state)


def test_a_loader_keeps_its_subset_and_its_collate_function():
    def doubled(items):
        return 2 * torch.stack([image for image, _ in items]).long()

    loader = DataLoader(PAIRS, 2, sampler=torch_data.SubsetRandomSampler([7, 2, 5]), collate_fn=doubled)
    assert np.array_equal(read_dataset(loader).examples, 2 * IMAGES[[2, 5, 7]].astype(int))


def test_a_collated_batch_whose_parts_differ_in_length_is_refused():
    items = [item | {"tags": ["a", "b"]} for item in DICTS]
    with pytest.raises(ss.InputError, match="one entry for each example"):
        read_dataset(DataLoader(items, 4, collate_fn=lambda some: torch_data.default_collate(some)))


def test_a_run_on_a_shuffled_loader_resumes(tmp_path):
    loader, options = DataLoader(PAIRS, 4, shuffle=True), {"steps": 4, "batch": 4, "net": "mlp:width=8,blocks=1"}
    with stopping_at(2):
        train(loader, tmp_path / "broken", **options)
    assert_same_weights(train(loader, tmp_path / "broken", **options), train(PAIRS, tmp_path / "whole", **options))


def test_keys_that_are_not_used_are_named():
    assert read_dataset(DICTS).notes == ["These keys of the items were not used: path"]


@pytest.mark.parametrize("wrap", [list, lambda rows: DataLoader(rows, 7)])
def test_dicts_of_single_numbers_are_a_table(tmp_path, wrap):
    rows = [{"age": int(RANDOM.integers(90)), "x": RANDOM.normal(), "y": RANDOM.normal(), "id": "a"} for _ in range(32)]
    model = train(wrap(rows), tmp_path, condition_columns=["x"], steps=2)
    assert (model.codec.format.names, model.conditioners["condition"].codec.format.names) == (("age", "y"), ("x",))
    assert (model.sample(8, condition=[[0.5]])[:, 0] % 1 == 0).all()
    reordered = [dict(reversed(row.items())) for row in rows]
    for items in (rows, reordered):
        data = read_for(model, items)
        assert data.examples.tolist() == [[row["age"], row["y"]] for row in rows]
        assert data.conditions["condition"].examples.tolist() == [[row["x"]] for row in rows]


def test_keys_are_chosen_for_the_example_and_the_conditions(tmp_path):
    items = [{"sharp": image, "blurred": image[::2, ::2], "caption": "a" * index} for index, image in enumerate(IMAGES)]
    data = read_dataset(
        DataLoader(items, 4), columns=["sharp"], condition_columns=["blurred"], condition_names=["caption"]
    )
    assert np.array_equal(data.conditions["blurred"].examples, IMAGES[:, ::2, ::2])
    assert data.conditions["caption"].examples.tolist() == ["a" * index for index in range(10)]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (DICTS, {"columns": ["picture"]}, "no key 'picture'. Their keys: image, label, path"),
        ([*DICTS, {"image": IMAGES[0]}], {}, "keys and types of the first: KeyError"),
        ([{"text": "a"}], {}, "not clear which of the keys text"),
        ([{"a": 1, "b": 2}, {"a": 1, "b": "two"}], {}, "two is not a number"),
    ],
)
def test_dicts_that_are_unclear_are_refused(items, options, message):
    with pytest.raises(ss.InputError, match=message):
        read_dataset(items, **options)
