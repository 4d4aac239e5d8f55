"""run.json, which records how a run was started, and the files that it says a model came from."""

import csv
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from sigmaspace.files import RUN_FILE, atomic, names_a_path, paths_among
from sigmaspace.store.document import MALFORMED, content_of, interpreting, require_readable, wrap
from sigmaspace.store.migrations import VERSION, Json

MODEL_FILE = "model.safetensors"
SAMPLERS = "model.samplers"
LOG_FILE = "metrics.csv"
#: A model's own files in its folder. Whatever else is there, such as samples or a report, is an earlier result.
RUN_PARTS = (
    RUN_FILE,
    MODEL_FILE,
    SAMPLERS,
    LOG_FILE,
    "model-*-steps.safetensors",
    "model-*-minutes.safetensors",
    "checkpoints",
    "snapshots",
    "config.toml",
    "config-*.toml",
    "preview.png",
    "previews",
)
PIPELINE_PARTS = ("model_index.json", "*config.json", "unet", "scheduler", "diffusion_pytorch_model*")
#: The settings that planning chooses, without which a run cannot go on.
REQUIRED_SETTINGS = {"seed", "batch", "optimizer", "lr", "precision", "compile", "holdout"}


@dataclass(frozen=True)
class RunRecord:
    """The content of a run's run.json, in today's form whichever format version wrote it.

    Attributes:
        data: the identity of the training data, by which a resumed run recognises it.
        sources: the paths of the data, the labels and the conditions. What came from memory is None.
        asked: the options that the user gave, of those that shape the result.
        settings: those options with their defaults, and all that was planned.
        model: the model's description.
        source: a registered `Source`, as it would be typed.
        relative_sources: the paths of `sources` from the run's folder, which hold if both are moved together.
        plugins: the plugin files that were run.
        encoders: the folder or the pinned Hub id of each pretrained encoder, by its option.
        inputs: the files that no output may replace.
        ignores_layout: whether the run reads its data without splits, masks or groups. A resumed run must keep this.
        version: the format version of the file that was read. It is not part of the content.
    """

    data: Json
    sources: Json
    asked: Json
    settings: Json
    model: Json
    source: str | None = None
    relative_sources: list[str] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)
    encoders: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    ignores_layout: bool = False
    version: int = field(default=VERSION, compare=False)

    @classmethod
    def read(cls, run: Path, known_options: Collection[str]) -> Self:
        """Read the record of a run that is to go on. One that is damaged or incomplete is refused."""
        record = cls._parse(run / RUN_FILE)
        with interpreting(run / RUN_FILE):
            if not record._is_complete(known_options):
                raise ValueError("its settings are incomplete or unknown")
        return record

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Return the record in a folder, or None if none can be read, since a model is worth opening without it."""
        try:
            return cls._parse(folder / RUN_FILE)
        except (OSError, *MALFORMED):
            return None

    def write(self, run: Path) -> None:
        content = asdict(self)
        del content["version"]
        with atomic(run / RUN_FILE) as file:
            file.write(json.dumps(wrap("run", content)).encode())

    @classmethod
    def _parse(cls, path: Path) -> Self:
        with interpreting(path):
            document = json.loads(path.read_bytes())
            require_readable(path, document, "run")
            content = content_of(path, document)
            return cls(
                data=dict(content["data"]),
                sources=dict(content["sources"]),
                asked=dict(content["asked"]),
                settings=dict(content["settings"]),
                model=dict(content["model"]),
                source=content.get("source"),
                relative_sources=list(content.get("relative_sources", ())),
                plugins=list(content.get("plugins", ())),
                encoders=dict(content.get("encoders", {})),
                inputs=list(content.get("inputs", ())),
                ignores_layout=bool(content.get("ignores_layout")),
                version=document["version"],
            )

    def _is_complete(self, known_options: Collection[str]) -> bool:
        budget = self.settings.get("minutes") or self.settings.get("steps") or 0
        are_options_known = all(name in known_options for name in self.asked)
        return budget > 0 and self.settings.keys() >= REQUIRED_SETTINGS and are_options_known


def data_path_in(record: bytes) -> str | None:
    """Return the path of the data that the bytes of a run.json name, or None if they are not a run's record.

    The path is empty if the data came from memory. It has the same place in every format version.
    """
    try:
        document = json.loads(record)
        if document["format"] != "run":
            return None
        return str(document["content"].get("sources", {}).get("data") or "")
    except MALFORMED:
        return None


def sources_of(place: Path, visited: frozenset[Path] = frozenset()) -> list[Path]:
    """Return a model file itself, and all that is behind it or behind a folder."""
    behind = sources_behind(place, visited)
    if place.is_file():
        return [place.resolve(), *behind]
    return behind


def sources_behind(place: Path, visited: frozenset[Path] = frozenset()) -> list[Path]:
    """Return the files of a run or a diffusers folder, and all that a run's record says that it was made from.

    Those are listed both where they were, and where they would have moved with the run.
    """
    place = place.resolve()
    sources: list[Path] = []
    if place.is_file():
        folder = place.parent
    else:
        folder = place
        sources += [folder / name for name in (MODEL_FILE, *PIPELINE_PARTS)]

    record = RunRecord.find(folder)
    if record is None or folder in visited:
        return sources
    sources += [folder / name for name in RUN_PARTS]
    sources += [folder / path for path in _paths_in(record)]
    for initial_model in _initial_models(folder, record):
        sources += sources_of(initial_model, visited | {folder})
    return sources


def _paths_in(record: RunRecord) -> list[Path]:
    encoders = [record.asked.get("autoencoder"), record.asked.get("text_encoder")]
    return paths_among(*record.sources.values(), *record.relative_sources, *record.plugins, *record.inputs, *encoders)


def _initial_models(run: Path, record: RunRecord) -> list[Path]:
    """Where the model that a run began from may be. A record with no inputs names it only as it was typed."""
    init = record.asked.get("init")
    if record.inputs or not isinstance(init, str):
        return []
    return [folder / init for folder in (Path.cwd(), *run.parents) if names_a_path(folder / init)]


def last_figures(run: Path) -> dict[str, float]:
    """Return the last value in each column of a run's log."""
    figures: dict[str, float] = {}
    with suppress(OSError, csv.Error), (run / LOG_FILE).open(errors="replace") as log:
        whole_lines = (line for line in log if line.endswith("\n"))
        for row in csv.DictReader(whole_lines):
            with suppress(ValueError, TypeError):
                figures |= {name: float(cell) for name, cell in row.items() if cell != ""}
    return figures
