"""Finding the shards that a folder, a pattern, a file or a `datasets` object stands for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sigmaspace.arrays.folders import EXTENSIONS
from sigmaspace.arrays.formats import nifti
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, is_pattern, matching
from sigmaspace.files.text import standard_encoding
from sigmaspace.shards import objects, parquet, tars
from sigmaspace.shards.records import Shard
from sigmaspace.shards.splits import for_training

ENDINGS = (*tars.ENDINGS, *parquet.ENDINGS)
#: A folder is searched no further once it has shown this many more images than shards.
MAX_STRAY_IMAGES = 1000


class Found(NamedTuple):
    """Shards in order of name, and notes on the files that were left out."""

    shards: Sequence[Shard]
    notes: Sequence[str] = ()


def find_shards(source: Any, column: str | None = None, encoding: str | None = None) -> Found | None:
    """None if this is other data, such as a folder of images or one Parquet file that is a table."""
    found = _find(source, column)
    if found and encoding is not None:
        if not isinstance(found.shards[0], tars.TarShard):
            raise InputError("Of shards, only tars hold text files, whose encoding can be named. Remove --encoding.")
        for shard in found.shards:
            shard.encoding = standard_encoding(encoding)
    return found


def _find(source: Any, column: str | None) -> Found | None:
    if not isinstance(source, str | os.PathLike):
        shards = objects.shards_of(objects.training_split(source))
        if shards:
            return Found(shards)
        return None
    paths = _shard_files(Path(source))
    if not paths:
        return None
    _require_files(paths)
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names, notes = for_training(sorted(path.relative_to(root).as_posix() for path in paths))
    if _is_tar(paths[0]):
        return Found(tars.tar_shards(root.absolute(), names, column), notes)
    files = [parquet.ParquetShard(root.absolute() / name, name, column) for name in names]
    if all(file.holds_images() is False for file in files):
        raise InputError(
            f"The Parquet files of {source} have no column of images. To train on a table, give it as one file."
        )
    return Found(files, notes)


def _shard_files(source: Path) -> list[Path]:
    """The tars that a pattern, a folder or a file stands for, or else the Parquet files."""
    if is_pattern(source):
        paths = [path for path in matching(source) if _is_shard(path.name) and not path.is_dir()]
        if not paths:
            raise InputError(f"{source} does not exist, and as a pattern it matches no .tar or .parquet file.")
    elif os.path.isdir(source):  # noqa: PTH112 (Path raises on a long name)
        paths = _in_folder(source)
    elif _is_shard(source.name) and (_is_tar(source) or _is_parquet_of_images(source)):
        paths = [source]
    else:
        paths = []
    # img2dataset writes each tar's metadata beside it, as Parquet.
    return [path for path in paths if _is_tar(path)] or paths


def _require_files(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")


def _is_shard(name: str) -> bool:
    return name.lower().endswith(ENDINGS) and not name.startswith(".")


def _is_tar(path: Path) -> bool:
    return path.name.lower().endswith(tars.ENDINGS)


def _is_parquet_of_images(path: Path) -> bool:
    return path.is_file() and bool(parquet.ParquetShard(path, "").holds_images())


def _is_image(name: str) -> bool:
    return name.lower().endswith((*EXTENSIONS, *nifti.ENDINGS)) and not name.startswith(".")


def _in_folder(root: Path) -> list[Path]:
    """The shards at any depth, outside any run, if there are more of them than of images."""
    shards: list[Path] = []
    image_count = 0
    seen = set(root.resolve().parents)
    for folder, folders, files in os.walk(root, followlinks=True):
        real_path = Path(folder).resolve()
        is_run = RUN_FILE in files and Path(folder) != root
        if real_path in seen or is_run:
            folders.clear()
            continue
        seen.add(real_path)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        shards += [Path(folder, name) for name in files if _is_shard(name)]
        image_count += sum(map(_is_image, files))
        if image_count > len(shards) + MAX_STRAY_IMAGES:
            break
    if len(shards) > image_count:
        return shards
    return []
