"""A download that fails is tried again, and is never taken for a damaged record."""

import tarfile
import uuid
from types import SimpleNamespace

import pytest
from PIL import Image
from runs import assert_same_state, train
from sharding import opened, order, picture, record, skipped

import sigmaspace as ss
from sigmaspace.shards import stream

datasets = pytest.importorskip("datasets")
fsspec = pytest.importorskip("fsspec")
pytestmark = pytest.mark.usefixtures("blank_previews")
TINY = {"steps": 12, "batch": 4, "net": "mlp:width=8,blocks=1", "preconditioning": "edm", "snapshots": 0}
ERRORS = [OSError("503"), ValueError("got 0 bytes"), tarfile.ReadError("unexpected end"), EOFError()]


def status_error(status):
    """As fsspec reports any request that fails."""
    error, cause = FileNotFoundError("picture"), OSError("refused")
    cause.response = SimpleNamespace(status_code=status)
    error.__cause__ = cause
    return error


class Host:
    """Raises its `error` for the next so many `failures`."""

    def __init__(self):
        self.error, self.failures = OSError("503"), 0

    def request(self):
        if self.failures:
            self.failures -= 1
            raise self.error

    def __deepcopy__(self, memo):
        return self


@pytest.fixture
def host():
    return Host()


def streamed(host):
    """Its connection breaks at the tenth row."""

    def download(item, number):
        if number == 9:
            host.request()
        return item

    rows = {"image": [{"bytes": record(number)["png"], "path": None} for number in range(20)]}
    rows = datasets.Dataset.from_dict(rows, datasets.Features({"image": datasets.Image()})).to_iterable_dataset()
    return rows.map(download, with_indices=True, features=rows.features)


def linked(host, monkeypatch):
    """Its rows hold the addresses of their images, in a file system in memory."""
    files, folder = fsspec.filesystem("memory"), f"memory://{uuid.uuid4()}"
    files.pipe({f"{folder}/{number}.png": record(number)["png"] for number in range(20)})
    open_file = type(files)._open
    monkeypatch.setattr(type(files), "_open", lambda *given, **named: host.request() or open_file(*given, **named))
    rows = datasets.Dataset.from_dict({"image": [f"{folder}/{number}.png" for number in range(20)]})
    return rows.cast_column("image", datasets.Image()), files, folder


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_a_stream_waits_out_a_brief_outage_and_stops_at_a_long_one(host, error):
    source, host.error = opened(streamed(host)), error
    unbroken = order(source, 6)
    host.failures = 2
    assert order(source, 6) == unbroken and not host.failures
    host.failures = 100
    with pytest.raises(ss.InputError, match=r"Shard 0 of the IterableDataset, at row 9, cannot be read"):
        order(source, 6)
    assert not skipped(source)


@pytest.mark.parametrize("error", [*ERRORS, status_error(503), FileNotFoundError()], ids=repr)
def test_so_do_images_that_are_downloaded_one_by_one(host, monkeypatch, error):
    source, host.error = opened(linked(host, monkeypatch)[0]), error
    unbroken = order(source, 4)
    host.failures = 2
    assert order(source, 4) == unbroken and not host.failures
    host.failures = 10_000
    with pytest.raises(ss.InputError, match="cannot be read"):
        order(source, 4)
    assert not skipped(source)


@pytest.mark.usefixtures("skips_records")
def test_an_image_that_is_gone_or_damaged_costs_only_its_record(host, monkeypatch):
    rows, files, folder = linked(host, monkeypatch)
    files.rm(f"{folder}/3.png")
    files.pipe(f"{folder}/4.png", record(4)["png"][:60])
    assert set(order(source := opened(rows), 6)) == set(range(20)) - {3, 4}
    assert sorted(skipped(source)) == ["Dataset/row-3", "Dataset/row-4"]


@pytest.mark.usefixtures("skips_records")
def test_a_server_that_says_that_an_image_is_gone_is_believed(host, monkeypatch):
    rows = linked(host, monkeypatch)[0]
    host.error, host.failures = status_error(404), 1
    assert ["is not there" in cause for cause in skipped(opened(rows)).values()] == [True]


def test_a_disk_that_goes_away_is_an_outage(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    for number in range(6):
        Image.fromarray(picture(number)).save(folder / f"{number}.png")
    rows = datasets.Dataset.from_dict({"image": sorted(map(str, folder.iterdir()))})
    source = opened(rows.cast_column("image", datasets.Image()))
    folder.rename(tmp_path / "unmounted")
    with pytest.raises(ss.InputError, match="cannot be read"):
        order(source, 1)


def test_a_run_is_saved_when_an_outage_stops_it_and_resumes_exactly(host, tmp_path, monkeypatch):
    def fail_from_now(figures):
        host.failures = 100

    monkeypatch.setattr(stream, "FIRST_BUFFER_RECORDS", 8)
    monkeypatch.setattr("sigmaspace.training.loop.LOG_STEPS", 2)
    options = TINY | {"save_every": 100, "holdout": 0}
    train(streamed(host), tmp_path / "unbroken", **options)
    with pytest.raises(ss.InputError, match="run the same command again"):
        train(streamed(host), tmp_path / "run", callback=fail_from_now, **options)
    assert list((tmp_path / "run").glob("checkpoints/*.safetensors"))
    host.failures = 0
    train(streamed(host), tmp_path / "run", **options)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken")
