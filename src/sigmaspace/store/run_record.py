"""What a run's folder says of the model in it."""

import csv
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from sigmaspace.files import RUN_FILE, names_a_path, paths_among
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest
from sigmaspace.store import tensorfile

MODEL_FILE = "model.safetensors"
SAMPLERS = "model.samplers"
#: A model's own files in its folder. Whatever else is there, such as samples or a report, is an earlier result.
RUN_PARTS = (
    *(RUN_FILE, MODEL_FILE, SAMPLERS, "model-*-steps.safetensors", "model-*-minutes.safetensors"),
    *("checkpoints", "snapshots", "config.toml", "config-*.toml", "metrics.csv", "preview.png", "previews"),
)
PIPELINE_PARTS = ("model_index.json", "*config.json", "unet", "scheduler", "diffusion_pytorch_model*")


def read_record(run: Path) -> dict[str, Any]:
    """Empty if there is none that can be read, since a model is worth opening without it."""
    try:
        content = json.loads((run / RUN_FILE).read_bytes())["content"]
        parts = {part: dict(content[part]) for part in ("sources", "settings", "model")}
        parts |= {part: dict(content.get(part, {})) for part in ("asked", "encoders")}
        return parts | {part: list(content.get(part, ())) for part in ("relative_sources", "plugins", "inputs")}
    except (OSError, *tensorfile.MALFORMED):
        return {}


def sources_of(place: Path, visited: frozenset[Path] = frozenset()) -> list[Path]:
    """A model file itself, and all that is behind it or behind a folder."""
    own = [place.resolve()] if place.is_file() else []
    return [*own, *sources_behind(place, visited)]


def sources_behind(place: Path, visited: frozenset[Path] = frozenset()) -> list[Path]:
    """The files of a run or a diffusers folder, and all that a run's record says that it was made from.

    Those are listed both where they were, and where they would have moved with the run.
    """
    place = place.resolve()
    folder = place.parent if place.is_file() else place
    record = read_record(folder)
    own = [] if place.is_file() else [folder / name for name in (MODEL_FILE, *PIPELINE_PARTS)]
    if not record or folder in visited:
        return own
    named = paths_among(*record["sources"].values(), *record["relative_sources"], *record["plugins"], *record["inputs"])
    named += paths_among(record["asked"].get("autoencoder"), record["asked"].get("text_encoder"))
    earlier = [path for start in _starts(folder, record) for path in sources_of(start, visited | {folder})]
    return [*own, *(folder / name for name in RUN_PARTS), *(folder / path for path in named), *earlier]


def _starts(run: Path, record: dict[str, Any]) -> list[Path]:
    """Where the model that a run began from may be. A record with no inputs names it only as it was typed."""
    init = record["asked"].get("init")
    if record["inputs"] or not isinstance(init, str):
        return []
    return [folder / init for folder in (Path.cwd(), *run.parents) if names_a_path(folder / init)]


def run_of(model: BaseModel) -> Path | None:
    """The run that a model came from, unless the weights of either have changed since."""
    if not model.samplers or model.samplers.name != SAMPLERS or not read_record(run := model.samplers.parent):
        return None
    with suppress(OSError, tensorfile.Damaged):
        if model.ema is not None or digest(tensorfile.read(run / MODEL_FILE, "model")[1]) == digest(model.state_dict()):
            return run
    return None


def last_figures(run: Path) -> dict[str, float]:
    """The last value in each column of the log."""
    figures: dict[str, float] = {}
    with suppress(OSError, csv.Error), (run / "metrics.csv").open(errors="replace") as log:
        for row in csv.DictReader(line for line in log if line.endswith("\n")):
            with suppress(ValueError, TypeError):
                figures |= {name: float(cell) for name, cell in row.items() if cell != ""}
    return figures
