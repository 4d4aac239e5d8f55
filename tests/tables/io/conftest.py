import pytest

from sigmaspace.tables.io.reading import read_sheet


@pytest.fixture
def read(tmp_path):
    """Saves some text or bytes as a file, and reads that as a sheet."""

    def read(content, name="table.csv", **options):
        if isinstance(content, str):
            content = content.encode()
        (tmp_path / name).write_bytes(content)
        return read_sheet(tmp_path / name, **options)

    return read


@pytest.fixture
def read_rows(read):
    """The same for rows of cells, which are joined with commas."""

    def read_rows(rows, **options):
        return read("".join(",".join(map(str, row)) + "\n" for row in rows), **options)

    return read_rows
