"""Checkpoints leave out the pretrained weights that did not change. The hub is a cache that the tests fill."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import quick_run, same_state
from pretend_device import pretend
from torch import nn

from cl_bench import Strategy, load_run
from cl_bench.errors import DataError, TerminatedError
from cl_bench.models import Timm
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import L2, NCM, SLDA, Frozen, LoRA, LwF, Naive, PackNet, Progressive, Ridge, Separate

timm = pytest.importorskip("timm")
safetensors = pytest.importorskip("safetensors.torch")

NAME = "test_resnet.r160_in1k"
BASE_BYTES = 1_400_000


def publish(path, seed):
    torch.manual_seed(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.save_file(timm.create_model(NAME, zero_init_last=False).state_dict(), path)
    return path


@pytest.fixture
def hub_file(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / f"models--timm--{NAME}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    return publish(repository / "snapshots" / ("a" * 40) / "model.safetensors", seed=0)


@pytest.fixture
def own_file():
    return publish(Path("own.safetensors"), seed=1)


@pytest.fixture
def job(digits):
    def start(strategy, model=None, checkpoint=None, **options):
        scenario = ClassSplit(digits, [2, 2], samples_per_task=16, test_samples_per_task=8)
        model = Timm(NAME, size=32, checkpoint=checkpoint) if model is None else model
        return quick_run(scenario, strategy, model, train={"steps": 3}, **options)

    return start


def size(result):
    return (result.folder / "checkpoint.pt").stat().st_size


def base_files(result):
    return list(result.folder.glob("base-*"))


def opens_as_it_was(result, **given):
    return same_state(load_run(result.folder, **given).learner.state_dict(), result.learner.state_dict())


class Stop(Strategy):
    armed = False
    transient = ("armed",)

    def after_update(self, model, step):
        if Stop.armed and (step.task.index, step.index) == (1, 0):
            Stop.armed = False
            os.kill(os.getpid(), signal.SIGTERM)


class Nudge(Strategy):
    """Changes a frozen weight, behind autograd's back."""

    def end_task(self, model, task):
        if task.index == 1:
            next(model.backbone.parameters()).data += 1e-3


@pytest.mark.parametrize("strategy", [[LoRA(2)], [Frozen()], [Ridge()], [NCM()], [SLDA()], [LoRA(2), LwF()]], ids=str)
def test_a_base_from_the_hub_is_not_stored(job, hub_file, strategy):
    result = job(strategy)
    assert size(result) < BASE_BYTES / 2
    assert not base_files(result)
    assert opens_as_it_was(result)


@pytest.mark.parametrize("method", [Naive, Separate, Progressive, PackNet])
def test_a_run_that_trains_the_base_ends_with_a_checkpoint_that_needs_nothing(job, own_file, method):
    result = job(method(), checkpoint=own_file)
    own_file.unlink()
    assert not base_files(result)
    assert opens_as_it_was(result)


@pytest.mark.parametrize("source", ["hub", "file"])
@pytest.mark.parametrize("strategy", [[LoRA(2), LwF()], [Separate()], [L2()]], ids=["lora+lwf", "separate", "l2"])
def test_a_stopped_run_resumes_to_the_same_bits(job, hub_file, own_file, strategy, source):
    options = {"checkpoint": own_file if source == "file" else None, "resume": True}
    Stop.armed = True
    with pytest.raises(TerminatedError):
        job([*strategy, Stop()], **options)
    resumed = job([*strategy, Stop()], **options)
    unbroken = job([*strategy, Stop()], output_dir="other", **options)
    assert resumed.record["resumed"]
    assert same_state(resumed.learner.state_dict(), unbroken.learner.state_dict())
    assert len(base_files(resumed)) == len(base_files(unbroken))


def test_a_frozen_weight_that_changes_is_stored(job, hub_file):
    result = job([LoRA(2), Nudge()])
    assert size(result) < BASE_BYTES / 2
    assert opens_as_it_was(result, strategy=[LoRA(2), Nudge()])


def test_weights_that_were_edited_after_the_download_are_stored(job, hub_file):
    model = Timm(NAME, size=32)
    for weight in model.parameters():
        weight.data *= 0.9
    result = job(Frozen(), model)
    assert len(base_files(result)) == 1
    assert opens_as_it_was(result, model=Timm(NAME, size=32, pretrained=False))


def test_other_weights_or_none_on_the_hub_are_named(job, hub_file):
    folder = job(Frozen()).folder
    publish(hub_file, seed=2)
    with pytest.raises(DataError, match=rf"timm/{NAME} on the Hugging Face hub are no longer the ones"):
        load_run(folder).model.eval()
    hub_file.unlink()
    with pytest.raises(DataError, match=rf"cannot be fetched from timm/{NAME}"):
        load_run(folder).model.eval()


def test_runs_share_one_copy_of_a_files_weights_and_each_outlives_the_rest(job, own_file):
    first = job(LoRA(2), checkpoint=own_file)
    second = job(Ridge(), checkpoint=own_file, seed=1)
    [base] = base_files(second)
    assert base.samefile(*base_files(first))
    assert base.stat().st_size > BASE_BYTES > 2 * size(second)
    publish(own_file, seed=2)
    shutil.rmtree(first.folder)
    second.folder = second.folder.rename("moved")
    assert opens_as_it_was(second)


def test_without_hard_links_each_run_has_a_copy(job, own_file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    first = job(Frozen(), checkpoint=own_file)
    second = job(Frozen(), checkpoint=own_file)
    assert not base_files(first)[0].samefile(*base_files(second))
    assert opens_as_it_was(second)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-5000])])
def test_a_lost_base_is_named_and_is_not_passed_on(job, own_file, damage):
    first = job(Frozen(), checkpoint=own_file)
    damage(*base_files(first))
    with pytest.raises(DataError, match=r"base-\w+\.pt, which is missing or damaged"):
        load_run(first.folder).model.eval()
    assert opens_as_it_was(job(Frozen(), checkpoint=own_file))


def partly_frozen():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 512).requires_grad_(False), nn.ReLU())


def test_a_users_own_frozen_module_is_stored_once(job):
    result = job(LwF(), partly_frozen())
    assert size(result) < 100_000
    assert len(base_files(result)) == 1
    assert opens_as_it_was(result, model=partly_frozen())


def test_a_base_that_was_on_a_gpu_opens_on_either_device(job):
    with pretend("cuda"):
        result = job(LwF(), partly_frozen(), trainer={"accelerator": "cuda"})
        assert opens_as_it_was(result, model=partly_frozen(), device="cuda")
        expected = [weight.cpu() for weight in result.model.parameters()]
    assert size(result) < 100_000
    assert same_state(list(load_run(result.folder, partly_frozen()).model.parameters()), expected)
