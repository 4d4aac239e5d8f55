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
        return Found(shards) if (shards := objects.shards_of(objects.training_split(source))) else None
    path = Path(source)
    if is_pattern(path):
        if not (paths := [one for one in matching(path) if _is_shard(one.name) and not one.is_dir()]):
            raise InputError(f"{source} does not exist, and as a pattern it matches no .tar or .parquet file.")
    elif not (paths := _in_folder(path) if os.path.isdir(path) else [path] * _is_shard(path.name)):  # noqa: PTH112 (Path raises on a long name)
        return None
    # img2dataset writes each tar's metadata beside it, as Parquet.
    paths = [one for one in paths if one.name.lower().endswith(tars.ENDINGS)] or paths
    is_tar = paths[0].name.lower().endswith(tars.ENDINGS)
    if paths == [path] and not is_tar and not (path.is_file() and parquet.ParquetShard(path, "").holds_images()):
        return None
    if absent := [one for one in paths if not one.is_file()]:
        raise InputError(f"{absent[0]} {'is not a file' if absent[0].exists() else 'does not exist'}. Check the path.")
    root = os.path.commonpath([one.parent for one in paths])
    names, notes = for_training(sorted(one.relative_to(root).as_posix() for one in paths))
    if is_tar:
        return Found(tars.shards_in(Path(root).absolute(), names, column), notes)
    files = [parquet.ParquetShard(Path(root, name).absolute(), name, column) for name in names]
    if not any(file.holds_images() is not False for file in files):
        raise InputError(
            f"The Parquet files of {source} have no column of images. To train on a table, give it as one file."
        )
    return Found(files, notes)


def _is_shard(name: str) -> bool:
    return name.lower().endswith(ENDINGS) and not name.startswith(".")


def _in_folder(root: Path) -> list[Path]:
    """The shards at any depth, outside any run, if there are more of them than of images."""
    shards, images, seen = list[Path](), 0, set(root.resolve().parents)
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in seen or (RUN_FILE in files and Path(folder) != root):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        shards += [Path(folder, name) for name in files if _is_shard(name)]
        images += sum(name.lower().endswith((*EXTENSIONS, *nifti.ENDINGS)) for name in files if name[0] != ".")
        if images > len(shards) + MAX_STRAY_IMAGES:
            break
    return shards if len(shards) > images else []
