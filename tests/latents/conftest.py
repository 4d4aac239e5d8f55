import encoders
import pytest
from hub_server import running_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path / "home") as hub:
        yield hub


@pytest.fixture(scope="session")
def vae(tmp_path_factory):
    return encoders.save_autoencoder(tmp_path_factory.mktemp("vae"))


@pytest.fixture(scope="session")
def exact(tmp_path_factory):
    return encoders.save_exact_autoencoder(tmp_path_factory.mktemp("exact"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return encoders.save_text_encoder(tmp_path_factory.mktemp("t5"))
