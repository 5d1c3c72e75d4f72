"""A GPU for machines that have none: `with pretend("cuda")`, or `"mps"`.

The values stay in the CPU's memory and its kernels compute them. What is kept is where each storage would be. A tensor
reports that place, and a call that a real device would refuse raises here too. It cannot show a device's kernels,
rounding, random numbers, memory or speed, and other processes do not have it.
"""

import inspect
import os
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from lightning_fabric.accelerators import MPSAccelerator
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")
GENERATOR_BYTES = {"cuda": 16, "mps": 44}

# Of their other tensors, these read the shape alone, or copy the values across.
PLACED_BY_FIRST = {"__setitem__", "copy_", "expand_as", "reshape_as", "view_as", "_has_compatible_shallow_copy_type"}
# Python needs a value, or the result's shape depends on one.
READ_BY_HOST = {"__bool__", "__float__", "__index__", "__int__", "equal", "item", "tolist"}
READ_BY_HOST |= {"bincount", "masked_select", "nonzero", "unique"}
PRODUCTS = {"addmm", "addmv", "bmm", "linear", "matmul", "mm", "mv"}


def flatten(values):
    """The tensors in nested lists and tuples."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += flatten(value)
    return found


def storage_of(tensor):
    """Views share one, and so share a place, as they do on a real device."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_away(tensor):
    """Whether it is on the device."""
    return hasattr(storage_of(tensor), "pretend_device")


class PretendDevice(TorchFunctionMode):
    """Sees every call of PyTorch, checks where its tensors are, and places its results."""

    device: torch.device
    free_bytes: int
    """No one tensor may be larger."""
    waits: Counter
    """By `file:line` of the caller, the calls at which the host would wait for the device."""

    def __init__(self, kind, free_bytes):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.free_bytes = free_bytes
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self.get_attribute(function, args[0])
        if name == "__set__":
            return self.set_attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.convert(name, *args, **kwargs)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self.create(function, args, kwargs)
        tensors = flatten([*args, *kwargs.values()])
        away = [is_away(tensor) for tensor in tensors]
        if not any(away) or name == "tensor":
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError(f"A tensor on {self.device} cannot become a NumPy array.")
            self.wait()
            return function(*args, **kwargs).copy()
        if name in ("__getitem__", "__setitem__"):
            self.check_indexing(*args)
        elif not all(away):
            self.check_mixture(name, tensors)
        self.check_kernel(name, args, kwargs, tensors)
        if name in READ_BY_HOST:
            self.wait()
        result = function(*args, **kwargs)
        stays = name in PLACED_BY_FIRST or name == "__getitem__"
        return result if stays and not away[0] else self.place(result)

    def place(self, result):
        for tensor in flatten([result]):
            storage = storage_of(tensor)
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            if storage.nbytes() > self.free_bytes:
                raise torch.OutOfMemoryError(f"{self.device} is out of memory.")
            storage.pretend_device = self.device
        return result

    def wait(self):
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            path = frame.f_code.co_filename
            if path != __file__ and f"{os.sep}torch{os.sep}" not in path:
                self.waits[f"{path}:{line}"] += 1
                return

    # Attributes, moves and new tensors

    def get_attribute(self, getter, tensor):
        value = getter(tensor)
        name = getattr(getter.__self__, "__name__", "")
        if name not in ("device", "grad", "is_cpu", "is_cuda", "is_mps") or not is_away(tensor):
            return value
        if name == "grad":  # The backward pass runs in C++, out of sight.
            return self.place(value)
        return self.device if name == "device" else name == f"is_{self.device.type}"

    def set_attribute(self, setter, tensor, value):
        is_gradient = getattr(setter.__self__, "__name__", "") == "grad" and value is not None
        if is_gradient and is_away(value) != is_away(tensor):
            raise RuntimeError("A gradient must be on the same device as its tensor.")
        return setter(tensor, value)

    def convert(self, name, tensor, *args, copy=False, non_blocking=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        elif args and isinstance(args[0], Tensor):
            args = (self.device if is_away(args[0]) else HOST, args[0].dtype)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        leaves = is_away(tensor) if device is None else self.is_mine(device)
        crosses = leaves != is_away(tensor)
        if crosses and not non_blocking:
            self.wait()
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout or torch.preserve_format)
        return self.place(result) if leaves else result

    def create(self, function, args, kwargs):
        device = torch.device(kwargs["device"])
        if device.type == "meta":
            return function(*args, **kwargs)
        result = function(*args, **kwargs | {"device": HOST})
        if function in (torch.tensor, torch.as_tensor, torch.asarray):
            return self.convert("to", result, device)
        if self.is_mine(device):
            self.check_kernel(function.__name__, args, kwargs, [])
            self.place(result)
        return result

    def is_mine(self, device):
        if device.type != "cpu" and (device.type != self.device.type or device.index):
            raise RuntimeError(f"This machine has no {device}.")
        return device.type != "cpu"

    # What a device refuses

    def check_mixture(self, name, tensors):
        """A single number on the CPU may join in, unless it is written to."""
        if name in PLACED_BY_FIRST:
            if name == "copy_":
                self.wait()
            return
        in_place = name.endswith("_") and not name.endswith("__") and not name.startswith("_foreach")
        if any(tensor.ndim and not is_away(tensor) for tensor in tensors) or (in_place and not is_away(tensors[0])):
            raise RuntimeError(f"{name} needs its tensors on the same device, and got {self.device} and cpu.")

    def check_indexing(self, tensor, index, value=None):
        indices = [one for one in flatten([index]) if one.ndim]
        if not is_away(tensor) and any(map(is_away, indices)):
            raise RuntimeError("A tensor on the CPU needs its indices on the same device.")
        if indices and isinstance(value, Tensor) and value.ndim and is_away(value) != is_away(tensor):
            raise RuntimeError("Values that are put by index must be on the same device.")
        if any(one.dtype == torch.bool or not is_away(one) for one in indices):
            self.wait()

    def check_kernel(self, name, args, kwargs, tensors):
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} needs a generator on the same device, and got one on the CPU.")
        if name.strip("_") in PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f"{self.device} does not multiply matrices of integers.")
        if name == "bincount" and len(tensors) == 2 and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError("bincount with weights does not have a deterministic implementation.")
        if name.startswith("_fused_adam"):
            if not all(map(is_away, tensors)):
                raise RuntimeError("A fused optimiser needs its step counts on the same device too.")
            for weight, *others in zip(*args[:4], strict=True):
                if any(long_strides(other) != long_strides(weight) for other in others):
                    raise RuntimeError("A fused optimiser needs a weight, its gradient and its moments in one layout.")


def long_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def backend_functions(gpu):
    """What takes the place of the functions of `torch.cuda` or `torch.mps`."""
    kind = gpu.device.type

    def set_rng_state(state, device=None):
        if len(state) != GENERATOR_BYTES[kind] or is_away(state):
            raise RuntimeError(f"That is no state of a generator of {kind}.")

    constants = {"is_available": True, "device_count": 1, "empty_cache": None, "manual_seed": None, "synchronize": None}
    if kind == "cuda":
        constants |= {"current_device": 0, "get_device_capability": (9, 0), "get_device_name": "pretend GPU"}
        constants |= {"is_bf16_supported": True, "is_current_stream_capturing": False}
        constants |= {"manual_seed_all": None, "mem_get_info": (gpu.free_bytes, gpu.free_bytes), "set_device": None}
    return {
        **{name: lambda *_, value=value, **__: value for name, value in constants.items()},
        "get_rng_state": lambda device=None: torch.zeros(GENERATOR_BYTES[kind], dtype=torch.uint8),
        "set_rng_state": set_rng_state,
    }


def patches(gpu):
    """For what does not pass through `__torch_function__`."""
    kind = gpu.device.type
    start_autocast = torch.autocast.__init__
    group_tensors = torch._C._group_tensors_by_device_and_dtype

    def autocast_on_host(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu" if device_type == kind else device_type, *args, **kwargs)

    def group_by_place(columns, with_indices):
        groups = group_tensors(columns, with_indices)
        return {(columns[0][0].device, dtype): group for (_, dtype), group in groups.items()}

    def saved_location(storage):
        return str(gpu.device) if hasattr(storage, "pretend_device") else None

    def restore(storage, location):
        if location.startswith(kind):
            storage.pretend_device = gpu.device
            return storage
        return None

    locations = [(0, saved_location, restore), *torch.serialization._package_registry]
    yield patch.multiple(getattr(torch, kind), create=True, **backend_functions(gpu))
    yield patch.object(torch.serialization, "_package_registry", locations)
    yield patch.object(torch.autocast, "__init__", autocast_on_host)
    yield patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    yield patch.object(torch._C, "_group_tensors_by_device_and_dtype", group_by_place)
    yield patch.object(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, create=True)
    yield patch.dict(os.environ)  # Lightning sets CUDA's variables.


@contextmanager
def pretend(kind, free_bytes=2**33):
    """For the length of a block this process has one device of that kind, or with `cpu` none, whatever it has."""
    gpu = PretendDevice(kind, free_bytes)
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0))
        stack.enter_context(patch.object(MPSAccelerator, "is_available", lambda: kind == "mps"))
        stack.enter_context(patch.object(torch.backends.mps, "is_available", lambda: kind == "mps"))
        if kind != "cpu":
            for replacement in patches(gpu):
                stack.enter_context(replacement)
            stack.enter_context(gpu)
        yield gpu
