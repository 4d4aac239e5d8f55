"""Finding the captions of a folder or zip of images: a file beside each, or a metadata file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigmaspace.arrays.datasets import ImageDataset
from sigmaspace.arrays.folders import CAPTION_ENDINGS, EXTENSIONS, LIST_ENDINGS, METADATA, File, listing, note_on
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError, notify
from sigmaspace.text.caption_files import NEWLINE, CaptionFiles, CaptionRow

#: So many uncaptioned images are named, and the others are counted.
MAX_NAMED = 20


class Captions(NamedTuple):
    """A text for each example, which is empty if it has none."""

    texts: np.ndarray
    notes: list[str]


class Caption(NamedTuple):
    """A text, and the file that it was found in."""

    text: str
    file: Path


def read_captions(
    path: Path, names: Sequence[Path], encoding: str | None = None, ignores_layout: bool = False
) -> Captions:
    """The captions of the images at a path that have these names.

    A run that reads its data `ignores_layout` ignores `.caption` files, and keeps each caption's own line endings.
    """
    endings = [".txt"] if ignores_layout else CAPTION_ENDINGS
    reader = CaptionFiles(encoding)
    with listing(path) as found:
        files = {_key(name): File(name, opener) for name, opener in found.texts.items()}
        listed: dict[str, Caption] = {}
        for file in files.values():
            if file.name.name.lower() in METADATA:
                _add_rows(listed, reader.rows(file), file.name, file.name.parent)
        text_of = {}
        for name in dict.fromkeys(names):
            image = found.root / name
            beside = [Caption(reader.caption(file), file.name) for file in _files_beside(image, files, endings)]
            text_of[name] = _only_caption(image.as_posix(), [*beside, listed.get(_key(image))])

    texts = [text_of[name] for name in names]
    if not ignores_layout:
        texts = [NEWLINE.sub("\n", text) for text in texts]
    notes = [*reader.notes(), *_note_on_uncaptioned(names, texts)]
    if not found.alone:
        unused = listed.keys() - {_key(found.root / image.name) for image in found.images}
        notes += note_on("The metadata has captions for images that are not there", [Path(key) for key in unused])
    return Captions(np.array(texts, object), notes)


def add_captions(data: Dataset, source: Any, encoding: str | None = None, ignores_layout: bool = False) -> None:
    """Give images that were read from `source` their captions, if it has any."""
    if isinstance(data, ImageDataset) and data.files and isinstance(source, str | os.PathLike):
        texts, notes = read_captions(Path(source), data.files, encoding, ignores_layout)
        data.conditions[TEXT] = Dataset(texts)
        data.notes = [*data.notes, *notes]


def lists_captions(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in LIST_ENDINGS


def captions_in(path: Path, data: Dataset, encoding: str | None = None) -> Dataset:
    """The data's captions from one file, by their file_name if both have those, and otherwise in order."""
    reader = CaptionFiles(encoding)
    file = File(path, lambda: path.open("rb"))
    if path.suffix.lower() == ".txt":
        texts = [line.strip() for line in reader.lines(file)]
        if not any(texts[len(data) :]):  # blank lines at the end
            texts = texts[: len(data)]
    else:
        texts = _texts_of_rows(reader.rows(file), path, data.files)
    data.notes = [*data.notes, *reader.notes()]
    if len(texts) == len(data):
        names = data.files or [Path(str(row)) for row in range(len(data))]
        data.notes = [*data.notes, *_note_on_uncaptioned(names, texts)]
    return Dataset(np.array(texts, object))


def read_prompts(path: Path, encoding: str | None = None) -> list[str]:
    """Each line of a text file that is not blank, or each caption of a `.csv` or `.jsonl` file."""
    if not path.is_file():
        raise InputError(f"The file of prompts {path} does not exist. Give the prompt itself with --prompt.")
    reader = CaptionFiles(encoding)
    file = File(path, lambda: path.open("rb"))
    if path.suffix.lower() in (".csv", ".jsonl"):
        prompts = [row.caption for row in reader.rows(file) if row.caption]
    else:
        prompts = [line for line in reader.lines(file) if line.strip()]
    if not prompts:
        raise InputError(f"{path} holds no prompts. Write one on each line, or in a table's column named text.")
    for note in reader.notes():
        notify(f"{note}.")
    return prompts


def _texts_of_rows(rows: Sequence[CaptionRow], path: Path, images: Sequence[Path] | None) -> list[str]:
    if not images or not any("file_name" in row.cells for row in rows):
        return [row.caption for row in rows]
    listed: dict[str, Caption] = {}
    _add_rows(listed, rows, path, Path())
    text_of = {key: caption.text for key, caption in listed.items()}
    return [text_of.get(_key(name), "") for name in images]


def _note_on_uncaptioned(names: Sequence[Path], texts: Sequence[str]) -> list[str]:
    lacking = {name for name, text in zip(names, texts, strict=True) if not text}
    return note_on("These images have no caption, and count as unconditional", [*lacking], MAX_NAMED)


def _key(name: Path) -> str:
    """A path in one spelling, whatever the case of its endings."""
    plain = Path(os.path.normpath(name))
    stem = plain.stem
    inner_suffix = Path(stem).suffix.lower()  # the .png of NAME.png.txt
    if inner_suffix in EXTENSIONS:
        stem = Path(stem).stem + inner_suffix
    return tidy((plain.parent / (stem + plain.suffix.lower())).as_posix())


def _files_beside(image: Path, files: Mapping[str, File], endings: Sequence[str]) -> list[File]:
    keys = [_key(image.with_name(start + ending)) for start in (image.stem, image.name) for ending in endings]
    return [files[key] for key in keys if key in files]


def _only_caption(image: str, candidates: Sequence[Caption | None]) -> str:
    """The text that all of an image's captions agree on, or else none."""
    captions = [caption for caption in candidates if caption and caption.text]
    if not captions:
        return ""
    first, *others = captions
    for other in others:
        if other.text.split() != first.text.split():
            raise InputError(
                f"{image} has two captions: '{first.text[:60]}' in {first.file}, and '{other.text[:60]}' in "
                f"{other.file}. Keep one."
            )
    return first.text


def _add_rows(listed: dict[str, Caption], rows: Sequence[CaptionRow], file: Path, folder: Path) -> None:
    """Add the captions of a metadata file, whose names start from `folder`, by the keys of their images."""
    for row in rows:
        if not row.caption:
            continue
        name = row.cells.get("file_name")
        if not isinstance(name, str) or not name:
            raise InputError(f"Line {row.line} of {file} has no file_name. Give it the path of its image.")
        key = _key(folder / name.replace("\\", "/"))
        caption = Caption(row.caption, file)
        _only_caption(key, [listed.setdefault(key, caption), caption])
