import json

import pytest
from tables.sheets import sheet_of

from sigmaspace.tables.columns.schema import Schema


@pytest.fixture
def infer(tmp_path):
    """The schema of one column, and its values."""

    def infer(texts, name="v", type=None):
        sheet = sheet_of(tmp_path, texts.split("|") if isinstance(texts, str) else texts, name)
        schema = Schema.infer(sheet, [name], type and {name: type})
        assert Schema.from_description(json.loads(json.dumps(schema.describe()))) == schema
        return schema, schema.values(sheet)[:, 0]

    return infer
