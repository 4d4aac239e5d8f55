import pyarrow as pa
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.writing import require_room, write_sheets


def test_excel_has_limited_room(tmp_path):
    require_room(tmp_path / "a.xlsx", 1_048_575, 3)
    require_room(tmp_path / "a.csv", 10**9, 3)
    with pytest.raises(InputError, match="at most 1,048,575 rows"):
        require_room(tmp_path / "a.XLSX", 1_048_576, 3)
    with pytest.raises(InputError, match="at most 32,767 characters"):
        write_sheets([read_sheet(pa.table({"a": ["x" * 40_000]}))], tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())
