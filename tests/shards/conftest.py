import pytest

import sigmaspace as ss
from sigmaspace.shards import outages, stream


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(outages, "RETRY_SECONDS", (0, 0))


@pytest.fixture
def small_buffers(monkeypatch):
    """So that a few records fill several groups and buffers."""
    monkeypatch.setattr(stream, "SHARDS_IN_A_GROUP", 3)
    monkeypatch.setattr(stream, "FIRST_BUFFER_RECORDS", 8)
    monkeypatch.setattr(stream, "BUFFER_BYTES", 14 * 1024)


@pytest.fixture
def skips_records():
    """The test must tell the user of some record that it skips."""
    with pytest.warns(ss.errors.Notice, match="^Skipped "):
        yield
