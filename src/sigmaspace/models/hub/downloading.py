"""Fetching a repository's files into the Hub's cache, and its tuned samplers into ours."""

from collections.abc import Callable
from pathlib import Path

from sigmaspace.files import atomic
from sigmaspace.models.hub.repository import talking_to_the_hub

#: It sorts after a plain ".safetensors", so a sampler that is tuned here is preferred to the repository's.
SHARED = ".shared.safetensors"


def fetcher(source: str, token: str | None) -> Callable[..., Path]:
    """A function that downloads the files of USER/NAME[@REVISION] that match some patterns, and gives their folder."""
    from huggingface_hub import snapshot_download

    repo_id, _, revision = source.partition("@")

    def fetch(*patterns: str) -> Path:
        with talking_to_the_hub(f"{source} is not a path here, and the Hugging Face Hub did not provide it."):
            return Path(snapshot_download(repo_id, revision=revision or None, token=token, allow_patterns=[*patterns]))

    return fetch


def mirror_samplers(downloaded: Path, stored: Path) -> None:
    """Make the repository's samplers in `stored` those in `downloaded`. What was tuned here stays."""
    wanted = {stored / (file.stem + SHARED): file.read_bytes() for file in downloaded.glob("evals-*.safetensors")}
    for path in set(stored.glob(f"*{SHARED}")) - wanted.keys():
        path.unlink(missing_ok=True)
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            with atomic(path) as file:
                file.write(content)
