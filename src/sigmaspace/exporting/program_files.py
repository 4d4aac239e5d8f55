"""Writing a traced program as a `.pt2` or an `.onnx` file."""

import io
import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from sigmaspace.errors import InputError, Notice, notify, require_extra
from sigmaspace.exporting.programs import Program
from sigmaspace.exporting.tracing import first_cause
from sigmaspace.files import atomic
from sigmaspace.files.outputs import require_writable

#: The name under which a file holds its program's facts.
FACTS_KEY = "sigmaspace.json"
#: An ONNX file cannot pass 2 GiB. With more bytes of weights than this, they go in a file beside it.
MAX_BYTES_INSIDE = 1536 * 2**20


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters log and warn of their own workings, which a user can do nothing about."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("always", Notice)
            yield
    finally:
        logging.disable(disabled_level)


def write_pt2(program: Program, path: Path) -> None:
    facts = json.dumps(program.facts())
    with _quietly():
        exported = program.traced()
        exported._example_inputs = None  # they would be pickled
        for module in exported.graph_module.modules():
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # which names the folders of this machine
        # If a write fails inside torch's archive writer, it aborts the process.
        archive = io.BytesIO()
        torch.export.save(exported, archive, extra_files={FACTS_KEY: facts})
    with atomic(path) as file:
        file.write(archive.getbuffer())


def write_onnx(program: Program, path: Path, overwrite: bool, inputs: list[Path]) -> None:
    """`overwrite` and `inputs` guard the second file, in which a large model has its weights."""
    ir = require_extra("onnxscript", "onnx").ir
    facts = json.dumps(program.facts())
    model = _as_onnx(program)
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.shape = ir.Shape(["batch", *value.shape[1:]])
    model.metadata_props[FACTS_KEY] = facts

    size = sum(value.const_value.nbytes for graph in model.graphs() for value in graph.initializers.values())
    if size <= MAX_BYTES_INSIDE:
        with atomic(path) as file:
            file.write(ir.to_proto(model).SerializeToString())
        return

    weights = path.with_name(f"{path.name}.data")
    require_writable(weights, overwrite, inputs)
    with atomic(path) as graph, atomic(weights) as data, tempfile.TemporaryDirectory(dir=path.parent) as folder:
        ir.save(model, Path(folder, path.name), format="protobuf", external_data=weights.name)
        for file, name in ((graph, path.name), (data, weights.name)):
            with Path(folder, name).open("rb") as source:
                shutil.copyfileobj(source, file)
    notify(f"The weights are too large for one ONNX file, so they are in {weights}. Keep the two files together.")


def _as_onnx(program: Program) -> Any:
    from sigmaspace.exporting.onnx_operators import OPSET, TRANSLATIONS

    with _quietly():
        exported = program.traced()
        try:
            converted: Any = torch.onnx.export(
                exported,
                dynamo=True,
                verbose=False,
                opset_version=OPSET,
                input_names=list(program.inputs),
                output_names=[program.output],
                custom_translation_table=TRANSLATIONS,
            )
        except Exception as error:  # the exporter and the optimizer each have errors of their own
            raise InputError(f"This model has no form in ONNX: {first_cause(error)}. Export a .pt2 file.") from error
    passes = require_extra("onnx_ir.passes.common", "onnx")
    # ONNX Runtime warns of unused weights, and each node's metadata names the folders of this machine.
    for tidy in (passes.RemoveUnusedNodesPass(), passes.ClearMetadataAndDocStringPass()):
        tidy(converted.model)
    return converted.model
