"""Ways round the fixed costs of PyTorch and the allocator, which weigh on a small model's step."""

import ctypes
import inspect
import platform
from collections.abc import Callable

import torch
from torch.optim import Optimizer

from cl_bench.models import Classifier

# Below both, waking other threads takes longer than their share of a step would.
_FEWEST_MULTIPLICATIONS = 2**21
_FEWEST_ACTIVATIONS = 2**16
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Left alone, glibc hands activations back to the system after each pass, and the next faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


def threads_for_steps(model: Classifier, batch_size: int) -> int:
    """From sizes and never from a clock, as the thread count decides how sums are rounded."""
    small = (
        batch_size * sum(weight.numel() for weight in model.backbone.parameters()) < _FEWEST_MULTIPLICATIONS
        and batch_size * model.widest_activation < _FEWEST_ACTIVATIONS
    )
    return 1 if small else torch.get_num_threads()


def _may_have_hooks(optimizer: Optimizer) -> bool:
    """PyTorch keeps them in private tables. A table that is not found may have moved, and so counts as full."""
    module = inspect.getmodule(Optimizer)
    tables = [getattr(optimizer, f"_optimizer_step_{when}_hooks", True) for when in ("pre", "post")]
    tables += [getattr(module, f"_global_optimizer_{when}_hooks", True) for when in ("pre", "post")]
    return any(tables)


def stepper(optimizer: Optimizer) -> Callable[[], object]:
    """`optimizer.step`. PyTorch's own optimisers, if they have no hooks, are spared its profiler and compiler."""
    is_pytorchs_own = type(optimizer).__module__.startswith("torch.optim.") and "step" not in vars(optimizer)
    if not is_pytorchs_own or _may_have_hooks(optimizer):
        return optimizer.step
    for group in optimizer.param_groups:
        # Left undecided, PyTorch looks through the weights at every step, and on a CPU always decides so.
        if group.get("foreach", False) is None and not group.get("fused") and all(w.is_cpu for w in group["params"]):
            group["foreach"] = False
    bare_step = inspect.unwrap(type(optimizer).step)

    def step() -> None:
        with torch.set_grad_enabled(False):
            bare_step(optimizer)

    return step
