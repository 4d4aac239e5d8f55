import encoders
import pytest


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return encoders.save_text_encoder(tmp_path_factory.mktemp("t5"))
