import numpy as np
import pyarrow as pa
import pytest
from tables.sheets import learnt

from sigmaspace.errors import InputError


def test_new_identifiers_fit_their_storage():
    schema, _ = learnt(pa.table({"id": pa.array([1, 2, 127], pa.int8())}))
    assert schema.sheet(np.zeros((2, 1))).typed()[0].equals(pa.table({"id": pa.array([10, 11], pa.int8())}))
    with pytest.raises(InputError, match="room for only 110 new identifiers"):
        schema.sheet(np.zeros((200, 1)))
