"""Finding the images in a folder or a zip."""

import hashlib
import json
import os
import zipfile
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import IO, Any, NamedTuple

from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.formats.nifti import is_nifti
from sigmaspace.arrays.formats.zips import open_member
from sigmaspace.arrays.run_pictures import Opener, written_by_runs
from sigmaspace.data.expansion import RECORD_ALLOWANCE, max_opened_bytes, past_expansion_limit
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, names_a_path
from sigmaspace.tables.io.sources import tidy

EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")
OTHER_IMAGES = (".avif", ".exr", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm", ".tga")
MANIFEST = "dataset.json"
#: The endings of a file with one image's caption, and of a file with many.
CAPTION_ENDINGS = (".txt", ".caption")
LIST_ENDINGS = (".txt", ".csv", ".jsonl")
METADATA = ("metadata.jsonl", "metadata.csv")
MAX_UNPACKED_BYTES = 2**40
MAX_BYTES_IN_A_MEMBER = 2**30
#: These may pack by any factor.
RAW_PIXELS = (".tif", ".tiff", ".bmp")


class File(NamedTuple):
    """A file in a folder or zip, with its `name` relative to that folder or zip."""

    name: Path
    open: Opener

    def digest(self) -> str:
        """Hash the contents, since a file can change without a change in its size or modification time."""
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


class Listing(NamedTuple):
    """The images of a data set, sorted by name, and the `dataset.json` of EDM's tools if there is one.

    `notes` say what was skipped. `alone` is true for a single image file, zipped or not. `texts` are the files
    that may hold captions. Their names start at the top of a zip, and those of the images at its folder `root`.
    """

    images: list[File]
    manifest: File | None = None
    notes: Sequence[str] = ()
    alone: bool = False
    texts: Mapping[Path, Opener] = MappingProxyType({})
    root: Path = Path()

    def among(self, stems: Collection[str] | None) -> "Listing":
        """Only the images that have these stems, if there are any."""
        return self._replace(images=[one for one in self.images if stem_of(one.name) in (stems or ())] or self.images)

    def only(self, names: Collection[Path]) -> "Listing":
        wanted = set(names)
        return self._replace(images=[image for image in self.images if image.name in wanted])

    def manifest_labels(self) -> list[Any] | None:
        """Return a class or a vector for each image, if the manifest has labels."""
        if self.manifest is None:
            return None
        try:
            with self.manifest.open() as file:
                labels = dict(json.load(file)["labels"] or ())
            return [labels[image.name.as_posix()] for image in self.images] if labels else None
        except InputError:
            raise
        except Exception as error:  # the JSON may have any structure, and the zip may be damaged
            raise InputError(
                f"{MANIFEST} must hold 'labels': null, or a [name, label] pair for every image. It fails at {error}."
            ) from error


def stem_of(name: Path) -> str:
    """A file's path without its ending, by which it pairs with another."""
    return tidy(name.with_suffix("").as_posix())


def single_ending(name: Path) -> Path:
    """A name without any `.gz`, so that it pairs with a file that is compressed or not."""
    return name.with_suffix("") if name.suffix.lower() == ".gz" else name


def partner_sizes(own: Mapping[Path, Any], partners: Mapping[str, Any] | None) -> list[Any]:
    """For each file, the size of its partner by stem, or else its `own`. Two lone files pair whatever their names."""
    if partners and len(partners) == len(own) == 1:
        return [*partners.values()]
    return [(partners or {}).get(stem_of(name), size) for name, size in own.items()]


def nifti_names(folder: Path) -> list[Path]:
    return sorted(name for name in _walk(folder)[0] if is_nifti(name) and not _is_hidden(*name.parts))


def holds_volumes(path: Path) -> bool:
    """A NIfTI file, or a folder whose first files, outside any run, are more of those than of images."""
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(name for name in folders if not (_is_hidden(name) or Path(folder, name, RUN_FILE).exists()))
        names = [name.lower() for name in files if not name.startswith(".")]
        scans, images = (sum(name.endswith(endings) for name in names) for endings in (nifti.ENDINGS, EXTENSIONS))
        if scans or images:
            return scans > images
    return is_nifti(path) and not path.is_dir()


def holds_images(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.name.lower().endswith((".zip", *EXTENSIONS)))


@contextmanager
def listing(path: Path) -> Iterator[Listing]:
    """List the images at a path, skipping hidden files and the images that sigmaspace's own runs wrote."""
    if path.is_dir():
        names, notes = _walk(path)
        yield _images(path, {name: partial(_open, path / name) for name in names}, notes)
    elif path.suffix.lower() != ".zip":
        yield Listing([File(Path(path.name), partial(_open, path))], alone=True, texts=_texts_beside(path))
    else:
        try:
            archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise InputError(f"{path} is not a zip, or it was cut short. Copy it again.") from error
        with archive:
            yield _zipped(path, archive)


def _is_hidden(*parts: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in parts)


def _is_image(name: Path) -> bool:
    return name.name.lower().endswith(EXTENSIONS) and not _is_hidden(*name.parts)


def _holds_text(name: Path) -> bool:
    return name.name.lower().endswith(CAPTION_ENDINGS + LIST_ENDINGS) and not _is_hidden(*name.parts)


def _texts_beside(image: Path) -> dict[Path, Opener]:
    endings = [*CAPTION_ENDINGS, *map(str.upper, CAPTION_ENDINGS), *map(str.title, CAPTION_ENDINGS)]
    names = [*METADATA, *(start + ending for start in (image.stem, image.name) for ending in endings)]
    return {
        Path(name): partial(_open, image.with_name(name)) for name in names if names_a_path(f"{image.parent}/{name}")
    }


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    inflates = info.file_size > max_opened_bytes(info.compress_size, RECORD_ALLOWANCE)
    if inflates and not info.filename.lower().endswith(RAW_PIXELS):
        raise InputError(
            f"{info.filename} is refused: {past_expansion_limit(RECORD_ALLOWANCE)}. Unzip it, and give the folder."
        )
    return open_member(archive, info)


def _open(path: Path) -> IO[bytes]:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise OSError("it is not a regular file")
    return path.open("rb")


def _walk(root: Path) -> tuple[list[Path], list[str]]:
    """Return every file, and notes on symbolic links. Each folder is read once, preferably under its real name."""
    home, waiting, seen = root.resolve(), deque([Path()]), set()
    files: dict[Path, str] = {}  # each with its real path
    repeated, broken = [], []
    while waiting:
        real = (root / (folder := waiting.popleft())).resolve()
        if real in seen or real in home.parents:
            repeated.append(folder)
            continue
        seen.add(real)
        try:
            with os.scandir(root / folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(
                f"{root / folder} cannot be listed: {error.strerror}. Give it read permission, or move it out of the "
                "data."
            ) from error
        for entry in entries:
            name = folder / entry.name
            if not entry.is_symlink() and not entry.is_dir():
                files[name] = os.fspath(real / entry.name)
            elif not (root / name).is_dir():
                files[name] = os.path.realpath(entry)
                broken += [] if (root / name).exists() or _is_hidden(entry.name) else [name]
            elif not _is_hidden(entry.name):
                waiting.append(name) if entry.is_symlink() else waiting.appendleft(name)
    uses = Counter(files[name] for name in files if _is_image(name))
    shared = [name for name in files if _is_image(name) and uses[files[name]] > 1]
    return list(files), [
        *note_on("Links to a folder that is already read were skipped", repeated),
        *note_on("Some symbolic links are broken", broken),
        *note_on("Links make these names share their files, and each name counts as an image", shared),
    ]


def _zipped(path: Path, archive: zipfile.ZipFile) -> Listing:
    members = [(PurePosixPath(info.filename.replace("\\", "/")).parts, info) for info in archive.infolist()]
    members = [(parts, info) for parts, info in members if parts and not info.is_dir()]
    wanted = [
        (parts, info)
        for parts, info in members
        if _is_image(Path(*parts)) or (parts[-1] == MANIFEST and not _is_hidden(*parts))
    ]
    sizes = [info.file_size for _, info in wanted]
    if sum(sizes) > MAX_UNPACKED_BYTES or max(sizes, default=0) > MAX_BYTES_IN_A_MEMBER:
        raise InputError(
            f"Unpacked, {path} exceeds the limit of 1 TiB in total, or of 1 GiB for one file. Unzip it, and give the "
            "folder instead."
        )
    # Zipping a folder puts everything under its name.
    prefix = tuple(os.path.commonprefix([parts[:-1] for parts, _ in wanted]))  # noqa: RUF071 (whole parts)
    files: dict[Path, Opener] = {
        Path(*parts[len(prefix) :]): partial(_open_member, archive, info)
        for parts, info in members
        if parts[: len(prefix)] == prefix
    }
    texts: dict[Path, Opener] = {
        Path(*parts): partial(_open_member, archive, info) for parts, info in members if _holds_text(Path(*parts))
    }
    twice = [Path(*parts) for parts, times in Counter(parts for parts, _ in wanted).items() if times > 1]
    found = _images(path, files, note_on("Of names that occur more than once in the zip, the last was read", twice))
    return found._replace(alone=len(found.images) == 1, texts=texts, root=Path(*prefix))


def _images(path: Path, files: dict[Path, Opener], notes: list[str]) -> Listing:
    names = sorted(filter(_is_image, files))
    outputs = written_by_runs(files, names, path if path.is_dir() else None)
    others = [name for name in files if name.suffix.lower() in OTHER_IMAGES or is_nifti(name)]
    others = [name for name in others if not _is_hidden(*name.parts)]
    notes = [
        *notes,
        *note_on("Images that belong to a run were skipped", list(outputs)),
        *note_on("Images with an unsupported extension were skipped", others),
    ]
    if not (images := [File(name, files[name]) for name in names if name not in outputs]):
        message = f"There are no images in {path}. The supported extensions are: {', '.join(EXTENSIONS)}."
        raise InputError(" ".join([message, *(f"{note}." for note in notes)]))
    manifest, texts = Path(MANIFEST), {name: opener for name, opener in files.items() if _holds_text(name)}
    return Listing(images, File(manifest, files[manifest]) if manifest in files else None, notes, texts=texts)


def note_on(fact: str, names: Sequence[Path], most: int = 3) -> list[str]:
    """A note that names the first few files of which a fact holds, if there are any."""
    shown = ", ".join(name.as_posix() for name in sorted(names)[:most])
    return [f"{fact}: {shown}" + f" and {len(names) - most:,} more" * (len(names) > most)] if names else []
