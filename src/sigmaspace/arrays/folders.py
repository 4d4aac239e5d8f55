"""Finding the images in a folder or a zip."""

import hashlib
import json
import os
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple, Self

from sigmaspace.arrays.folder_walk import is_hidden, walk
from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.formats.nifti import is_nifti
from sigmaspace.arrays.formats.zips import open_member
from sigmaspace.arrays.run_pictures import Opener, written_by_runs
from sigmaspace.data.expansion import RECORD_ALLOWANCE, max_opened_bytes, past_expansion_limit
from sigmaspace.data.names import stem_of, tidy
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, names_a_path

EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")
OTHER_IMAGES = (".avif", ".exr", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm", ".tga")
#: The labels of a data set, as EDM's tools write them.
MANIFEST = "dataset.json"
#: The endings of a file with one image's caption, and of a file with many.
CAPTION_ENDINGS = (".txt", ".caption")
LIST_ENDINGS = (".txt", ".csv", ".jsonl")
METADATA = ("metadata.jsonl", "metadata.csv")
MAX_UNPACKED_BYTES = 2**40
MAX_BYTES_IN_A_MEMBER = 2**30
#: These may be uncompressed, and so may shrink by any factor in a zip.
RAW_PIXELS = (".tif", ".tiff", ".bmp")
MAX_NAMES_IN_A_NOTE = 3


class File(NamedTuple):
    """A file in a folder or zip, with its `name` relative to that folder or zip."""

    name: Path
    open: Opener

    def digest(self) -> str:
        """Hash the contents, since a file can change without a change in its size or modification time."""
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


class Listing(NamedTuple):
    """The images of a data set, sorted by name.

    Attributes:
        manifest: its `dataset.json`, if it has one.
        notes: what was skipped.
        alone: whether it is a single image file, zipped or not.
        texts: the files that may hold captions. In a zip, their names start at its top.
        root: in a zip, the folder at which the names of the images start.
    """

    images: list[File]
    manifest: File | None = None
    notes: Sequence[str] = ()
    alone: bool = False
    texts: Mapping[Path, Opener] = MappingProxyType({})
    root: Path = Path()

    def among(self, stems: Collection[str] | None) -> Self:
        """Only the images that have these stems, or all of them if none has."""
        if not stems:
            return self
        matching = [image for image in self.images if stem_of(image.name) in stems]
        return self._replace(images=matching or self.images)

    def only(self, names: Collection[Path]) -> Self:
        wanted = set(names)
        return self._replace(images=[image for image in self.images if image.name in wanted])

    def manifest_labels(self) -> list[Any] | None:
        """A class or a vector for each image, if the manifest has labels."""
        if self.manifest is None:
            return None
        try:
            with self.manifest.open() as file:
                labels = dict(json.load(file)["labels"] or ())
            if not labels:
                return None
            labels = {tidy(name): label for name, label in labels.items()}
            return [labels[tidy(image.name.as_posix())] for image in self.images]
        except InputError:
            raise
        except Exception as error:  # the JSON may have any structure, and the zip may be damaged
            raise InputError(
                f"{MANIFEST} must hold 'labels': null, or a [name, label] pair for every image. It fails at {error}."
            ) from error


@contextmanager
def listing(path: Path) -> Iterator[Listing]:
    """List the images at a path, skipping hidden files and the images that sigmaspace's own runs wrote."""
    if path.is_dir():
        yield _list_folder(path)
    elif path.suffix.lower() == ".zip":
        with _open_zip(path) as archive:
            yield _list_zip(path, archive)
    else:
        image = File(Path(path.name), partial(_open_file, path))
        yield Listing([image], alone=True, texts=_texts_beside(path))


def holds_images(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.name.lower().endswith((".zip", *EXTENSIONS)))


def holds_volumes(path: Path) -> bool:
    """Whether it is a NIfTI file, or a folder whose first files, outside any run, are more of those than of images."""
    if not path.is_dir():
        return is_nifti(path)
    for folder, subfolders, files in os.walk(path):
        names = [name.lower() for name in files if not name.startswith(".")]
        scans = sum(name.endswith(nifti.ENDINGS) for name in names)
        images = sum(name.endswith(EXTENSIONS) for name in names)
        if scans or images:
            return scans > images
        visible = [name for name in subfolders if not is_hidden(name)]
        subfolders[:] = sorted(name for name in visible if not Path(folder, name, RUN_FILE).exists())
    return False


def nifti_names(folder: Path) -> list[Path]:
    return sorted(name for name in walk(folder).files if is_nifti(name) and not is_hidden(*name.parts))


def single_ending(name: Path) -> Path:
    """A name without any `.gz`, so that it pairs with a file that is compressed or not."""
    if name.suffix.lower() == ".gz":
        return name.with_suffix("")
    return name


def partner_sizes(own: Mapping[Path, Any], partners: Mapping[str, Any] | None) -> list[Any]:
    """For each file, the size of its partner by stem, or else its `own`. Two lone files pair whatever their names."""
    if not partners:
        return list(own.values())
    if len(partners) == len(own) == 1:
        return list(partners.values())
    return [partners.get(stem_of(name), size) for name, size in own.items()]


def note_on(fact: str, names: Sequence[Path], most: int = MAX_NAMES_IN_A_NOTE) -> list[str]:
    """A note that names the first few files of which a fact holds, or no note if there are none."""
    if not names:
        return []
    note = f"{fact}: " + ", ".join(name.as_posix() for name in sorted(names)[:most])
    if len(names) > most:
        note += f" and {len(names) - most:,} more"
    return [note]


def _list_folder(path: Path) -> Listing:
    found = walk(path)
    real_paths = {name: real_path for name, real_path in found.files.items() if _is_image(name)}
    uses = Counter(real_paths.values())
    shared = [name for name, real_path in real_paths.items() if uses[real_path] > 1]
    notes = [
        *note_on("Links to a folder that is already read were skipped", found.repeated_folders),
        *note_on("Some symbolic links are broken", found.broken_links),
        *note_on("Links make these names share their files, and each name counts as an image", shared),
    ]
    return _list_images(path, {name: partial(_open_file, path / name) for name in found.files}, notes)


def _list_zip(path: Path, archive: zipfile.ZipFile) -> Listing:
    members = _members_of(archive)
    wanted = [(name, info) for name, info in members if _is_image(name) or _is_manifest(name)]
    sizes = [info.file_size for _, info in wanted]
    if sum(sizes) > MAX_UNPACKED_BYTES or max(sizes, default=0) > MAX_BYTES_IN_A_MEMBER:
        raise InputError(
            f"Unpacked, {path} exceeds the limit of 1 TiB in total, or of 1 GiB for one file. Unzip it, and give the "
            "folder instead."
        )
    uses = Counter(name for name, _ in wanted)
    repeated = [name for name, count in uses.items() if count > 1]
    notes = note_on("Of names that occur more than once in the zip, the last was read", repeated)

    # Zipping a folder puts everything under its name.
    root = tuple(os.path.commonprefix([name.parts[:-1] for name in uses]))  # noqa: RUF071 (whole parts)
    openers: dict[Path, Opener] = {name: partial(_open_member, archive, info) for name, info in members}
    files = {Path(*name.parts[len(root) :]): openers[name] for name in openers if name.parts[: len(root)] == root}
    found = _list_images(path, files, notes)
    return found._replace(alone=len(found.images) == 1, texts=_texts_among(openers), root=Path(*root))


def _list_images(path: Path, files: Mapping[Path, Opener], notes: Sequence[str]) -> Listing:
    names = sorted(filter(_is_image, files))
    root = path if path.is_dir() else None
    outputs = written_by_runs(files, names, root)
    notes = [
        *notes,
        *note_on("Images that belong to a run were skipped", list(outputs)),
        *note_on("Images with an unsupported extension were skipped", list(filter(_is_other_image, files))),
    ]
    images = [File(name, files[name]) for name in names if name not in outputs]
    if not images:
        message = f"There are no images in {path}. The supported extensions are: {', '.join(EXTENSIONS)}."
        raise InputError(" ".join([message, *(f"{note}." for note in notes)]))

    manifest = None
    if Path(MANIFEST) in files:
        manifest = File(Path(MANIFEST), files[Path(MANIFEST)])
    return Listing(images, manifest, notes, texts=_texts_among(files))


def _is_image(name: Path) -> bool:
    return name.name.lower().endswith(EXTENSIONS) and not is_hidden(*name.parts)


def _is_other_image(name: Path) -> bool:
    return (name.suffix.lower() in OTHER_IMAGES or is_nifti(name)) and not is_hidden(*name.parts)


def _is_manifest(name: Path) -> bool:
    return name.name == MANIFEST and not is_hidden(*name.parts)


def _texts_among(files: Mapping[Path, Opener]) -> dict[Path, Opener]:
    endings = CAPTION_ENDINGS + LIST_ENDINGS
    return {name: files[name] for name in files if name.name.lower().endswith(endings) and not is_hidden(*name.parts)}


def _texts_beside(image: Path) -> dict[Path, Opener]:
    """The files that may hold the caption of a lone image. Its folder, which may be huge, is not listed."""
    endings = [*CAPTION_ENDINGS, *map(str.upper, CAPTION_ENDINGS), *map(str.title, CAPTION_ENDINGS)]
    captions = [start + ending for start in (image.stem, image.name) for ending in endings]
    paths = [image.with_name(name) for name in (*METADATA, *captions)]
    return {Path(path.name): partial(_open_file, path) for path in paths if names_a_path(path)}


def _open_file(path: Path) -> IO[bytes]:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise OSError("it is not a regular file")
    return path.open("rb")


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is not a zip, or it was cut short. Copy it again.") from error


def _members_of(archive: zipfile.ZipFile) -> list[tuple[Path, zipfile.ZipInfo]]:
    """Each file with its name. Some programs on Windows separate folders by backslashes."""
    members = [(Path(info.filename.replace("\\", "/")), info) for info in archive.infolist()]
    return [(name, info) for name, info in members if name.parts and not info.is_dir()]


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    inflates = info.file_size > max_opened_bytes(info.compress_size, RECORD_ALLOWANCE)
    if inflates and not info.filename.lower().endswith(RAW_PIXELS):
        raise InputError(
            f"{info.filename} is refused: {past_expansion_limit(RECORD_ALLOWANCE)}. Unzip it, and give the folder."
        )
    return open_member(archive, info)
