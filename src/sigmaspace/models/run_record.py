"""What a run's folder says of the model in it."""

import csv
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from sigmaspace.core import tensorfile
from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.identity import digest
from sigmaspace.files import RUN_FILE

MODEL_FILE = "model.safetensors"
SAMPLERS = "model.samplers"


def read_record(run: Path) -> dict[str, Any]:
    """Empty if there is none that can be read, since a model is worth opening without it."""
    try:
        content = json.loads((run / RUN_FILE).read_bytes())["content"]
        parts = {part: dict(content[part]) for part in ("sources", "settings", "model")}
        return parts | {"relative_sources": list(content.get("relative_sources", ()))}
    except (OSError, *tensorfile.MALFORMED):
        return {}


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
