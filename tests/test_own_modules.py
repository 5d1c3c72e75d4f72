"""A user's module is given its inputs as it takes them, and its real classifier is found."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torchvision
from helpers import quick_run, weights
from torch import nn
from torch.nn import functional

from cl_bench import load_run
from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.layers import weight_layers
from cl_bench.scenarios import ClassSplit, Rotated, Spec
from cl_bench.strategies import EWC, GPM, Joint, LoRA, Naive, PackNet, Progressive, Replay


def spec_of(shape, outputs=10, **more):
    return Spec("class", shape, (tuple(range(outputs)),), outputs, 1, torch.device("cpu"), **more)


class Net(nn.Module):
    """A hidden layer and a classifier, and then `ending(self, logits, features)`."""

    def __init__(self, ending, width=10):
        super().__init__()
        torch.manual_seed(0)
        self.hidden, self.fc, self.other = nn.Linear(784, 16), nn.Linear(16, width), nn.Linear(16, width)
        self.softmax, self.ending = nn.Softmax(1), ending

    def forward(self, x):
        features = self.hidden(x.flatten(1)).relu()
        return self.ending(self, self.fc(features), features)


@dataclass
class Output:
    loss: None
    hidden_states: tuple
    logits: torch.Tensor


ENDINGS = {
    "softmax module": lambda net, z, _: net.softmax(z),
    "log_softmax": lambda _, z, __: functional.log_softmax(z, dim=1),
    "log of softmax": lambda _, z, __: torch.log(z.softmax(-1) + 1e-9),
    "sigmoid": lambda _, z, __: torch.sigmoid(z),
    "sigmoid in place": lambda _, z, __: z.sigmoid_(),
    "view": lambda _, z, __: z.view(-1, 10),
    "dropout": lambda net, z, _: functional.dropout(z, 0.5, net.training),
    "relu and softmax": lambda _, z, __: z.relu().softmax(1),
    "softmax in evaluation": lambda net, z, _: z if net.training else z.softmax(1),
    "logits first": lambda _, z, features: (z, features),
    "logits last": lambda _, z, features: [features, z],
    "logits and probabilities": lambda _, z, __: (z, z.softmax(1)),
    "two heads": lambda net, z, features: (z, net.other(features)),
    "auxiliary in training": lambda net, z, features: (net.other(features), z) if net.training else z,
    "dict": lambda net, z, features: OrderedDict(aux=net.other(features), out=z),
    "dataclass": lambda _, z, features: Output(None, (features,), z),
}


@pytest.fixture(scope="module")
def scenario(digits):
    return ClassSplit(digits, 2, setting="class", samples_per_task=64)


@pytest.mark.parametrize("ending", ENDINGS)
def test_whatever_follows_the_classifier_the_model_gives_its_logits(ending):
    x = torch.rand(5, 784)
    logits = Net(lambda _, z, __: z)(x)
    model = Classifier(Net(ENDINGS[ending]), spec_of((784,)))
    assert torch.equal(model(x), logits)
    assert torch.equal(model.eval()(x), logits)


def test_a_softmax_trains_bit_for_bit_as_logits_do_and_opens_again(scenario, digits):
    plain, soft = (
        quick_run(scenario, EWC(), Net(ending), train={"steps": 3})
        for ending in (lambda _, z, __: z, ENDINGS["log_softmax"])
    )
    assert torch.equal(weights(plain), weights(soft))
    opened = load_run(soft.folder, Net(ENDINGS["log_softmax"]))
    assert opened.predict(digits.test.x).tolist() == plain.predict(digits.test.x).tolist()


@pytest.mark.parametrize("ending", [lambda _, z, __: 16 * z, lambda _, z, __: z / torch.tensor(0.5)])
def test_a_scale_on_the_logits_is_kept(ending):
    x = torch.rand(5, 784)
    torch.testing.assert_close(Classifier(Net(ending), spec_of((784,)))(x), Net(ending)(x))


@pytest.mark.parametrize(
    ("ending", "width", "n_features"),
    [
        (ENDINGS["softmax module"], 1000, 16),
        (ENDINGS["sigmoid"], 10, 16),
        (lambda _, z, __: z.sigmoid().squeeze(1), 1, 16),
        (ENDINGS["sigmoid"], 64, 64),
        (lambda _, z, __: z.relu_(), 10, 10),
        (lambda _, z, __: z.tanh(), 10, 10),
        (lambda _, z, __: functional.normalize(z), 10, 10),
        (lambda _, z, features: z + features, 16, 16),
        (lambda _, z, features: {"last_hidden_state": features, "pooler_output": z.tanh()}, 12, 12),
    ],
)
def test_a_classifier_of_any_width_is_dropped_and_features_are_kept(ending, width, n_features):
    model = Classifier(Net(ending, width), spec_of((784,), outputs=2, n_classes=10))
    assert model.features(torch.rand(3, 784)).shape == (3, n_features)
    assert model.n_features == n_features


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda net, z, features: (z + net.other(features)).softmax(1), "ends in a softmax"),
        (lambda net, z, features: {"colour": z, "shape": net.other(features)}, "outputs of fc and other"),
    ],
)
def test_an_unclear_ending_stops_and_names_the_key_that_settles_it(ending, message):
    with pytest.raises(ConfigError, match=f"{message}.*train.classifier=none"):
        Classifier(Net(ending), spec_of((784,)))
    assert Classifier(Net(ending), spec_of((784,)), classifier="none")(torch.rand(3, 784)).shape == (3, 10)


def test_a_model_whose_softmax_was_left_out_can_be_exported():
    model, x = Classifier(Net(ENDINGS["log_softmax"]), spec_of((784,))).eval(), torch.rand(3, 784)
    torch.testing.assert_close(torch.export.export(model, (x,)).module()(x), model(x))


def test_a_compiled_module_is_read_as_the_one_within():
    x = torch.rand(3, 784)
    model = Classifier(torch.compile(Net(ENDINGS["log_softmax"]), backend="eager"), spec_of((784,)))
    assert torch.equal(model(x), Net(lambda _, z, __: z)(x))


def test_the_legacy_rule_keeps_the_layers_of_older_checkpoints():
    model = Classifier(Net(ENDINGS["softmax module"]), spec_of((784,)), classifier="legacy")
    assert model.state_dict()["head.layer.weight"].shape == (10, 10)
    assert "backbone.0.fc.weight" in model.state_dict()
    signals = nn.Sequential(nn.Flatten(1, 2), nn.Conv1d(3, 4, 3), nn.Flatten(), nn.Linear(24, 5), nn.ReLU())
    assert list(weight_layers(Classifier(signals, spec_of((1, 3, 8)), classifier="legacy").backbone)) == ["0.3"]


def test_convolutions_that_classify():
    assert Classifier(torchvision.models.squeezenet1_1(), spec_of((3, 32, 32))).n_features == 512
    x = torch.rand(3, 1, 6, 6)
    for ending in ([nn.Conv2d(8, 10, 1), nn.AdaptiveAvgPool2d(1)], [nn.Conv2d(8, 10, 4)]):
        net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), *ending, nn.Flatten())
        expected = net(x)
        torch.testing.assert_close(Classifier(net.append(nn.LogSoftmax(1)), spec_of((1, 6, 6)))(x), expected)
    for width, kernel in [(10, 3), (32, 1)]:
        pooled = nn.Sequential(nn.Conv2d(1, width, kernel), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        assert Classifier(pooled, spec_of((1, 6, 6))).n_features == width


@pytest.mark.parametrize(("name", "side", "n_features"), [("googlenet", 32, 1024), ("inception_v3", 75, 2048)])
def test_torchvisions_networks_with_auxiliary_heads_train(name, side, n_features):
    model = Classifier(torchvision.models.get_model(name, init_weights=False), spec_of((3, side, side)))
    model(torch.rand(2, 3, side, side)).sum().backward()
    assert model.n_features == n_features
    assert all((weight.grad is None) == ("aux" in key.lower()) for key, weight in model.named_parameters())


class Recurrent(nn.Module):
    def __init__(self, ids=None, every_step=False):
        super().__init__()
        self.embedding = nn.Embedding(ids, 3) if ids else nn.Identity()
        self.lstm, self.fc, self.every_step = nn.LSTM(3, 16, batch_first=True), nn.Linear(16, 4), every_step

    def forward(self, x):
        self.lstm.flatten_parameters()
        states, _ = self.lstm(self.embedding(x))
        return self.fc(states)[:, -1].softmax(1) if self.every_step else self.fc(states[:, -1])


class Bag(nn.Module):
    """It makes whole numbers of its inputs itself."""

    def __init__(self):
        super().__init__()
        self.embedding, self.fc = nn.Embedding(2000, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.fc(self.embedding(x.flatten(1).long()).mean(1))


def convolutional():
    return nn.Sequential(nn.Conv1d(3, 8, 3), nn.ReLU(), nn.Conv1d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(4))


RNG = np.random.default_rng(0)
LABELS = np.arange(200) % 4
SIGNALS = RNG.normal(np.array([[2, 0, 0], [0, 2, 0], [0, 0, 2], [-1, -1, -1]])[LABELS, :, None], 0.5, (200, 3, 6))
IDS = 3 * LABELS[:, None] + RNG.integers(3, size=(200, 6))
SEQUENCES = {
    "conv1d": (SIGNALS, convolutional),
    "lstm": (SIGNALS.transpose(0, 2, 1), Recurrent),
    "lstm with logits at every step": (SIGNALS.transpose(0, 2, 1), lambda: Recurrent(every_step=True)),
    "ids": (IDS * 40, lambda: Recurrent(500)),
    "ids in bytes": (IDS.astype(np.uint8), lambda: Recurrent(12)),
    "a grid of small ids": (IDS.reshape(-1, 2, 3), Bag),
    "a grid of large ids": (IDS.reshape(-1, 2, 3) * 150, Bag),
}


def train(x, model, strategy, setting="class", steps=40):
    scenario = ClassSplit(from_arrays({"x": x, "y": LABELS}), 2, setting=setting)
    return quick_run(scenario, strategy, model, train={"steps": steps}, optimizer=lambda p: torch.optim.Adam(p, 0.02))


@pytest.mark.parametrize("kind", SEQUENCES)
def test_sequence_models_learn_and_predict(kind):
    x, model = SEQUENCES[kind]
    result = train(x, model, Joint())
    assert result.metrics["average_accuracy"] > 0.95
    assert (np.asarray(load_run(result.folder, model).predict(x)) == LABELS).mean() > 0.95


@pytest.mark.parametrize(
    ("kind", "method"),
    [("conv1d", method) for method in (LoRA, PackNet, GPM, Progressive)]
    + [("ids in bytes", EWC), ("lstm", LoRA), ("ids", Replay)],
)
def test_strategies_act_on_sequence_models(kind, method):
    x, model = SEQUENCES[kind]
    result = train(x, model, method(), "task", steps=30)
    assert result.metrics["average_accuracy"] > 0.9
    assert load_run(result.folder, model).predict(x, 1).tolist() == result.predict(x, 1).tolist()


def test_lora_trains_every_matrix_of_an_embedding_and_an_lstm():
    result = train(*SEQUENCES["ids"], LoRA(), "task", steps=3)
    assert [bool(layer.adapters["1"].up.any()) for layer in result.strategies["lora"].layers] == [True] * 3
    assert result.metrics["forgetting"] == 0


@pytest.mark.parametrize(("x", "message"), [(IDS + 1, "cannot look up ids from"), (IDS / 2, "not all whole numbers")])
def test_inputs_that_are_not_the_models_ids_stop(x, message):
    with pytest.raises(ConfigError, match=message):
        train(x, Recurrent(12), Naive(), steps=1)


def test_grey_images_keep_their_channel_for_conv2d_and_turn_for_a_sequence_model(digits):
    scenario = Rotated(digits, angles=[0, 90], samples_per_task=32, augment=True)
    for first, shape in [(nn.LazyConv2d(2, 3), (1, 28, 28)), (nn.LazyConv1d(2, 3), (28, 28))]:
        result = quick_run(scenario, Naive(), nn.Sequential(first, nn.Flatten()), train={"steps": 1})
        assert result.model.backbone[0][0].weight.shape[1] == shape[0]
