"""Keeping the tuned samplers of a repository in our cache, beside those that are tuned here."""

from pathlib import Path

from sigmaspace.files import atomic

#: It sorts after a plain ".safetensors", so a sampler that is tuned here is preferred to the repository's.
SHARED_SUFFIX = ".shared.safetensors"


def mirror_samplers(downloaded: Path, stored: Path) -> None:
    """Make the repository's samplers in `stored` those in `downloaded`. What was tuned here stays."""
    files = downloaded.glob("evals-*.safetensors")
    wanted = {stored / (file.stem + SHARED_SUFFIX): file.read_bytes() for file in files}
    for path in set(stored.glob(f"*{SHARED_SUFFIX}")) - wanted.keys():
        path.unlink(missing_ok=True)
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            with atomic(path) as file:
                file.write(content)
