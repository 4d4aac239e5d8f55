import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sigmaspace.tables.io.reading import read_sheet


@given(st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 2), min_size=1, max_size=5), st.sampled_from([",.", ";,", "\t."]))
def test_every_number_survives_either_spelling(tmp_path_factory, rows, marks):
    lines = [marks[0].join(repr(value).replace(".", marks[1]) for value in row) for row in [(0.5, 0.25), *rows]]
    (path := tmp_path_factory.mktemp("table") / "t.csv").write_text("\n".join([f"a{marks[0]}b", *lines]))
    assert np.array_equal(read_sheet(path).numbers().values[1:], rows)
