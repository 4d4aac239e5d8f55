"""`sigmaspace evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import Json, ModelSource, argument, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.scoring import EvaluateOptions


@with_flags(EvaluateOptions, LoadOptions)
def evaluate(
    model: ModelSource,
    data: Annotated[Path, argument("The data that it was trained on.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compare samples with real data (FID, FD-DINOv2, KID, a table's columns), and check for memorisation."""
    from sigmaspace.api.evaluate import evaluate

    loaded = open_model(model, options)
    result = evaluate(loaded, data, **options)
    text = json.dumps(result.as_json()) if as_json else printable(result)
    print(text)
