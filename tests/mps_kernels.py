"""Which operators an Apple GPU can run, by the table that the installed torch was built from."""

import functools
import inspect
import re
from importlib.resources import files

import torch
import yaml

# A composite kernel is written in other operators, for any device.
KEYS = {"MPS", "CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}
BICUBIC = 2


def runs_on_mps(operator, arguments):
    """An operator that torch only sends back to the CPU is not in the table, and so does not count."""
    if operator is torch.ops.aten.grid_sampler_2d.default and arguments[2] == BICUBIC:
        return False  # it is in the table, but refuses this mode in releases that we support
    return operator.namespace != "aten" or operator.name().removeprefix("aten::") in _operators()


@functools.cache
def _operators():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    table = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def has_kernel(entry):
        keys = {key.strip() for line in entry.get("dispatch", ()) for key in line.split(",")}
        if "structured_delegate" in entry:
            return "MPS" in keys or has_kernel(table[entry["structured_delegate"]])
        return not keys or bool(keys & KEYS)

    registered_from_python = re.findall(r'\.impl\(\s*"(\w+)"', inspect.getsource(torch.backends.mps))
    return {name for name, entry in table.items() if has_kernel(entry)} | set(registered_from_python)
