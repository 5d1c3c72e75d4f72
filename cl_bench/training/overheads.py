"""Ways round the fixed costs of PyTorch and the allocator, which are a third of a small model's step."""

import ctypes
import inspect
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from cl_bench.models import Classifier

# Below both, waking other threads takes longer than their share of a step would.
_FEWEST_MULTIPLICATIONS = 2**21
_FEWEST_ACTIVATIONS = 2**16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Left alone, glibc hands activations back to the system after each pass, and the next faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


@contextmanager
def threads(count: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def threads_for_steps(model: Classifier, batch_size: int) -> int:
    """From sizes and never from a clock, as the thread count decides how sums are rounded."""
    small = (
        batch_size * sum(weight.numel() for weight in model.backbone.parameters()) < _FEWEST_MULTIPLICATIONS
        and batch_size * model.widest_activation < _FEWEST_ACTIVATIONS
    )
    return 1 if small else torch.get_num_threads()


def backward(loss: Tensor) -> None:
    """`loss.backward()`, without the checks of arguments that a scalar does not have."""
    if loss.is_cpu:
        engine = torch.autograd.Variable._execution_engine
        engine.run_backward((loss,), (torch.ones_like(loss),), False, False, (), True, accumulate_grad=True)
    else:
        loss.backward()


def stepper(optimizer: Optimizer) -> Callable[[], object]:
    """`optimizer.step`. PyTorch's own optimisers, if they have no hooks, are spared its profiler and compiler."""
    hooks = [
        optimizer._optimizer_step_pre_hooks,
        optimizer._optimizer_step_post_hooks,
        _global_optimizer_pre_hooks,
        _global_optimizer_post_hooks,
    ]
    if any(hooks) or "step" in vars(optimizer) or not type(optimizer).__module__.startswith("torch.optim."):
        return optimizer.step
    bare_step = inspect.unwrap(type(optimizer).step)

    def step() -> None:
        with torch.set_grad_enabled(False):
            bare_step(optimizer)

    return step
