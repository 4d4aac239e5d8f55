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
#: The table of torch 2.6, the oldest that we support, has no MPS kernel for these, among others.
ADDED_SINCE_OUR_OLDEST = {
    *("_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "upsample_nearest3d", "_upsample_nearest_exact3d"),
    *("upsample_trilinear3d", "avg_pool3d", "max_pool3d_with_indices", "grid_sampler_3d", "grid_sampler_2d_backward"),
    *("linalg_cholesky_ex", "linalg_qr", "linalg_lu_factor_ex", "_linalg_det", "_linalg_slogdet", "_linalg_solve_ex"),
    *("_cummax_helper", "_cummin_helper", "_logcumsumexp", "kthvalue", "nanmedian", "unique_dim", "_cdist_backward"),
    *("index_copy", "index_copy_", "index_reduce", "index_reduce_", "col2im", "_embedding_bag", "_standard_gamma"),
    *("angle", "erfc", "sinc", "special_entr", "special_erfcx", "special_xlog1py"),
}


def runs_on_mps(operator, arguments):
    """An operator that torch only sends back to the CPU is not in the table, and so does not count."""
    if operator is torch.ops.aten.grid_sampler_2d.default and arguments[2] == BICUBIC:
        return False  # it is in the table, but refuses this mode in releases that we support
    return _has_kernel(operator)


@functools.cache
def _has_kernel(operator):
    if operator.overloadpacket.__name__ in ADDED_SINCE_OUR_OLDEST:
        return False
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
