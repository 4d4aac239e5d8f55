"""A CUDA or MPS device that computes on the CPU, and fails the test wherever the real one would raise.

A tensor is on the device if its storage is marked so. `Calls` sees what Python asks of torch: it reports the device,
and carries out moves. `Operators` sees every operator that then runs, in backward passes too: it passes the mark on,
and applies the `CHECKS`. Both count the times that the host would wait for the device. A CUDA graph is a list of the
operators that ran while it was captured, which are run again on the same tensors.

Real kernels' faults, autocast's lists for each device, Triton and NCCL are out of its sight.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from mps_kernels import runs_on_mps
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

aten = torch.ops.aten
SEQUENCES = (list, tuple)
#: Operators that take indices from the host.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
#: Elementwise operators take one number from the host as a 0-d tensor, but for these. A few others take one too.
REFUSE_HOST_SCALARS = {aten.lerp, aten.lerp_, aten.clamp, aten.clamp_, aten.addcmul, aten.addcdiv}
ACCEPT_HOST_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, aten.index_fill_}
#: Operators whose result, or its size, the host must wait for.
WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2, aten.bincount}


def unwrapped(tensor):
    """Inside `torch.func.jvp`, a tensor is a wrapper that has no storage."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def on_device(tensor):
    tensor = unwrapped(tensor) if type(tensor) is Tensor else tensor
    return type(tensor) in (Tensor, torch.nn.Parameter) and getattr(tensor.untyped_storage(), "on_device", False)


def placed(tensor, there):
    unwrapped(tensor).untyped_storage().on_device = there
    return tensor


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, SEQUENCES):
            found += tensors_in(value)
    return found


@dataclass(slots=True)
class Operation:
    """One operator's run on the device."""

    kind: str
    operator: torch._ops.OpOverload
    arguments: tuple
    inputs: list[Tensor]
    host_inputs: list[Tensor]
    outputs: list[Tensor]
    backward: bool


def mixed_devices(operation):
    family = operation.operator.overloadpacket
    host = operation.host_inputs
    # A backward pass makes tensors whose place we cannot know, and it mixes devices only if its forward pass did.
    if not host or operation.backward or family is aten.copy_:
        return None
    first_is_there = on_device(operation.inputs[0])
    if family in INDEXING:
        values = operation.arguments[2:3]
        allowed = first_is_there and all(on_device(one) or not one.ndim for one in tensors_in(values))
    else:
        elementwise = torch.Tag.pointwise in operation.operator.tags and family not in REFUSE_HOST_SCALARS
        writes_to_host = operation.operator._schema.is_mutable and not first_is_there
        allowed = (elementwise or family in ACCEPT_HOST_SCALARS) and not writes_to_host
        allowed = allowed and not any(one.ndim for one in host)
    return None if allowed else "mixes host and device tensors"


def float64_on_mps(operation):
    """float64 on the host may be copied to MPS as a narrower type. Nothing else may touch it."""
    if operation.kind != "mps":
        return None
    touched = operation.outputs if operation.operator is aten.copy_.default else operation.inputs + operation.outputs
    if any(tensor.dtype in (torch.float64, torch.complex128) for tensor in touched):
        return "uses float64, which MPS lacks"
    return None


def missing_kernel(operation):
    if operation.kind == "mps" and not runs_on_mps(operation.operator, operation.arguments):
        return "has no MPS kernel"
    return None


#: Each takes an `Operation`, and returns what is wrong with it, if anything.
CHECKS = [mixed_devices, float64_on_mps, missing_kernel]


def waits(operator, arguments, options):
    family = operator.overloadpacket
    if family in INDEXING:
        return any(index.dtype == torch.bool or not on_device(index) for index in tensors_in(arguments[1]))
    if family is aten.copy_:
        return on_device(arguments[0]) != on_device(arguments[1]) and not any(arguments[2:])
    return family in WAITING or (operator is aten.repeat_interleave.Tensor and "output_size" not in options)


class Operators(TorchDispatchMode):
    """`counts` has how often each operator ran on the device, each move "to host" or "to device", and the "waits"."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.counts = kind, Counter()
        #: Whether the Python call in progress named a device or the host, and whether it was given device tensors.
        self.named, self.given_device_tensors = None, False
        self.capturing = None

    def wait(self):
        self.counts["waits"] += 1
        self.refuse_if_capturing("Waiting for the device")

    def refuse_if_capturing(self, what):
        if self.capturing is not None:
            raise RuntimeError(f"{what} is not permitted while a graph is captured.")

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and guarding against that takes a quarter of the time

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        result = operator(*arguments, **options)
        backward = torch._C._current_graph_task_id() >= 0
        # If a device was named, any inputs only lend their shapes, as in zeros_like.
        inputs = tensors_in([*arguments, *options.values()]) if self.named is None else []
        host_inputs = [tensor for tensor in inputs if not on_device(tensor)]
        if self.named is not None:
            there = self.named
        elif inputs:
            there = len(host_inputs) < len(inputs)
        else:
            there = self.given_device_tensors and not backward
        if self.capturing is not None and (there or backward):
            self.capturing.append((operator, arguments, options, result))
        if there:
            self.counts[operator] += 1
            if waits(operator, arguments, options):
                self.wait()
            operation = Operation(self.kind, operator, arguments, inputs, host_inputs, tensors_in([result]), backward)
            for check in CHECKS:
                if problem := check(operation):
                    pytest.fail(f"{operator} {problem}.")  # which no `except Exception` can hide
            for output in operation.outputs if operator is not aten.copy_.default else ():
                placed(output, True)
        return result


class Move(torch.autograd.Function):
    """A copy to the other side, whose gradient comes back across."""

    @staticmethod
    def forward(context, tensor, operators):
        context.operators, there = operators, not on_device(tensor)
        operators.refuse_if_capturing("A copy between the host and the device")
        operators.counts["to device" if there else "to host"] += 1
        return placed(tensor.clone(), there)

    @staticmethod
    def backward(context, gradient):
        return Move.apply(gradient, context.operators), None


class Calls(TorchFunctionMode):
    def __init__(self, device, operators):
        super().__init__()
        self.device, self.operators = device, operators

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self._attribute(function, *arguments)
        if name in ("to", "cpu", "cuda", "type_as") or (
            name in ("as_tensor", "tensor") and isinstance(arguments[0], Tensor) and options.get("device")
        ):
            return self._convert(name, arguments[0], arguments[1:], options)
        if name == "__deepcopy__":  # it copies the storage, which no operator sees
            return placed(function(*arguments, **options), on_device(arguments[0]))
        if name == "_parse_to":
            return function(*arguments, **options)
        given = any(map(on_device, tensors_in([*arguments, *options.values()])))
        named = None if options.get("device") is None else self._is_ours(options["device"])
        there = given if named is None else named
        if name in ("numpy", "__array__") and given and not options.get("force"):
            pytest.fail("A device tensor cannot become a NumPy array.")
        if name in ("numpy", "tolist") and given:
            self.operators.wait()
        if (generator := options.get("generator")) and self._is_ours(generator.device) != there:
            pytest.fail(f"{name} was given a generator on the wrong device.")
        if named:
            options["device"] = "cpu"
        options.pop("pin_memory", None)
        if name in ("tensor", "as_tensor", "new_tensor") and not isinstance(arguments[-1], Tensor):
            return self._move(function(*arguments, **options), there and (named or name == "new_tensor"))
        if not (given or named or name in ("backward", "grad")) and torch._C._len_torch_dispatch_stack() == 1:
            with torch._C._DisableTorchDispatch():  # `Operators` has nothing to check on the host, and is slow
                return function(*arguments, **options)
        self.operators.named, self.operators.given_device_tensors = named, given
        try:
            result = function(*arguments, **options)
        finally:
            self.operators.named, self.operators.given_device_tensors = None, False
        if function is torch.autograd.grad:
            for gradient, source in zip(result, tensors_in([arguments[1]]), strict=True):
                if gradient is not None:
                    placed(gradient, on_device(source))
        return result

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        value = getter(tensor)
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and on_device(tensor):
            return self.device if name == "device" else name == f"is_{self.device.type}"
        return placed(value, True) if name == "grad" and value is not None and on_device(tensor) else value

    def _convert(self, name, tensor, arguments, options):
        """`Tensor.to` and its relatives."""
        queued = options.get("non_blocking", False)
        kept = {key: options.pop(key) for key in ("copy", "memory_format") if key in options}
        if name in ("cpu", "cuda"):
            there, dtype = self._is_ours(name), None
        elif arguments and isinstance(arguments[0], Tensor):
            there, dtype = on_device(arguments[0]), arguments[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
            if device is not None and device.type == "meta":
                return tensor.to(device, dtype)
            there = on_device(tensor) if device is None else self._is_ours(device)
        if self.device.type == "mps" and there and tensor.dtype == torch.float64 and tensor.requires_grad:
            pytest.fail("The gradient of a move from the host uses float64, which MPS lacks.")
        # The type changes where the tensor is, so a move from MPS to float64 in one call fails as it does there.
        return self._move(tensor.to(dtype or tensor.dtype, **kept), there, queued)

    def _move(self, tensor, there, queued=False):
        if bool(there) == on_device(tensor):
            return tensor
        if not (there and queued):
            self.operators.wait()
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            pytest.fail("A move to the device uses float64, which MPS lacks.")
        return Move.apply(tensor, self.operators)

    def _is_ours(self, device):
        return torch.device(device).type == self.device.type


class Generator(torch.Generator):
    """A CPU generator that claims the device that it was asked for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.claimed = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return self.claimed


@contextmanager
def suspended():
    """Meanwhile any emulation sees nothing, and work on the CPU has its usual speed."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Graph(list):
    def __init__(self, operators):
        self.operators = operators

    @contextmanager
    def capture(self, **options):
        self.operators.capturing = self
        try:
            yield
        finally:
            self.operators.capturing = None

    def replay(self):
        self.operators.counts["replays"] += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False), suspended():
            for operator, arguments, options, result in self:
                self._run_again(operator, arguments, options, result)

    @staticmethod
    def _run_again(operator, arguments, options, result):
        if operator.is_view or torch.Tag.inplace_view in operator.tags or operator is aten._unsafe_view.default:
            return
        again = operator(*arguments, **options)
        for old, new in zip(tensors_in([result]), tensors_in([again]), strict=True):
            old.copy_(new)


def _replacements(device, capability, operators):
    """The parts of torch that ask the driver, or that read a tensor's device in C++."""
    autocast, group = torch.autocast, torch._C._group_tensors_by_device_and_dtype
    is_autocast_enabled = torch.is_autocast_enabled

    def group_by_device(lists, *rest):
        groups = group(lists, *rest).items()
        return {(device if on_device(parts[0][0][0]) else host, dtype): parts for (host, dtype), parts in groups}

    cuda, stream = device.type == "cuda", SimpleNamespace(wait_stream=lambda other: None)
    properties = SimpleNamespace(multi_processor_count=1, total_memory=2**33, major=capability[0], minor=capability[1])
    return {
        "torch.Generator": Generator,
        "torch.Tensor.pin_memory": lambda tensor: tensor,  # called from threads, which no mode reaches
        "torch.autocast": lambda device_type, *arguments, **options: autocast("cpu", *arguments, **options),
        "torch.is_autocast_enabled": lambda device_type="cpu": is_autocast_enabled("cpu"),
        "torch._C._group_tensors_by_device_and_dtype": group_by_device,
        f"torch.{device.type}.get_rng_state": lambda device: torch.get_rng_state(),
        f"torch.{device.type}.set_rng_state": lambda state, device: torch.set_rng_state(state),
        "torch.backends.mps.is_available": lambda: not cuda,
        "torch.backends.mps.is_macos_or_newer": lambda major, minor: True,
        "torch.cuda.is_available": lambda: cuda,
        "torch.cuda.device_count": lambda: int(cuda),
        "torch.cuda.get_device_capability": lambda device=None: capability,
        "torch.cuda.get_device_properties": lambda device=None: properties,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.CUDAGraph": lambda: Graph(operators),
        "torch.cuda.graph": Graph.capture,
        "torch.cuda.Stream": lambda: stream,
        "torch.cuda.current_stream": lambda device=None: stream,
        "torch.cuda.stream": nullcontext,
        "torch.cuda.device": nullcontext,
    }


@contextmanager
def emulated(kind, capability=(8, 0)):
    """A machine whose only accelerator is "cuda" or "mps". Gives the counts of what runs on it."""
    import torch._dynamo  # optimizers import it, and it must not find the device

    device, operators = torch.device(kind, 0), Operators(kind)
    with ExitStack() as stack:
        for name, replacement in _replacements(device, capability, operators).items():
            stack.enter_context(mock.patch(name, replacement))
        # Attention would otherwise choose a kernel that is the CPU's own.
        for context in (sdpa_kernel(SDPBackend.MATH), operators, Calls(device, operators)):
            stack.enter_context(context)
        yield operators.counts
