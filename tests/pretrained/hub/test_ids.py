import pytest

from sigmaspace.pretrained.hub.ids import HubId


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("t5-small", ("t5-small", "", None)),
        ("a/b@refs/pr/1", ("a/b", "", "refs/pr/1")),
        ("a/b.c/vae/x@v1.0", ("a/b.c", "vae/x", "v1.0")),
        *[(text, None) for text in ("./a", "/a/b", "a/b@", "a/b@x/../y", "a b", "a/b\n")],
    ],
)
def test_a_hub_id_has_a_repository_a_folder_and_a_revision(text, parts):
    assert HubId.parse(text) == (parts and HubId(*parts))
    assert not parts or str(HubId(*parts)) == text
