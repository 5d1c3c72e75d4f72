"""A driver that will not do, a device that is absent or full, TF32, and a Mac that has runs from before."""

import shlex
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import ROOT, records, same_state
from hypothesis import given
from hypothesis import strategies as st
from pretend_device import pretend
from torch import nn
from torch.overrides import TorchFunctionMode

import check_gpu
from check_gpu import small_convnet, small_dataset, with_stops
from cl_bench import lightning, load_run
from cl_bench.errors import ConfigError
from cl_bench.models import ResNet18
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Replay
from cl_bench.strategies.parts import sensitivity
from cl_bench.strategies.parts.fisher import fisher_diagonal
from cl_bench.training.checkpoint_file import read_checkpoint, write_checkpoint
from cl_bench.training.devices import choose_accelerator

small_run = partial(check_gpu.small_run, [Replay()], Path(), rows=360, steps=2)


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts a GPU, and CUDA cannot start."""
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 0, raising=False)
    assert torch.cuda.is_available()


@pytest.mark.parametrize("accelerator", ["auto", "cpu"])
def test_a_driver_that_torch_cannot_use_means_the_cpu_and_a_note(old_driver, capsys, accelerator):
    result = small_run({"accelerator": accelerator, "log_every_n_steps": 1}, train={"validation": 0.2})
    assert result.record["environment"]["device"].startswith("cpu")
    assert capsys.readouterr().err.count("note: This machine has an NVIDIA GPU whose driver") == 1


@pytest.mark.parametrize("accelerator", ["cuda", "gpu"])
def test_asking_for_such_a_gpu_is_refused(old_driver, accelerator):
    with pytest.raises(ConfigError, match=r"driver.*trainer\.accelerator=cpu"):
        small_run({"accelerator": accelerator})


@pytest.mark.parametrize(
    ("machine", "devices", "chosen"), [("cpu", 1, "cpu"), ("cuda", 2, "cuda"), ("mps", 1, "mps"), ("mps", 2, "cpu")]
)
def test_what_auto_picks(capsys, machine, devices, chosen):
    with pretend(machine):
        assert choose_accelerator("auto", devices) == chosen
    assert not capsys.readouterr().err


def test_a_run_of_the_released_version_goes_on_on_a_macs_cpu(cli):
    for machine in ("cpu", "mps"):
        shutil.copytree(ROOT / "tests/fixtures/format_1", machine)
        [record] = records(machine)
        assert record["config"]["trainer"]["accelerator"] == "auto"
        with pretend(machine):
            status, _, error = cli(*shlex.split(record["environment"]["command"])[3:], f"resume={machine}")
        assert status == 0, error
    assert records("mps")[0]["environment"]["device"].startswith("cpu")
    assert same_state(*(load_run(folder).learner.state_dict() for folder in ("cpu", "mps")))


def test_an_absent_or_full_device_is_not_a_damaged_checkpoint():
    opened = partial(load_run, small_run({"accelerator": "cpu"}).folder, small_convnet, with_stops([Replay()]))
    with pytest.raises((RuntimeError, AssertionError), match=r"(?i)cuda|nvidia"):
        opened("cuda:63").model  # noqa: B018
    with pretend("cuda", free_bytes=100), pytest.raises(torch.OutOfMemoryError):
        opened("cuda").model  # noqa: B018


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), max_size=5))
def test_a_checkpoint_puts_each_tensor_back_where_it_was(tensors):
    devices = ["cuda" if away else "cpu" for away, _ in tensors]
    with pretend("cuda"):
        saved = [("kind", {"x": torch.ones(size, device=to)}) for to, (_, size) in zip(devices, tensors, strict=True)]
        write_checkpoint(Path("state.pt"), {"model": torch.ones(1, device="cuda"), "saved": saved})
        loaded = read_checkpoint(Path("state.pt"), torch.device("cuda"))["saved"]
        assert [content["x"].device.type for _, content in loaded] == devices
        assert same_state(loaded, saved)


class TensorFloat32(TorchFunctionMode):
    """Convolves batches with ten bits of mantissa, and single rows in full, as cuDNN's choice of kernels may."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.conv2d and len(args[0]) > 1:
            args = (*(x + (x.half().float() - x).detach() for x in args[:2]), *args[2:])
        return function(*args, **kwargs or {})


def untrained(model, seed=0):
    module, data = lightning.build(ClassSplit(small_dataset(360), 3, setting="class"), Replay(), model, seed=seed)
    return module.model, data.sequence.train[0][:8]


@pytest.fixture
def slow_weights(monkeypatch):
    """The names of the weights whose Fisher is taken sample by sample."""
    names = set()
    slow = sensitivity._sample_by_sample
    monkeypatch.setattr(sensitivity, "_sample_by_sample", lambda *args: names.update(args[-1]) or slow(*args))
    return names


@pytest.mark.parametrize("seed", range(6))
def test_the_fisher_takes_the_fast_form_under_tf32(slow_weights, seed):
    model, data = untrained(partial(ResNet18, 8), seed)
    exact = fisher_diagonal(model, data, "empirical", None)
    with TensorFloat32():
        rounded = fisher_diagonal(model, data, "empirical", None)
    assert not slow_weights
    assert not same_state(rounded, exact)
    assert all((rounded[name] - true).norm() < 0.2 * true.norm() for name, true in exact.items())


def test_a_model_that_mixes_its_rows_goes_sample_by_sample(slow_weights):
    layers = [nn.BatchNorm2d(1, track_running_stats=False, affine=False), nn.Flatten(), nn.Linear(144, 8), nn.Tanh()]
    model, data = untrained(nn.Sequential(*layers))
    fisher_diagonal(model, data, "empirical", None)
    assert slow_weights == set(model.trainable())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(12, 4, batch_first=True)

    def forward(self, x):
        return self.gru(x[:, 0])[0][:, -1]


@contextmanager
def set_to(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs PyTorch's fp32_precision")
@pytest.mark.parametrize(("backbone", "enabled"), [(small_convnet, True), (small_convnet, False), (Recurrent, True)])
def test_the_fisher_keeps_to_the_users_cudnn_settings(backbone, enabled):
    cudnn = torch.backends.cudnn
    model, data = untrained(backbone)
    seen = set()
    model.backbone.register_forward_hook(
        lambda *_: seen.add((cudnn.enabled, cudnn.deterministic, cudnn.conv.fp32_precision))
    )
    with set_to(cudnn, "enabled", enabled), set_to(cudnn, "deterministic", True):
        with set_to(cudnn.conv, "fp32_precision", "ieee"):
            fisher_diagonal(model, data, "empirical", None)
        assert cudnn.enabled == enabled
    assert seen == {(enabled and backbone is not Recurrent, True, "ieee")}
