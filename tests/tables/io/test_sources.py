import numpy as np

from sigmaspace.tables.io.sources import is_table


def test_what_counts_as_a_table():
    assert all(map(is_table, ["a.CSV", "a.tsv", "a.txt", "a.Parquet", "a.xlsx:My sheet", "a.ods"]))
    assert not any(map(is_table, ["a.npy", "a.csv:x", np.zeros(2), [1], None]))
