"""Reading the captions of a folder or zip of images: a `NAME.txt` beside each, or a metadata file."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.folders import CAPTION_ENDINGS, METADATA, File, listing, note_on
from sigmaspace.data.tables import tidy
from sigmaspace.data.tables.delimited import read_rows
from sigmaspace.errors import InputError

#: In order of preference.
CAPTION_COLUMNS = ("text", "caption", "prompt")
MOST_BYTES_IN_A_CAPTION = 2**16
#: So many uncaptioned images are named, and the others are counted.
MOST_NAMED = 20


class Captions(NamedTuple):
    """A text for each example, which is empty if it has none."""

    texts: np.ndarray
    notes: list[str]


def read_captions(path: Path, names: Sequence[Path]) -> Captions:
    """The captions of the images at a path that have these names."""
    with listing(path) as found:
        others = {_key(name): File(name, opener) for name, opener in found.texts.items()}
        metadata = [file for file in others.values() if file.name.name.lower() in METADATA]
        listed = _by_image(metadata, lambda file: file.name.parent)
        captions = {name: _caption(found.root / name, others, listed) for name in set(names)}
        unused = [] if found.alone else listed.keys() - {_key(found.root / image.name) for image in found.images}
    texts = [captions[name] for name in names]
    notes = note_on("The metadata has captions for images that are not there", [*map(Path, unused)])
    return Captions(np.array(texts, object), [*_uncaptioned(names, texts), *notes])


def add_captions(data: Dataset, source: Any) -> None:
    """Give images that were read from `source` their captions, if it has any."""
    if data.form == "images" and data.files and isinstance(source, str | os.PathLike):
        texts, notes = read_captions(Path(source), data.files)
        data.conditions[TEXT], data.notes = Dataset(texts), [*data.notes, *notes]


def lists_captions(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in CAPTION_ENDINGS


def captions_in(path: Path, data: Dataset) -> Dataset:
    """The data's captions from one file, by their file_name if both have those, and otherwise in order."""
    file = File(path, lambda: path.open("rb"))
    if path.suffix.lower() == ".txt":
        texts = [line.strip() for line in re.split(r"\r\n?|\n", _text(file).removesuffix("\n").removesuffix("\r"))]
        texts = texts if any(texts[len(data) :]) else texts[: len(data)]
    else:
        rows = list(_rows(file))
        texts = [text for _, _, text in rows]
        if data.files and any("file_name" in row for _, row, _ in rows):
            listed = _by_image([file], lambda _: Path())
            texts = [listed.get(_key(name), ("",))[0] for name in data.files]
    if len(texts) == len(data):
        data.notes = [*data.notes, *_uncaptioned(data.files or [Path(str(row)) for row in range(len(data))], texts)]
    return Dataset(np.array(texts, object))


def _uncaptioned(names: Sequence[Path], texts: Sequence[str]) -> list[str]:
    lacking = {name for name, text in zip(names, texts, strict=True) if not text}
    return note_on("These images have no caption, and count as unconditional", [*lacking], MOST_NAMED)


def read_prompts(path: Path) -> list[str]:
    """Each line of a text file that is not blank, or each caption of a `.csv` or `.jsonl` file."""
    if not path.is_file():
        raise InputError(f"The file of prompts {path} does not exist. Give the prompt itself with --prompt.")
    file = File(path, lambda: path.open("rb"))
    if path.suffix.lower() in (".csv", ".jsonl"):
        prompts = [text for _, _, text in _rows(file) if text]
    else:
        prompts = [line for line in re.split("[\r\n]", _text(file)) if line.strip()]
    if not prompts:
        raise InputError(f"{path} holds no prompts. Write one on each line, or in a table's column named text.")
    return prompts


def _key(name: Path) -> str:
    """A path in one spelling, whatever the case of its ending."""
    plain = Path(os.path.normpath(name))
    return tidy((plain.parent / (plain.stem + plain.suffix.lower())).as_posix())


def _caption(name: Path, others: Mapping[str, File], listed: Mapping[str, tuple[str, Path]]) -> str:
    beside = [others.get(_key(one)) for one in (name.with_suffix(".txt"), name.with_name(f"{name.name}.txt"))]
    found = [(_text(file, MOST_BYTES_IN_A_CAPTION).strip(), file.name) for file in beside if file]
    found = [one for one in (*found, listed.get(_key(name))) if one and one[0]]
    for other in found[1:]:
        _require_one_caption(name.as_posix(), found[0], other)
    return found[0][0] if found else ""


def _require_one_caption(image: str, first: tuple[str, Path], second: tuple[str, Path]) -> None:
    if first[0].split() != second[0].split():
        raise InputError(
            f"{image} has two captions: '{first[0][:60]}' in {first[1]}, and '{second[0][:60]}' in {second[1]}. "
            "Keep one."
        )


def _text(file: File, most: int | None = None) -> str:
    try:
        with file.open() as opened:
            content = opened.read(most + 1 if most else -1)
        if most and len(content) > most:
            raise ValueError(f"it is past the limit of {most:,} bytes for a caption")
        if b"\0" in content:
            raise ValueError("it holds null bytes")
        return content.decode("utf-8-sig")
    except Exception as error:  # a zip may be damaged in many ways
        raise InputError(f"{file.name} cannot be read as text: {error}. Save it again, as UTF-8.") from error


def _by_image(files: Sequence[File], folder_of: Callable[[File], Path]) -> dict[str, tuple[str, Path]]:
    """Each caption in some metadata files, with the file that has it. Names start from each file's `folder_of`."""
    listed: dict[str, tuple[str, Path]] = {}
    for file in files:
        for line, row, text in (one for one in _rows(file) if one[2]):
            if not isinstance(name := row.get("file_name"), str) or not name:
                raise InputError(f"Line {line} of {file.name} has no file_name. Give it the path of its image.")
            key = _key(folder_of(file) / name.replace("\\", "/"))
            _require_one_caption(key, listed.setdefault(key, (text, file.name)), (text, file.name))
    return listed


def _rows(file: File) -> Iterator[tuple[int, dict[str, Any], str]]:
    """Each row, with its line's number and its caption, which may be empty."""
    rows = _csv_rows(file) if file.name.suffix.lower() == ".csv" else _json_rows(file)
    column = next((one for one in CAPTION_COLUMNS if any(one in row for row in rows.values())), TEXT)
    for line, row in rows.items():
        if not isinstance(text := row.get(column) or "", str):
            raise InputError(f"Line {line} of {file.name} must have one text as its {column}, not {text!r:.60}.")
        yield line, row, text.strip()


def _json_rows(file: File) -> dict[int, dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(_text(file).split("\n"), 1):
        try:
            rows |= {number: {key.lower(): one for key, one in json.loads(line).items()}} if line.strip() else {}
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Line {number} of {file.name} is not a JSON object. Give one on each line.") from error
    return rows


def _csv_rows(file: File) -> dict[int, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:  # since it may be in a zip
        with file.open() as source, (copy := Path(folder, file.name.name)).open("wb") as target:
            shutil.copyfileobj(source, target)
        try:
            rows = read_rows(copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(file.name))) from error
    top = next((line for line, row in rows.items() if {*CAPTION_COLUMNS} & {*map(str.lower, row)}), None)
    if top is None:
        return {}
    header = [cell.lower() for cell in rows[top]]
    if long := [line for line, row in rows.items() if line > top and any(row[len(header) :])]:
        raise InputError(
            f"Line {long[0]} of {file.name} has more cells than its header. Put a caption that holds the separator "
            "in double quotes."
        )
    return {line: dict(zip(header, row, strict=False)) for line, row in rows.items() if line > top}
