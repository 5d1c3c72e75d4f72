"""Checkpoints and configs of timm's models, on tiny untrained ones."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from helpers import quick_run
from PIL import Image
from torch import nn

from cl_bench import load_run
from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError, DataError
from cl_bench.models import Timm
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import LoRA, Naive

timm = pytest.importorskip("timm")
NAME = "test_resnet"


@pytest.fixture
def network():
    network = timm.create_model(NAME, num_classes=7)
    network(torch.rand(2, 3, 32, 32))  # BatchNorm's statistics must load too.
    return network


def prefixed(prefix, network):
    return {prefix + key: value for key, value in network.state_dict().items()}


def holds(model, network):
    theirs = network.state_dict()
    return all(torch.equal(value, theirs[key]) for key, value in model.network.state_dict().items())


@pytest.mark.parametrize(
    "content",
    [
        lambda net: net.state_dict(),
        lambda net: {"model": prefixed("module.", net), "args": argparse.Namespace(out=Path("runs"))},
        lambda net: {"model_state_dict": prefixed("_orig_mod.", net), "loss": np.float32(0.5), "at": np.arange(3)},
        lambda net: {"state_dict": prefixed("model._orig_mod.backbone.", net) | {"head.weight": torch.ones(2, 2)}},
        lambda net: {"state_dict": timm.create_model(NAME).state_dict(), "state_dict_ema": net.state_dict()},
    ],
)
@pytest.mark.parametrize("pretrained", [True, False])
def test_every_weight_loads_from_under_any_wrapper(network, content, pretrained):
    torch.save(content(network), "best.pt")
    model = Timm(NAME, checkpoint="best.pt", pretrained=pretrained)
    assert holds(model, network)
    assert model.pretrained


def test_a_lightning_checkpoint_and_safetensors(network):
    from safetensors.torch import save_file

    class Module(pl.LightningModule):
        def __init__(self, folder):
            super().__init__()
            self.save_hyperparameters()
            self.model, self.loss = network, nn.CrossEntropyLoss(torch.ones(7))

    trainer = pl.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(Module(Path("data")))
    trainer.save_checkpoint("last.ckpt")
    save_file(prefixed("timm_model.", network), "model.safetensors")
    assert all(holds(Timm(NAME, checkpoint=file), network) for file in ("last.ckpt", "model.safetensors"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda net: timm.create_model("test_vit").state_dict(), "does not fit test_resnet: it lacks conv1"),
        (lambda net: {k: v for k, v in net.state_dict().items() if k != "bn1.bias"}, "it lacks bn1.bias"),
        (lambda net: timm.create_model(NAME, in_chans=1).state_dict(), "has the shape"),
        (lambda net: timm.create_model(NAME, layers=(1, 2, 1, 1)).state_dict(), "it has layer2.1.conv1"),
        (lambda net: net, "Save the weights alone"),
    ],
)
def test_a_checkpoint_that_would_not_load_whole_stops(network, content, message):
    torch.save(content(network), "best.pt")
    with pytest.raises(DataError, match=message):
        Timm(NAME, checkpoint="best.pt")


def test_a_file_of_two_networks_needs_a_prefix(network):
    torch.save({"student": timm.create_model(NAME).state_dict(), "teacher": network.state_dict()}, "both.pt")
    with pytest.raises(DataError, match=r"model\.checkpoint_prefix to one of student, teacher"):
        Timm(NAME, checkpoint="both.pt")
    assert holds(Timm(NAME, checkpoint="both.pt", checkpoint_prefix="teacher"), network)


def test_no_code_in_a_checkpoint_runs(network):
    class Marker:
        def __reduce__(self):
            return open, ("ran", "w")

    torch.save({"model": network.state_dict(), "note": Marker()}, "best.pt")
    assert holds(Timm(NAME, checkpoint="best.pt"), network)
    assert not Path("ran").exists()


def test_position_embeddings_of_another_size_are_resized():
    network = timm.create_model("test_vit")
    torch.save(prefixed("model.", network), "best.pt")
    model = Timm("test_vit", size=32, checkpoint="best.pt")
    assert torch.equal(model.network.blocks[-1].mlp.fc2.weight, network.blocks[-1].mlp.fc2.weight)
    assert model(torch.rand(2, 1, 28, 28)).shape == (2, 64)


def test_a_run_opens_without_the_file_that_it_started_from(network, digits):
    torch.save(network.state_dict(), "best.pt")
    scenario = ClassSplit(digits, [2, 2], samples_per_task=16)
    result = quick_run(scenario, LoRA(), Timm(NAME, size=32, checkpoint="best.pt"), train={"steps": 1})
    Path("best.pt").unlink()
    x = digits.test.x[::50]
    assert load_run(result.folder).predict(x, 0).tolist() == result.predict(x, 0).tolist()


@pytest.mark.parametrize("name", ["xcit_nano_12_p16_224", "vit_relpos_small_patch16_224"])
def test_transformers_of_other_kinds_run(name):
    assert len(Timm(name, size=32, pretrained=False)(torch.rand(2, 1, 28, 28))) == 2


def test_a_transformer_in_a_local_folder_takes_small_images():
    if not hasattr(timm.models._hub, "load_model_config_from_path"):
        pytest.skip("needs a timm that reads local-dir")
    network = timm.create_model("vit_tiny_patch16_224", depth=1)
    timm.models._hub.save_for_hf(network, "saved", model_args={"depth": 1}, safe_serialization=True)
    model = Timm("local-dir:saved")
    assert holds(model, network)
    assert model(torch.rand(2, 1, 28, 28)).shape == (2, 192)


@pytest.mark.parametrize(("option", "kernel"), [(None, Image.BICUBIC), ("bilinear", Image.BILINEAR)])
@pytest.mark.parametrize("side", [16, 64])
def test_images_are_resized_as_pillow_does_with_the_configs_kernel(option, kernel, side):
    x = torch.rand(1, 1, 28, 28)
    model = Timm("test_efficientnet", size=side, pretrained=False, interpolation=option)
    model.network = nn.Identity()
    expected = torch.from_numpy(np.array(Image.fromarray(x[0, 0].numpy()).resize((side, side), kernel)))
    torch.testing.assert_close(model(x)[0], (expected - model.mean) / model.std, atol=1e-4, rtol=0)


def test_inputs_are_not_normalised_twice(digits):
    with pytest.raises(ConfigError, match=r"scenario\.normalize=null"):
        quick_run(ClassSplit(digits, normalize=(0.1, 0.3)), Naive(), Timm(NAME, pretrained=False))
    standardised = from_arrays({"x": (digits.test.x[::10].numpy() - 33.3) / 78.6, "y": digits.test.y[::10]})
    with pytest.raises(ConfigError, match="Do not normalise them beforehand"):
        quick_run(ClassSplit(standardised), Naive(), Timm(NAME, size=32, pretrained=False), train={"steps": 1})
