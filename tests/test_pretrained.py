import pytest
import torch
from helpers import batchnorm_net, quick_run, records

from cl_bench.errors import ConfigError
from cl_bench.models import Timm
from cl_bench.models.lora import LoRALayer
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Frozen, LoRA, Ridge
from cl_bench.testing import check_strategy

NAME = "resnet18.a1_in1k"


@pytest.fixture
def weights_file():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.try_to_load_from_cache(f"timm/{NAME}", "model.safetensors")
    if not isinstance(path, str):
        pytest.skip(f"needs timm/{NAME} in the Hugging Face cache")
    return path


def test_features_equal_timms_own_pipeline_from_the_hub_or_a_file(weights_file):
    import timm
    from torchvision.transforms.functional import InterpolationMode, normalize, resize

    x = torch.rand(2, 3, 32, 32)
    theirs = timm.create_model(NAME, pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(theirs)
    expected = theirs(
        normalize(resize(x, [128, 128], InterpolationMode(config["interpolation"])), config["mean"], config["std"])
    )
    for ours in (Timm(NAME), Timm(NAME, checkpoint=weights_file)):
        torch.testing.assert_close(ours.eval()(x), expected, atol=1e-3, rtol=1e-3)


def test_lora_on_a_real_backbone_learns_and_forgets_nothing(cli, real_data, weights_file):
    data = [
        "dataset=npz",
        f"dataset.path={real_data('cifar10_7k.npz')}",
        "scenario.tasks=[2,2]",
        "scenario.samples_per_task=500",
    ]
    model = ["model=timm", f"model.name={NAME}", "model.size=64"]
    status, _, error = cli("scenario=split_cifar10", "strategy=lora", "train.epochs=1", "figures=false", *data, *model)
    assert status == 0, error
    assert records()[0]["metrics"]["forgetting"] == 0
    assert records()[0]["metrics"]["average_accuracy"] > 0.7


def test_lora_attaches_to_chosen_layers_of_a_vision_transformer(digits):
    pytest.importorskip("timm")
    scenario = ClassSplit(digits, [2, 2], samples_per_task=32)
    result = quick_run(
        scenario, LoRA(targets=["qkv"]), Timm("vit_tiny_patch16_224", size=32, pretrained=False), train={"steps": 2}
    )
    adapted = {name: layer for name, layer in result.model.named_modules() if isinstance(layer, LoRALayer)}
    assert [name.rpartition(".")[2] for name in adapted] == ["qkv"] * 12
    assert all(layer.adapters["1"].up.any() for layer in adapted.values())
    assert result.metrics["forgetting"] == 0


def test_bad_names(digits):
    pytest.importorskip("timm")
    with pytest.raises(ConfigError, match="could not load resnet19"):
        Timm("resnet19")
    with pytest.raises(ConfigError, match="named like 'qkv'"):
        quick_run(ClassSplit(digits), LoRA(targets=["qkv"]))


def test_orthogonal_adapters(digits):
    [layer] = quick_run(ClassSplit(digits), LoRA(orthogonal=True)).strategies["lora"].layers
    downs = [adapter.down for adapter in layer.adapters.values()]
    assert (downs[-1] @ torch.cat(downs[:-1]).T).abs().max() < 1e-5
    check_strategy(LoRA(orthogonal=True), settings=["task"])


@pytest.mark.parametrize("method", [Frozen, Ridge])
def test_a_frozen_backbone_sees_each_sample_once_and_results_do_not_change(digits, method, monkeypatch):
    seen = []

    def backbone():
        network = batchnorm_net()
        network.pretrained = True
        network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
        return network

    def matrix():
        record = quick_run(ClassSplit(digits, setting="class"), method(), backbone, train={"epochs": 3}).record
        return torch.tensor([accuracy for row in record["accuracy_matrix"] for accuracy in row if accuracy is not None])

    cached = matrix()
    assert sum(seen[1:]) == 5000
    monkeypatch.setattr("cl_bench.models.feature_cache.MAX_BYTES", 0)
    torch.testing.assert_close(matrix(), cached, atol=0.011, rtol=0)
